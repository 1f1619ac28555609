//! The one supervisor of a cluster that does what needs doing only once. It is that of the server which leads
//! the sessions' stream or, if that has no MQTT, the one with the lowest tenure. Two at once waste work, and do
//! no harm.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use gannet_stream::errand::{Epoch, Errand};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::api::Stream;
use super::sweep;
use crate::cluster::{self, Presence, Wish};
use crate::fault::Failure;
use crate::stores::Store;
use crate::tenant::Tenant;

/// A server that has not answered for this long loses its tenure, and so its clients.
const ABSENCE: Duration = Duration::from_secs(5);
/// For what no event tells of, such as a notice of a purge that was lost.
const SWEEP_EVERY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Steward {
    pub is_in_office: bool,
    /// Another server is moving old retained messages.
    pub sees_migration: bool,
    /// The other tenures that the sessions' stream holds, each with the time since which it has not answered.
    tenures: HashMap<u64, Option<Instant>>,
    /// The streams as the last sweep found them: which they were, and how often they had lost something.
    swept: Option<(Instant, [(Epoch, u64); Store::ALL.len()])>,
    /// Ends the sweep when it is dropped.
    sweep: JoinSet<Result<bool, Failure>>,
}

impl Steward {
    /// Finds out who is there, and whether this server is the steward.
    pub async fn call_the_roll(&mut self, tenant: &Tenant, sessions: Option<&Stream>) -> Result<(), Failure> {
        let Some(sessions) = sessions else { return Ok(()) };
        let was_in_office = std::mem::take(&mut self.is_in_office);
        let claims = sessions.ask(Errand::Survey).await?.claims;
        let others = cluster::call_all(tenant, Wish::Roll).await;
        let comes_first = |other: &Presence| {
            other.tenure.is_some()
                && !other.is_a_leaf
                && (other.leads_sessions || other.tenure < sessions.pass)
        };
        self.is_in_office = sessions.handle.is_led_here() || !others.iter().any(comes_first);
        self.sees_migration = others.iter().any(|other| other.runs_migration);

        let present: HashSet<u64> = others.iter().filter_map(|other| other.tenure).collect();
        let mut known = std::mem::take(&mut self.tenures);
        for tenure in claims.into_iter().filter(|&claim| Some(claim) != sessions.pass) {
            let since = known.remove(&tenure).flatten().unwrap_or_else(Instant::now);
            self.tenures.insert(tenure, (!present.contains(&tenure)).then_some(since));
        }
        if !known.is_empty() || !was_in_office {
            self.swept = None;
        }
        Ok(())
    }

    /// Ends the tenures of servers that have gone, and sweeps if there is a reason. The gates must be open.
    pub async fn act(
        &mut self,
        tenant: &Arc<Tenant>,
        streams: [Stream; Store::ALL.len()],
    ) -> Result<(), Failure> {
        while let Some(outcome) = self.sweep.try_join_next() {
            if let Ok(Err(failure)) = &outcome {
                log::debug!("MQTT sweeps the streams of account '{}' again: {failure}", tenant.name());
            }
            self.swept.take_if(|_| !matches!(outcome, Ok(Ok(true))));
        }
        if !self.is_in_office {
            return Ok(());
        }
        for (&tenure, _) in
            self.tenures.iter().filter(|(_, since)| since.is_some_and(|since| since.elapsed() >= ABSENCE))
        {
            cluster::revoke(tenant, tenure).await?;
            tenant.alarm.notify_one();
        }
        let state = streams.each_ref().map(|stream| (stream.handle.epoch(), tenant.closings(stream.store)));
        let is_due = self.swept.is_none_or(|(time, then)| then != state || time.elapsed() >= SWEEP_EVERY);
        if is_due && self.sweep.is_empty() && self.tenures.values().all(Option::is_none) {
            self.swept = Some((Instant::now(), state));
            self.sweep.spawn(sweep::run(tenant.clone(), streams));
        }
        Ok(())
    }
}
