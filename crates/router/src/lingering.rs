//! A peer that waits for each answer sends its next message sooner than a sleeping thread wakes.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::socket::Socket;

const LONGEST_LINGERING: Duration = Duration::from_micros(150);

/// Keeps a thread awake for a moment, and ever more seldom while that is in vain.
#[derive(Default)]
pub struct Lingering {
    /// How many chances it passes over after the next miss, and how many it still does.
    penalty: u8,
    to_skip: u8,
}

impl Lingering {
    /// Returns when there is news, or none came in time, or this chance is passed over.
    pub fn until(&mut self, has_news: impl Fn() -> bool) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        let start = Instant::now();
        while !has_news() {
            // Another program may keep the core for milliseconds now. That is a miss even if news has come.
            std::thread::yield_now();
            if start.elapsed() >= LONGEST_LINGERING {
                (self.to_skip, self.penalty) = (self.penalty, self.penalty.saturating_mul(2) | 1);
                return;
            }
        }
        self.penalty /= 2;
    }
}

/// The sockets that a thread has written to since it last had nothing to do.
#[derive(Default)]
enum Written {
    #[default]
    None,
    Once(Weak<Socket>),
    Often,
}

thread_local! {
    static THREAD: RefCell<(Written, Lingering)> = RefCell::default();
}

pub(crate) fn note_write(socket: &Arc<Socket>) {
    // A program that embeds the server may stop it while the thread ends.
    _ = THREAD.try_with(|thread| {
        let (written, _) = &mut *thread.borrow_mut();
        let is_first = matches!(written, Written::None);
        *written = if is_first { Written::Once(Arc::downgrade(socket)) } else { Written::Often };
    });
}

/// For a network thread that is about to sleep. After a single write, it lingers for that peer's answer.
/// A busier thread does not, since its other sockets would have to wait.
pub fn linger_for_an_answer() {
    THREAD.with_borrow_mut(|(written, lingering)| {
        if let Written::Once(socket) = std::mem::take(written)
            && let Some(socket) = socket.upgrade()
        {
            lingering.until(|| socket.has_arrivals());
        }
    });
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

#[test]
fn news_that_comes_too_late_is_a_miss() {
    let (mut lingering, looks) = (Lingering::default(), std::cell::Cell::new(0));
    lingering.until(|| {
        std::thread::sleep(LONGEST_LINGERING);
        looks.replace(looks.get() + 1) > 0
    });
    assert_eq!((looks.get(), lingering.penalty), (1, 1));
}
