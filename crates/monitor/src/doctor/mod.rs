//! `/doctor`: what is wrong, why, and what to do.

mod cached;
mod connections;
mod consumers;
mod disk;
mod finding;
mod links;
mod stopped;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use gannet_jetstream::checkup::{Checkup, DiskVitals};
use gannet_jetstream::import::{Gauge, Standing};
use gannet_mqtt::SessionVitals;

use crate::query::{Query, Refusal};
use crate::response::{self, Response};
use crate::{Monitor, Phase};
use cached::Cached;
pub(crate) use connections::certificates;
pub(crate) use finding::Kind;
use finding::size;
pub use finding::{Finding, Report, Severity};
pub use stopped::judge_store;

/// How far back refusals and slow writes count, and how long a consumer must have been stuck.
pub(crate) const WINDOW: Duration = Duration::from_secs(300);

/// What is costly to gather, shared by all who ask.
#[derive(Default)]
pub(crate) struct Looks {
    checkup: Cached<Checkup>,
    pub sessions: Cached<Vec<SessionVitals>>,
    import: Gauge,
}

/// JetStream at one moment.
pub(crate) struct Look {
    pub disk: DiskVitals,
    /// `None` if its threads did not answer in time.
    pub checkup: Option<Arc<Checkup>>,
}

impl Monitor {
    /// For the import of nats-server's store, which runs before there is a JetStream to watch.
    pub fn import_gauge(&self) -> &Gauge {
        &self.looks.import
    }

    /// `None` for JetStream that is off, or not up yet.
    pub(crate) async fn look(&self) -> Option<Look> {
        let probe = self.jetstream()?;
        let jetstream = probe.running()?;
        let checkup = self.looks.checkup.get(|| {
            let (sender, answer) = tokio::sync::oneshot::channel();
            jetstream.checkup(|checkup| _ = sender.send(checkup));
            Box::pin(async { answer.await.unwrap_or_default() })
        });
        Some(Look { checkup: checkup.await, disk: jetstream.disk_vitals() })
    }

    pub(crate) async fn doctor(&self, query: &Query<'_>) -> Result<Response, Refusal> {
        let refusal = || Refusal::bad_request("'window' must be a duration, such as 30s or 1h".into());
        let window =
            query.text("window")?.map(|text| gannet_config::parse_duration(&text).ok_or_else(refusal));
        let (window, with_notes) = (window.transpose()?.unwrap_or(WINDOW), query.flag("all")?);
        let mut findings = self.findings(self.look().await.as_ref(), window);
        findings.retain(|finding| with_notes || finding.severity > Severity::Note);
        let report = Report::new(format!("server {}", self.router.server_name()), findings);
        Ok(response::private("application/json", serde_json::to_string_pretty(&report).expect("plain data")))
    }

    pub(crate) fn findings(&self, look: Option<&Look>, window: Duration) -> Vec<Finding> {
        let mut found = Vec::new();
        match *self.phase.lock() {
            Phase::Ready => {}
            Phase::Starting => found.push(Kind::NotReady.warning(
                "the server",
                "it is recovering or importing its streams, and serves no clients yet",
                "wait; its log shows the progress",
            )),
            Phase::Leaving => found.push(Kind::NotReady.warning(
                "the server",
                "it is in lame duck mode or shutting down, and takes no new clients",
                "start it again once it has stopped",
            )),
        }
        if let Standing { total, remaining: remaining @ 1.. } = self.import_gauge().read() {
            found.push(Kind::Migration.warning(
                "the import of nats-server's store",
                format_args!("{} of {} are still to be copied", size(remaining), size(total)),
                "wait; if the server is stopped meanwhile, its next start goes on from there",
            ));
        }
        let links = self.links();
        links::examine(&links, self.router.refusals(), window, &mut found);
        connections::examine(&self.router, &links, window, &mut found);
        let Some(Look { disk, checkup }) = look else { return found };
        disk::examine_vitals(disk, window, &mut found);
        let Some(checkup) = checkup else {
            found.push(Kind::SlowDisk.critical(
                "JetStream",
                format_args!("its threads have not answered within {:?}, so streams were not examined", cached::PATIENCE),
                "check the disk under store_dir for a stall (dmesg, iostat -x), and the server's share of the processors",
            ));
            return found;
        };
        disk::examine_room(checkup, &mut found);
        streams::examine(checkup, &mut found);
        streams::examine_mqtt(self.mqtt.get().map_or_else(Vec::new, |mqtt| mqtt.troubles()), &mut found);
        consumers::examine(checkup, window, &mut found);
        found
    }
}
