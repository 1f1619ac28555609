//! Lends records to other replicas, and puts theirs in the place of damaged ones.

use std::collections::BTreeMap;
use std::io;

use gannet_store::{Damaged, Loan, record};

use super::Stream;
use super::copy::PIECE_BYTES;

/// The records of the entry being applied that the journal has damaged.
pub(super) type Gaps = BTreeMap<u64, Gap>;

pub(super) enum Gap {
    Open,
    Filled(Vec<u8>),
    /// No replica has the record.
    Forgone,
}

impl Stream {
    fn open_gaps(&self) -> impl Iterator<Item = u64> {
        self.gaps.iter().filter(|(_, gap)| matches!(gap, Gap::Open)).map(|(&seq, _)| seq)
    }

    pub fn is_damaged(&self) -> bool {
        !self.log.damaged().is_empty() || self.open_gaps().next().is_some()
    }

    /// The messages at or behind `seq` that wait to be mended.
    pub fn damaged_from(&self, seq: u64) -> impl Iterator<Item = u64> {
        let mut stored = self.log.damaged().iter();
        stored.advance_to(seq);
        stored.chain(self.open_gaps().filter(move |&open| open >= seq))
    }

    pub fn lend(&mut self, seqs: &[u64]) -> Loan {
        let (mut loan, group, last_seq) = (Loan::default(), self.log.group(), self.log.last_seq());
        for &seq in seqs {
            if loan.records.len() >= PIECE_BYTES {
                break;
            }
            if self.log.damaged().contains(seq) || matches!(self.gaps.get(&seq), Some(Gap::Open)) {
                loan.damaged.push(seq);
                continue;
            }
            match self.log.read(seq, seqs.len()) {
                Ok(Some(record)) => record.encode(group, &mut loan.records),
                Ok(None) => loan.removed.extend((seq <= last_seq).then_some(seq)),
                Err(error) if Damaged::is_cause_of(&error) => {
                    // Two replicas may each need the other's part of one segment.
                    _ = self.log.salvage(seq, seqs, &mut loan.records);
                    loan.damaged.extend(seqs.iter().filter(|&&seq| self.log.damaged().contains(seq)));
                    break;
                }
                Err(_) => break,
            }
        }
        loan
    }

    /// Says how many messages the records have mended.
    pub fn mend(&mut self, records: &[u8]) -> io::Result<u64> {
        let group = self.log.group();
        let whole =
            record::scan(records, group).map(|(_, found)| found).filter(|found| found.is_whole(group));
        let whole: Vec<_> = whole.collect();
        let mut count = self.log.mend(&whole)?;
        for found in whole {
            if let Some(gap @ Gap::Open) = self.gaps.get_mut(&found.record.seq) {
                *gap = Gap::Filled(found.bytes.to_vec());
                count += 1;
            }
        }
        self.recount_consumers();
        Ok(count)
    }

    /// Goes on without damaged messages that no replica has.
    pub fn give_up(&mut self, seqs: &[u64]) -> io::Result<()> {
        for seq in seqs {
            self.gaps.entry(*seq).and_modify(|gap| *gap = Gap::Forgone);
        }
        self.log.give_up(seqs)?;
        self.mind_losses();
        Ok(())
    }
}
