//! Readers that have met a damaged message wait briefly for another replica's copy of it.

use gannet_reason::{Code, Refusal};
use gannet_schema::SECOND;

use super::{Leader, Outlet, Waiter};
use crate::Stream;

/// Less than clients wait for an answer.
const PATIENCE: i64 = SECOND;
const MOST_READERS: usize = 1024;

#[derive(Default)]
pub(super) struct Readers {
    waiting: Vec<Waiter>,
    until: i64,
    is_out_of_patience: bool,
}

impl Readers {
    /// Those that wait, and that will not be let wait again.
    pub fn give_up(&mut self) -> Vec<Waiter> {
        self.is_out_of_patience = true;
        std::mem::take(&mut self.waiting)
    }
}

impl Leader {
    pub(super) fn may_await_mending(&self, refusal: &Refusal) -> bool {
        refusal.code() == Code::ClusterNotAvail
            && !self.mending.is_out_of_patience
            && self.mending.waiting.len() < MOST_READERS
            && self.check_room(0).is_ok()
    }

    pub(super) fn await_mending(&mut self, out: &impl Outlet, waiter: Waiter) {
        if self.mending.waiting.is_empty() {
            self.mending.until = out.now() + PATIENCE;
        }
        self.held_bytes += waiter.len();
        self.mending.waiting.push(waiter);
    }

    /// Gives the time at which to look again.
    pub(super) fn resume_readers(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> Option<i64> {
        if self.mending.waiting.is_empty() {
            return None;
        }
        let is_late = !(out.now() + 1..=out.now() + PATIENCE).contains(&self.mending.until);
        if is_late || !stream.is_damaged() {
            self.mending.is_out_of_patience = is_late;
            for waiter in std::mem::take(&mut self.mending.waiting) {
                self.held_bytes -= waiter.len();
                self.resume(stream, out, waiter);
            }
            self.mending.is_out_of_patience = false;
        }
        (!self.mending.waiting.is_empty()).then_some(self.mending.until)
    }
}
