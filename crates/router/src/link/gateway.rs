//! The router's ends of a gateway. Messages go out on the one connection that a server dials to each other
//! cluster, and that cluster's interest comes back on it.

use std::sync::Arc;

use gannet_wire::Limits;
use gannet_wire::route::{Dialect, Interest, Routed, split_reply_prefix};

use super::visited::Visited;
use super::wishes::Admission;
use super::{Conduit, Control, Intake, LinkEnd, LinkError, LinkPeer};
use crate::account::Account;
use crate::advertised::{GatewayListener, Listener};
use crate::client::Peer;
use crate::neighbour::{Bond, ReplyPrefix};
use crate::publisher::Course;
use crate::socket::Socket;

/// Brings another cluster's messages, and tells it of this one's interest.
pub struct InboundGateway {
    conduit: Conduit,
    accounts: Visited,
    own: ReplyPrefix<Vec<u8>>,
}

/// Brings another cluster's interest, and takes this server's messages to it.
pub struct OutboundGateway {
    conduit: Conduit,
}

impl crate::Router {
    /// Makes a gateway of an accepted connection whose handshake is over, and queues all interest for it.
    pub fn inbound_gateway(&self, socket: Socket, peer: &LinkPeer<'_>, own_name: &str) -> InboundGateway {
        let mut conduit = self.gateway_conduit(socket, peer, own_name);
        let listener = GatewayListener { link: conduit.client().clone(), own_cluster: own_name.into() };
        conduit.listen(None, Listener::Gateway(listener));
        let own = ReplyPrefix::new(own_name, &self.shared.server_id);
        InboundGateway { conduit, accounts: Visited::new(&self.shared.accounts), own }
    }

    /// The same for a dialled one. There must be no other to that cluster.
    pub fn outbound_gateway(
        &self,
        socket: Socket,
        peer: &LinkPeer<'_>,
        own_name: &str,
        remote_name: &str,
    ) -> OutboundGateway {
        let conduit = self.gateway_conduit(socket, peer, own_name);
        self.shared.gateways.insert(remote_name, &conduit.gauge.neighbour);
        OutboundGateway { conduit }
    }

    fn gateway_conduit(&self, socket: Socket, peer: &LinkPeer<'_>, own_name: &str) -> Conduit {
        let bond = Bond::Gateway { reply_prefix: ReplyPrefix::new(own_name, &self.shared.server_id) };
        Conduit::new(&self.shared, socket, Peer::of_route(&self.shared, peer.address), peer, bond)
    }
}

impl Conduit {
    /// A message whose subject or reply subject names a server.
    #[inline(never)]
    fn deliver_prefixed(&mut self, account: &Arc<Account>, routed: &Routed<'_>, own: &ReplyPrefix<Vec<u8>>) {
        self.expect_reply_over_gateway(account, routed);
        let Some((prefix, to)) = split_reply_prefix(routed.to) else {
            let course = Course::from_gateway(routed.reply_prefix);
            return self.deliver(account, routed.to, routed, Some(routed.queues), &course);
        };
        let prefix = ReplyPrefix(prefix);
        match (prefix.cluster() == own.cluster(), self.shared.routes.get(prefix.server(), account.name())) {
            (true, Some(route)) => {
                self.publisher.pass_reply_on(account, routed, &route);
                self.flush_if_full();
            }
            // It is for this server, or for one that has gone, whose client may have come here.
            (true, None) => self.deliver_reply(account, routed, to),
            (false, _) => {}
        }
    }
}

impl Intake for InboundGateway {
    fn grammar(&self) -> (Dialect, Limits) {
        (Dialect::Gateway, self.conduit.limits())
    }

    #[inline(always)]
    fn take_message(&mut self, routed: &Routed<'_>) -> Result<(), LinkError> {
        let conduit = &mut self.conduit;
        conduit.count(routed);
        if let Some(account) = self.accounts.get(&conduit.shared.accounts, routed.account) {
            conduit.trace(account, routed);
            if routed.reply_prefix.is_empty() && split_reply_prefix(routed.to).is_none() {
                let course = &const { Course::from_gateway(b"") };
                conduit.deliver(account, routed.to, routed, Some(routed.queues), course);
            } else {
                conduit.deliver_prefixed(account, routed, &self.own);
            }
        }
        Ok(())
    }

    fn take_interest(&mut self, _: &Interest<'_>) -> Result<(), LinkError> {
        Err(LinkError::WrongDirection)
    }
}

impl Intake for OutboundGateway {
    fn grammar(&self) -> (Dialect, Limits) {
        (Dialect::Gateway, self.conduit.limits())
    }

    fn take_message(&mut self, _: &Routed<'_>) -> Result<(), LinkError> {
        Err(LinkError::WrongDirection)
    }

    fn take_interest(&mut self, interest: &Interest<'_>) -> Result<(), LinkError> {
        // A cluster counts as one member, whatever it says.
        let interest = Interest { weight: interest.weight.min(1), ..*interest };
        self.conduit.set_interest(&interest, false, Admission::Full)
    }
}

impl LinkEnd for InboundGateway {
    fn conduit(&self) -> &Conduit {
        &self.conduit
    }

    fn conduit_mut(&mut self) -> &mut Conduit {
        &mut self.conduit
    }

    fn into_conduit(self) -> Conduit {
        self.conduit.withdrawn()
    }

    fn handle_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Control<'a>>, LinkError> {
        self.take_frames(input)
    }
}

impl LinkEnd for OutboundGateway {
    fn conduit(&self) -> &Conduit {
        &self.conduit
    }

    fn conduit_mut(&mut self) -> &mut Conduit {
        &mut self.conduit
    }

    fn into_conduit(self) -> Conduit {
        self.conduit.withdrawn()
    }

    fn handle_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Control<'a>>, LinkError> {
        self.take_frames(input)
    }
}
