//! A link after its handshake: reads, pings, and the writing of what publishers could not write.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use gannet_config::{Options, Upkeep, WriteTimeout};
use gannet_router::{Backlog, Dismissal, LinkEnd};
use gannet_transport::s2::Accord;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Mishap;
use super::input::Input;
use crate::report::Vitals;

const LARGEST_READ: usize = 256 << 10;
/// The read after a stall is this small, so that the brief pauses really slow the peer down.
const THROTTLED_READ: usize = 64 << 10;

/// What one kind of link makes of the peer's bytes.
pub(crate) trait Carrier {
    type End: LinkEnd;
    type Fault: From<Mishap>;

    fn end(&mut self) -> &mut Self::End;

    /// It is asked again and again, so that a reload counts.
    fn timing(&self) -> Timing;

    /// Handles whole frames, and gives the number of bytes that are left.
    fn handle_input(&mut self, input: &[u8], pulse: &mut Pulse) -> Result<usize, Self::Fault>;

    /// Another interval has passed.
    fn pinged(&mut self) {}
}

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub ping_interval: Duration,
    pub ping_max: u32,
    pub write_deadline: Duration,
    pub write_timeout: WriteTimeout,
}

impl Timing {
    pub fn new(upkeep: &Upkeep, server: &Options) -> Self {
        Self {
            ping_interval: upkeep.ping_interval.unwrap_or(server.ping_interval),
            ping_max: upkeep.ping_max.unwrap_or(server.ping_max),
            write_deadline: upkeep.write_deadline.unwrap_or(server.write_deadline),
            write_timeout: upkeep.write_timeout,
        }
    }
}

/// A link's pings and their answers.
pub(crate) struct Pulse {
    vitals: Arc<Mutex<Vitals>>,
    accord: Accord,
    /// Since the peer last sent anything.
    unanswered: u32,
    /// How many of all PINGs await their PONG, and when the last went out.
    pongs_owed: u32,
    last_ping: Instant,
    /// A round trip that the router has not been told of.
    measured: Option<Duration>,
}

impl Pulse {
    /// `pongs_owed` is how many PINGs of the handshake have had no answer yet.
    pub fn new(vitals: Arc<Mutex<Vitals>>, accord: Accord, pongs_owed: u32) -> Self {
        vitals.lock().compression = accord.name();
        Self { vitals, accord, unanswered: 0, pongs_owed, last_ping: Instant::now(), measured: None }
    }

    pub fn pong(&mut self) {
        if self.pongs_owed == 1 {
            let (round_trip, mut vitals) = (self.last_ping.elapsed(), self.vitals.lock());
            self.accord.note_round_trip(round_trip);
            self.measured = Some(round_trip);
            (vitals.round_trip, vitals.compression) = (Some(round_trip), self.accord.name());
        }
        self.pongs_owed = self.pongs_owed.saturating_sub(1);
    }

    fn ping(&mut self, end: &impl LinkEnd) {
        (self.pongs_owed, self.last_ping) = (self.pongs_owed.saturating_add(1), Instant::now());
        end.conduit().gauge().send(b"PING\r\n");
    }
}

/// Carries the link until it ends, and gives the cause.
pub(crate) async fn pump<C: Carrier>(carrier: &mut C, mut pulse: Pulse, max_pending: usize) -> C::Fault {
    // This one measures the round trip.
    pulse.ping(carrier.end());
    let next_ping = pulse.last_ping + carrier.timing().ping_interval;
    let timer = Box::pin(sleep_until(next_ping));
    let Err(fault) = Pump { carrier, pulse, max_pending, timer, next_ping, debt: None }.run().await;
    fault
}

struct Pump<'a, C> {
    carrier: &'a mut C,
    pulse: Pulse,
    max_pending: usize,
    timer: Pin<Box<Sleep>>,
    next_ping: Instant,
    debt: Option<Debt>,
}

/// Bytes that wait for the socket.
#[derive(Clone, Copy)]
struct Debt {
    since: Instant,
    /// How many of those that waited then still do, once that is known.
    owed: Option<usize>,
}

impl Debt {
    fn new(owed: Option<usize>) -> Self {
        Self { since: Instant::now(), owed }
    }

