//! Two threads take a worker's turns.
//!
//! Handing an entry to the journal's thread and hearing back costs two wake-ups, a large part of a sync on a
//! fast disk. So a thread that has nothing else to do writes the journal itself, and then answers. Its
//! colleague takes what comes meanwhile, so a stalled disk stops no worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gannet_store::Journal;
use parking_lot::Mutex;

use super::{Mail, Rest, Worker};
use crate::mailbox::{Mailbox, Shift};

const LONGEST_LINGERING: Duration = Duration::from_micros(150);

impl Worker {
    /// The bodies of its threads.
    pub fn into_shifts(self) -> [impl FnOnce() + Send; 2] {
        let (mailbox, journal) = (self.door.mailbox.clone(), self.around.journal.clone());
        let shared = Arc::new((Mutex::new(self), mailbox, journal));
        [(Shift::First, shared.clone()), (Shift::Second, shared)]
            .map(|(shift, shared)| move || work(shift, &shared.0, &shared.1, &shared.2))
    }
}

fn work(shift: Shift, worker: &Mutex<Worker>, mailbox: &Mailbox<Mail>, journal: &Journal) {
    let (mut next, mut has_written, mut lingering) = (mailbox.begin_turn(shift), false, Lingering::default());
    while let Some(mail) = next {
        let Some(Rest { has_appended, due }) = worker.lock().take_turn(mail) else { return mailbox.close() };
        if has_written && !has_appended {
            lingering.until(|| mailbox.has_news(due));
        }
        has_written = has_appended && journal.write_or_wake(|| mailbox.step_out(due));
        next = if has_written { mailbox.begin_turn(shift) } else { mailbox.next_turn(shift, due) };
    }
}

/// A client that waits for each acknowledgement sends its next message sooner than a sleeping thread wakes.
/// So a thread that has just answered stays awake for a moment, and ever more seldom while that is in vain.
#[derive(Default)]
struct Lingering {
    /// How many chances it passes over after the next miss, and how many it still does.
    penalty: u8,
    to_skip: u8,
}

impl Lingering {
    fn until(&mut self, has_news: impl Fn() -> bool) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        let start = Instant::now();
        while !has_news() {
            if start.elapsed() >= LONGEST_LINGERING {
                (self.to_skip, self.penalty) = (self.penalty, self.penalty.saturating_mul(2) | 1);
                return;
            }
            std::thread::yield_now();
        }
        self.penalty /= 2;
    }
}

#[test]
fn lingering_in_vain_becomes_rare_and_comes_back_with_success() {
    let mut lingering = Lingering::default();
    let mut tries = |chances: usize, has_news: bool| {
        let has_looked = std::cell::Cell::new(false);
        let look = || {
            has_looked.set(true);
            has_news
        };
        let looks = |_: &usize| {
            lingering.until(look);
            has_looked.take()
        };
        (0..chances).filter(looks).count()
    };
    assert_eq!(tries(255, false), 8);
    assert_eq!(tries(512, false), 2);
    assert_eq!(tries(100, true), 100);
}
