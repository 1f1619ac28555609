//! What goes to the client: retained messages, queued ones and core messages, and its answers to them.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use gannet_stream::errand::{Edit, Page, Selection, Stamp};
use gannet_wire::Message;
use tokio::time::Instant;

use super::flights::{Flight, Flights, Origin, Stage};
use super::queues::OWN;
use super::sender::{Delivery, Sender};
use super::subscriptions::{Grant, Subscriptions, Tag};
use super::{Connection, Sequel};
use crate::fault::Fault;
use crate::headers::Marks;
use crate::packet::write::Flags;
use crate::packet::{Ack, Qos, Reason};
use crate::retained::Legacy;
use crate::session::Key;
use crate::stores::Store;

/// No more is gathered for a client while this much waits for it.
const ENOUGH: usize = 512 << 10;

/// What became of a stored message.
enum Fate {
    InFlight,
    /// It needs no acknowledgement, or is not for this client.
    Finished,
    /// The client must finish others first.
    Blocked,
}

/// What the messages of one pass share.
struct Pass<'a> {
    sender: &'a mut Sender,
    flights: &'a mut Flights,
    now: Instant,
    wall_time: i64,
    budget: usize,
}

impl Pass<'_> {
    fn has_budget(&self) -> bool {
        self.sender.writer.bytes.len() < self.budget
    }

    #[inline]
    fn send(
        &mut self,
        page: &Page,
        stamp: Stamp,
        origin: Origin,
        (message, marks, grant): Granted<'_>,
    ) -> Fate {
        let (qos, id) = (marks.qos.min(grant.qos), origin.packet_id(stamp.seq));
        if qos > Qos::AtMostOnce && !self.flights.admits(id) {
            // A change of leader has a group's deliveries come again, also those that a member still has.
            let is_this =
                |flight: Flight| (flight.origin, flight.epoch, flight.seq) == (origin, page.epoch, stamp.seq);
            return if self.flights.get(id).is_some_and(is_this) && matches!(origin, Origin::Queue(_)) {
                Fate::InFlight
            } else {
                Fate::Blocked
            };
        }
        let retain = matches!(origin, Origin::Retained(_)) || (marks.retain && grant.keeps_retain);
        let flags = Flags { qos, retain, is_resent: stamp.is_redelivery && qos > Qos::AtMostOnce, id };
        let delivery =
            Delivery { message, marks: &marks, grant: &grant, flags, age: self.wall_time - stamp.time };
        if !self.sender.send(delivery) || qos == Qos::AtMostOnce {
            return Fate::Finished;
        }
        let flight =
            Flight { origin, epoch: page.epoch, seq: stamp.seq, stage: Stage::Sent(qos), sent_at: self.now };
        self.flights.insert(id, flight);
        Fate::InFlight
    }
}

type Granted<'a> = (Message<'a>, Marks<'a>, Grant);

/// A queued message as its subscriptions see it. `None` if none of them wants it now.
#[inline]
fn granted<'a>(
    subscriptions: &Subscriptions,
    key: Key,
    queue: Tag,
    stored: Message<'a>,
) -> Option<Granted<'a>> {
    let subject = stored.subject.strip_prefix(Store::Messages.prefix().as_bytes())?;
    let marks = Marks::read(stored.headers);
    let grant = match queue {
        // Otherwise it has gone out as a core message.
        OWN => subscriptions
            .grant(subject, marks.is_from(key))
            .map(|(_, grant)| grant)
            .filter(|grant| grant.is_queued),
        shared => subscriptions.shared_grant(shared, subject),
    };
    Some((Message { subject, ..stored }, marks, grant?))
}

impl Connection {
    /// Gathers packets for the client. True if it has stopped only so that they are written first.
    pub(super) fn pump(&mut self, cx: &mut Context<'_>, backlog: usize, now: Instant) -> Result<bool, Fault> {
        let budget = ENOUGH.min(self.tenant.broker.server.max_pending / 4).saturating_sub(backlog);
        self.pump_retained(cx, budget, now)?;
        if !self.scans.holds_others_back() {
            self.pump_core(budget);
            self.pump_queues(cx, budget + ENOUGH.min(budget), now);
        }
        self.poll_resending(cx);
        Ok(budget > 0 && self.sender.writer.bytes.len() >= budget)
    }

