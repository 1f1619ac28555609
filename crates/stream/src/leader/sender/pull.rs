//! Pull requests: taking them, serving them in turn, and ending them.

use std::collections::VecDeque;
use std::io;

use gannet_reason::{Code, HEADER_NAME, Refusal};
use gannet_schema::{PullRequest, Status};
use gannet_wire::Message;

use super::priority::{Claim, Standing};
use super::{CONGESTION_PAUSE, Sender, Serving, Stop, futile_filters};
use crate::headers::Block;
use crate::leader::calls::read_failed;
use crate::leader::flight::Behind;
use crate::leader::gets::check_level;
use crate::leader::{Kept, Leader, Listener, Outlet, Waiter};
use crate::op::ConsumerId;
use crate::{Stream, limit};

struct Pull {
    reply: Box<[u8]>,
    messages_left: u64,
    bytes_left: Option<u64>,
    expires: Option<i64>,
    no_wait: bool,
    was_served: bool,
    heartbeat: Option<i64>,
    /// When it was last sent anything.
    heard_at: i64,
    is_congested: bool,
    claim: Claim,
}

impl Pull {
    /// Ends it with a status that tells what was left of it.
    fn end(&self, out: &mut impl Outlet, status: &str, reason: Option<&Refusal>) {
        let mut buffer = Vec::new();
        let mut block = Block::status(status, &mut buffer);
        if !status.starts_with("404") {
            block = block
                .with_number("Nats-Pending-Messages", self.messages_left)
                .with_number("Nats-Pending-Bytes", self.bytes_left.unwrap_or(0));
        }
        if let Some(reason) = reason {
            block = block.with_text(HEADER_NAME, reason.reason());
        }
        out.answer_pull(
            &self.reply,
            Message { subject: &self.reply, headers: block.finish(), ..Message::default() },
        );
    }

    fn is_due_a_beat(&self, now: i64) -> bool {
        self.heartbeat.is_some_and(|interval| self.heard_at.saturating_add(interval) <= now)
    }

    fn has_expired(&self, now: i64) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// The pulls that wait, the next to be served first.
#[derive(Default)]
pub(super) struct Pulls {
    queue: VecDeque<Pull>,
    /// The place of the one that gets the next message.
    chosen: usize,
}

impl Pulls {
    pub fn chosen_wants(&self) -> usize {
        self.queue.get(self.chosen).map_or(0, |pull| pull.messages_left as usize)
    }

    pub fn chosen_claim(&mut self) -> Option<&mut Claim> {
        self.queue.get_mut(self.chosen).map(|pull| &mut pull.claim)
    }

    /// Puts a pull behind the others of its priority.
    fn enqueue(&mut self, pull: Pull) {
        let place = self.queue.partition_point(|other| other.claim.priority <= pull.claim.priority);
        self.queue.insert(place, pull);
    }

    /// Gives the message to the chosen pull, which then goes to the back.
    pub fn send(&mut self, out: &mut impl Outlet, message: Message<'_>, size: usize) -> Listener {
        let Some(mut pull) = self.queue.remove(self.chosen) else { return Listener::Nobody };
        if let Some(left) = pull.bytes_left.filter(|&left| size as u64 > left) {
            let refusal = Refusal::new(Code::BadRequest)
                .cause("the next message is larger than what is left of the pull");
            let refusal = refusal
                .limit("max_bytes", left, size as u64)
                .fix("pull again, with a larger max_bytes if need be");
            pull.end(out, "409 Message Size Exceeds MaxBytes", Some(&refusal));
            return Listener::Nobody;
        }
        let listener = out.answer_pull(&pull.reply, message);
        pull.messages_left -= 1;
        pull.bytes_left = pull.bytes_left.map(|left| left - size as u64);
        (pull.was_served, pull.heard_at, pull.is_congested) =
            (true, out.now(), listener == Listener::Congested);
        match (listener, pull.messages_left, pull.bytes_left) {
            (Listener::Nobody, ..) | (_, _, Some(0)) | (_, 0, None) => {}
            (_, 0, Some(_)) => pull.end(out, "409 Batch Completed", None),
            _ => self.enqueue(pull),
        }
        listener
    }
}

impl Sender {
    /// How many pulls wait. Those whose clients have gone are dropped.
    pub fn count_pulls(&mut self, out: &mut impl Outlet) -> u64 {
        self.pulls.queue.retain(|pull| out.listener(&pull.reply) != Listener::Nobody);
        self.pulls.queue.len() as u64
    }

