//! A worker runs streams. In each turn it answers what is committed, takes in all that has come, and
//! gives the journal and the other replicas one entry for each stream that has changed.

mod assigning;
mod catching_up;
mod hosted;
mod inbox;
mod mail;
mod messages;
mod migrating;
mod outlet;
mod queries;
mod scrub;
mod shifts;
mod upkeep;
mod vitals;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::Instant;

use foldhash::HashMap;
use gannet_group::Turn;
use gannet_replica::{Moment, Peers};
use gannet_store::{FileChanges, GroupId, Journal};
use gannet_stream::Timers;

use crate::catalog::{self, Listing};
use crate::context::Context;
use crate::mailbox::Mailbox;
use crate::steady;
pub(crate) use assigning::Order;
use hosted::Hosted;
use inbox::Door;
pub(crate) use mail::Mail;
use outlet::Desk;
pub(crate) use queries::{Query, Task};

/// The entries that a server keeps for replicas that lag. Beyond this, each group keeps few.
const KEPT_BYTES: usize = 128 << 20;
/// Taking in so many messages costs about as much as writing to one socket.
const MESSAGES_PER_SEND: usize = 8;
const FEW_RECEIVERS: usize = 2;
/// So many answers leave before the next stream is applied, and their clients work meanwhile.
const EARLY_FLUSH_BYTES: usize = 16 << 10;

enum Phase {
    Serving,
    Draining { hands_over_until: i64, _until_drained: mpsc::Sender<()> },
    Drained,
    Exiting,
}

/// What a turn leaves to its thread.
struct Rest {
    has_appended: bool,
    /// When the next turn is due at the latest.
    due: Option<Instant>,
}

/// What groups are told of the world.
struct Around {
    journal: Arc<Journal>,
    waker: Waker,
    peers: Arc<Peers>,
    /// On the steady clock.
    now: i64,
    kept_bytes: usize,
    most_kept_bytes: usize,
}

impl Around {
    fn turn(&self) -> Turn<'_> {
        let is_short_of_memory = self.kept_bytes > self.most_kept_bytes;
        let at = Moment { now: self.now, peers: &self.peers, random: fastrand::u64(..), is_short_of_memory };
        Turn { at, journal: &self.journal, waker: &self.waker }
    }
}

pub(crate) struct Worker {
    desk: Desk,
    door: Arc<Door>,
    around: Around,
    groups: HashMap<GroupId, Box<Hosted>>,
    /// Those that have had work in this turn.
    touched: Vec<GroupId>,
    /// Those that wait for the journal, or have had letters.
    unsettled: BTreeSet<GroupId>,
    /// Those that may have something to give back.
    awake: BTreeSet<GroupId>,
    /// Those whose earlier replica the store has yet to forget.
    postponed: HashMap<GroupId, Arc<Listing>>,
    has_appended: bool,
    after_turn: Vec<Arc<dyn Send + Sync>>,
    queries: VecDeque<Query>,
    timers: Timers<GroupId>,
    upkeep_at: i64,
    trim_at: i64,
    scrub: scrub::Scrub,
    deleted: Vec<(GroupId, FileChanges)>,
    /// One of those lives on, on other servers.
    has_released: bool,
    phase: Phase,
}

/// The group, marked as having work in this turn.
fn touch<'a>(
    groups: &'a mut HashMap<GroupId, Box<Hosted>>,
    touched: &mut Vec<GroupId>,
    id: GroupId,
) -> Option<&'a mut Hosted> {
    let hosted = groups.get_mut(&id)?;
    if !std::mem::replace(&mut hosted.is_touched, true) {
        touched.push(id);
    }
    Some(hosted)
}

impl Worker {
    pub fn new(context: Arc<Context>, mailbox: Arc<Mailbox<Mail>>) -> Self {
        let around = Around {
            journal: context.journal.clone(),
            waker: Waker::from(mailbox.clone()),
            peers: Arc::default(),
            now: steady(),
            kept_bytes: 0,
            most_kept_bytes: KEPT_BYTES / context.workers.len(),
        };
        let door = Arc::new(Door {
            context: context.clone(),
            mailbox,
            queued: Default::default(),
            taken: Default::default(),
            warnings: Default::default(),
        });
        Self {
            desk: Desk::new(context.router.register_inbox(door.clone()), context),
            door,
            around,
            groups: HashMap::default(),
            touched: Vec::new(),
            unsettled: BTreeSet::new(),
            awake: BTreeSet::new(),
            postponed: HashMap::default(),
            has_appended: false,
            after_turn: Vec::new(),
            queries: VecDeque::new(),
            timers: Timers::default(),
            upkeep_at: 0,
            trim_at: 0,
            scrub: Default::default(),
            deleted: Vec::new(),
            has_released: false,
            phase: Phase::Serving,
        }
    }

