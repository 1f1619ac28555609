//! One server's part in a stream: its replica, its state and, while it leads, its leader. Internal to gannet,
//! with no stable API.
//!
//! It has no socket, clock or thread, so a server and the simulator run the same code. In each turn its
//! owner calls `receive` for letters, `apply_committed`, `lead` and `handle_request` for clients' work,
//! `finish_turn`, and last `take_letters`.

mod gate;
mod lead;
mod machine;
mod recover;

use std::io;
use std::sync::Arc;
use std::task::Waker;

use gannet_reason::{Code, Refusal};
use gannet_replica::{Assignment, Letter, MemberId, Moment, Replica};
use gannet_schema::{ClusterInfo, MILLISECOND, SECOND};
use gannet_store::{Damaged, FileChanges, GroupCheckpoint, GroupId, Journal, Ticket, encode};
use gannet_stream::{Call, Definition, Leader, Outlet, Request, SavedConsumer, Settings, Stream};

pub use gate::Gated;
use lead::Lead;
use machine::StreamMachine;
pub use recover::Recovering;

/// The server, as one stream that an account can reach sees it.
pub trait Host: Outlet {
    fn settings(&self) -> Arc<Settings>;
    /// Stops passing on anything for the stream, its consumers and its links.
    fn close_stream(&mut self);
    /// What the API tells of a group that this server leads. `None` outside a cluster.
    fn describe(&self, replica: &Replica, leader_since: i64) -> Option<ClusterInfo>;
}

/// The circumstances of one turn.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub at: Moment<'a>,
    pub journal: &'a Journal,
    /// Is woken when the journal has written.
    pub waker: &'a Waker,
}

/// Why a replica is not in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Ailment {
    /// Its disk does not let it apply its log.
    Paused(String),
    Damaged,
    CatchingUp,
    Leaderless,
}

/// One stream's group on one server. A method without a [`Host`] is for a stream that is only kept.
pub struct Group {
    replica: Replica,
    pub stream: Stream,
    lead: Option<Box<Lead>>,
    /// What the catalog says, until the log has it.
    definition: Option<Box<Definition>>,
    /// Requests that came before a sole voter's election.
    early: Vec<Request>,
    /// When to try again an entry that it could not apply, and why it could not.
    pause: Option<(i64, io::Error)>,
    /// The stream differs from its checkpoint by more than its entries.
    is_changed: bool,
}

/// For a request that has reached a server which does not lead the stream, or no longer.
pub fn no_leader() -> Refusal {
    Refusal::new(Code::ClusterNotAvail)
        .cause("the stream's leader has changed or has no majority, and the request may or may not have taken effect")
        .fix("try again, with Nats-Msg-Id on a publish; if it lasts, bring back most of the stream's servers")
}

impl Group {
    pub fn new(replica: Replica, stream: Stream) -> Self {
        Self {
            replica,
            stream,
            lead: None,
            definition: None,
            early: Vec::new(),
            pause: None,
            is_changed: true,
        }
    }

