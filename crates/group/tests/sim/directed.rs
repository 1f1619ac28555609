//! Cases that the random runs do not judge: what a group takes of its disk and its links, and errands.

use std::sync::Arc;
use std::task::Waker;

use gannet_group::{Group, Turn};
use gannet_replica::{Assignment, MemberId, Moment, Peers};
use gannet_schema::{MILLISECOND, SECOND, StreamContext, StreamRequest};
use gannet_store::fs::sim::SimFolder;
use gannet_store::fs::{Folder, is_full};
use gannet_store::record::Record;
use gannet_store::{Disk, GroupId, Journal, MessageLog, Recovery, Ticket, decode, encode};
use gannet_stream::errand::{Edit, Edits, Wish};
use gannet_stream::{Definition, Request, Stream};
use gannet_wire::Message;
use serde_json::{Value, json};

use crate::host::{Desk, Lines, SimHost};
use crate::server::CAPACITY;
use crate::wire::{Note, OpenLetter};

const ID: GroupId = GroupId(1);
const TURN_TIME: i64 = 5 * MILLISECOND;

struct Member {
    folder: Arc<SimFolder>,
    desk: Desk,
    lines: Lines,
    group: Group,
    /// How many letters with entries it has been sent.
    appends: usize,
}

/// One stream on servers that are all up and take their turns together. The first leads.
struct Replicas {
    members: Vec<Member>,
    peers: Peers,
    now: i64,
}

fn turn<'a>(now: i64, peers: &'a Peers, journal: &'a Journal) -> Turn<'a> {
    Turn { at: Moment { now, peers, random: 0, is_short_of_memory: false }, journal, waker: Waker::noop() }
}

impl Member {
    fn fill_disk(&self) {
        self.folder.set_capacity(CAPACITY - self.folder.free_bytes().unwrap());
    }

    fn messages(&self) -> &MessageLog {
        self.group.stream.messages()
    }
}

impl Replicas {
    fn new(count: u64, retention: &str) -> Self {
        Self::with_config(count, json!({"name": "S", "subjects": ["s"], "retention": retention}))
    }

    fn with_config(count: u64, config: Value) -> Self {
        let request = StreamRequest::parse_create("S", config.to_string().as_bytes(), true).unwrap();
        let config = request.config.checked(&StreamContext::default()).unwrap();
        let definition = Definition { account: "A".into(), created: 1, revision: 1, config };
        let ids: Vec<_> = (1..=count).map(|server| MemberId::of_store(server << 32 | 1)).collect();
        let (assignment, mut peers) = (Assignment::founded_by(ids.clone()), Peers::default());
        ids.iter().for_each(|id| peers.set(id.node(), true));
        let member = |id: MemberId| {
            let folder = SimFolder::new(1, CAPACITY);
            let disk = Disk::new(folder.clone(), 1 << 20);
            let journal = Recovery::begin(&disk).unwrap().replay(|_| Ok(())).unwrap().journal;
            let replica = assignment.begin(ID, id, Some((&journal, Waker::noop())), 0);
            let mut group = Group::new(replica, Stream::new(MessageLog::new(disk.clone(), ID)));
            group.follow(&definition, &assignment, id, &turn(0, &peers, &journal));
            let desk =
                Desk { wall_clock: 0, rng: fastrand::Rng::with_seed(1), disk, journal, answers: Vec::new() };
            Member { folder, desk, lines: Lines::default(), group, appends: 0 }
        };
        let members = ids.into_iter().map(member).collect();
        let mut replicas = Self { members, peers, now: 0 };
        replicas.run_for(SECOND);
        replicas
    }

    fn run_for(&mut self, duration: i64) {
        for _ in 0..duration / TURN_TIME {
            self.now += TURN_TIME;
            let mut letters = Vec::new();
            for Member { desk, lines, group, .. } in &mut self.members {
                desk.wall_clock = self.now;
                let (journal, mut host) = (desk.journal.clone(), SimHost { desk, lines });
                let turn = turn(self.now, &self.peers, &journal);
                group.apply_committed(&turn, Some(&mut host));
                group.finish_turn(&turn, Some(&mut host));
                letters.extend(group.take_letters());
                journal.write_gathered().unwrap();
            }
            for letter in letters {
                let is_for = |member: &&mut Member| member.group.replica().id().node() == letter.receiver();
                let member = self.members.iter_mut().find(is_for).unwrap();
                let OpenLetter { note, .. } = decode(&encode(&letter)).unwrap();
                member.appends += usize::from(matches!(note, Note::Raft(note) if !note.entries.is_empty()));
                member.group.receive(letter, &turn(self.now, &self.peers, &member.desk.journal));
            }
        }
    }

    fn publish(&mut self, len: usize) {
        let Member { desk, lines, group, .. } = &mut self.members[0];
        let message = Message { subject: b"s", payload: &vec![1; len], ..Message::default() };
        let host = &mut SimHost { desk, lines };
        group.lead(host, |leader, stream, out| leader.handle_publish(stream, out, message)).unwrap();
        self.run_for(10 * TURN_TIME);
    }

