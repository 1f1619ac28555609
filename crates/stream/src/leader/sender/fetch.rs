//! Delivery to the server's own parts, a page at a time.

use std::io;

use super::{Next, Sender, Serving, Stop};
use crate::errand::{Done, Page, Parcels, Returned};
use crate::leader::Outlet;
use crate::op::Step;

/// A reader that waits for messages.
pub(super) struct Fetch {
    most: usize,
    done: Done<Page>,
}

impl Sender {
    pub fn add_fetch(&mut self, most: usize, done: Done<Page>) {
        if self.fetches.len() == self.fetches.capacity() {
            self.fetches.retain(|fetch| !fetch.done.is_closed());
        }
        self.fetches.push_back(Fetch { most, done });
    }
}

impl<O: Outlet> Serving<'_, O> {
    /// Gives the reason why some must wait on, if any must.
    pub(super) fn answer_fetches(&mut self) -> io::Result<Option<Stop>> {
        while let Some(fetch) = self.sender.fetches.front() {
            if fetch.done.is_closed() {
                self.sender.fetches.pop_front();
                continue;
            }
            // Readers that share a consumer share what it has.
            let backlog = self.view.backlog(self.log, self.filter)? as usize;
            let share = match self.sender.fetches.len() {
                1 => usize::MAX,
                readers => backlog.div_ceil(readers).max(1),
            };
            let mut page = self.empty_page();
            let stop = self.fill(&mut page, self.sender.fetches[0].most.min(share));
            if page.messages.is_empty() {
                return stop;
            }
            if let Some(fetch) = self.sender.fetches.pop_front()
                && let Some(unwanted) = self.out.answer_errand(fetch.done, Ok(page))
            {
                self.take_back(Returned::These(
                    unwanted.messages.iter().map(|(stamp, _)| stamp.seq).collect(),
                ));
            }
        }
        Ok(None)
    }

    fn empty_page(&self) -> Page {
        Page { epoch: self.epoch, messages: Parcels::default(), last_seq: self.log.last_seq() }
    }

    fn fill(&mut self, page: &mut Page, most: usize) -> io::Result<Option<Stop>> {
        while page.messages.len() < most && !page.is_full() {
            let Next { seq, deliveries } = match self.next()? {
                Ok(next) => next,
                Err(stop) => return Ok(Some(stop)),
            };
            let is_dense = self.view.backlog(self.log, self.filter)?.saturating_mul(8) >= page.last_seq - seq;
            let Some(record) = self.log.read(seq, if is_dense { most - page.messages.len() } else { 0 })?
            else {
                self.pass_over(seq);
                continue;
            };
            page.add(Some(record), deliveries > 1);
            self.note_delivery(Next { seq, deliveries });
        }
        Ok(None)
    }

    /// Makes deliveries due at once, in the order of their sequences.
    pub fn take_back(&mut self, returned: Returned) {
        if !matches!(returned, Returned::These(_)) {
            while let Some(fetch) = self.sender.fetches.pop_front() {
                _ = fetch.done.send(Ok(self.empty_page()));
            }
        }
        let seqs = match returned {
            Returned::These(seqs) | Returned::Leaving(seqs) => seqs,
            Returned::All => self.view.progress.unacked.keys().copied().collect(),
        };
        for seq in seqs {
            if let Some(unacked) = self.view.progress.unacked.get(&seq) {
                self.step(Step::Rewait { seq, since: -self.view.deadlines.wait_after(unacked.deliveries) });
            }
        }
    }
}