    pub fn id(&self) -> GroupId {
        self.stream.messages().group()
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Takes the catalog's word. See [`Assignment::begin`] for `own`.
    pub fn follow(
        &mut self,
        definition: &Definition,
        assignment: &Assignment,
        own: MemberId,
        turn: &Turn<'_>,
    ) {
        assignment.guide(&mut self.replica, own, turn.at.random);
        self.definition = Some(Box::new(definition.clone()));
    }

    /// Takes a letter from another replica.
    pub fn receive(&mut self, letter: Letter, turn: &Turn<'_>) {
        let was_whole = self.replica.is_whole() && !self.stream.is_damaged();
        self.replica.receive(letter, &turn.at, &mut StreamMachine::new(&mut self.stream, turn.journal));
        if !was_whole {
            self.is_changed = true;
            self.pause.iter_mut().for_each(|(retry_at, _)| *retry_at = turn.at.now);
        }
    }

    pub fn take_letters(&mut self) -> impl Iterator<Item = Letter> + use<> {
        self.replica.take_letters()
    }

    /// Takes an API request or one of the server's own.
    pub fn handle_request<H: Host>(&mut self, out: &mut H, request: Request) {
        if self.reign().is_some() {
            self.lead(out, |leader, stream, out| leader.handle_request(stream, out, request));
            return;
        }
        match request.call {
            _ if self.replica.is_sole_voter() => self.early.push(request),
            Call::Inspect(inspect) if self.replica.is_whole() => inspect(&mut self.stream),
            _ => out.answer(&request.reply, request.kind, Err(no_leader())),
        }
    }

    /// Applies what is committed, and answers those who waited for it. True if there was any.
    pub fn apply_committed<H: Host>(&mut self, turn: &Turn<'_>, mut out: Option<&mut H>) -> bool {
        self.replica.advance(turn.journal, turn.waker);
        self.mind_lead(turn, out.as_deref_mut());
        if !self.replica.is_whole() {
            self.pause = None;
        } else if self.pause.as_ref().is_some_and(|&(retry_at, _)| retry_at > turn.at.now) {
            return false;
        }
        let before = self.replica.applied();
        while let Some(entry) = self.replica.next_committed().cloned() {
            if self.lead.as_ref().is_some_and(|lead| lead.reign.1 != entry.term) {
                self.end_lead(out.as_deref_mut());
            }
            self.mind_company();
            let outcome = self.stream.apply(&entry.control, &entry.bulk);
            if !self.note_outcome(turn, outcome) {
                return true;
            }
            self.replica.mark_applied();
            if !entry.control.is_empty()
                && let Some((lead, out)) = self.lead.as_mut().zip(out.as_deref_mut())
            {
                // Receipts pass the gate, and the confirmation of an ack must not overtake a redelivery.
                lead.gate.release_through(out, entry.index);
                lead.leader
                    .handle_applied(&mut self.stream, &mut Gated::new(out, &mut lead.gate, &self.replica));
            }
        }
        self.mind_lead(turn, out);
        self.replica.applied() > before
    }

    fn mind_company(&mut self) {
        self.stream.messages_mut().set_mendable(!self.replica.is_alone());
    }

    /// False if the entry has to be tried again.
    fn note_outcome(&mut self, turn: &Turn<'_>, outcome: io::Result<()>) -> bool {
        let is_the_disks = |error: &io::Error| !Damaged::is_cause_of(error);
        let was_paused = self.pause.take().is_some_and(|(_, error)| is_the_disks(&error));
        let Err(error) = outcome else {
            if was_paused {
                log::info!("JetStream stream '{}' goes on", self.stream.label());
            }
            return true;
        };
        if !was_paused && is_the_disks(&error) {
            let label = self.stream.label();
            log::error!("JetStream stream '{label}' is paused, and will go on once its disk does: {error}");
        }
        let pause = if is_the_disks(&error) { SECOND } else { 250 * MILLISECOND };
        (self.pause, self.is_changed) = (Some((turn.at.now + pause, error)), true);
        false
    }

    /// Gives the turn's entries to the journal. Returns when the next turn is due at the latest.
    pub fn finish_turn<H: Host>(&mut self, turn: &Turn<'_>, mut out: Option<&mut H>) -> Option<i64> {
        self.mind_company();
        self.mind_lead(turn, out.as_deref_mut());
        let led = out.as_deref_mut().and_then(|out| self.propose(turn, out));
        let tended = self.replica.tend(&turn.at, &mut StreamMachine::new(&mut self.stream, turn.journal));
        self.replica.advance(turn.journal, turn.waker);
        self.mind_lead(turn, out);
        if self.lead.is_none() && self.replica.is_settled() {
            self.stream.messages_mut().cancel_reservations();
        }
        if self.replica.needs_a_checkpoint() {
            self.stream.messages().disk().request_checkpoint();
        }
        let (retry, patience) = (self.pause.as_ref().map(|&(time, _)| time), self.lead_is_due());
        [led, tended, retry, patience].into_iter().flatten().min()
    }

    /// Has the leader, if there is one, take up what the catalog says.
    fn configure<H: Host>(&mut self, out: &mut H) {
        let revision = self.stream.definition().revision;
        self.definition.take_if(|definition| definition.revision <= revision);
        let Some((lead, definition)) = self.lead.as_mut().zip(self.definition.as_ref()) else { return };
        if std::mem::replace(&mut lead.configured, definition.revision) < definition.revision {
            let call = Call::Configure(definition.clone());
            self.handle_request(out, Request::inside(call));
        }
    }

    /// Logs consumers in place of any of their names, in a stream that is only kept. False if it cannot now.
    pub fn inherit(&mut self, consumers: Vec<SavedConsumer>) -> bool {
        self.lead.is_none()
            && self.replica.is_settled()
            && self
                .stream
                .entries_for(consumers)
                .all(|control| self.replica.propose(control.into(), Default::default()).is_ok())
    }

    /// What the stream counts against the limits on storage.
    pub fn charge(&self) -> u64 {
        self.leader().map_or(self.stream.messages().bytes(), |leader| leader.charge(&self.stream))
    }

    pub fn leader(&self) -> Option<&Leader> {
        self.lead.as_ref().map(|lead| &lead.leader)
    }

    pub fn ailment(&self) -> Option<Ailment> {
        match &self.pause {
            _ if self.stream.is_damaged() => Some(Ailment::Damaged),
            Some((_, error)) => Some(Ailment::Paused(error.to_string())),
            None if self.replica.is_alone() => None,
            None if !self.replica.is_whole() => Some(Ailment::CatchingUp),
            None => self.replica.leader().is_none().then_some(Ailment::Leaderless),
        }
    }

    /// Gives back disk space and, unless it `was_busy`, buffers. False once nothing is left to do.
    pub fn keep_up(&mut self, was_busy: bool) -> bool {
        let compacted = self.stream.messages_mut().compact().unwrap_or_else(|error| {
            log::debug!("JetStream could not compact stream '{}': {error}", self.stream.label());
            false
        });
        self.is_changed |= self.stream.mind_losses() || compacted;
        let messages = self.stream.messages_mut();
        if messages.holds_obsolete_files() {
            self.is_changed = true;
            messages.disk().request_checkpoint();
        }
        if !was_busy {
            messages.rest();
            self.replica.rest();
        }
        was_busy || compacted || !messages.is_at_rest()
    }

    /// Its share of a checkpoint, if it has changed since the last, and the ticket that that must wait for.
    /// A start from the checkpoint passes over the items through `covered`.
    pub fn save(
        &mut self,
        turn: &Turn<'_>,
        covered: Ticket,
    ) -> io::Result<Option<(GroupCheckpoint, Ticket)>> {
        if self.replica.is_in_memory() {
            return Ok(None);
        }
        self.replica.prepare_checkpoint(covered);
        if !self.is_changed && !self.replica.is_unsaved() {
            return Ok(None);
        }
        let (replica, ticket) = self.replica.save(turn.journal, turn.waker);
        let saved = self.stream.save(encode(&replica));
        self.is_changed = saved.is_err();
        Ok(Some((saved?, ticket)))
    }

    /// Call it when a checkpoint is on disk. True if the group needs a turn.
    pub fn finish_checkpoint(&mut self) -> bool {
        self.replica.finish_checkpoint() || self.replica.needs_a_checkpoint()
    }

    /// Gives up the replica's files.
    pub fn into_files(self) -> FileChanges {
        self.stream.into_messages().into_files()
    }
}
