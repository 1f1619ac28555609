//! Where a message that came over a link may go from here. The table is in the `link` module.

use crate::account::service::REPLY_PREFIX;
use crate::client::Client;
use crate::neighbour::{Bond, LeafRole, Neighbour};
use crate::subscription::{Crossing, RemoteTarget, Spread, Subscription};

/// Which server of this cluster a hub has left an entrance to JetStream to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// No other has the message, or each is meant to act on it.
    Anyones,
    Ours,
    Anothers,
}

#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    /// The leaf or hub that sent it to this server.
    sender: Option<&'a Neighbour>,
    /// The leaf cluster that it must not go back to. Empty for none.
    pub leaf_cluster: &'a [u8],
    /// It came in over a leaf link somewhere in the cluster, so it is not on a server's word.
    pub is_from_leaf: bool,
    /// For the other servers of the cluster, each of which has its own gateways.
    pub reply_prefix: &'a [u8],
    pub to_routes: bool,
    to_hubs: bool,
    to_gateways: bool,
    /// It is a reply that has come back by its prefix, and must not be given one again.
    pub is_returned: bool,
    has_crossed: bool,
    turn: Turn,
}

impl<'a> Course<'a> {
    pub const fn from_route(leaf_cluster: &'a [u8]) -> Self {
        Self {
            sender: None,
            leaf_cluster,
            is_from_leaf: !leaf_cluster.is_empty(),
            reply_prefix: b"",
            to_routes: false,
            to_hubs: false,
            to_gateways: false,
            is_returned: false,
            has_crossed: false,
            turn: Turn::Anyones,
        }
    }

    pub const fn from_gateway(reply_prefix: &'a [u8]) -> Self {
        Self { reply_prefix, to_routes: true, ..Self::from_route(b"") }
    }

    #[inline(always)]
    pub fn from_leaf(sender: &'a Neighbour, turn: Turn) -> Self {
        let Bond::Leaf { role, cluster, .. } = &sender.bond else { unreachable!("it is a leaf link's") };
        let is_hub = *role == LeafRole::Hub;
        let (sender, to_routes, to_gateways) = (Some(sender), is_hub, is_hub);
        Self { sender, to_routes, to_hubs: true, to_gateways, turn, ..Self::from_route(cluster) }
    }

    /// As in nats-server it goes on to other clusters too, but for a response through an import.
    pub fn of_returned_reply(to: &[u8], reply_prefix: &'a [u8]) -> Self {
        let to_gateways = !to.starts_with(REPLY_PREFIX);
        Self { to_hubs: true, to_gateways, is_returned: true, ..Self::from_gateway(reply_prefix) }
    }

    pub fn everywhere(self) -> Self {
        Self { to_routes: true, to_hubs: true, to_gateways: true, ..self }
    }

    /// After a mapping or a service import. `None` if it is one for a single server, and not this one's turn.
    pub fn through_entrance(self, is_sole: bool) -> Option<Self> {
        let through = Self { turn: Turn::Anyones, ..self };
        match self.turn {
            Turn::Anothers if is_sole => None,
            Turn::Ours if is_sole => Some(through.everywhere()),
            _ => Some(through),
        }
    }

    /// In the account that a request has crossed into, where its leaf has not seen it.
    pub fn of_imported_request(self) -> Self {
        Self { leaf_cluster: b"", reply_prefix: b"", has_crossed: true, ..self }
    }

    /// A response crosses on one server only, and only once.
    pub fn of_imported_response(self) -> Self {
        // It may go up to the hub that it came from.
        let is_a_leaf = |sender: &&Neighbour| matches!(sender.bond, Bond::Leaf { role: LeafRole::Hub, .. });
        Self {
            turn: Turn::Anyones,
            sender: self.sender.filter(is_a_leaf),
            ..self.of_imported_request().everywhere()
        }
    }

    /// The connection of the leaf or hub that sent it to this server.
    pub fn sender(&self) -> Option<&'a Client> {
        self.sender.map(|sender| &*sender.client)
    }

    /// Whether a subscription on this server takes it.
    #[inline(always)]
    pub fn is_for(&self, subscription: &Subscription) -> bool {
        let is_entrance =
            || matches!(subscription.crossing(), Some(Crossing::Requests(_) | Crossing::Stopwatch));
        subscription.spread() != Spread::LocalOnly
            || self.has_crossed
            || (self.sender.is_some() && is_entrance())
    }

    #[inline]
    pub fn reaches(&self, target: &RemoteTarget) -> bool {
        let changes_account = self.has_crossed || target.through.is_some();
        match &target.neighbour.bond {
            Bond::Route(_) => self.to_routes,
            Bond::Gateway { .. } => self.to_gateways,
            Bond::Leaf { role: LeafRole::Spoke, .. } if !self.to_hubs => false,
            // With imports on both sides, what went back up to its hub would come down again.
            Bond::Leaf { .. } if changes_account => {
                !self.sender.is_some_and(|sender| sender.may_be_same_hub(&target.neighbour))
            }
            Bond::Leaf { cluster, .. } => **cluster != *self.leaf_cluster,
        }
    }
}