    fn pump_retained(&mut self, cx: &mut Context<'_>, budget: usize, now: Instant) -> Result<(), Fault> {
        let mut pass =
            Pass { sender: &mut self.sender, flights: &mut self.flights, now, wall_time: 0, budget };
        while let Some((scan, page, place)) = self.scans.poll_page(cx, &self.tenant)? {
            pass.wall_time = crate::now();
            pass.sender.writer.bytes.reserve(page.messages.bytes());
            while let Some((stamp, stored)) = page.messages.get(*place) {
                let subject = stored.subject.get(Store::Retained.prefix().len()..).unwrap_or_default();
                let (mut message, mut marks) = (Message { subject, ..stored }, Marks::read(stored.headers));
                let legacy =
                    (!marks.is_retained_form).then(|| Legacy::decode(stored.payload).unwrap_or_default());
                if let Some(legacy) = &legacy {
                    (message.payload, marks.qos) = (&legacy.msg, legacy.qos());
                }
                let is_wanted =
                    !(message.payload.is_empty() || scan.skips_dollars && subject.starts_with(b"$"));
                let stamp = Stamp { is_redelivery: stamp.seq <= scan.owed.sent_through, ..stamp };
                let (origin, granted) = (Origin::Retained(scan.tag), (message, marks, scan.grant.clone()));
                if !pass.has_budget()
                    || is_wanted && matches!(pass.send(page, stamp, origin, granted), Fate::Blocked)
                {
                    return Ok(());
                }
                (*place, scan.owed.from) = (*place + 1, stamp.seq + 1);
            }
        }
        Ok(())
    }

    fn pump_core(&mut self, budget: usize) {
        let key = self.session.key();
        while self.sender.writer.bytes.len() < budget
            && let Some(batch) = self.mailbox.take()
        {
            self.sender.writer.bytes.reserve(batch.bytes());
            // What a JetStream consumer delivers is for its own client, which acknowledges it.
            for (tag, message) in batch.iter().filter(|(_, message)| !message.reply.starts_with(b"$JS.")) {
                let marks = Marks::read(message.headers);
                // Above QoS 0 it comes through a queue.
                let grant = match self.subscriptions.shared_grant(tag, message.subject) {
                    Some(grant) if marks.qos == Qos::AtMostOnce => grant,
                    Some(_) => continue,
                    None => match self.subscriptions.grant(message.subject, marks.is_from(key)) {
                        Some((earliest, grant))
                            if earliest == tag && (marks.qos == Qos::AtMostOnce || !grant.is_queued) =>
                        {
                            grant
                        }
                        _ => continue,
                    },
                };
                let flags = Flags { retain: marks.retain && grant.keeps_retain, ..Flags::default() };
                self.sender.send(Delivery { message, marks: &marks, grant: &grant, flags, age: 0 });
            }
        }
    }

    fn pump_queues(&mut self, cx: &mut Context<'_>, budget: usize, now: Instant) {
        let mut pass =
            Pass { sender: &mut self.sender, flights: &mut self.flights, now, wall_time: 0, budget };
        let key = self.session.key();
        for (&tag, queue) in &mut self.queues {
            'queue: while let Some((page, place, acked)) =
                queue.poll_page(cx, &self.tenant, pass.flights.room())
            {
                pass.wall_time = crate::now();
                pass.sender.writer.bytes.reserve(page.messages.bytes());
                while let Some((stamp, stored)) = page.messages.get(*place) {
                    let fate = match granted(&self.subscriptions, key, tag, stored) {
                        _ if !pass.has_budget() => Fate::Blocked,
                        Some(granted) => pass.send(page, stamp, Origin::Queue(tag), granted),
                        None => Fate::Finished,
                    };
                    match fate {
                        Fate::InFlight => {}
                        Fate::Finished => acked.push(stamp.seq),
                        Fate::Blocked => break 'queue,
                    }
                    *place += 1;
                }
            }
        }
    }

    #[inline]
    fn ack_source(&mut self, flight: Flight) {
        if let Origin::Queue(tag) = flight.origin
            && let Some(queue) = self.queues.get_mut(&tag)
        {
            queue.ack(flight.epoch, flight.seq);
        }
    }

