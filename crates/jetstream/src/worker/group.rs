//! One stream's group on this server: its replica, its state and, while it leads, its leader.

use std::io;
use std::task::Waker;

use gannet_replica::Replica;
use gannet_router::Message;
use gannet_schema::{Action, Event, Reply, SECOND, Success};
use gannet_store::{FileChanges, GroupId, encode};
use gannet_stream::{Leader, Outlet, Proposal, Request, Stream};

use super::inbox::{Load, Purpose};
use super::outlet::{Desk, Lines, Part, StreamOutlet};
use crate::Trouble;
use crate::keeper::Share;

pub(super) struct Group {
    pub id: GroupId,
    replica: Replica,
    pub stream: Stream,
    /// `None` if no account can reach the stream. It is then only kept.
    lines: Option<Lines>,
    leader: Option<Leader>,
    /// Requests that came before the election.
    early: Vec<Request>,
    /// When to try again an entry that the disk did not let it apply.
    retry_at: Option<i64>,
    /// Its share of the worker's load.
    load: (u64, u64),

    /// It has had work in this turn.
    pub is_touched: bool,
    /// It has had work since the last upkeep.
    pub is_busy: bool,
    /// It differs from its checkpoint.
    pub is_changed: bool,
}

impl Group {
    pub fn new(id: GroupId, replica: Replica, stream: Stream, lines: Option<Lines>) -> Self {
        Self {
            id,
            replica,
            stream,
            lines,
            leader: None,
            early: Vec::new(),
            retry_at: None,
            load: (0, 0),

            is_touched: false,
            is_busy: false,
            is_changed: true,
        }
    }

