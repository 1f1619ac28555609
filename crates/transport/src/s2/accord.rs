//! Whether a link is compressed, and at which level this end sends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gannet_config::Compression;
use parking_lot::Mutex;

use super::Level;

/// A `PING` that has waited behind a burst says nothing of the distance, and a higher level would prolong the burst.
const REMEMBERED_ROUND_TRIPS: usize = 4;
const NOT_SUPPORTED: &str = "not supported";
const LEVELS: [(Level, &str); 4] = [
    (Level::Uncompressed, "s2_uncompressed"),
    (Level::Fast, "s2_fast"),
    (Level::Better, "s2_better"),
    (Level::Best, "s2_best"),
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unsupported compression mode {0:?}; set compression to off at one end")]
pub struct UnknownMode(String);

/// A setting as a server's first `INFO` gives it.
pub fn wish(setting: &Compression) -> &'static str {
    match setting {
        Compression::NotSupported => NOT_SUPPORTED,
        Compression::Off => "off",
        Compression::Accept => "accept",
        Compression::Fast => "s2_fast",
        Compression::Better => "s2_better",
        Compression::Best => "s2_best",
        Compression::Auto(_) => "s2_auto",
    }
}

/// What two servers' wishes come to. Its clones follow its changes. By default nothing is compressed.
#[derive(Clone, Default)]
pub struct Accord(Arc<Mutex<State>>);

struct State {
    ours: Compression,
    theirs: Wish,
    /// The shortest of `recent`, or a guess while that is empty.
    round_trip: Duration,
    recent: VecDeque<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    NotSupported,
    Off,
    Accept,
    Auto,
    Fixed(Level),
}

impl Default for State {
    fn default() -> Self {
        Self {
            ours: Compression::Off,
            theirs: Wish::Off,
            round_trip: Duration::ZERO,
            recent: VecDeque::new(),
        }
    }
}

impl State {
    fn level(&self) -> Option<Level> {
        match (&self.ours, self.theirs) {
            (Compression::NotSupported | Compression::Off, _) | (_, Wish::NotSupported | Wish::Off) => None,
            (Compression::Accept, Wish::Accept) => None,
            (Compression::Accept, Wish::Fixed(level)) => Some(level),
            (Compression::Accept, Wish::Auto) | (Compression::Fast, _) => Some(Level::Fast),
            (Compression::Better, _) => Some(Level::Better),
            (Compression::Best, _) => Some(Level::Best),
            (Compression::Auto(thresholds), _) => {
                // Fewer than three thresholds name the highest level that may be used.
                let beyond = if thresholds.len() < 3 { thresholds.len().saturating_sub(1) } else { 3 };
                let reached = |longest: &Duration| !longest.is_zero() && self.round_trip <= *longest;
                Some(LEVELS[thresholds.iter().position(reached).unwrap_or(beyond).min(3)].0)
            }
        }
    }
}

impl Accord {
    /// `theirs` is the `compression` of the peer's first `INFO`.
    pub fn agree(ours: &Compression, theirs: &str, round_trip: Duration) -> Result<Self, UnknownMode> {
        let theirs = match (theirs, LEVELS.iter().find(|(_, name)| *name == theirs)) {
            (_, Some((level, _))) => Wish::Fixed(*level),
            ("" | NOT_SUPPORTED, _) => Wish::NotSupported,
            ("accept", _) => Wish::Accept,
            ("s2_auto", _) => Wish::Auto,
            _ if theirs == "off" || matches!(ours, Compression::Off | Compression::NotSupported) => Wish::Off,
            _ => return Err(UnknownMode(theirs.chars().take(64).collect())),
        };
        Ok(Self(Arc::new(Mutex::new(State {
            ours: ours.clone(),
            theirs,
            round_trip,
            recent: VecDeque::new(),
        }))))
    }

    /// `None` if the link is no S2 stream.
    pub fn level(&self) -> Option<Level> {
        self.0.lock().level()
    }

    pub fn is_on(&self) -> bool {
        self.level().is_some()
    }

    /// The mode now, as monitoring gives it.
    pub fn name(&self) -> &'static str {
        let state = self.0.lock();
        match state.level() {
            Some(level) => LEVELS[level as usize].1,
            None if state.ours == Compression::NotSupported || state.theirs == Wish::NotSupported => {
                NOT_SUPPORTED
            }
            None => "off",
        }
    }

    /// The mode for the `INFO` that goes with the switch to S2.
    pub fn announced(&self) -> &'static str {
        let is_auto = matches!(self.0.lock().ours, Compression::Auto(_));
        if is_auto && self.is_on() { "s2_auto" } else { self.name() }
    }

    pub fn note_round_trip(&self, round_trip: Duration) {
        let State { round_trip: shortest, recent, .. } = &mut *self.0.lock();
        recent.push_front(round_trip);
        recent.truncate(REMEMBERED_ROUND_TRIPS);
        *shortest = recent.iter().copied().fold(round_trip, Duration::min);
    }

    /// Takes up a new setting, unless that needs a new connection.
    pub fn retune(&self, ours: &Compression) -> bool {
        let mut state = self.0.lock();
        let is_active = |setting: &Compression| wish(setting).starts_with("s2_");
        let is_ruled_out = matches!(ours, Compression::Off | Compression::NotSupported);
        // What the peer has said may only have followed the old setting.
        let is_possible = state.ours == *ours
            || is_active(&state.ours) && is_active(ours)
            || state.level().is_none() && (is_ruled_out || state.theirs == Wish::NotSupported);
        if is_possible {
            state.ours = ours.clone();
        }
        is_possible
    }
}
