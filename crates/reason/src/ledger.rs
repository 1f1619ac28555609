//! Counts refusals, and keeps the latest with who caused them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::breaks::BreakLog;
use crate::refusal::printable;
use crate::{Breaks, Explanation, Notice, Refusal, Topic};

/// For each reason. A new place pushes out the one that has been quiet longest.
const MOST_PLACES: usize = 8;
const MOST_CULPRITS: usize = 4;
const MOST_TEXT_BYTES: usize = 700;
const MOST_CULPRIT_BYTES: usize = 240;
/// A flood is counted in full, and described once in this time.
const DESCRIBE_EVERY: Duration = Duration::from_millis(250);

static OTHER: Notice = Notice {
    id: "other",
    texts: &[],
    cause: "the connection has failed",
    fix: "see the server's log",
    is_routine: true,
    quotes_input: false,
};

/// The refusals for one reason in one place.
#[derive(Clone, Debug)]
pub struct Case {
    pub reason: Explanation,
    /// Either may be empty.
    pub account: String,
    pub stream: String,
    pub count: u64,
    pub first: Instant,
    pub last: Instant,
    /// What was wrong with a recent one, with its numbers.
    pub cause: String,
    pub fix: String,
    /// The latest last.
    pub culprits: Vec<String>,
    described: Instant,
}

struct Tally {
    reason: Explanation,
    total: u64,
    cases: Vec<Case>,
}

/// One server's refusals. Its size is bounded by the table's.
#[derive(Default)]
pub struct Ledger {
    tallies: Mutex<BTreeMap<(Topic, u16, &'static str), Tally>>,
    breaks: Mutex<BreakLog>,
}

impl Ledger {
    /// Notes a refusal of JetStream's. `who` is seldom called.
    #[cold]
    pub fn note_refusal(&self, account: &str, stream: &str, refusal: &Refusal, who: impl FnOnce() -> String) {
        self.note(Explanation::Api(refusal.code()), (account, stream), || {
            let (description, cause, limit) =
                (refusal.description(), refusal.cause_text(), refusal.limit_text());
            let cause = match description == cause {
                true => format!("{cause}{limit}"),
                false => format!("{description}: {cause}{limit}"),
            };
            (cause, refusal.fix_text().to_owned(), who())
        });
    }

    /// Notes what a connection was refused or closed for, as the log words it.
    #[cold]
    pub fn note_fault(&self, topic: Topic, fault: &dyn Display, who: &dyn Display) {
        let line = fault.to_string();
        // The router judges MQTT's logins too, in its own words.
        let of_router = || Topic::Client.recognize(&line).filter(|_| topic == Topic::Mqtt);
        let notice = topic.recognize(&line).or_else(of_router).unwrap_or(&OTHER);
        self.note(Explanation::Notice(topic, notice), ("", ""), || {
            let cause = if notice.quotes_input { notice.cause.to_owned() } else { line };
            (cause, notice.fix.to_owned(), who.to_string())
        });
    }

    /// Notes that a link has ended which had been established. `peer` stays the same when it connects again.
    #[cold]
    pub fn note_break(&self, topic: Topic, peer: &dyn Display, fault: &dyn Display) {
        self.breaks.lock().note(topic, peer, fault);
    }

    /// The breaks that are at most this old, by peer.
    pub fn breaks(&self, window: Duration) -> Vec<Breaks> {
        self.breaks.lock().within(window)
    }

    /// How many links of a kind have ever ended.
    pub fn total_breaks(&self, topic: Topic) -> u64 {
        self.breaks.lock().totals.get(&topic).copied().unwrap_or(0)
    }

