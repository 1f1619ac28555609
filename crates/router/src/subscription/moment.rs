//! A coarse time that is small enough for each subscription to have one.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);

/// Ticks since the first was taken. They start again after 13 years.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub(super) NonZeroU32);

impl Moment {
    pub fn now() -> Self {
        static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self(NonZeroU32::MIN.saturating_add((FIRST.elapsed().as_millis() / TICK.as_millis()) as u32))
    }

    /// Zero if the other is later.
    pub fn since(self, earlier: Self) -> Duration {
        TICK * self.0.get().saturating_sub(earlier.0.get())
    }
}
