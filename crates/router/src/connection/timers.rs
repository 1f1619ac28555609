//! A connection's deadlines: login, pings and writes. They are given the time, and read no clock.

use std::time::Duration;

use gannet_config::{Options, WriteTimeout};
use tokio::time::Instant;

use crate::fault::Fault;

/// The first PING comes early, to find dead clients soon.
const FIRST_PING: Duration = Duration::from_secs(2);
/// Longer settings count as this, which keeps the arithmetic in range.
const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

fn after(now: Instant, wait: Duration) -> Instant {
    now + wait.min(NEVER)
}

/// A backlog that has to be written by a deadline.
struct Debt {
    deadline: Instant,
    owed: usize,
    written: usize,
}

pub(super) struct Timers {
    login_deadline: Option<Instant>,
    next_ping: Instant,
    unanswered_pings: u32,
    has_pinged: bool,
    /// The client has shown since the last ping timer that it is alive, so it needs no PING.
    is_active: bool,
    debt: Option<Debt>,
}

impl Timers {
    pub fn new(options: &Options, must_log_in: bool, now: Instant) -> Self {
        let first_ping = options.ping_interval.min(FIRST_PING);
        // Clients that connected together should not all be pinged together.
        let jitter = first_ping.mul_f32(fastrand::f32() / 5.0);
        Self {
            login_deadline: must_log_in.then(|| after(now, options.authorization.timeout)),
            next_ping: now + first_ping + jitter,
            unanswered_pings: 0,
            has_pinged: false,
            is_active: false,
            debt: None,
        }
    }

    /// When [`handle_timeout`](Self::handle_timeout) is due.
    pub fn next_deadline(&self) -> Instant {
        // Until it has logged in, a client is not pinged: it could not answer.
        let next = self.login_deadline.unwrap_or(self.next_ping);
        self.debt.as_ref().map_or(next, |debt| debt.deadline.min(next))
    }

    pub fn handle_login(&mut self) {
        self.login_deadline = None;
    }

    #[inline]
    pub fn handle_activity(&mut self) {
        self.is_active = true;
    }

    pub fn handle_pong(&mut self) {
        self.unanswered_pings = 0;
    }

    /// Starts the write deadline for a backlog, unless one is running.
    pub fn handle_backlog(&mut self, options: &Options, owed: usize, now: impl FnOnce() -> Instant) {
        self.debt.get_or_insert_with(|| Debt {
            deadline: after(now(), options.write_deadline),
            owed,
            written: 0,
        });
    }

    pub fn handle_written(&mut self, count: usize) {
        self.debt.take_if(|debt| {
            debt.written += count;
            debt.written >= debt.owed
        });
    }

    pub fn handle_no_backlog(&mut self) {
        self.debt = None;
    }

    /// Says whether to send a PING.
    pub fn handle_timeout(&mut self, options: &Options, now: Instant) -> Result<bool, Fault> {
        if let Some(Debt { owed, written, .. }) = self.debt.take_if(|debt| debt.deadline <= now)
            && (written == 0 || options.write_timeout != WriteTimeout::Retry)
        {
            return Err(Fault::WriteDeadline { deadline: options.write_deadline, written, owed });
        }
        match self.login_deadline {
            Some(deadline) if deadline <= now => Err(Fault::LoginTimeout(options.authorization.timeout)),
            None if self.next_ping <= now => self.handle_ping_timer(options, now),
            _ => Ok(false),
        }
    }

    fn handle_ping_timer(&mut self, options: &Options, now: Instant) -> Result<bool, Fault> {
        self.next_ping = after(now, options.ping_interval);
        if std::mem::take(&mut self.is_active) && self.has_pinged {
            return Ok(false);
        }
        if self.unanswered_pings >= options.ping_max {
            return Err(Fault::Stale { unanswered: self.unanswered_pings, interval: options.ping_interval });
        }
        self.unanswered_pings += 1;
        self.has_pinged = true;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fire(timers: &mut Timers, options: &Options) -> Result<bool, Fault> {
        timers.handle_timeout(options, timers.next_deadline())
    }

    #[test]
    fn an_active_client_is_pinged_once_and_a_silent_one_goes_stale() {
        let options = Options::default();
        let mut timers = Timers::new(&options, false, Instant::now());
        timers.handle_activity();
        assert!(fire(&mut timers, &options).unwrap());
        timers.handle_pong();
        timers.handle_activity();
        assert!(!fire(&mut timers, &options).unwrap());
        assert!(fire(&mut timers, &options).unwrap());
        assert!(fire(&mut timers, &options).unwrap());
        assert!(matches!(fire(&mut timers, &options), Err(Fault::Stale { unanswered: 2, .. })));
    }

    #[test]
    fn only_the_retry_policy_lets_a_trickle_outlast_the_write_deadline() {
        let cases = [
            (WriteTimeout::Default, 100, true),
            (WriteTimeout::Default, 99, false),
            (WriteTimeout::Close, 99, false),
            (WriteTimeout::Retry, 1, true),
            (WriteTimeout::Retry, 0, false),
        ];
        for (write_timeout, written, survives) in cases {
            let (options, start) = (Options { write_timeout, ..Options::default() }, Instant::now());
            let mut timers = Timers::new(&options, false, start);
            timers.handle_backlog(&options, 100, || start);
            timers.handle_written(written);
            let outcome = timers.handle_timeout(&options, start + options.write_deadline);
            assert_eq!(outcome.is_ok(), survives, "{write_timeout:?} after {written} bytes");
        }
    }
}