    /// `None` after the last turn.
    fn take_turn(&mut self, mail: Vec<Mail>) -> Option<Rest> {
        (self.desk.now, self.around.now) = (crate::now(), steady());
        while let Some(id) = self.timers.pop_due(self.around.now) {
            self.touch(id);
        }
        self.apply_committed();
        // The shorter job goes first: clients get on with their answers, or the disk with the new work.
        let work: usize = mail.iter().map(Mail::messages).sum();
        if work >= MESSAGES_PER_SEND * self.desk.publisher.receivers() && !mail.is_empty() {
            self.desk.flush();
        }
        let mut has_letters = false;
        for mail in mail {
            has_letters |= matches!(mail, Mail::Letters(..));
            self.handle(mail);
        }
        if has_letters {
            self.apply_committed();
        }
        self.answer_queries();
        self.finish_turn();
        self.after_turn.clear();
        self.keep_up();
        let due = self.next_due().and_then(crate::instant_of);
        let rest = Rest { has_appended: std::mem::take(&mut self.has_appended), due };
        (!matches!(self.phase, Phase::Exiting)).then_some(rest)
    }

    fn next_due(&self) -> Option<i64> {
        if !self.queries.is_empty() || !self.touched.is_empty() {
            return Some(self.around.now);
        }
        let upkeep = (!self.awake.is_empty()).then_some(self.upkeep_at);
        let scrub = self.desk.context.cluster.is_clustered().then_some(self.scrub.due);
        let drain = match self.phase {
            Phase::Draining { hands_over_until, .. } => {
                Some(hands_over_until).filter(|&end| end > self.around.now)
            }
            _ => None,
        };
        [self.timers.next(), upkeep, scrub, drain, self.desk.catch_ups.due()].into_iter().flatten().min()
    }

    fn touch(&mut self, id: GroupId) {
        touch(&mut self.groups, &mut self.touched, id);
    }

    fn touch_all(&mut self, is_concerned: impl Fn(&mut Hosted) -> bool) {
        let concerned = self.groups.iter_mut().filter_map(|(&id, hosted)| is_concerned(hosted).then_some(id));
        concerned.collect::<Vec<_>>().into_iter().for_each(|id| self.touch(id));
    }

    fn apply_committed(&mut self) {
        let turn = self.around.turn();
        self.unsettled.retain(|&id| {
            let Some(hosted) = self.groups.get_mut(&id) else { return false };
            let has_applied = hosted.apply_committed(&mut self.desk, &turn);
            if self.desk.publisher.staged_bytes() >= EARLY_FLUSH_BYTES {
                self.desk.publisher.flush();
            }
            let is_busy = hosted.group.replica().is_busy();
            if has_applied || !is_busy {
                touch(&mut self.groups, &mut self.touched, id);
            }
            is_busy
        });
    }

    fn finish_turn(&mut self) {
        let (is_draining, mut kept_bytes) =
            (matches!(self.phase, Phase::Draining { .. }), self.around.kept_bytes);
        let turn = self.around.turn();
        for id in self.touched.drain(..) {
            let Some(hosted) = self.groups.get_mut(&id) else { continue };
            hosted.is_touched = false;
            if is_draining && hosted.group.reign().is_some() {
                hosted.serve(&mut self.desk, |group, out| group.step_down(&turn, out, |_| true));
            }
            let due = hosted.finish_turn(&mut self.desk, &turn, &self.door.taken);
            self.timers.set_by(id, due.unwrap_or(i64::MAX));
            let replica = hosted.group.replica();
            kept_bytes = kept_bytes + replica.kept_bytes() - hosted.kept_bytes;
            hosted.kept_bytes = replica.kept_bytes();
            if replica.is_busy() {
                self.unsettled.insert(id);
                self.has_appended |= !replica.is_in_memory();
            }
            if !std::mem::replace(&mut hosted.is_busy, true) {
                self.awake.insert(id);
            }
        }
        self.around.kept_bytes = kept_bytes;
        // The disk does not wait for many answers to be sent.
        if self.desk.publisher.receivers() > FEW_RECEIVERS && std::mem::take(&mut self.has_appended) {
            self.desk.context.journal.wake();
        }
        if self.has_drained() {
            self.groups.values_mut().for_each(|hosted| hosted.shelve(&mut self.desk));
            self.desk.flush();
            self.phase = Phase::Drained;
        }
        self.desk.release_catch_ups(self.around.now);
        self.desk.flush();
        if !self.desk.leads.is_empty() {
            self.desk.context.cluster.announce_leads(std::mem::take(&mut self.desk.leads));
            self.desk.context.catalog.post(catalog::Mail::Leads);
        }
    }

    fn has_drained(&self) -> bool {
        let Phase::Draining { hands_over_until, .. } = self.phase else { return false };
        let is_done = |hosted: &Hosted| match hosted.group.replica() {
            replica if replica.is_sole_voter() => !replica.is_busy(),
            replica => replica.leader() != Some(replica.id().node()) && hosted.group.leader().is_none(),
        };
        let is_late =
            |hosted: &Hosted| self.around.now >= hands_over_until && !hosted.group.replica().is_sole_voter();
        self.queries.is_empty() && self.groups.values().all(|hosted| is_done(hosted) || is_late(hosted))
    }
}
