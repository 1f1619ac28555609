//! The router's end of a leaf link. What a leaf sends enters the cluster here, much as a client's message does.

use std::borrow::Cow;
use std::sync::Arc;

use gannet_config::Permissions;
use gannet_wire::route::{Dialect, Interest, Routed, parse_usual_leaf_message};
use gannet_wire::{Limits, Message, Publish};

use super::{Conduit, Control, Customs, Intake, LinkEnd, LinkError, LinkPeer, impl_link_end};
use crate::account::Account;
use crate::account::service::REPLY_PREFIX;
use crate::advertised::{LOOP_PREFIX, LeafListener, Listener, SOLE_TAKER};
use crate::client::Peer;
use crate::logins::Permit;
use crate::mappings::is_in_own_domain;
use crate::neighbour::{Bond, LeafRole, Neighbour};
use crate::path_trace::{self, Wish};
use crate::publisher::{Course, Turn, border};
use crate::reserved::{is_between_servers, is_order_to_jetstream};
use crate::socket::Socket;
use crate::trace;

/// A message or a subscription with longer subjects is dropped: passed on, its line could end another link.
const MOST_SUBJECT_BYTES: usize = 48 << 10;
/// A longer name of a cluster is passed on as its hash.
const MOST_CLUSTER_BYTES: usize = 256;
/// A leaf's server answers with more than its clients may send, but a message must fit in any outbox.
const PAYLOAD_FACTOR: usize = 8;

/// What has been agreed with a leaf or a hub.
pub struct LeafTerms {
    /// Its number among the clients' connections.
    pub id: u64,
    pub account: Arc<Account>,
    pub role: LeafRole,
    /// The peer's. It may be empty.
    pub cluster: String,
    /// The peer is not told of other leaves' interest.
    pub is_isolated: bool,
    /// The peer's: it publishes what may come in, and subscribes to what may go out.
    pub permissions: Permissions,
    /// JetStream's API, buckets and objects are not kept from crossing.
    pub passes_jetstream: bool,
    pub max_payload: Option<usize>,
    pub max_subscriptions: Option<usize>,
}

pub struct LeafLink {
    conduit: Conduit,
    neighbour: Arc<Neighbour>,
    account: Arc<Account>,
    listener: LeafListener,
    permit: Permit,
    passes_jetstream: bool,
    limits: Limits,
    max_subscriptions: Option<usize>,
}

impl crate::Router {
    /// Makes a leaf link of a connection whose handshake is over, and queues the account's interest for it.
    pub fn leaf_link(&self, socket: Socket, peer: &LinkPeer<'_>, terms: LeafTerms) -> LeafLink {
        let LeafTerms { id, account, role, is_isolated, passes_jetstream, max_subscriptions, .. } = terms;
        let (shared, has_named_cluster) = (&self.shared, !terms.cluster.is_empty());
        // The name is a word of the lines on routes.
        let cluster = match terms.cluster {
            name if name.is_empty() => format!("_{}_{id}", shared.accounts.node),
            name if name.len() > MOST_CLUSTER_BYTES || name.bytes().any(|byte| byte <= b' ') => {
                gannet_subject::short_hash(name)
            }
            name => name,
        };
        let cluster: Arc<[u8]> = cluster.as_bytes().into();
        let bond = Bond::Leaf { role, cluster: cluster.clone(), has_named_cluster };
        let mut conduit =
            Conduit::new(shared, socket, Peer { id, address: peer.address, forwarded_for: None }, peer, bond);
        let customs = Customs::new(terms.permissions, passes_jetstream, &shared.options);
        let permit = Permit::new(customs.rights.clone());
        let listener = LeafListener { link: conduit.client().clone(), role, is_isolated, cluster, customs };
        conduit.listen(Some(&account), Listener::Leaf(listener.clone()));
        let mut limits = conduit.limits();
        if role == LeafRole::Hub {
            let most = shared.current().max_payload.saturating_mul(PAYLOAD_FACTOR);
            limits.max_payload = limits.max_payload.min(most.max(8 << 20));
        }
        limits.max_payload = terms.max_payload.unwrap_or(limits.max_payload);
        let neighbour = conduit.gauge.neighbour.clone();
        LeafLink {
            conduit,
            neighbour,
            account,
            listener,
            permit,
            passes_jetstream,
            limits,
            max_subscriptions,
        }
    }
}

impl LeafLink {
    /// Changes [`LeafTerms::permissions`], for the interest that there is on both sides too.
    pub fn set_permissions(&mut self, permissions: Permissions) {
        let customs = Customs::new(permissions, self.passes_jetstream, &self.conduit.shared.options);
        if customs.rights.permissions() == self.permit.rights.permissions() {
            return;
        }
        self.permit = Permit::new(customs.rights.clone());
        let wishes = &self.conduit.gauge.inflow.wishes;
        wishes.lock().review(&self.neighbour, |filter, queue| customs.admit(filter, queue));
        self.listener.customs = customs;
        self.account.subscriptions.advertised.lock().replace_leaf(self.listener.clone());
    }

    /// Whether this server is the one of its cluster that the hub has chosen for the message.
    #[inline(always)]
    fn turn(&self, routed: &Routed<'_>) -> Turn {
        match self.listener.role {
            LeafRole::Spoke if self.conduit.shared.options.cluster.is_some() => {
                if routed.queues.contains(SOLE_TAKER) { Turn::Ours } else { Turn::Anothers }
            }
            _ => Turn::Anyones,
        }
    }

