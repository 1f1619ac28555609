//! What replicas of one group tell each other. A letter is untrusted input.
//!
//! These types are a wire format between releases: add variants at the end, and change none.

use bytes::Bytes;
use gannet_store::{Entry, Loan};
use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use crate::log::{from_raft, to_raft};
use crate::members::Members;
use crate::saved::RESHUFFLE;
use crate::{MemberId, Node};

/// No term, index or era is higher, so that arithmetic on them cannot overflow.
const HIGHEST: u64 = 1 << 60;
/// One letter asks for at most this many damaged messages.
pub(crate) const MOST_BORROWED: usize = 65_536;

/// Letters may be lost, and come late or twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    pub(crate) era: u64,
    pub(crate) from: MemberId,
    pub(crate) to: MemberId,
    pub(crate) term: u64,
    pub(crate) note: Note,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    Raft(RaftNote),
    /// The leader has stepped down, and no election has begun.
    Resigned,
    /// The sender knows no leader, or was addressed by another id.
    Here {
        is_outside: bool,
    },
    /// At this index, the receiver is no member.
    Dismissed {
        applied: u64,
    },
    /// The leader no longer has the entries through this one.
    Behind {
        index: u64,
        term: u64,
    },
    /// Asks for the records behind a sequence. `applied` is an index and its term.
    Want {
        after: u64,
        applied: (u64, u64),
    },
    Piece {
        after: u64,
        records: Bytes,
        end: Option<(Mark, Bytes)>,
    },
    /// Asks for damaged messages, in rising order.
    Borrow {
        round: u64,
        seqs: Vec<u64>,
    },
    Lent {
        round: u64,
        applied: u64,
        loan: Loan,
    },
}

/// The place in the log that a summary stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub index: u64,
    pub term: u64,
    pub members: Members,
}

/// The messages of Raft's that may come from a peer. A follower would forward a proposal, for one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Append,
    Appended,
    Heartbeat,
    HeartbeatAnswer,
    PreVote,
    PreVoteAnswer,
    Vote,
    VoteAnswer,
    TakeOver,
}

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::Appended, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatAnswer, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteAnswer, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteAnswer, MessageType::MsgRequestVoteResponse),
    (Kind::TakeOver, MessageType::MsgTimeoutNow),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RaftNote {
    pub kind: Kind,
    pub index: u64,
    pub log_term: u64,
    pub commit: u64,
    pub commit_term: u64,
    /// With Raft's hint.
    pub refusal: Option<u64>,
    pub context: Bytes,
    pub entries: Vec<Entry>,
    /// From a leader: every member has the entries through this one, or needs a copy.
    pub spread: u64,
}

impl RaftNote {
    /// Says that the sender's log equals the leader's through `index`.
    pub fn appended(index: u64) -> Self {
        let (context, entries) = Default::default();
        let kind = Kind::Appended;
        Self {
            kind,
            index,
            log_term: 0,
            commit: 0,
            commit_term: 0,
            refusal: None,
            context,
            entries,
            spread: 0,
        }
    }

    pub fn into_message(self, from: MemberId, to: MemberId, term: u64) -> Message {
        let Self { kind, index, log_term, commit, commit_term, refusal, context, entries, .. } = self;
        Message {
            msg_type: KINDS[kind as usize].1,
            from: from.0,
            to: to.0,
            term,
            index,
            log_term,
            commit,
            commit_term,
            reject: refusal.is_some(),
            reject_hint: refusal.unwrap_or(0),
            context,
            entries: entries.into_iter().map(to_raft).collect(),
            ..Message::default()
        }
    }

    fn is_sound(&self, term: u64) -> bool {
        let mut last = (self.index, self.log_term);
        let follows = |entry: &Entry| {
            let (index, earlier_term) = std::mem::replace(&mut last, (entry.index, entry.term));
            entry.index == index + 1
                && (earlier_term.max(1)..=term).contains(&entry.term)
                && (entry.kind == 0 || (entry.kind == RESHUFFLE && entry.index > 1))
        };
        // Raft gives the term 0 for an index that its log lacks, and would take that for a match.
        let names_an_entry = self.kind != Kind::Append || (self.index == 0) == (self.log_term == 0);
        [self.index, self.log_term, self.commit, self.refusal.unwrap_or(0)]
            .iter()
            .all(|&number| number < HIGHEST)
            && names_an_entry
            && self.entries.iter().all(follows)
    }
}

impl Letter {
    /// Whether its answer is a piece of a copy, which may be large.
    pub fn asks_for_a_piece(&self) -> bool {
        matches!(self.note, Note::Want { .. })
    }

    pub fn is_a_piece(&self) -> bool {
        matches!(self.note, Note::Piece { .. })
    }

    pub(crate) fn from_raft(message: Message, era: u64, spread: u64) -> Option<Self> {
        let Message { from, to, term, index, log_term, commit, commit_term, context, entries, .. } = message;
        let &(kind, _) = KINDS.iter().find(|(_, raft_type)| *raft_type == message.msg_type)?;
        let (refusal, entries) =
            (message.reject.then_some(message.reject_hint), entries.into_iter().map(from_raft).collect());
        let note = RaftNote { kind, index, log_term, commit, commit_term, refusal, context, entries, spread };
        Some(Self { era, from: MemberId(from), to: MemberId(to), term, note: Note::Raft(note) })
    }

    pub fn sender(&self) -> Node {
        self.from.node()
    }

    pub fn receiver(&self) -> Node {
        self.to.node()
    }

    /// Whether only a leader sends such a letter unasked.
    pub(crate) fn is_from_a_leader(&self) -> bool {
        matches!(
            self.note,
            Note::Behind { .. } | Note::Raft(RaftNote { kind: Kind::Append | Kind::Heartbeat, .. })
        )
    }

    /// Whether it keeps to the rules that Raft takes for granted, and asserts.
    pub(crate) fn is_sound(&self) -> bool {
        let is_a_place = |index, term| (1..HIGHEST).contains(&index) && (1..=self.term).contains(&term);
        (1..HIGHEST).contains(&self.term)
            && self.era < HIGHEST
            && self.from.0 != 0
            && self.sender() != self.receiver()
            && match &self.note {
                Note::Raft(note) => note.is_sound(self.term),
                Note::Behind { index, term } => is_a_place(*index, *term),
                Note::Piece { end: Some((mark, _)), .. } => {
                    is_a_place(mark.index, mark.term) && mark.members.is_sound()
                }
                Note::Borrow { seqs, .. } => seqs.len() <= MOST_BORROWED && seqs.is_sorted(),
                _ => true,
            }
    }
}
