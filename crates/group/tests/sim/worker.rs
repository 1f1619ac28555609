//! The thread that runs a server's streams. Like the real one it gives a group a turn only when that has
//! had mail, has heard from the journal or has asked for one, so that a missing wake-up shows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

use gannet_group::{Group, Turn};
use gannet_replica::{Letter, MemberId, Moment, Node, Peers};
use gannet_schema::{MILLISECOND, SECOND, Storage};
use gannet_store::{FileChanges, GroupId, Journal, MessageLog, Ticket};
use gannet_stream::{Request, Stream};
use gannet_wire::Message;

use crate::catalog::{Listing, Report};
use crate::clients::Ask;
use crate::host::{Desk, Lines, SimHost};
use crate::keeper::Share;

const REPORT_EVERY: i64 = 400 * MILLISECOND;

/// An era and a term.
pub type Reign = (u64, u64);

pub enum Mail {
    Letters(Vec<(GroupId, Letter)>),
    Peers(Peers),
    Listed(Box<Listing>),
    /// It is dropped unless the group has that reign, so that clients know whose answer they get.
    Ask {
        group: GroupId,
        reign: Reign,
        number: u64,
        ask: Ask,
    },
    StepDown(GroupId),
    Scrub,
    Checkpoint(Ticket),
    CheckpointIsOnDisk,
}

/// The ids under which a server founds groups.
#[derive(Clone, Copy)]
pub struct Founders {
    pub file: MemberId,
    pub memory: MemberId,
}

impl Founders {
    pub fn of(self, listing: &Listing) -> MemberId {
        if listing.is_in_memory() { self.memory } else { self.file }
    }
}

#[derive(Default)]
struct Bell(AtomicBool);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Hosted {
    pub group: Group,
    pub due: Option<i64>,
    /// `None` while it is only kept.
    lines: Option<Lines>,
    is_moving: bool,
    era: u64,
    report_at: i64,
    is_busy: bool,
    is_awake: bool,
}

impl Hosted {
    fn new(group: Group) -> Self {
        let (due, lines) = (None, None);
        Self { group, due, lines, is_moving: false, era: 0, report_at: 0, is_busy: false, is_awake: false }
    }

    fn with_host<'a>(&'a mut self, desk: &'a mut Desk) -> (&'a mut Group, Option<SimHost<'a>>) {
        (&mut self.group, self.lines.as_mut().map(|lines| SimHost { desk, lines }))
    }

    fn take_ask(&mut self, desk: &mut Desk, number: u64, ask: Ask) {
        let (group, Some(mut host)) = self.with_host(desk) else { return };
        let (reply, consumer) = (number.to_string().into_bytes(), host.lines.consumer);
        if let Ask::Call(kind, call) = ask {
            return group.handle_request(&mut host, Request { reply: reply.into(), kind, call });
        }
        let message = |subject, headers, payload| Message { subject, reply: &reply, headers, payload };
        group.lead(&mut host, |leader, stream, out| match (&ask, consumer) {
            (Ask::Publish { subject, headers, payload }, _) => {
                leader.handle_publish(stream, out, message(subject.as_bytes(), headers.as_bytes(), payload))
            }
            (Ask::Pull(pull), Some(id)) => {
                leader.handle_pull(stream, out, id, message(b"", b"", pull.as_bytes()))
            }
            (Ask::Ack(subject), Some(id)) => {
                leader.handle_ack(stream, out, id, message(subject.as_bytes(), b"", b""))
            }
            _ => {}
        });
    }

    /// Gives the time to look again.
    fn report(&mut self, now: i64, reports: &mut Vec<(GroupId, Report)>) -> Option<i64> {
        let replica = self.group.replica();
        let (due, report) = match replica.leaderless_since().filter(|_| self.lines.is_some()) {
            Some(since) if self.is_moving || replica.is_in_memory() => (
                self.report_at.max(since + REPORT_EVERY),
                Report::Stranded { era: self.era, survivor: replica.survivor() },
            ),
            _ if self.is_moving => (self.report_at, Report::Settled(replica.settled_revision()?)),
            _ => return None,
        };
        if due <= now {
            reports.push((self.group.id(), report));
            self.report_at = now + REPORT_EVERY;
        }
        Some(due.max(self.report_at))
    }
}

/// What groups are told of the world.
struct Around {
    journal: Arc<Journal>,
    waker: Waker,
    peers: Peers,
    now: i64,
    is_short_of_memory: bool,
}