    pub fn dismiss_pulls(&mut self, out: &mut impl Outlet, status: &str) {
        for pull in self.pulls.queue.drain(..) {
            out.reply(&pull.reply, Block::status(status, &mut Vec::new()).finish(), b"");
        }
    }
}

impl Leader {
    /// Takes a message on the consumer's `MSG.NEXT` subject.
    pub fn handle_pull(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        id: ConsumerId,
        message: Message<'_>,
    ) {
        if message.reply.is_empty() {
            return;
        }
        // One that will not wait must see the publishes before it, and none should get what has aged out.
        let is_impatient = message.payload.windows(7).any(|word| word.eq_ignore_ascii_case(b"no_wait"));
        if (is_impatient || stream.may_expire()) && self.check_room(message.payload.len() as u64).is_ok() {
            self.after(stream, out, Behind::Changes, Waiter::Pull(id, Kept::new(message)));
        } else {
            self.take_pull(stream, out, id, message);
        }
    }

    pub(in crate::leader) fn take_pull(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        id: ConsumerId,
        message: Message<'_>,
    ) {
        match self.serving(stream, out, id).map(|mut serving| serving.take_pull(message)) {
            // Served at the end of the turn, so that pulls that come together are ranked together.
            Some(Ok(())) => stream.wake(id),
            Some(Err(status)) => {
                // The other statuses are a busy consumer's normal fare.
                if matches!(status.code, 400 | 409 | 500) {
                    out.note_refusal(message.reply, &status.refusal);
                }
                out.reply(message.reply, &status.header_block(), b"")
            }
            None => {
                out.reply(message.reply, Block::status("409 Consumer Deleted", &mut Vec::new()).finish(), b"")
            }
        }
    }
}

impl<O: Outlet> Serving<'_, O> {
    fn take_pull(&mut self, message: Message<'_>) -> Result<(), Status> {
        check_level(message.headers)?;
        let request = PullRequest::parse(message.payload, self.config)?;
        self.sender.active_at = self.now;
        let pull = Pull {
            claim: self.claim(&request)?,
            reply: message.reply.into(),
            messages_left: request.batch as u64,
            bytes_left: limit(request.max_bytes),
            expires: (request.expires != 0).then(|| self.now.saturating_add(request.expires)),
            no_wait: request.no_wait,
            was_served: false,
            heartbeat: Some(request.idle_heartbeat).filter(|&interval| interval > 0),
            heard_at: self.now,
            is_congested: false,
        };
        if pull.no_wait && self.turn_away(&pull)? {
            return Ok(());
        }
        let most = limit(self.config.max_waiting).unwrap_or(1);
        if (self.sender.pulls.queue.len() as u64) < most || self.sender.count_pulls(self.out) < most {
            self.sender.pulls.enqueue(pull);
        } else if pull.heartbeat.is_none() {
            // One with heartbeats gets no answer, as from nats-server: its client would ask again at once.
            let refusal = Refusal::new(Code::BadRequest).cause("too many pulls wait on this consumer").limit(
                "max_waiting",
                most,
                most,
            );
            return Err(Status::new(
                409,
                "Exceeded MaxWaiting",
                refusal.fix("pull larger batches from fewer requests"),
            ));
        }
        Ok(())
    }

