//! What a replica is told of the world around it. It reads no clock and has no socket.

use std::collections::BTreeMap;
use std::io;

use gannet_store::{Entry, Loan};

use crate::Node;

pub(crate) const MILLISECOND: i64 = 1_000_000;

/// Which servers can be reached. Servers watch each other for all groups, so an idle group has no timer.
#[derive(Clone, Debug, Default)]
pub struct Peers {
    pub(crate) version: u64,
    /// Whether each is up, and the version at which that last changed.
    nodes: BTreeMap<Node, (bool, u64)>,
    /// This server's journal has stalled.
    pub is_stalled: bool,
}

impl Peers {
    /// A server is up if it is heard, hears this one, and can write. Letters to and from it that were sent
    /// before this call may have been lost.
    pub fn set(&mut self, node: Node, is_up: bool) {
        self.version += 1;
        self.nodes.insert(node, (is_up, self.version));
    }

    pub fn is_up(&self, node: Node) -> bool {
        self.nodes.get(&node).is_some_and(|&(is_up, _)| is_up)
    }

    /// Rises with each change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn has_changed(&self, node: Node, since_version: u64) -> bool {
        self.nodes.get(&node).is_some_and(|&(_, version)| version > since_version)
    }
}

/// The circumstances of one call.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    /// Nanoseconds on a clock that nobody sets.
    pub now: i64,
    pub peers: &'a Peers,
    pub random: u64,
    /// The server's groups keep too many entries for replicas that lag.
    pub is_short_of_memory: bool,
}

/// A group's state machine, as far as other replicas concern it. One without records needs only the first
/// four methods.
pub trait Machine {
    /// What log lines call it.
    fn label(&self) -> String;
    /// The next records behind `seq`, and a summary of the whole state if they are the last.
    fn give_copy(&mut self, seq: u64) -> io::Result<(Vec<u8>, Option<Vec<u8>>)>;
    /// Takes the summary as its state. False if its records do not fit that.
    fn adopt(&mut self, summary: &[u8]) -> io::Result<bool>;
    fn start_over(&mut self);

    fn last_seq(&self) -> u64 {
        0
    }

    fn take_copy(&mut self, _records: &[u8]) -> io::Result<()> {
        Ok(())
    }

    /// Whether an entry is such as a leader makes. One that is not would hold up the log for good.
    fn understands(&self, _entry: &Entry) -> bool {
        true
    }

    /// Takes the disk space that these entries will need.
    fn make_room(&mut self, _entries: &[Entry]) -> bool {
        true
    }

    /// Whether an error has left it in the middle of an entry.
    fn is_cut_short(&self) -> bool {
        false
    }

    /// At most so many of the damaged messages at or behind `seq`.
    fn damaged(&self, _seq: u64, _most: usize) -> Vec<u64> {
        Vec::new()
    }

    fn lend(&mut self, _seqs: &[u64]) -> Loan {
        Loan::default()
    }

    /// Says how many messages the records have mended.
    fn mend(&mut self, _records: &[u8]) -> io::Result<u64> {
        Ok(0)
    }

    fn give_up(&mut self, _seqs: &[u64]) -> io::Result<()> {
        Ok(())
    }
}