    /// Takes the client's PUBACK, PUBREC or PUBCOMP. One that is out of turn changes nothing.
    #[inline]
    pub(super) fn handle_ack(&mut self, kind: Ack, id: u16, is_refusal: bool) {
        let Some(flight) = self.flights.get(id) else {
            if kind == Ack::Pubrec && !is_refusal {
                self.sender.writer.refuse(Ack::Pubrel, id, Reason::PacketIdNotFound, "");
            }
            return;
        };
        match (kind, flight.stage) {
            (Ack::Puback, Stage::Sent(Qos::AtLeastOnce)) => self.finish_flight(id, flight),
            (Ack::Pubrec, Stage::Sent(Qos::ExactlyOnce)) if is_refusal => self.finish_flight(id, flight),
            (Ack::Pubrec, Stage::Sent(Qos::ExactlyOnce)) if self.session.record().is_stored() => {
                // A resumed session acknowledges the message by its token, in case that is lost in a crash.
                let token =
                    if flight.origin == Origin::Queue(OWN) { flight.epoch.token(flight.seq) } else { 0 };
                self.round.put(Store::Releases, &self.session.key().release_subject(id), b"", |block| {
                    block.add("PubRel", id.to_string().as_bytes()).add("Token", token.to_string().as_bytes());
                });
                self.round.then(Sequel::ReleaseRecorded(id));
                self.flights.advance(id, Stage::Received);
            }
            (Ack::Pubrec, Stage::Sent(Qos::ExactlyOnce)) => self.release(id, false),
            (Ack::Pubrec, Stage::Released { .. }) => self.sender.writer.ack(Ack::Pubrel, id),
            (Ack::Pubcomp, Stage::Released { is_recorded: false }) => self.flights.remove(id),
            (Ack::Pubcomp, Stage::Released { is_recorded: true }) => {
                let token = (flight.origin == Origin::Queue(OWN)).then(|| flight.epoch.token(flight.seq));
                self.round.settle(&self.queues[&OWN].consumer, token);
                self.round.then(Sequel::DeliverySettled(id));
                self.flights.advance(id, Stage::Completed);
            }
            _ => {}
        }
    }

    #[inline]
    fn finish_flight(&mut self, id: u16, flight: Flight) {
        self.ack_source(flight);
        self.flights.remove(id);
    }

    /// Sends PUBREL. From now on the message itself is never sent again.
    pub(super) fn release(&mut self, id: u16, is_recorded: bool) {
        if let Some(flight) = self.flights.get(id) {
            self.ack_source(flight);
            self.flights.advance(id, Stage::Released { is_recorded });
            self.sender.writer.ack(Ack::Pubrel, id);
        }
    }

    /// The message's acknowledgement is on disk, so the record of its PUBREL can go.
    pub(super) fn forget_release(&mut self, id: u16) {
        self.round.edit(Store::Releases, Edit::Clear, &self.session.key().release_subject(id));
        self.round.then(Sequel::ReleaseForgotten(id));
    }

    /// Sends again what a client of MQTT 3.1.1 has not answered within `ack_wait`, as nats-server does.
    /// Gives when to look again.
    pub(super) fn resend_overdue(&mut self, now: Instant) -> Option<Instant> {
        let (ack_wait, mut seqs, mut next) =
            (self.tenant.broker.current().ack_wait, Vec::new(), None::<Instant>);
        for (id, flight) in self.flights.iter_mut() {
            if flight.sent_at + ack_wait <= now {
                flight.sent_at = now;
                match (flight.stage, flight.origin) {
                    (Stage::Sent(_), Origin::Queue(_)) => seqs.push(flight.seq),
                    (Stage::Released { .. }, _) => self.sender.writer.ack(Ack::Pubrel, id),
                    _ => {}
                }
            }
            next = next.into_iter().chain([flight.sent_at + ack_wait]).min();
        }
        if !seqs.is_empty() && self.sender.visitor.write_deadline().is_none() {
            seqs.sort_unstable();
            let tenant = self.tenant.clone();
            self.resending =
                Some(Box::pin(
                    async move { tenant.scan(Store::Messages, Selection::These(seqs)).await.ok() },
                ));
        }
        next
    }

    fn poll_resending(&mut self, cx: &mut Context<'_>) {
        let Some(Poll::Ready(page)) = self.resending.as_mut().map(|page| page.poll_unpin(cx)) else { return };
        self.resending = None;
        let Some(page) = page else { return };
        for (stamp, stored) in page.messages.iter() {
            let id = Origin::Queue(OWN).packet_id(stamp.seq);
            if let Some(Flight { origin: Origin::Queue(tag), stage: Stage::Sent(qos), epoch, seq, .. }) =
                self.flights.get(id)
                && (epoch, seq) == (page.epoch, stamp.seq)
                && let Some((message, marks, grant)) =
                    granted(&self.subscriptions, self.session.key(), tag, stored)
            {
                let (flags, age) =
                    (Flags { qos, retain: false, is_resent: true, id }, crate::now() - stamp.time);
                self.sender.send(Delivery { message, marks: &marks, grant: &grant, flags, age });
            }
        }
    }
}