    /// For a message that may have to be changed or dropped.
    #[inline(never)]
    fn deliver_with_care(&mut self, routed: &Routed<'_>) {
        let (account, whole, mut buffer) = (self.account.clone(), routed.publish.message, Vec::new());
        let is_too_long = routed.to.len() + whole.subject.len() + whole.reply.len() > MOST_SUBJECT_BYTES;
        if is_too_long || is_order_to_jetstream(whole.reply) || routed.has_nested_reply() {
            return;
        }
        let Some(headers) = self.cleared(&whole) else { return };
        let (mut to, mut queues) = (routed.to, Some(routed.queues));
        let mut course = Course::from_leaf(&self.neighbour, self.turn(routed));
        // What is let in only as a response through an import must not become another subject.
        let mapped = account
            .map_subject(to, &mut buffer)
            .filter(|mapped| *mapped != to && self.permit.may_publish(to));
        if let Some(mapped) = mapped {
            if account.is_traced() {
                trace::mapped(self.neighbour.client.peer, to, mapped);
            }
            let is_sole = is_in_own_domain(&self.conduit.shared.options, to);
            let Some(onward) = course.through_entrance(is_sole) else { return };
            // The leaf has chosen among the queue groups of another subject.
            (to, queues, course) = (mapped, None, onward);
            if to.is_empty() || is_between_servers(to) {
                return;
            }
        }
        if !routed.reply_prefix.is_empty() && self.permit.may_receive(whole.reply, b"") {
            self.conduit.expect_reply(&account, routed, &self.neighbour);
        }
        // The server's services act on the subject that they are shown, wherever they are.
        let shows_another =
            whole.subject != routed.to && !to.starts_with(b"$JS.API.") && !to.starts_with(b"$SYS.REQ.");
        let message =
            Message { subject: if shows_another { whole.subject } else { to }, headers: &headers, ..whole };
        let verbatim = routed.publish.verbatim.filter(|_| matches!(headers, Cow::Borrowed(_)));
        let changed = Routed { to, publish: Publish { message, verbatim }, ..*routed };
        self.conduit.deliver(&account, routed.to, &changed, queues, &course);
    }

    /// The headers without what the peer may not claim or ask for. `None` if nothing is left to do.
    fn cleared<'a>(&mut self, message: &Message<'a>) -> Option<Cow<'a, [u8]>> {
        let (account, mut headers) = (&self.account, Cow::Borrowed(message.headers));
        if !account.is_system && (account.vouches_for_callers() || !message.reply.is_empty()) {
            headers = border::with_caller_of(message.headers, account.name());
        }
        if path_trace::may_be_wished(account, &headers)
            && let Wish::Trace(trace) = Wish::read_routed(account, &headers, message.size())
            && !self.permit.may_publish(&trace.destination)
        {
            return (!trace.is_dry_run).then(|| path_trace::disabled(&headers).into());
        }
        Some(headers)
    }
}

impl Intake for LeafLink {
    fn grammar(&self) -> (Dialect, Limits) {
        (Dialect::Leaf, self.limits)
    }

    #[inline(always)]
    fn parse_usual<'a>(input: &'a [u8], limits: &Limits) -> Option<(Routed<'a>, usize)> {
        parse_usual_leaf_message(input, limits)
    }

    #[inline(always)]
    fn take_message(&mut self, routed: &Routed<'_>) -> Result<(), LinkError> {
        let (to, message) = (routed.to, &routed.publish.message);
        self.conduit.count(routed);
        self.conduit.trace(&self.account, routed);
        // Only who got a request through an import knows such a reply subject.
        if !self.permit.may_publish(to) && !to.starts_with(REPLY_PREFIX) {
            log::debug!(
                "{} - Not permitted to publish to \"{}\"",
                self.neighbour.client.peer,
                to.escape_ascii()
            );
        } else if routed.publish.verbatim.is_none()
            || !message.headers.is_empty()
            || message.reply.starts_with(b"$")
            || 2 * to.len() + message.reply.len() > MOST_SUBJECT_BYTES
            || self.account.mappings.may_apply(to)
        {
            self.deliver_with_care(routed);
        } else {
            let course = Course::from_leaf(&self.neighbour, self.turn(routed));
            self.conduit.deliver(&self.account, to, routed, Some(routed.queues), &course);
        }
        Ok(())
    }

    fn take_interest(&mut self, interest: &Interest<'_>) -> Result<(), LinkError> {
        let Interest { filter, queue, weight, .. } = *interest;
        if filter.len() + queue.len() > MOST_SUBJECT_BYTES {
            return Ok(());
        }
        let is_probe = weight > 0 && filter.starts_with(LOOP_PREFIX);
        let advertised = &self.account.subscriptions.advertised;
        let check = || match is_probe && advertised.lock().shows_loop(&self.listener, filter) {
            true => Err(LinkError::Loop),
            false => Ok(()),
        };
        check()?;
        let interest = Interest { account: self.account.name().as_bytes(), ..*interest };
        self.conduit.set_interest(&interest, false, self.listener.customs.admit(filter, queue))?;
        // Another link may have brought the same probe in the meantime.
        check()?;
        match self.max_subscriptions {
            Some(limit) if self.conduit.gauge.inflow.wishes.lock().granted() > limit => {
                Err(LinkError::TooManySubscriptions { limit })
            }
            _ => Ok(()),
        }
    }
}

impl_link_end!(LeafLink);
