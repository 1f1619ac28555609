//! Finds out which servers are up, by the server's rules and with its delays.

use std::collections::BTreeMap;

use gannet_replica::{Node, Peers};
use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::{Journal, Ticket};

use crate::network::Frame;

const BEAT_EVERY: i64 = 500 * MILLISECOND;
const SILENCE: i64 = 1500 * MILLISECOND;
const STALL: i64 = 3 * SECOND;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Status {
    hears_you: bool,
    is_stalled: bool,
}

struct Link {
    node: Node,
    session: u64,
    heard_at: i64,
    status: Status,
    told: Option<Status>,
}

#[derive(Default)]
pub struct Watch {
    pub view: Peers,
    pub beat_at: i64,
    /// Each with its receiver and its session.
    pub outgoing: Vec<(usize, u64, Frame)>,
    links: BTreeMap<usize, Link>,
    unwritten: Option<(Ticket, i64)>,
}

impl Watch {
    /// The server and the session through which a node is reached.
    pub fn route_to(&self, node: Node) -> Option<(usize, u64)> {
        self.links.iter().find(|(_, link)| link.node == node).map(|(&server, link)| (server, link.session))
    }

    /// Gives the frame's sender, if that is up.
    pub fn hear(&mut self, from: usize, frame: &Frame, now: i64) -> Option<Node> {
        if matches!(frame, Frame::Hello(..) | Frame::Closed) {
            self.links.remove(&from).into_iter().for_each(|link| self.view.set(link.node, false));
        }
        if let &Frame::Hello(node, session) = frame {
            self.links
                .insert(from, Link { node, session, heard_at: now, status: Status::default(), told: None });
        }
        let link = self.links.get_mut(&from)?;
        let node = link.node;
        link.heard_at = now;
        if let &Frame::Status(status) = frame {
            link.status = status;
        }
        if !matches!(frame, Frame::Letters(_)) {
            self.review(now, false);
        }
        self.view.is_up(node).then_some(node)
    }

    pub fn beat(&mut self, journal: &Journal, now: i64) {
        let durable = journal.durable();
        self.unwritten = (journal.appended() > durable)
            .then(|| self.unwritten.filter(|&(then, _)| then == durable).unwrap_or((durable, now)));
        let is_stalled = self.unwritten.is_some_and(|(_, since)| now - since >= STALL);
        if std::mem::replace(&mut self.view.is_stalled, is_stalled) != is_stalled {
            log::debug!("is stalled: {is_stalled}");
            self.links.values().for_each(|link| self.view.set(link.node, self.view.is_up(link.node)));
        }
        self.review(now, true);
        self.beat_at = now + BEAT_EVERY;
    }

    fn review(&mut self, now: i64, is_a_beat: bool) {
        for (&server, link) in &mut self.links {
            let status =
                Status { hears_you: now - link.heard_at < SILENCE, is_stalled: self.view.is_stalled };
            if link.told.replace(status) != Some(status) || is_a_beat {
                self.outgoing.push((server, link.session, Frame::Status(status)));
            }
            let is_up = status.hears_you && link.status.hears_you && !link.status.is_stalled;
            if is_up != self.view.is_up(link.node) {
                log::debug!("s{server} is up: {is_up}");
                self.view.set(link.node, is_up);
            }
        }
    }
}
