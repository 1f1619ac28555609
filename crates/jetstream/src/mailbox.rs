//! How JetStream's threads hand each other work.

use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The queue of one owner, whose turns one or two threads take. What clients send is bounded before it is
/// posted; the server's own mail is one item for each request that was let in.
pub(crate) struct Mailbox<M> {
    state: Mutex<State<M>>,
    has_news: Condvar,
}

/// One of a mailbox's threads.
#[derive(Clone, Copy)]
pub(crate) enum Shift {
    First,
    Second,
}

struct State<M> {
    mail: Vec<M>,
    is_woken: bool,
    is_closed: bool,
    is_in_turn: bool,
    /// A thread writes the journal, and will look for news right after it.
    is_expected_back: bool,
    /// When the next turn is due without news.
    due: Option<Instant>,
    /// When each thread that sleeps will wake by itself.
    alarms: [Option<Instant>; 2],
}

impl<M> State<M> {
    fn needs_a_turn(&self) -> bool {
        !self.mail.is_empty() || self.is_woken || self.due.is_some_and(|due| due <= Instant::now())
    }
}

impl<M> Mailbox<M> {
    pub fn new() -> Arc<Self> {
        let (mail, is_closed, is_in_turn, is_expected_back, due, alarms) = Default::default();
        let state = State { mail, is_woken: true, is_closed, is_in_turn, is_expected_back, due, alarms };
        Arc::new(Self { state: Mutex::new(state), has_news: Condvar::new() })
    }

    pub fn post(&self, mail: M) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.mail.push(mail);
        }
        self.call(state);
    }

    fn call(&self, state: MutexGuard<'_, State<M>>) {
        if !state.is_in_turn {
            drop(state);
            self.has_news.notify_one();
        }
    }

    /// Drops all mail, now and from now on. Its owner has ended, and mail may hold what holds the mailbox.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let mail = std::mem::take(&mut state.mail);
        // Dropping mail may post more.
        drop(state);
        drop(mail);
        self.has_news.notify_all();
    }

    /// Waits until a turn is needed and no other thread has one, and takes all the mail. `None` once closed.
    pub fn begin_turn(&self, shift: Shift) -> Option<Vec<M>> {
        let mut state = self.state.lock();
        state.is_expected_back = false;
        self.await_turn(state, shift)
    }

    /// Says when the next turn is due without news. Only the thread that has the turn may.
    pub fn set_due(&self, due: Option<Instant>) {
        self.state.lock().due = due;
    }

    /// Ends a turn, and begins the next.
    pub fn next_turn(&self, shift: Shift) -> Option<Vec<M>> {
        let mut state = self.state.lock();
        state.is_in_turn = false;
        self.await_turn(state, shift)
    }

    /// Whether the next turn is needed at once.
    pub fn has_news(&self) -> bool {
        self.state.lock().needs_a_turn()
    }

    /// Ends a turn for a write to the journal, unless the next is needed at once.
    pub fn step_out(&self) -> bool {
        let mut state = self.state.lock();
        if state.needs_a_turn() {
            return false;
        }
        (state.is_in_turn, state.is_expected_back) = (false, true);
        // The write may never end.
        if state.due.is_some_and(|due| state.alarms.iter().flatten().all(|&alarm| alarm > due)) {
            self.call(state);
        }
        true
    }

    fn await_turn(&self, mut state: MutexGuard<'_, State<M>>, shift: Shift) -> Option<Vec<M>> {
        while !state.is_closed {
            if !state.is_in_turn && state.needs_a_turn() {
                (state.is_in_turn, state.is_woken) = (true, false);
                return Some(std::mem::take(&mut state.mail));
            }
            let alarm = state.due.filter(|_| !state.is_in_turn);
            state.alarms[shift as usize] = alarm;
            match alarm {
                Some(alarm) => _ = self.has_news.wait_until(&mut state, alarm),
                None => self.has_news.wait(&mut state),
            }
            state.alarms[shift as usize] = None;
        }
        None
    }
}

/// The journal wakes an owner when its entries are on disk.
impl<M> Wake for Mailbox<M> {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.is_woken = true;
        if !state.is_expected_back {
            self.call(state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;

    fn in_a_turn() -> Arc<Mailbox<u8>> {
        let mailbox = Mailbox::new();
        assert_eq!(mailbox.begin_turn(Shift::First), Some(vec![]));
        mailbox
    }

    fn colleague(mailbox: &Arc<Mailbox<u8>>) -> thread::JoinHandle<Option<Vec<u8>>> {
        let mailbox = mailbox.clone();
        thread::spawn(move || mailbox.begin_turn(Shift::Second))
    }

    #[test]
    fn mail_is_taken_while_a_thread_is_out() {
        let mailbox = in_a_turn();
        let colleague = colleague(&mailbox);
        assert!(mailbox.step_out());
        mailbox.post(7);
        assert_eq!(colleague.join().unwrap(), Some(vec![7]));
    }

    #[test]
    fn a_timer_fires_while_a_thread_is_out() {
        let mailbox = in_a_turn();
        let colleague = colleague(&mailbox);
        loop {
            mailbox.set_due(Some(Instant::now() + Duration::from_millis(5)));
            if mailbox.step_out() {
                break;
            }
        }
        assert_eq!(colleague.join().unwrap(), Some(vec![]));
    }

    #[test]
    fn a_thread_with_mail_waiting_stays_in_and_keeps_the_turn() {
        let mailbox = in_a_turn();
        let colleague = colleague(&mailbox);
        mailbox.post(7);
        assert!(!mailbox.step_out());
        assert_eq!(mailbox.next_turn(Shift::First), Some(vec![7]));
        mailbox.close();
        assert_eq!(colleague.join().unwrap(), None);
    }
}
