//! Receivers that have fallen behind, and how long they hold up a sender.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::inbox::Registration;
use crate::shared::Shared;

/// How long slow subscribers hold up a publisher after each read. The timer's grain adds up to 2 ms.
const LONGEST_STALL: Duration = Duration::from_millis(8);
/// How long a congested inbox does.
const LONGEST_INBOX_PAUSE: Duration = Duration::from_millis(250);

/// Links wait for another link that has failed to catch up in fewer stalls in a row than this.
const MOST_VAIN_STALLS: u8 = 32;

/// The stalls in a row that a link has not caught up in. Without any, a burst would end a link that is only a little
/// slower than its source. Without a bound, a slow or silent link would hold up all that the other links carry.
#[derive(Default)]
pub(crate) struct VainStalls(AtomicU8);

impl VainStalls {
    pub fn are_too_many(&self) -> bool {
        self.0.load(Relaxed) >= MOST_VAIN_STALLS
    }

    fn add(&self) {
        _ = self.0.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// Receivers that a connection should wait for before it reads on.
#[derive(Default)]
pub(crate) struct Laggards {
    pub clients: Vec<Arc<Client>>,
    pub inboxes: Vec<Arc<Registration>>,
}

impl Laggards {
    /// Adds the others, and keeps each once.
    pub fn merge(&mut self, others: Self) {
        self.clients.extend(others.clients);
        self.clients.sort_unstable_by_key(Arc::as_ptr);
        self.clients.dedup_by(|a, b| Arc::ptr_eq(a, b));
        self.inboxes.extend(others.inboxes);
        self.inboxes.sort_unstable_by_key(Arc::as_ptr);
        self.inboxes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty() && self.inboxes.is_empty()
    }

    /// Gives them a moment to catch up. True if subscribers were among them.
    pub async fn wait(self, shared: &Shared) -> bool {
        let Self { clients, inboxes } = self;
        let (subscribers, streams): (Vec<_>, _) =
            inboxes.into_iter().partition(|each| each.inbox.is_a_subscriber());
        let is_congested =
            |inboxes: &[Arc<Registration>]| inboxes.iter().any(|each| each.inbox.is_congested());
        let stalls = clients.len() + subscribers.len() > 0 && !shared.options.no_fast_producer_stall;
        if stalls {
            shared.counters.stalls.increment();
            clients.iter().for_each(|client| _ = client.ledger.stalls.increment());
            let is_behind = |client: &Arc<Client>| client.outbox.pending() >= shared.stall_threshold();
            wait_while(LONGEST_STALL, || clients.iter().any(is_behind) || is_congested(&subscribers)).await;
            for link in clients.iter().filter(|client| client.kind.is_link()) {
                if is_behind(link) { link.vain_stalls.add() } else { link.vain_stalls.reset() }
            }
        }
        wait_while(LONGEST_INBOX_PAUSE, || is_congested(&streams)).await;
        stalls
    }
}

/// Looks about once a millisecond.
pub(crate) async fn wait_while(longest: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while condition() && start.elapsed() < longest {
        // Timers round up to the next millisecond.
        sleep(Duration::from_micros(100)).await;
    }
}
