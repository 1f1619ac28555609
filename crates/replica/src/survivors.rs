//! What the catalog has heard from the replicas of a group that find no leader.

use crate::Survivor;
use crate::around::MILLISECOND;

/// A replica repeats its report well within this, as long as that holds.
const REPORT_LIFE: i64 = 1500 * MILLISECOND;

struct Report {
    survivor: Survivor,
    heard_at: i64,
    /// It has come again since the last news from any server.
    is_confirmed: bool,
}

/// Reports from different times may show a loss that never was, or name a founder that has restarted since.
/// So they count only once each has come again unchanged: then there was a moment at which all were true.
#[derive(Default)]
pub struct Survivors(Vec<Report>);

impl Survivors {
    pub fn hear(&mut self, survivor: Survivor, now: i64) {
        self.0.retain(|report| report.heard_at + REPORT_LIFE > now);
        match self.0.iter_mut().find(|report| report.survivor == survivor) {
            Some(report) => (report.heard_at, report.is_confirmed) = (now, true),
            None => {
                self.0.retain(|report| report.survivor.node() != survivor.node());
                self.0.iter_mut().for_each(|report| report.is_confirmed = false);
                self.0.push(Report { survivor, heard_at: now, is_confirmed: false });
            }
        }
    }

    /// `None` while any has yet to be confirmed.
    pub fn confirmed(&self, now: i64) -> Option<Vec<Survivor>> {
        let fresh = self.0.iter().filter(|report| report.heard_at + REPORT_LIFE > now);
        fresh.map(|report| report.is_confirmed.then(|| report.survivor.clone())).collect()
    }
}
