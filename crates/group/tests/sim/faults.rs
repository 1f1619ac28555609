//! What befalls servers and links.

use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::GroupId;
use gannet_store::fs::Folder;
use gannet_store::fs::sim::Crash;

use crate::plan::pick;
use crate::server::CAPACITY;
use crate::wire::{Kind, Note, OpenLetter};
use crate::worker::Mail;
use crate::world::{Event, World};

/// No wall clock is further from the truth.
pub const MOST_SKEW: i64 = 20 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    PowerCut,
    PowerCutOfAll,
    CrashWithinAWrite,
    Ambush,
    Isolation,
    Split,
    OneWayCut,
    LostLink,
    Pause,
    ClockJump,
    StalledDisk,
    FullDisk,
    WipedDisk,
    Reassignment,
    StepDown,
    Checkpoint,
    FlippedByte,
    TruncatedSegment,
    JournalDamage,
    CheckpointDamage,
    DamageToBothCheckpoints,
}

impl Fault {
    pub const ALL: [Self; 22] = [
        Self::Kill,
        Self::PowerCut,
        Self::PowerCutOfAll,
        Self::CrashWithinAWrite,
        Self::Ambush,
        Self::Isolation,
        Self::Split,
        Self::OneWayCut,
        Self::LostLink,
        Self::Pause,
        Self::ClockJump,
        Self::StalledDisk,
        Self::FullDisk,
        Self::WipedDisk,
        Self::Reassignment,
        Self::StepDown,
        Self::Checkpoint,
        Self::FlippedByte,
        Self::TruncatedSegment,
        Self::JournalDamage,
        Self::CheckpointDamage,
        Self::DamageToBothCheckpoints,
    ];

    pub fn damages_messages(self) -> bool {
        matches!(
            self,
            Self::FlippedByte | Self::TruncatedSegment | Self::JournalDamage | Self::DamageToBothCheckpoints
        )
    }
}

/// Waits for a moment that is too short to be hit by chance.
#[derive(Clone, Copy, Debug)]
pub enum Ambush {
    Raft(Kind),
    ChangeOfMembers,
    Copy,
    Loan,
}

impl Ambush {
    pub fn is_sprung_by(self, letter: &OpenLetter) -> bool {
        match (self, &letter.note) {
            (Self::Raft(kind), Note::Raft(note)) => note.kind == kind,
            (Self::ChangeOfMembers, Note::Raft(note)) => note.entries.iter().any(|entry| entry.kind != 0),
            (Self::Copy, Note::Want { .. } | Note::Piece { .. }) => true,
            (Self::Loan, Note::Borrow { .. } | Note::Lent { .. }) => true,
            _ => false,
        }
    }
}

impl World {
    pub fn strike(&mut self) {
        self.note_recoveries();
        let fault = pick(&mut self.rng, &self.plan.faults);
        let group = self.rng.choice(self.groups().collect::<Vec<_>>()).unwrap();
        let leader = self.rng.choice(self.leaders(group)).filter(|_| self.rng.bool());
        let server = leader.unwrap_or(self.rng.usize(..self.servers.len()));
        let other = self.rng.choice(self.others(server).collect::<Vec<_>>()).unwrap();
        let until = self.some_time();
        log::debug!(
            "FAULT {fault:?} of s{server}, perhaps with s{other} and until {:.3}",
            until as f64 / 1e9
        );
        match fault {
            Fault::Kill => self.crash(server, Crash::Kill),
            Fault::PowerCut => self.crash(server, Crash::PowerCut),
            Fault::PowerCutOfAll => {
                (0..self.servers.len()).for_each(|server| self.crash(server, Crash::PowerCut))
            }
            Fault::CrashWithinAWrite => self.servers[server].folder.stop_at(Some(self.rng.u64(1..40))),
            Fault::Ambush => {
                let kind = pick(&mut self.rng, &[Kind::Vote, Kind::VoteAnswer, Kind::TakeOver, Kind::Append]);
                let ambushes = [
                    Ambush::Raft(kind),
                    Ambush::Raft(kind),
                    Ambush::ChangeOfMembers,
                    Ambush::Copy,
                    Ambush::Loan,
                ];
                self.ambush = Some(pick(&mut self.rng, &ambushes));
            }
            Fault::Isolation => self.part(&[server], until),
            Fault::Split => self.part(&[server, other], until),
            Fault::OneWayCut => {
                let (is_mute, spares_some) = (self.rng.bool(), self.rng.bool());
                for peer in self.others(server).filter(|&peer| peer == other || !spares_some) {
                    let (from, to) = if is_mute { (server, peer) } else { (peer, server) };
                    self.network.cut(from, to, until);
                }
            }
            Fault::LostLink => {
                self.network.end_session(server, other);
                self.schedule(until, Event::Reconnect(server, other));
            }
            Fault::Pause => self.servers[server].paused_until = until,
            Fault::ClockJump => self.servers[server].clock_offset = self.rng.i64(-MOST_SKEW..MOST_SKEW),
            Fault::StalledDisk => self.servers[server].stalled_until = until,
            Fault::FullDisk => {
                self.mend_disk(server);
                let (folder, room) =
                    (&self.servers[server].folder, pick(&mut self.rng, &[0, 8 << 10, 600 << 10]));
                folder.set_capacity(CAPACITY - folder.free_bytes().unwrap_or(0) + room);
                self.schedule(until + SECOND, Event::MendDisk(server));
            }
            Fault::WipedDisk => self.wipe(server),
            Fault::Reassignment => self.reassign(group),
            Fault::StepDown => {
                self.leaders(group).into_iter().for_each(|server| self.post(server, Mail::StepDown(group)))
            }
            Fault::Checkpoint => {
                self.process(server).iter().for_each(|process| process.worker.desk.disk.request_checkpoint())
            }
            Fault::FlippedByte => self.damage_segment(server, group, false),
            Fault::TruncatedSegment => self.damage_segment(server, group, true),
            Fault::JournalDamage => self.damage_journal(server),
            Fault::CheckpointDamage => self.damage_checkpoints(server),
            Fault::DamageToBothCheckpoints => self.damage_both_checkpoints(server),
        }
    }

