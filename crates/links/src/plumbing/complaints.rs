//! Faults in the log, so that neither a caller nor a peer that stays away can flood it.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use gannet_config::LogOptions;
use gannet_reason::{Throttle, Topic};
use gannet_router::Router;
use parking_lot::Mutex;

/// Faults are of one kind if they start with the same words, up to so many letters.
const LONGEST_KIND: usize = 40;
/// Kinds beyond so many count as one.
const MOST_KINDS: usize = 256;

/// The faults of connections that peers have opened.
pub(crate) struct Complaints {
    router: Arc<Router>,
    topic: Topic,
    started: Instant,
    throttles: Mutex<HashMap<String, Throttle>>,
}

impl Complaints {
    pub fn new(router: Arc<Router>, topic: Topic) -> Self {
        Self { router, topic, started: Instant::now(), throttles: Mutex::default() }
    }

    /// Counts the fault, and logs one line a second for each kind.
    pub fn report(&self, who: impl Display, fault: &impl Display) {
        self.router.refusals().note_fault(self.topic, fault, &who);
        let (fault, mut throttles) = (fault.to_string(), self.throttles.lock());
        let words = fault.chars().take_while(|letter| letter.is_ascii_alphabetic() || " -".contains(*letter));
        let kind = words.take(if throttles.len() < MOST_KINDS { LONGEST_KIND } else { 0 }).collect();
        match throttles.entry(kind).or_default().admit(self.started.elapsed()) {
            None => log::debug!("{who} - {fault}"),
            Some(0) => log::error!("{who} - {fault}"),
            Some(left_out) => log::error!("{who} - {fault} ({left_out} more like this not logged)"),
        }
    }
}

/// The failed attempts to reach one peer.
#[derive(Default)]
pub(crate) struct Failures {
    pub count: u32,
    /// There was a link to it before.
    pub is_reconnect: bool,
    last: String,
}

impl Failures {
    /// Gives the level to log it at: one that repeats is an error once, unless the options ask for reminders.
    pub fn note(&mut self, text: &str, log: &LogOptions) -> log::Level {
        self.count = self.count.saturating_add(1);
        let period = if self.is_reconnect { log.reconnect_error_reports } else { log.connect_error_reports };
        let is_old_news = text == self.last && period.is_none_or(|period| !self.count.is_multiple_of(period));
        self.last = text.into();
        if is_old_news { log::Level::Debug } else { log::Level::Error }
    }
}
