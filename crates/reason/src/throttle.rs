//! Keeps a repeated warning from flooding the log.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);

/// Lets one event through each second, and counts the others.
#[derive(Clone, Debug, Default)]
pub struct Throttle {
    last_admitted: Option<Duration>,
    held_back: u64,
}

impl Throttle {
    /// Whether to report the event at `now`, counted from any fixed moment. If so, gives the number of
    /// events held back since the last one reported.
    pub fn admit(&mut self, now: Duration) -> Option<u64> {
        // The distance, not the difference: a clock that is set back must not silence the log.
        if self.last_admitted.is_some_and(|last| now.abs_diff(last) < INTERVAL) {
            self.held_back += 1;
            return None;
        }
        self.last_admitted = Some(now);
        Some(std::mem::take(&mut self.held_back))
    }

    /// [`Throttle::admit`] with the time in nanoseconds.
    pub fn admit_nanos(&mut self, now: u64) -> Option<u64> {
        self.admit(Duration::from_nanos(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_a_second_passes_with_the_count_of_the_rest() {
        let mut throttle = Throttle::default();
        let outcomes = [0, 1, 999, 1000, 1500, 60_000, 5].map(|ms| throttle.admit(Duration::from_millis(ms)));
        assert_eq!(outcomes, [Some(0), None, None, Some(2), None, Some(1), Some(0)]);
    }
}
