//! The router's end of a route.

use std::sync::Arc;

use gannet_auth::Rights;
use gannet_config::{Options, Permissions, RoutePermissions};
use gannet_wire::Limits;
use gannet_wire::route::{Dialect, Interest, Routed, split_reply_prefix};

use super::visited::Visited;
use super::wishes::Admission;
use super::{Conduit, Control, Intake, LinkEnd, LinkError, LinkPeer, impl_link_end};
use crate::account::Account;
use crate::advertised::{Listener, RouteListener};
use crate::client::Peer;
use crate::logins::Permit;
use crate::neighbour::{AccountFilter, Bond, ReplyPrefix, hash};
use crate::publisher::Course;
use crate::socket::Socket;

pub struct Link {
    conduit: Conduit,
    dialect: Dialect,
    accounts: Visited,
    /// As when the route was made.
    permit: Option<Permit>,
}

/// A peer publishes what this server imports, and subscribes to what it exports.
fn rights_of_peers(options: &Options) -> Option<Arc<Rights>> {
    let given = Some(&options.cluster.as_ref()?.permissions)
        .filter(|given| **given != RoutePermissions::default())?;
    let permissions =
        Permissions { publish: given.import.clone(), subscribe: given.export.clone(), responses: None };
    Some(Arc::new(Rights::new(permissions)))
}

impl crate::Router {
    /// Makes a route of a connection whose handshake is over, and queues all interest for it. The peer
    /// `names_origins` if it has `lnocu`.
    pub fn link(
        &self,
        socket: Socket,
        peer: &LinkPeer<'_>,
        names_origins: bool,
        carries: Option<AccountFilter>,
    ) -> Link {
        let (shared, bond) = (&self.shared, Bond::Route(carries.clone()));
        let mut conduit = Conduit::new(shared, socket, Peer::of_route(shared, peer.address), peer, bond);
        let dialect = if names_origins { Dialect::Route } else { Dialect::OlderRoute };
        let rights = rights_of_peers(&shared.current());
        let listener =
            RouteListener { link: conduit.client().clone(), dialect, carries, rights: rights.clone() };
        conduit.listen(None, Listener::Route(listener));
        shared.routes.insert(peer.id, &conduit.gauge.neighbour);
        Link { conduit, dialect, accounts: Visited::new(&shared.accounts), permit: rights.map(Permit::new) }
    }
}

impl Conduit {
    /// A message that came from a leaf or over a gateway.
    #[inline(never)]
    fn deliver_from_afar(&mut self, account: &Arc<Account>, routed: &Routed<'_>) {
        self.expect_reply_over_gateway(account, routed);
        match split_reply_prefix(routed.to) {
            None => {
                let course = Course::from_route(routed.origin);
                self.deliver(account, routed.to, routed, Some(routed.queues), &course);
            }
            Some((prefix, to)) if ReplyPrefix(prefix).server() == hash(&self.shared.server_id) => {
                self.deliver_reply(account, routed, to);
            }
            Some(_) => {}
        }
    }
}

impl Intake for Link {
    fn grammar(&self) -> (Dialect, Limits) {
        (self.dialect, self.conduit.limits())
    }

    #[inline(always)]
    fn take_message(&mut self, routed: &Routed<'_>) -> Result<(), LinkError> {
        let (conduit, prefixed) = (&mut self.conduit, split_reply_prefix(routed.to));
        conduit.count(routed);
        let to = prefixed.map_or(routed.to, |(_, to)| to);
        if self.permit.as_mut().is_none_or(|permit| permit.may_publish(to))
            && let Some(account) = self.accounts.get(&conduit.shared.accounts, routed.account)
        {
            conduit.trace(account, routed);
            if prefixed.is_none() && routed.origin.is_empty() && routed.reply_prefix.is_empty() {
                conduit.deliver(account, to, routed, Some(routed.queues), &const { Course::from_route(b"") });
            } else {
                conduit.deliver_from_afar(account, routed);
            }
        }
        Ok(())
    }

    fn take_interest(&mut self, interest: &Interest<'_>) -> Result<(), LinkError> {
        let admission = self.permit.as_ref().map_or(Admission::Full, |Permit { rights, .. }| {
            Admission::new(rights.access(interest.filter, b""), rights)
        });
        self.conduit.set_interest(interest, self.dialect == Dialect::OlderRoute, admission)
    }
}

impl_link_end!(Link);
