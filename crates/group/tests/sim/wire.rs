//! Letters as they are on the wire, so that they can be read and forged. This also pins their format.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenLetter {
    pub era: u64,
    pub from: u64,
    pub to: u64,
    pub term: u64,
    pub note: Note,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Note {
    Raft(RaftNote),
    Resigned,
    Here { is_outside: bool },
    Dismissed { applied: u64 },
    Behind { index: u64, term: u64 },
    Want { after: u64, applied: (u64, u64) },
    Piece { after: u64, records: Blob, end: Option<(Mark, Blob)> },
    Borrow { round: u64, seqs: Vec<u64> },
    Lent { round: u64, applied: u64, records: Blob, removed: Vec<u64>, damaged: Vec<u64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaftNote {
    pub kind: Kind,
    pub index: u64,
    pub log_term: u64,
    pub commit: u64,
    pub commit_term: u64,
    pub refusal: Option<u64>,
    pub context: Blob,
    pub entries: Vec<Entry>,
    pub spread: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub term: u64,
    pub index: u64,
    pub kind: u8,
    pub control: Blob,
    pub bulk: Blob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub index: u64,
    pub term: u64,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
    pub revision: u64,
}

/// Bytes of which a trace shows only the length.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Blob(pub bytes::Bytes);

impl fmt::Debug for Blob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}B", self.0.len())
    }
}