    fn note(
        &self,
        reason: Explanation,
        place: (&str, &str),
        describe: impl FnOnce() -> (String, String, String),
    ) {
        let key = match reason {
            Explanation::Api(code) => (reason.topic(), code.err_code(), ""),
            Explanation::Notice(topic, notice) => (topic, 0, notice.id),
        };
        let (now, is_there) = (Instant::now(), |case: &Case| (&*case.account, &*case.stream) == place);
        {
            let mut tallies = self.tallies.lock();
            let tally = tallies.entry(key).or_insert(Tally { reason, total: 0, cases: Vec::new() });
            tally.total += 1;
            if let Some(case) = tally.cases.iter_mut().find(|case| is_there(case)) {
                (case.count, case.last) = (case.count + 1, now);
                if case.count > MOST_CULPRITS as u64 && now - case.described < DESCRIBE_EVERY {
                    return;
                }
            }
        }
        // Without the lock, since finding the culprit takes others.
        let (cause, fix, who) = describe();
        let mut tallies = self.tallies.lock();
        let cases = &mut tallies.get_mut(&key).expect("none is ever removed").cases;
        let index = cases.iter().position(is_there).unwrap_or_else(|| {
            cases.sort_by_key(|case| std::cmp::Reverse(case.last));
            cases.truncate(MOST_PLACES - 1);
            let ((account, stream), (cause, fix, culprits)) =
                ((place.0.into(), place.1.into()), Default::default());
            cases.push(Case {
                reason,
                account,
                stream,
                count: 1,
                first: now,
                last: now,
                cause,
                fix,
                culprits,
                described: now,
            });
            cases.len() - 1
        });
        let (case, who) = (&mut cases[index], printable(&who, MOST_CULPRIT_BYTES));
        (case.cause, case.fix) = (printable(&cause, MOST_TEXT_BYTES), printable(&fix, MOST_TEXT_BYTES));
        case.described = now;
        case.culprits.retain(|known| *known != who);
        case.culprits.push(who);
        case.culprits.drain(..case.culprits.len().saturating_sub(MOST_CULPRITS));
    }

    /// How often each reason has occurred.
    pub fn totals(&self) -> Vec<(Explanation, u64)> {
        self.tallies.lock().values().map(|tally| (tally.reason, tally.total)).collect()
    }

    /// The cases whose last refusal is at most this old.
    pub fn recent(&self, window: Duration) -> Vec<Case> {
        let tallies = self.tallies.lock();
        tallies
            .values()
            .flat_map(|tally| &tally.cases)
            .filter(|case| case.last.elapsed() <= window)
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn a_flood_is_counted_in_full_and_kept_within_bounds() {
        let (ledger, refusal) = (Ledger::default(), Refusal::new(Code::BadRequest).cause("x".repeat(9000)));
        for number in 0..1000 {
            ledger.note_refusal("A", &format!("S{}", number / 10), &refusal, || format!("client\n{number}"));
        }
        assert_eq!(ledger.totals(), [(Explanation::Api(Code::BadRequest), 1000)]);
        let cases = ledger.recent(Duration::MAX);
        assert_eq!(cases.len(), MOST_PLACES);
        let last = cases.iter().find(|case| case.stream == "S99").unwrap();
        assert_eq!((last.count, last.culprits.len()), (10, MOST_CULPRITS));
        assert!(last.cause.len() <= MOST_TEXT_BYTES && last.culprits[0].starts_with("client\\n99"));
    }

    #[test]
    fn a_cause_that_is_the_description_is_said_once() {
        let ledger = Ledger::default();
        ledger.note_refusal("A", "", &Refusal::new(Code::BadRequest).cause("bad request"), String::new);
        assert_eq!(ledger.recent(Duration::MAX)[0].cause, "bad request");
    }

    #[test]
    fn the_routers_rejection_of_an_mqtt_client_is_known_by_its_cause() {
        let ledger = Ledger::default();
        ledger.note_fault(
            Topic::Mqtt,
            &"Authentication Timeout: no verdict on the login came within 2s",
            &"c",
        );
        let reason = ledger.recent(Duration::MAX)[0].reason;
        assert_eq!((reason.topic(), &*reason.id(), reason.is_routine()), (Topic::Mqtt, "no-verdict", false));
    }

    #[test]
    fn a_clients_words_neither_choose_the_reason_nor_are_kept_if_they_may_be_a_payload() {
        let ledger = Ledger::default();
        ledger.note_fault(Topic::Client, &"Client parser ERROR: at \"Slow Consumer Detected, secret\"", &"c");
        let case = ledger.recent(Duration::MAX).remove(0);
        assert_eq!(case.reason.id(), "protocol-error");
        assert!(!case.cause.contains("secret"));
    }
}
