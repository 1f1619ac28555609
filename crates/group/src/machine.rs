//! A stream, as its replica copies and mends it.

use std::io;

use gannet_replica::Machine;
use gannet_store::{Entry, Journal, Loan};
use gannet_stream::Stream;

pub(crate) struct StreamMachine<'a> {
    stream: &'a mut Stream,
    journal: &'a Journal,
}

impl<'a> StreamMachine<'a> {
    pub fn new(stream: &'a mut Stream, journal: &'a Journal) -> Self {
        Self { stream, journal }
    }
}

impl Machine for StreamMachine<'_> {
    fn label(&self) -> String {
        match self.stream.definition().revision {
            0 => format!("group {}", self.stream.messages().group()),
            _ => self.stream.label(),
        }
    }

    fn give_copy(&mut self, seq: u64) -> io::Result<(Vec<u8>, Option<Vec<u8>>)> {
        self.stream.give_copy(seq)
    }

    fn adopt(&mut self, summary: &[u8]) -> io::Result<bool> {
        self.stream.adopt(summary)
    }

    fn start_over(&mut self) {
        self.stream.start_over();
    }

    fn last_seq(&self) -> u64 {
        self.stream.messages().last_seq()
    }

    fn take_copy(&mut self, records: &[u8]) -> io::Result<()> {
        self.stream.take_copy(records)
    }

    fn understands(&self, entry: &Entry) -> bool {
        Stream::understands(&entry.control, &entry.bulk)
    }

    /// Removals need no room, and may make some.
    fn make_room(&mut self, entries: &[Entry]) -> bool {
        let messages = self.stream.messages_mut();
        messages.is_in_memory()
            || entries.iter().all(|entry| {
                let fits_the_journal =
                    self.journal.check_room(entry.bulk.len() + 2 * entry.control.len()).is_ok();
                let mut fits_a_segment =
                    || messages.disk().fault().is_none() && messages.reserve(entry.bulk.len()).is_ok();
                fits_the_journal && (entry.bulk.is_empty() || fits_a_segment())
            })
    }

    fn is_cut_short(&self) -> bool {
        self.stream.is_cut_short()
    }

    fn damaged(&self, seq: u64, most: usize) -> Vec<u64> {
        self.stream.damaged_from(seq).take(most).collect()
    }

    fn lend(&mut self, seqs: &[u64]) -> Loan {
        self.stream.lend(seqs)
    }

    fn mend(&mut self, records: &[u8]) -> io::Result<u64> {
        self.stream.mend(records)
    }

    fn give_up(&mut self, seqs: &[u64]) -> io::Result<()> {
        self.stream.give_up(seqs)
    }
}