    fn some_time(&mut self) -> i64 {
        let longest = pick(&mut self.rng, &[50 * MILLISECOND, SECOND, 3 * SECOND, 6 * SECOND]);
        self.now + self.rng.i64(0..longest)
    }

    /// What the links hold meanwhile comes late, or is lost with them.
    fn part(&mut self, side: &[usize], until: i64) {
        let loses_links = self.rng.bool();
        for &inside in side {
            for outside in (0..self.servers.len()).filter(|server| !side.contains(server)) {
                self.network.cut(inside, outside, until);
                self.network.cut(outside, inside, until);
                if loses_links {
                    self.schedule(until, Event::Reconnect(inside, outside));
                }
            }
        }
    }

    pub fn spring_ambush(&mut self, server: usize) {
        log::debug!("FAULT ambush");
        let until = self.some_time();
        match self.rng.u32(..5) {
            0 => self.crash(server, Crash::PowerCut),
            1 => self.part(&[server], until),
            2 => self.servers[server].paused_until = until,
            3 => self.servers[server].stalled_until = until,
            _ => self.servers[server].folder.stop_at(Some(self.rng.u64(1..20))),
        }
    }

    pub fn mend_disk(&mut self, server: usize) {
        self.servers[server].folder.set_capacity(CAPACITY);
    }

    fn reassign(&mut self, group: GroupId) {
        let nodes = self.some_servers().into_iter().flat_map(|server| self.servers[server].node).collect();
        self.catalog.assign(group, |assignment| assignment.want(nodes));
    }

    fn wipe(&mut self, server: usize) {
        if self.plan.is_reckless || self.can_spare(server) {
            self.crash(server, Crash::Kill);
            self.note_lost_replicas(server);
            self.servers[server].replace_disk(self.rng.u64(..));
        }
    }

    pub fn note_lost_replicas(&mut self, server: usize) {
        log::debug!("s{server} loses its replicas");
        self.referee.harm.values_mut().for_each(|harm| _ = harm.servers.insert(server));
    }

    /// Whether every stream on its disk would keep a majority without it.
    pub fn can_spare(&self, server: usize) -> bool {
        self.catalog.listings.values().filter(|listing| !listing.is_in_memory()).all(|listing| {
            listing.assignment.holders().all(|node| self.server_of(node) != Some(server))
                || (self.is_whole(listing.group) && listing.assignment.wanted().len() >= 3)
        })
    }

    /// Whether the members are just those that the catalog wants, and all follow one leader.
    pub fn is_whole(&self, id: GroupId) -> bool {
        let assignment = &self.catalog.listings[&id].assignment;
        let &[leader] = &self.leaders(id)[..] else { return false };
        let peers = self.servers[leader].process.as_ref().unwrap().worker.peers();
        let leader = self.servers[leader].group(id).unwrap().replica();
        let follows = |&node| {
            self.server_of(node).and_then(|server| self.servers[server].group(id)).is_some_and(|group| {
                let replica = group.replica();
                replica.is_current()
                    && replica.reign() == leader.reign()
                    && replica.voter_count() == assignment.wanted().len()
                    && group.ailment().is_none()
            })
        };
        !assignment.is_moving()
            && assignment.era() == leader.reign().0
            && leader.settled_revision().is_some()
            && leader
                .seats(peers)
                .iter()
                .all(|seat| seat.is_current && assignment.wanted().contains(&seat.node))
            && assignment.wanted().iter().all(follows)
    }

    fn note_recoveries(&mut self) {
        for group in self.groups().filter(|&group| self.is_whole(group)).collect::<Vec<_>>() {
            let harm = self.referee.harm.get_mut(&group).unwrap();
            harm.servers.clear();
            harm.fewest_voters = self.catalog.listings[&group].assignment.wanted().len();
        }
    }
}