    /// Any progress starts the deadline anew, but with `close` only the writing of all that was owed.
    fn after_write(earlier: Option<Self>, written: usize, left: usize, policy: WriteTimeout) -> Self {
        match earlier.filter(|_| policy == WriteTimeout::Close) {
            Some(Self { since, owed: None }) => Self { since, owed: Some(left) },
            Some(Self { since, owed: Some(owed) }) if owed > written => {
                Self { since, owed: Some(owed - written) }
            }
            _ => Self::new(Some(left)),
        }
    }
}

impl<C: Carrier> Pump<'_, C> {
    async fn run(&mut self) -> Result<Infallible, C::Fault> {
        // One read must not carry a subscriber from below the stall threshold to beyond `max_pending`.
        let largest_read = (self.max_pending / 8).clamp(512, LARGEST_READ);
        let (mut input, mut most) = (Input::new(), largest_read);
        loop {
            let room = input.room(most);
            let count = poll_fn(|cx| {
                // The read comes first, since a backlog that the socket keeps taking can use up the task's turn.
                let read = self.carrier.end().conduit().poll_read(cx, room);
                if matches!(read, Poll::Ready(Ok(1..))) {
                    self.pulse.unanswered = 0;
                }
                self.poll_duties(cx)?;
                read.map_err(Mishap::from)
            })
            .await?;
            if count == 0 {
                return Err(Mishap::Closed.into());
            }
            let was_full = count == room.len();
            self.pulse.vitals.lock().last_heard = SystemTime::now();
            let outcome = self.carrier.handle_input(input.fill(count), &mut self.pulse);
            if let Some(round_trip) = self.pulse.measured.take() {
                self.carrier.end().conduit().gauge().set_round_trip(round_trip);
            }
            // What came before a fault is still delivered.
            let settling = self.carrier.end().conduit_mut().flush();
            input.keep_last(outcome?);
            most = if settling.is_some() { largest_read.min(THROTTLED_READ) } else { largest_read };
            if let Some(mut settling) = settling {
                poll_fn(|cx| {
                    let settled = settling.as_mut().poll(cx);
                    self.poll_duties(cx)?;
                    settled.map(Ok::<_, Mishap>)
                })
                .await?;
            } else if was_full {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Does what is due whether or not the link is being read, and has the task woken when more is.
    fn poll_duties(&mut self, cx: &mut Context<'_>) -> Result<(), Mishap> {
        loop {
            self.debt = match self.carrier.end().conduit().poll_backlog(cx) {
                Ok(Backlog::None) => None,
                Ok(Backlog::Moving { written, left }) => {
                    Some(Debt::after_write(self.debt, written, left, self.carrier.timing().write_timeout))
                }
                Ok(Backlog::Stuck) => self.debt.or_else(|| Some(Debt::new(None))),
                Err(Dismissal::Shutdown) => return Err(Mishap::Dismissed),
                Err(Dismissal::Overflow | Dismissal::Stalled) => {
                    return Err(Mishap::MaxPending(self.max_pending));
                }
            };
            let due = self.debt.and_then(|debt| debt.since.checked_add(self.carrier.timing().write_deadline));
            let deadline = due.map_or(self.next_ping, |due| due.min(self.next_ping));
            if self.timer.deadline() != deadline {
                self.timer.as_mut().reset(deadline);
            }
            match self.timer.as_mut().poll(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(()) if deadline < self.next_ping => {
                    return Err(Mishap::WriteDeadline(self.carrier.timing().write_deadline));
                }
                Poll::Ready(()) => self.ping()?,
            }
        }
    }

    fn ping(&mut self) -> Result<(), Mishap> {
        let (Timing { ping_interval: interval, ping_max, .. }, unanswered) =
            (self.carrier.timing(), self.pulse.unanswered);
        if unanswered >= ping_max {
            return Err(Mishap::Stale { unanswered, interval });
        }
        self.pulse.unanswered += 1;
        self.pulse.ping(self.carrier.end());
        self.next_ping = self.pulse.last_ping + interval;
        self.carrier.pinged();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_close_holds_a_peer_that_reads_slowly_to_its_deadline() {
        let since = Instant::now() - Duration::from_millis(1);
        for (policy, owed, is_kept) in [
            (WriteTimeout::Default, Some(100), false),
            (WriteTimeout::Retry, None, false),
            (WriteTimeout::Close, None, true),
            (WriteTimeout::Close, Some(11), true),
            (WriteTimeout::Close, Some(10), false),
        ] {
            let debt = Debt::after_write(Some(Debt { since, owed }), 10, 500, policy);
            assert_eq!(debt.since == since, is_kept, "{policy:?} {owed:?}");
        }
    }
}