    /// A delivery from a mirror's origin, or with neither an ack subject nor a payload its heartbeat.
    fn hear_origin(&mut self, reply: &str, payload: &[u8]) {
        let Member { desk, lines, group, .. } = &mut self.members[0];
        let message = Message { subject: b"s", reply: reply.as_bytes(), headers: b"", payload };
        let (link, host) = (lines.link.unwrap(), &mut SimHost { desk, lines });
        group.lead(host, |leader, stream, out| leader.handle_link(stream, out, link, message)).unwrap();
    }

    /// The seconds for which a mirror bears its origin's silence. It has a new link afterwards.
    fn patience(&mut self) -> i64 {
        let (link, since) = (self.members[0].lines.link, self.now);
        let mut run_until = |is_done: &dyn Fn(&Lines) -> bool| {
            while !is_done(&self.members[0].lines) {
                assert!(self.now < since + 300 * SECOND, "the mirror is stuck");
                self.run_for(TURN_TIME);
            }
            (self.now - since + SECOND / 2) / SECOND
        };
        let seconds = run_until(&|lines| lines.link != link);
        run_until(&|lines| lines.link.is_some());
        seconds
    }

    fn edit(&mut self, steps: &[Edit]) {
        let mut edits = Edits::default();
        steps.iter().for_each(|&edit| _ = edits.push(edit, &[b"s"], b"", b"same"));
        let (errand, _outcome) = Wish::Edit(edits.into()).into_errand().unwrap();
        let Member { desk, lines, group, .. } = &mut self.members[0];
        group.handle_request(&mut SimHost { desk, lines }, Request::errand(errand, None));
        self.run_for(10 * TURN_TIME);
    }
}

#[test]
fn a_follower_with_a_full_disk_is_seldom_sent_the_same_entries_and_catches_up_with_room() {
    let mut replicas = Replicas::new(3, "limits");
    replicas.members[2].fill_disk();
    // The leader notices from the refusal of an entry that needs no room.
    replicas.publish(10);
    replicas.edit(&[Edit::Claim(1)]);
    (0..100).for_each(|_| replicas.publish(10));
    replicas.members[2].appends = 0;
    (0..100).for_each(|_| replicas.publish(10));
    let full = &replicas.members[2];
    assert_eq!(full.messages().count(), 0);
    assert!((1..=6).contains(&full.appends), "{} letters with entries in 5 s", full.appends);
    full.folder.set_capacity(CAPACITY);
    replicas.run_for(3 * SECOND);
    assert!(replicas.members.iter().all(|member| member.messages().count() == 201));
}

#[test]
fn a_copy_that_finds_the_disk_full_holds_up_no_checkpoint() {
    let Replicas { mut members, peers, now } = Replicas::new(1, "limits");
    let member = &mut members[0];
    member.fill_disk();
    for _ in 0..3 {
        let (seq, mut piece) = (member.messages().last_seq() + 1, Vec::new());
        Record { seq, time: 1, subject: b"s", headers: b"", payload: &vec![1; 1 << 20] }
            .encode(ID, &mut piece);
        assert!(is_full(&member.group.stream.take_copy(&piece).unwrap_err()));
    }
    assert_eq!(member.messages().count(), 0);
    member.group.save(&turn(now, &peers, &member.desk.journal), Ticket::default()).unwrap();
}

#[test]
fn the_room_of_a_message_that_no_consumer_wants_is_used_again() {
    let mut replicas = Replicas::new(1, "interest");
    (0..100).for_each(|_| replicas.publish(20_000));
    let member = &replicas.members[0];
    assert_eq!((member.messages().count(), member.messages().last_seq()), (0, 100));
    let segments = member.folder.files().into_iter().filter(|(name, _)| name.starts_with("segment"));
    let taken: usize = segments.map(|(_, bytes)| bytes.len()).sum();
    assert!(taken < 100_000, "its segments have {taken} bytes");
}

#[test]
fn a_message_that_is_ensured_behind_its_removal_is_stored_again() {
    let mut replicas = Replicas::new(1, "limits");
    replicas.edit(&[Edit::Ensure, Edit::Ensure]);
    assert!(replicas.members[0].messages().seqs().eq([1]));
    replicas.edit(&[Edit::Clear, Edit::Ensure]);
    assert!(replicas.members[0].messages().seqs().eq([2]));
}

#[test]
fn a_mirror_waits_ever_longer_for_a_far_origin_until_it_has_caught_up() {
    let origin = json!({"name": "O", "external": {"api": "$JS.far.API"}});
    let mut mirror = Replicas::with_config(1, json!({"name": "S", "mirror": origin}));
    let mut patience_after = |words: &[(&str, &[u8])]| {
        words.iter().for_each(|(reply, payload)| mirror.hear_origin(reply, payload));
        mirror.patience()
    };
    // The last three numbers of an ack subject are the delivery's, its time, and how many more wait.
    assert_eq!(patience_after(&[("$JS.ACK.O.C.1.1.1.1.9", b"x")]), 10);
    assert_eq!(patience_after(&[("$JS.ACK.O.C.1.2.1.2.8", b"x")]), 30);
    assert_eq!(patience_after(&[("$JS.ACK.O.C.1.3.1.3.0", b"x"), ("$JS.ACK.O.C.1.4.2.4.0", b"x")]), 10);
    assert_eq!(patience_after(&[("", b"")]), 3);
    assert_eq!(mirror.members[0].messages().count(), 4);
}
