//! What other threads have for a connection: core messages, and the news that it has lost its session.

use std::collections::VecDeque;
use std::task::Waker;

use gannet_router::{Batch, Inbox, Publisher};
use parking_lot::Mutex;

pub(crate) struct Mailbox {
    state: Mutex<State>,
    max_pending: usize,
}

#[derive(Default)]
struct State {
    batches: VecDeque<Batch>,
    bytes: usize,
    news: News,
    waker: Option<Waker>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct News {
    pub has_overflowed: bool,
    pub is_evicted: bool,
}

impl Mailbox {
    pub(super) fn new(max_pending: usize) -> Self {
        Self { state: Mutex::default(), max_pending }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn evict(&self) {
        self.change(|state| state.news.is_evicted = true);
    }

    /// Also has the task woken when anything comes.
    pub(super) fn news(&self, waker: &Waker) -> News {
        let mut state = self.state.lock();
        state.waker.get_or_insert_with(|| waker.clone());
        state.news
    }

    pub(super) fn take(&self) -> Option<Batch> {
        let mut state = self.state.lock();
        let batch = state.batches.pop_front()?;
        state.bytes -= batch.bytes();
        if state.batches.is_empty() {
            state.batches.shrink_to(4);
        }
        Some(batch)
    }
}

impl Inbox for Mailbox {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        self.change(|state| {
            if state.bytes > self.max_pending || state.news.has_overflowed {
                (state.batches, state.bytes, state.news.has_overflowed) = (VecDeque::new(), 0, true);
            } else {
                state.bytes += batch.bytes();
                state.batches.push_back(batch);
            }
        });
    }

    fn is_congested(&self) -> bool {
        self.state.lock().bytes >= self.max_pending / 4 * 3
    }

    fn is_a_subscriber(&self) -> bool {
        true
    }
}
