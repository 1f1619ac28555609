//! `/healthz`.

use gannet_jetstream::{Scope, Trouble};
use gannet_links::leaf::RemoteReport;
use hyper::StatusCode;
use serde::Serialize;

use crate::links::is_clustered;
use crate::query::{Query, Refusal};
use crate::routes::PROBE_TIMEOUT;
use crate::{Monitor, Phase};

/// How far a check goes.
enum Depth {
    Server,
    JetStreamEnabled,
    /// The store and the catalog. Alone, a server checks its streams too.
    Catalog,
    Streams,
}

struct Check {
    depth: Depth,
    scope: Scope,
    needs_remotes: bool,
    details: bool,
}

impl Check {
    fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let (text, flag) = (|name| query.text(name), |name| query.flag(name));
        let is_meta_only = flag("js-meta-only")?;
        let depth = match (flag("js-server-only")?, flag("js-enabled-only")? | flag("js-enabled")?) {
            (true, _) => Depth::Server,
            (false, true) => Depth::JetStreamEnabled,
            (false, false) if is_meta_only => Depth::Catalog,
            (false, false) => Depth::Streams,
        };
        let scope = Scope { account: text("account")?, stream: text("stream")?, consumer: text("consumer")? };
        Ok(Self { depth, scope, needs_remotes: flag("leaf-remotes-connected")?, details: flag("details")? })
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Kind {
    Connection,
    BadRequest,
    Jetstream,
    Account,
    Stream,
    Consumer,
}

#[derive(Serialize)]
struct Problem {
    #[serde(skip)]
    status: StatusCode,
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer: Option<String>,
    error: String,
}

impl Problem {
    fn new(status: StatusCode, kind: Kind, error: impl Into<String>) -> Self {
        Self { status, kind, account: None, stream: None, consumer: None, error: error.into() }
    }

    fn unavailable(error: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, Kind::Jetstream, error)
    }

    fn from_fault(fault: Trouble, scope: &Scope) -> Self {
        let Scope { account, stream, consumer } = scope.clone();
        let [a, s, c] =
            [&account, &stream, &consumer].map(|name| format!("{:?}", name.as_deref().unwrap_or("")));
        let missing = |kind, error| Self::new(StatusCode::NOT_FOUND, kind, error);
        match fault {
            Trouble::AccountNotFound => {
                Self { account, ..missing(Kind::Account, format!("JetStream account {a} not found")) }
            }
            Trouble::StreamNotFound => {
                let error = format!("JetStream stream {s} not found on account {a}");
                Self { account, stream, ..missing(Kind::Stream, error) }
            }
            Trouble::ConsumerNotFound => {
                let error = format!("JetStream consumer {c} not found for stream {s} on account {a}");
                Self { account, stream, consumer, ..missing(Kind::Consumer, error) }
            }
            Trouble::Stream { account, stream, error } => {
                let problem = Self::unavailable(format!("JetStream stream '{account} > {stream}' {error}"));
                Self { kind: Kind::Stream, account: Some(account), stream: Some(stream), ..problem }
            }
            Trouble::Store(error) => Self::unavailable(error),
        }
    }
}

#[derive(Serialize)]
struct Health<'a> {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    errors: &'a [Problem],
}

impl Monitor {
    /// The status, and the JSON that explains it.
    pub(crate) async fn healthz(&self, query: &Query<'_>) -> Result<(StatusCode, String), Refusal> {
        let query = Check::parse(query)?;
        let problems = self.problems(&query).await.unwrap_or_else(|problem| vec![*problem]);
        let health = match problems.first() {
            None => Health { status: "ok", error: None, errors: &[] },
            Some(_) if query.details => Health { status: "error", error: None, errors: &problems },
            Some(first) => {
                let is_ours =
                    matches!(first.status, StatusCode::BAD_REQUEST | StatusCode::INTERNAL_SERVER_ERROR);
                Health {
                    status: if is_ours { "error" } else { "unavailable" },
                    error: Some(&first.error),
                    errors: &[],
                }
            }
        };
        if let Some(first) = problems.first() {
            log::warn!("Healthcheck failed: {:.500}", format!("{:?}", first.error));
        }
        let status = problems.first().map_or(StatusCode::OK, |first| first.status);
        Ok((status, serde_json::to_string(&health).expect("plain data")))
    }

    async fn problems(
        &self,
        Check { depth, scope, needs_remotes, .. }: &Check,
    ) -> Result<Vec<Problem>, Box<Problem>> {
        check_scope(scope)?;
        self.check_phase()?;
        let unlinked = if *needs_remotes { self.unlinked_remotes() } else { Vec::new() };
        if !unlinked.is_empty() {
            return Ok(unlinked);
        }
        if matches!(depth, Depth::Server) || self.router.options().jetstream.is_none() {
            return Ok(Vec::new());
        }
        let probe = self.jetstream().ok_or_else(|| Problem::unavailable("JetStream not enabled (10076)"))?;
        if matches!(depth, Depth::JetStreamEnabled) {
            return Ok(Vec::new());
        }
        // Its threads answer though the journal hangs, since they never wait for it.
        let writing_for = probe.running().map(|jetstream| jetstream.disk_vitals().writing_for);
        if let Some(seconds) = writing_for.filter(|&time| time >= PROBE_TIMEOUT).map(|time| time.as_secs()) {
            let error = format!("JetStream's disk has stalled: a write to the journal began {seconds}s ago");
            return Err(Problem::unavailable(error).into());
        }
        let silent = |_| Problem::unavailable(format!("JetStream did not answer within {PROBE_TIMEOUT:?}"));
        let mut faults = tokio::time::timeout(PROBE_TIMEOUT, probe.faults(scope)).await.map_err(silent)?;
        let of_mqtt = self.mqtt.get().into_iter().flat_map(|mqtt| mqtt.troubles());
        faults.extend(of_mqtt.filter(|trouble| scope.includes(trouble)));
        if matches!(depth, Depth::Catalog) && is_clustered(&self.router.options()) {
            faults.retain(|fault| matches!(fault, Trouble::Store(_)));
        }
        Ok(faults.into_iter().map(|fault| Problem::from_fault(fault, scope)).collect())
    }

    fn unlinked_remotes(&self) -> Vec<Problem> {
        let remotes = self.leaves_report().remotes.into_iter();
        let problem = |RemoteReport { account, urls, .. }| {
            let error = format!("leafnode remote for account {account:?} (urls={urls:?}) is not connected");
            Problem { kind: Kind::Connection, ..Problem::unavailable(error) }
        };
        remotes.filter(|remote| !remote.is_disabled && remote.link.is_none()).map(problem).collect()
    }

    fn check_phase(&self) -> Result<(), Box<Problem>> {
        let cause = match *self.phase.lock() {
            Phase::Ready => return Ok(()),
            Phase::Starting => "startup did not complete",
            Phase::Leaving => "the server is shutting down",
        };
        let error = format!("failed to be ready for connections: {cause}");
        Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, Kind::Connection, error).into())
    }
}

fn check_scope(scope: &Scope) -> Result<(), Box<Problem>> {
    let error = match scope {
        Scope { account: None, stream: Some(_), .. } => {
            "\"account\" must not be empty when checking stream health"
        }
        Scope { stream: None, consumer: Some(_), .. } => {
            "\"stream\" must not be empty when checking consumer health"
        }
        _ => return Ok(()),
    };
    Err(Problem::new(StatusCode::BAD_REQUEST, Kind::BadRequest, error).into())
}
