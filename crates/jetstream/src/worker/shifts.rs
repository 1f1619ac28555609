//! Two threads take a worker's turns.
//!
//! Handing an entry to the journal's thread and hearing back costs two wake-ups, a large part of a sync on a
//! fast disk. So a thread that has nothing else to do writes the journal itself, and then answers. Its
//! colleague takes what comes meanwhile, so a stalled disk stops no worker.

use std::sync::Arc;

use gannet_router::Lingering;
use gannet_store::Journal;
use parking_lot::Mutex;

use super::{Mail, Rest, Worker};
use crate::mailbox::{Mailbox, Shift};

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
        mailbox.set_due(due);
        if has_written && !has_appended {
            lingering.until(|| mailbox.has_news());
        }
        has_written = has_appended && journal.write_or_wake(|| mailbox.step_out());
        next = if has_written { mailbox.begin_turn(shift) } else { mailbox.next_turn(shift) };
    }
}
