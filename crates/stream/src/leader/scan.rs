//! Reads pages of messages without a consumer.

use std::io;

use gannet_store::Filter;
use gannet_store::record::Record;

use super::directory::Directory;
use crate::Stream;
use crate::errand::{Page, Parcels, Selection, Stamp};

impl Stream {
    pub(super) fn scan(&mut self, selection: Selection, directory: &mut Directory) -> io::Result<Page> {
        let mut page =
            Page { epoch: self.epoch(), messages: Parcels::default(), last_seq: self.log.last_seq() };
        match selection {
            Selection::Oldest { filters, mut from, through } => {
                if self.config().max_msgs_per_subject == 1 {
                    let (seqs, listed_through) = directory.look_up(&mut self.log, &filters)?;
                    self.read_these(
                        &mut page,
                        seqs.into_iter().filter(|seq| (from..=through).contains(seq)),
                    )?;
                    from = from.max(listed_through + 1);
                }
                self.read_matching(&mut page, &Filter::new(filters), from, through)?;
            }
            Selection::Newest { filter, through } => {
                let filter = Filter::new([filter]);
                let from = self.start_of_last_page(&filter, through)?;
                self.read_matching(&mut page, &filter, from, through)?;
            }
            Selection::These(seqs) => self.read_these(&mut page, seqs.into_iter())?,
        }
        Ok(page)
    }

    fn read_these(&mut self, page: &mut Page, mut seqs: impl Iterator<Item = u64>) -> io::Result<()> {
        while let Some(seq) = seqs.next().filter(|_| !page.is_full()) {
            page.add(self.log.read(seq, 0)?, false);
        }
        Ok(())
    }

    fn read_matching(
        &mut self,
        page: &mut Page,
        filter: &Filter,
        mut from: u64,
        through: u64,
    ) -> io::Result<()> {
        let mut in_a_row = 0;
        while !page.is_full()
            && let Some(found) = self.log.next_matching(from, filter)?.filter(|found| found.seq <= through)
        {
            // Reading ahead pays once matches have followed each other.
            in_a_row = if found.seq <= from + 8 { in_a_row + 1 } else { 0 };
            page.add(self.log.read(found.seq, 4 * in_a_row)?, false);
            from = found.seq + 1;
        }
        Ok(())
    }

    /// Where a page must start so that it surely reaches `through`.
    fn start_of_last_page(&mut self, filter: &Filter, through: u64) -> io::Result<u64> {
        const MORE_IN_A_PAGE: u64 = 64;
        let (mut start, mut bytes) = (through.min(self.log.last_seq()) + 1, 0);
        while let Some(found) = self.log.previous_matching(start - 1, filter)? {
            if bytes > 0 && bytes + found.len + MORE_IN_A_PAGE >= Page::BYTES as u64 {
                break;
            }
            (start, bytes) = (found.seq, bytes + found.len + MORE_IN_A_PAGE);
        }
        Ok(start)
    }
}

impl Page {
    /// A message that damage has cost is left out.
    pub(super) fn add(&mut self, record: Option<Record<'_>>, is_redelivery: bool) {
        if let Some(Record { seq, time, subject, headers, payload }) = record {
            self.messages.push(Stamp { seq, time, is_redelivery }, &[subject], headers, payload);
        }
    }
}