    /// Lets the leader act, if there is one.
    pub fn lead<T>(
        &mut self,
        desk: &mut Desk,
        act: impl FnOnce(&mut Leader, &mut Stream, &mut StreamOutlet<'_>) -> T,
    ) -> Option<T> {
        Some(act(
            self.leader.as_mut()?,
            &mut self.stream,
            &mut StreamOutlet { desk, lines: self.lines.as_mut()? },
        ))
    }

    pub fn handle_message(&mut self, desk: &mut Desk, purpose: Purpose, part: Part, message: Message<'_>) {
        self.lead(desk, |leader, stream, out| match (purpose, part) {
            (Purpose::Publish, _) => leader.handle_publish(stream, out, message),
            (Purpose::DirectGet, _) => leader.handle_direct_get(stream, out, message),
            (Purpose::Pull, Part::Consumer(id)) => leader.handle_pull(stream, out, id, message),
            (Purpose::Ack, Part::Consumer(id)) => leader.handle_ack(stream, out, id, message),
            (Purpose::FlowControl, Part::Consumer(id)) => {
                leader.handle_flow_control(stream, out, id, message)
            }
            (_, Part::Link(id)) => leader.handle_link(stream, out, id, message),
            (_, Part::Stream | Part::Consumer(_)) => {}
        });
    }

    pub fn handle_request(&mut self, desk: &mut Desk, request: Request) {
        if self.leader.is_none() {
            return self.early.push(request);
        }
        self.lead(desk, |leader, stream, out| leader.handle_request(stream, out, request));
    }

    /// Applies what the journal has synced, and answers those who waited for it. True if there was any.
    pub fn apply_committed(&mut self, desk: &mut Desk, waker: &Waker) -> bool {
        self.replica.advance(&desk.context.journal, waker);
        if self.retry_at.is_some_and(|time| time > desk.now) {
            return false;
        }
        let before = self.replica.applied();
        while let Some(entry) = self.replica.next_committed() {
            let is_proposal = !entry.control.is_empty();
            let result = self.stream.apply(&entry.control, &entry.bulk);
            self.is_changed = true;
            self.note_outcome(desk, result.as_ref().err());
            if result.is_err() {
                return true;
            }
            self.replica.mark_applied();
            if is_proposal {
                self.lead(desk, |leader, stream, out| leader.handle_applied(stream, out));
            }
        }
        self.take_the_lead(desk);
        // Before any answer leaves, since its reader may at once use the room that was made.
        self.settle_accounts(desk);
        self.replica.applied() > before
    }

    fn note_outcome(&mut self, desk: &Desk, error: Option<&io::Error>) {
        let was_paused = std::mem::replace(&mut self.retry_at, error.map(|_| desk.now + SECOND)).is_some();
        match error {
            Some(error) if !was_paused => {
                log::error!(
                    "JetStream stream '{}' is paused, and will go on once its disk does: {error}",
                    self.stream.label()
                );
                let definition = self.stream.definition();
                let (account, stream) = (definition.account.clone(), definition.config.name.clone());
                desk.context.troubles.lock().insert(
                    self.id,
                    Trouble::Stream { account, stream, error: format!("is paused: {error}") },
                );
            }
            None if was_paused => {
                log::info!("JetStream stream '{}' goes on", self.stream.label());
                desk.context.troubles.lock().remove(&self.id);
            }
            _ => {}
        }
    }

    fn take_the_lead(&mut self, desk: &mut Desk) {
        if let Some(lines) =
            self.lines.as_mut().filter(|_| self.leader.is_none() && self.replica.is_leading())
        {
            self.leader = Some(Leader::new(
                &mut self.stream,
                lines.tenant.settings.clone(),
                &mut StreamOutlet { desk, lines },
            ));
            for request in std::mem::take(&mut self.early) {
                self.handle_request(desk, request);
            }
        }
    }

    fn settle_accounts(&mut self, desk: &Desk) {
        let bytes =
            self.leader.as_ref().map_or(self.stream.messages().bytes(), |leader| leader.charge(&self.stream));
        if let Some(lines) = &mut self.lines {
            lines.charge(&desk.context, bytes);
        }
    }

    /// Gives the turn's entries to the journal. Returns when the next turn is due at the latest.
    pub fn finish_turn(&mut self, desk: &mut Desk, waker: &Waker, load: &Load) -> Option<i64> {
        let mut due = None;
        if let (Some(leader), Some(lines)) = (&mut self.leader, &mut self.lines) {
            let propose = |Proposal { control, bulk }| {
                self.replica.propose(control, bulk).expect("a sole voter keeps its lead")
            };
            due = leader.finish_turn(&mut self.stream, &mut StreamOutlet { desk, lines }, propose);
            let (held, held_bytes) = leader.held();
            let now = (held, held_bytes + leader.bytes_in_flight());
            load.correct(std::mem::replace(&mut self.load, now), now);
        }
        self.settle_accounts(desk);
        self.replica.advance(&desk.context.journal, waker);
        due.into_iter().chain(self.retry_at).min()
    }

    pub fn is_in_memory(&self) -> bool {
        self.replica.is_in_memory()
    }

    /// Whether it waits for nothing from the journal.
    pub fn is_settled(&self) -> bool {
        self.replica.is_settled()
    }

    /// Gives back disk space and, if it has been idle, buffers. False once nothing is left to do.
    pub fn keep_up(&mut self, desk: &Desk) -> bool {
        let was_busy = std::mem::take(&mut self.is_busy);
        let compacted = self.stream.messages_mut().compact().unwrap_or_else(|error| {
            log::debug!("JetStream could not compact stream '{}': {error}", self.stream.label());
            false
        });
        self.is_changed |= self.stream.mind_losses() || compacted;
        let messages = self.stream.messages_mut();
        if messages.holds_obsolete_files() {
            self.is_changed = true;
            desk.context.disk.request_checkpoint();
        }
        if !was_busy {
            messages.rest();
        }
        was_busy || compacted || !messages.is_at_rest()
    }

    /// Adds itself to a checkpoint, if it has changed since the last.
    pub fn save(&mut self, desk: &Desk, waker: &Waker, share: &mut Share) {
        if self.is_in_memory() || (!self.is_changed && self.is_settled()) {
            return;
        }
        let (replica, ticket) = self.replica.save(&desk.context.journal, waker);
        share.ticket = share.ticket.max(ticket);
        match self.stream.save(encode(&replica)) {
            Ok(checkpoint) => {
                share.groups.push(checkpoint);
                self.is_changed = false;
            }
            Err(error) => {
                log::debug!("JetStream stream '{}' holds up a checkpoint: {error}", self.stream.label());
                share.is_incomplete = true;
            }
        }
    }

    /// Stops serving clients, because the server stops.
    pub fn resign(&mut self, desk: &mut Desk) {
        self.lead(desk, |leader, _, out| leader.handle_shutdown(out));
        (self.leader, self.lines) = (None, None);
    }

    /// Ends a stream whose deletion the catalog has logged, and gives its files.
    pub fn delete(mut self, desk: &mut Desk, load: &Load, reply: &[u8]) -> FileChanges {
        if let Some(mut lines) = self.lines.take() {
            let mut out = StreamOutlet { desk, lines: &mut lines };
            if let Some(leader) = self.leader.take() {
                leader.handle_deletion(&mut self.stream, &mut out);
            }
            if !self.stream.is_restoring() {
                out.announce(Event::Stream {
                    stream: &self.stream.definition().config.name,
                    action: Action::Delete,
                });
            }
            out.answer(reply, Reply::StreamDelete, Ok(Reply::StreamDelete.ok(&Success::TRUE)));
            lines.close(desk);
        }
        load.correct(self.load, (0, 0));
        desk.context.troubles.lock().remove(&self.id);
        self.stream.into_messages().into_files()
    }
}
