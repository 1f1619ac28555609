//! The router's ends of a gateway. Messages go out on the one connection that a server dials to each other
//! cluster, and that cluster's interest comes back on it.

use std::sync::Arc;

use gannet_auth::Access;
use gannet_config::Options;
use gannet_wire::route::{Dialect, Interest, Routed, split_reply_prefix};
use gannet_wire::{Limits, Message, Publish};

use super::visited::Visited;
use super::wishes::Admission;
use super::{Conduit, Control, Customs, Intake, LinkEnd, LinkError, LinkPeer, impl_link_end};
use crate::account::Account;
use crate::advertised::{GatewayListener, Listener};
use crate::client::Peer;
use crate::logins::Permit;
use crate::mappings::is_in_own_domain;
use crate::neighbour::{Bond, ReplyPrefix};
use crate::publisher::Course;
use crate::socket::Socket;

/// The queue group under which other clusters are told of interest in this one's JetStream.
const API_GROUP: &[u8] = b"_sys_";

/// What has been agreed with a server of another cluster.
pub struct GatewayTerms<'a> {
    pub own_name: &'a str,
    pub remote_name: &'a str,
    /// Both have JetStream, and not the same. Its subjects are then kept from crossing, as on a leaf link.
    pub is_foreign_jetstream: bool,
}

/// Brings another cluster's messages, and tells it of this one's interest.
pub struct InboundGateway {
    conduit: Conduit,
    accounts: Visited,
    own: ReplyPrefix<Vec<u8>>,
    permit: Option<Permit>,
}

/// Brings another cluster's interest, and takes this server's messages to it.
pub struct OutboundGateway {
    conduit: Conduit,
    customs: Option<Customs>,
}

impl crate::Router {
    /// Makes a gateway of an accepted connection whose handshake is over, and queues all interest for it.
    pub fn inbound_gateway(
        &self,
        socket: Socket,
        peer: &LinkPeer<'_>,
        terms: &GatewayTerms<'_>,
    ) -> InboundGateway {
        let (mut conduit, customs) = self.gateway(socket, peer, terms);
        let permit = customs.as_ref().map(|customs| Permit::new(customs.rights.clone()));
        let listener =
            GatewayListener { link: conduit.client().clone(), own_cluster: terms.own_name.into(), customs };
        conduit.listen(None, Listener::Gateway(listener));
        let own = ReplyPrefix::new(terms.own_name, &self.shared.server_id);
        InboundGateway { conduit, accounts: Visited::new(&self.shared.accounts), own, permit }
    }

    /// The same for a dialled one. There must be no other to that cluster.
    pub fn outbound_gateway(
        &self,
        socket: Socket,
        peer: &LinkPeer<'_>,
        terms: &GatewayTerms<'_>,
    ) -> OutboundGateway {
        let (conduit, customs) = self.gateway(socket, peer, terms);
        self.shared.gateways.insert(terms.remote_name, &conduit.gauge.neighbour);
        OutboundGateway { conduit, customs }
    }

    fn gateway(
        &self,
        socket: Socket,
        peer: &LinkPeer<'_>,
        terms: &GatewayTerms<'_>,
    ) -> (Conduit, Option<Customs>) {
        let shared = &self.shared;
        let bond = Bond::Gateway { reply_prefix: ReplyPrefix::new(terms.own_name, &shared.server_id) };
        let customs = terms.is_foreign_jetstream.then(|| Customs::abroad(&shared.options));
        (Conduit::new(shared, socket, Peer::of_route(shared, peer.address), peer, bond), customs)
    }
}

/// Whether a foreign server has left this cluster a request that names its JetStream's domain.
#[inline(always)]
fn is_for_own_domain(options: &Options, routed: &Routed<'_>) -> bool {
    !routed.queues.is_empty() && is_in_own_domain(options, routed.to) && routed.queues.contains(API_GROUP)
}

impl Conduit {
    /// Such a request enters the domain here, so it is mapped, and may be for a stream in a third cluster.
    #[inline(never)]
    fn deliver_to_own_domain(&mut self, account: &Arc<Account>, routed: &Routed<'_>) {
        self.expect_reply_over_gateway(account, routed);
        let (course, mut buffer) = (Course::from_gateway(routed.reply_prefix), Vec::new());
        let Some(to) = account.map_subject(routed.to, &mut buffer) else {
            return self.deliver(account, routed.to, routed, Some(routed.queues), &course);
        };
        let publish =
            Publish { message: Message { subject: to, ..routed.publish.message }, ..routed.publish };
        self.deliver(account, routed.to, &Routed { to, publish, ..*routed }, None, &course.everywhere());
    }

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
        let (conduit, prefixed) = (&mut self.conduit, split_reply_prefix(routed.to));
        conduit.count(routed);
        let to = prefixed.map_or(routed.to, |(_, to)| to);
        if self.permit.as_mut().is_none_or(|permit| permit.may_publish(to))
            && let Some(account) = self.accounts.get(&conduit.shared.accounts, routed.account)
        {
            conduit.trace(account, routed);
            if self.permit.is_some() && is_for_own_domain(&conduit.shared.options, routed) {
                conduit.deliver_to_own_domain(account, routed);
            } else if routed.reply_prefix.is_empty() && prefixed.is_none() {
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
        // None is refused, since the server itself may send abroad.
        let admission = self.customs.as_ref().map_or(Admission::Full, |Customs { rights }| {
            Admission::new(rights.access(interest.filter, interest.queue).max(Access::Screened), rights)
        });
        self.conduit.set_interest(&interest, false, admission)
    }
}

impl_link_end!(InboundGateway);
impl_link_end!(OutboundGateway);