    /// Ends a pull that will not wait if there is nothing for it. True if it did.
    fn turn_away(&mut self, pull: &Pull) -> Result<bool, Status> {
        let backlog = self.view.backlog(self.log, self.filter);
        let backlog = backlog.map_err(|error| Status::new(500, "Internal Error", read_failed(error)))?;
        self.sender.count_pulls(self.out);
        let claimed =
            self.sender.pulls.queue.iter().fold(0, |sum: u64, pull| sum.saturating_add(pull.messages_left));
        let due = self
            .view
            .deadlines
            .redeliveries
            .range(..(self.now + 1, 0))
            .take((claimed as usize).saturating_add(1))
            .count();
        match backlog + due as u64 {
            0 if pull.expires.is_none() => {
                pull.end(self.out, "404 No Messages", self.explain(Stop::Drained).as_ref())
            }
            available if available > 0 && available < claimed => {
                let refusal = Refusal::new(Code::BadRequest)
                    .cause("earlier pulls wait for more messages than there are");
                return Err(Status::new(408, "Requests Pending", refusal.fix("pull again later")));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Chooses the first pull that can take a message, or says why none can.
    pub(super) fn pull_obstacle(&mut self) -> io::Result<Option<Stop>> {
        let (mut stop, mut place, would_pin) = (Stop::NoReceiver, 0, self.lacks_pin());
        while let Some(pull) = self.sender.pulls.queue.get_mut(place) {
            pull.is_congested = pull.is_congested && self.out.listener(&pull.reply) == Listener::Congested;
            match pull.claim.standing(self.sender.pin.as_ref(), self.view, self.log, self.filter)? {
                Standing::Void => {
                    pull.end(self.out, "423 Nats-Wrong-Pin-Id", None);
                    self.sender.pulls.queue.remove(place);
                    continue;
                }
                // The pin must not go to a client that has left.
                Standing::Served if would_pin && self.out.listener(&pull.reply) == Listener::Nobody => {
                    self.sender.pulls.queue.remove(place);
                    continue;
                }
                Standing::Served if pull.is_congested => stop = Stop::Until(self.now + CONGESTION_PAUSE),
                Standing::Served if !pull.has_expired(self.now) => {
                    self.sender.pulls.chosen = place;
                    return Ok(None);
                }
                Standing::Served | Standing::Waiting => {}
            }
            place += 1;
        }
        Ok(Some(stop))
    }

    /// Ends the pulls whose time is up and sends heartbeats. Returns when that is next due.
    pub(super) fn attend_to_pulls(&mut self, stop: Stop) -> i64 {
        let (mut pulls, mut due) = (std::mem::take(&mut self.sender.pulls.queue), i64::MAX);
        let is_at_end = matches!(stop, Stop::Drained | Stop::Paused | Stop::NoReceiver);
        pulls.retain_mut(|pull| {
            let is_at_end = is_at_end || (stop == Stop::AtMaxAckPending && pull.is_due_a_beat(self.now));
            let status = match () {
                _ if pull.has_expired(self.now) => "408 Request Timeout",
                _ if pull.no_wait && is_at_end && (pull.was_served || pull.expires.is_none()) => {
                    "404 No Messages"
                }
                _ => {
                    let stays = self.beat_for(pull);
                    let next_beat = pull.heartbeat.map(|interval| pull.heard_at.saturating_add(interval));
                    due = pull.expires.into_iter().chain(next_beat).fold(due, i64::min);
                    return stays;
                }
            };
            let reason = if pull.was_served { None } else { self.explain(stop) };
            pull.end(self.out, status, reason.as_ref());
            self.sender.active_at = self.now;
            false
        });
        self.sender.pulls.queue = pulls;
        due
    }

    /// Sends a heartbeat if one is due. False if the client has gone.
    fn beat_for(&mut self, pull: &mut Pull) -> bool {
        if !pull.is_due_a_beat(self.now) {
            return true;
        }
        pull.heard_at = self.now;
        self.send_heartbeat(&pull.reply) != Listener::Nobody
    }

    /// Why a pull got nothing, if that is not simply for want of messages.
    fn explain(&self, stop: Stop) -> Option<Refusal> {
        let refusal = || Refusal::new(Code::BadRequest);
        let unacked = self.view.progress.unacked.len() as u64;
        if let Some(until) = self.sender.pause {
            Some(refusal().cause(format_args!("the consumer is paused until {until}")).fix("resume it"))
        } else if let Some(most) =
            limit(self.config.max_ack_pending).filter(|&most| unacked >= most && stop != Stop::Drained)
        {
            let refusal = refusal().cause("too many deliveries await their acks").limit(
                "max_ack_pending",
                most,
                unacked,
            );
            Some(refusal.fix("acknowledge them, or raise max_ack_pending"))
        } else if !self.filter.is_all() && !futile_filters(self.stream, self.config).is_empty() {
            let (filters, subjects) = (self.config.filters().join(", "), self.stream.subjects.join(", "));
            let cause =
                format!("the consumer's filter {filters} matches none of the stream's subjects {subjects}");
            Some(refusal().cause(cause).fix("correct the filter"))
        } else {
            None
        }
    }
}
