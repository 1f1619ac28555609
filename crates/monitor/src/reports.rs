//! The reports that the HTTP routes and the system account's requests have in common.

use std::sync::Arc;

use hyper::StatusCode;
use serde::Serialize;

use crate::query::{Query, Refusal};
use crate::{Monitor, accountz, connz, gatewayz, leafz, subsz};

/// Long reports are written on so many threads at most. Further ones wait, and probes never do.
pub(crate) const LONG_REPORTS_AT_ONCE: usize = 2;

#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Server,
    Connections,
    Subscriptions,
    Accounts,
    AccountTraffic,
    Routes,
    Gateways,
    Leaves,
    JetStream,
    Raft,
    Queues,
}

/// How JSON is written.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// Indented, which scripts that match lines rely on.
    Lines,
    Compact,
}

impl Layout {
    pub fn write(self, report: &impl Serialize) -> String {
        match self {
            Self::Lines => serde_json::to_string_pretty(report),
            Self::Compact => serde_json::to_string(report),
        }
        .expect("every key is a string")
    }
}

impl Monitor {
    /// `None` if the query asks for the answer of another server only.
    pub(crate) async fn report(
        self: &Arc<Self>,
        topic: Topic,
        query: &Query<'_>,
    ) -> Result<Option<String>, Refusal> {
        let layout = query.layout();
        let json = match topic {
            Topic::Server => layout.write(&self.varz().await),
            Topic::Connections => {
                let wish = connz::Wish::parse(query)?;
                self.write_aside(move |monitor| monitor.connz(&wish, layout)).await?
            }
            Topic::Subscriptions => {
                let wish = subsz::Wish::parse(query)?;
                self.write_aside(move |monitor| layout.write(&monitor.subsz(&wish))).await?
            }
            Topic::Accounts => layout.write(&self.accountz(query)?),
            Topic::AccountTraffic => {
                let wish = accountz::TrafficWish::parse(query)?;
                return self.write_aside(move |monitor| monitor.accstatz(&wish, layout)).await;
            }
            Topic::Routes => {
                let depth = query.subscriptions()?;
                self.write_aside(move |monitor| layout.write(&monitor.routez(depth))).await?
            }
            Topic::Gateways => {
                let wish = gatewayz::Wish::parse(query)?;
                self.write_aside(move |monitor| layout.write(&monitor.gatewayz(&wish))).await?
            }
            Topic::Leaves => {
                let wish = leafz::Wish::parse(query)?;
                self.write_aside(move |monitor| layout.write(&monitor.leafz(&wish))).await?
            }
            Topic::JetStream => return self.jsz(query).await,
            Topic::Raft => self.raftz(query).await?,
            // These are particular to nats-server's insides.
            Topic::Queues => query.flag("all").map(|_| "{}".into())?,
        };
        Ok(Some(json))
    }

    /// Does work that grows with the number of clients or streams, away from the threads that serve them.
    pub(crate) async fn write_aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (monitor, turn) = (self.clone(), self.long_reports.clone().acquire_owned().await);
        let writing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&monitor)
        });
        writing.await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}