impl Around {
    fn turn(&self, desk: &mut Desk) -> Turn<'_> {
        let Self { now, ref peers, is_short_of_memory, .. } = *self;
        let at = Moment { now, peers, random: desk.rng.u64(..), is_short_of_memory };
        Turn { at, journal: &self.journal, waker: &self.waker }
    }
}

pub struct Worker {
    pub founders: Founders,
    pub desk: Desk,
    pub groups: BTreeMap<GroupId, Hosted>,
    pub mail: Vec<Mail>,
    pub letters: Vec<(GroupId, Letter)>,
    pub reports: Vec<(GroupId, Report)>,
    pub share: Option<Share>,
    around: Around,
    bell: Arc<Bell>,
    touched: BTreeSet<GroupId>,
    unsettled: BTreeSet<GroupId>,
    postponed: BTreeMap<GroupId, Listing>,
    deleted: Vec<(GroupId, FileChanges)>,
    upkeep_at: i64,
}

impl Worker {
    pub fn new(founders: Founders, desk: Desk, groups: Vec<Group>, is_short_of_memory: bool) -> Self {
        let (bell, journal) = (Arc::new(Bell::default()), desk.journal.clone());
        let waker = Waker::from(bell.clone());
        Self {
            founders,
            desk,
            touched: groups.iter().map(Group::id).collect(),
            groups: groups.into_iter().map(|group| (group.id(), Hosted::new(group))).collect(),
            mail: Vec::new(),
            letters: Vec::new(),
            reports: Vec::new(),
            share: None,
            around: Around { journal, waker, peers: Peers::default(), now: 0, is_short_of_memory },
            bell,
            unsettled: BTreeSet::new(),
            postponed: BTreeMap::new(),
            deleted: Vec::new(),
            upkeep_at: 0,
        }
    }

    pub fn node(&self) -> Node {
        self.founders.file.node()
    }

    pub fn peers(&self) -> &Peers {
        &self.around.peers
    }

    pub fn due(&self) -> Option<i64> {
        if !self.mail.is_empty() || !self.touched.is_empty() || self.bell.0.load(Relaxed) {
            return Some(0);
        }
        self.groups
            .values()
            .flat_map(|hosted| [hosted.due, hosted.is_awake.then_some(self.upkeep_at)])
            .flatten()
            .min()
    }

    pub fn take_turn(&mut self, now: i64, wall_clock: i64) {
        self.bell.0.store(false, Relaxed);
        (self.around.now, self.desk.wall_clock) = (now, wall_clock);
        for (&id, hosted) in &mut self.groups {
            self.touched.extend(hosted.due.take_if(|due| *due <= now).map(|_| id));
        }
        self.apply_committed();
        let mail = std::mem::take(&mut self.mail);
        let has_letters = mail.iter().any(|mail| matches!(mail, Mail::Letters(_)));
        mail.into_iter().for_each(|mail| self.handle(mail));
        if has_letters {
            self.apply_committed();
        }
        self.finish_turn();
        self.keep_up();
    }

    fn apply_committed(&mut self) {
        let turn = self.around.turn(&mut self.desk);
        self.unsettled.retain(|&id| {
            let Some(hosted) = self.groups.get_mut(&id) else { return false };
            let (group, mut host) = hosted.with_host(&mut self.desk);
            let has_applied = group.apply_committed(&turn, host.as_mut());
            self.letters.extend(group.take_letters().map(|letter| (id, letter)));
            let is_busy = group.replica().is_busy();
            self.touched.extend((has_applied || !is_busy).then_some(id));
            is_busy
        });
    }

    fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Letters(letters) => {
                for (id, letter) in letters {
                    let Some(hosted) = self.groups.get_mut(&id) else { continue };
                    hosted.group.receive(letter, &self.around.turn(&mut self.desk));
                    self.touched.insert(id);
                    self.unsettled.insert(id);
                }
            }
            Mail::Peers(peers) => {
                self.around.peers = peers;
                self.touched.extend(self.groups.keys());
            }
            Mail::Listed(listing) => self.follow(*listing),
            Mail::Ask { group, reign, number, ask } => {
                if let Some(hosted) =
                    self.groups.get_mut(&group).filter(|hosted| hosted.group.reign() == Some(reign))
                {
                    hosted.take_ask(&mut self.desk, number, ask);
                    self.touched.insert(group);
                }
            }
            Mail::StepDown(id) => {
                let turn = self.around.turn(&mut self.desk);
                let leader = self.groups.get_mut(&id).filter(|hosted| hosted.group.reign().is_some());
                if let Some((group, Some(mut host))) = leader.map(|hosted| hosted.with_host(&mut self.desk)) {
                    group.step_down(&turn, &mut host, |_| true);
                    self.touched.insert(id);
                }
            }
            Mail::Scrub => self.scrub(),
            Mail::Checkpoint(covered) => self.share = Some(self.save(covered)),
            Mail::CheckpointIsOnDisk => {
                for (&id, hosted) in &mut self.groups {
                    self.touched.extend(hosted.group.finish_checkpoint().then_some(id));
                }
                std::mem::take(&mut self.postponed).into_values().for_each(|listing| self.follow(listing));
            }
        }
    }

    fn follow(&mut self, listing: Listing) {
        let (id, own, disk) = (listing.group, self.founders.of(&listing), self.desk.disk.clone());
        self.postponed.remove(&id);
        self.touched.insert(id);
        if listing.assignment.holders().all(|node| node != own.node()) {
            return self.release(&listing);
        } else if !self.groups.contains_key(&id) && disk.is_deleting(id) {
            disk.request_checkpoint();
            self.postponed.insert(id, listing);
            return;
        }
        let (turn, Listing { definition, assignment, .. }) = (self.around.turn(&mut self.desk), &listing);
        let hosted = self.groups.entry(id).or_insert_with(|| {
            let (journal, log) = match definition.config.storage {
                Storage::File => (Some((turn.journal, turn.waker)), MessageLog::new(disk, id)),
                Storage::Memory => (None, MessageLog::in_memory(disk, id)),
            };
            Hosted::new(Group::new(
                assignment.begin(id, own, journal, self.desk.rng.u64(..)),
                Stream::new(log),
            ))
        });
        hosted.lines.get_or_insert(Lines { is_in_memory: listing.is_in_memory(), ..Lines::default() });
        hosted.group.follow(definition, assignment, own, &turn);
        (hosted.is_moving, hosted.era, hosted.report_at) = (assignment.is_moving(), assignment.era(), 0);
    }

    fn release(&mut self, Listing { group: id, assignment, .. }: &Listing) {
        let Some(hosted) = self.groups.get_mut(id) else { return };
        if let (group, Some(mut host)) = hosted.with_host(&mut self.desk) {
            group.shut_down(&mut host);
        }
        (hosted.lines, hosted.is_moving) = (None, false);
        if assignment.is_current_for(hosted.group.replica()) {
            log::debug!("drops its replica of {id}");
            let group = self.groups.remove(id).unwrap().group;
            if !group.replica().is_in_memory() {
                self.deleted.push((*id, group.into_files()));
                self.desk.disk.request_checkpoint();
            }
        }
    }

    fn finish_turn(&mut self) {
        let turn = self.around.turn(&mut self.desk);
        for id in std::mem::take(&mut self.touched) {
            let Some(hosted) = self.groups.get_mut(&id) else { continue };
            let (group, mut host) = hosted.with_host(&mut self.desk);
            let due = group.finish_turn(&turn, host.as_mut());
            self.letters.extend(group.take_letters().map(|letter| (id, letter)));
            self.unsettled.extend(group.replica().is_busy().then_some(id));
            hosted.due = due.into_iter().chain(hosted.report(turn.at.now, &mut self.reports)).min();
            (hosted.is_busy, hosted.is_awake) = (true, true);
        }
    }

    fn save(&mut self, covered: Ticket) -> Share {
        self.finish_turn();
        self.apply_committed();
        let deleted = std::mem::take(&mut self.deleted);
        // As in the server, the catalog is asked again, so that it cannot go back behind a release.
        let mut share = Share { is_incomplete: !deleted.is_empty(), deleted, groups: Vec::new() };
        let turn = self.around.turn(&mut self.desk);
        for hosted in self.groups.values_mut() {
            match hosted.group.save(&turn, covered) {
                Ok(saved) => share.groups.extend(saved),
                Err(_) => share.is_incomplete = true,
            }
        }
        share
    }

    fn keep_up(&mut self) {
        let now = self.around.now;
        if self.upkeep_at > now {
            return;
        }
        self.upkeep_at = now + SECOND;
        for hosted in self.groups.values_mut().filter(|hosted| hosted.is_awake) {
            hosted.is_awake = hosted.group.keep_up(std::mem::take(&mut hosted.is_busy));
            if hosted.group.stream.is_damaged() {
                hosted.due = Some(now);
            }
        }
    }

    fn scrub(&mut self) {
        for (&id, hosted) in &mut self.groups {
            let mut from = 0;
            while let Ok(Some((next, _))) = hosted.group.stream.messages_mut().scrub(from) {
                from = next;
            }
            self.touched.extend(hosted.group.stream.is_damaged().then_some(id));
        }
    }
}
