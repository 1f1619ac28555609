//! The answers to `$SYS.REQ.SERVER` and `$SYS.REQ.ACCOUNT`.

use std::sync::Arc;

use gannet_router::Encoded;
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::ReloadRequest;
use super::desk::{Desk, LARGEST_BODY, Letter};
use crate::Monitor;
use crate::query::{Query, Refusal};
use crate::reports::Topic;

pub(super) const ABOUT_ACCOUNTS: [&str; 7] = ["CONNS", "CONNZ", "INFO", "JSZ", "LEAFZ", "STATZ", "SUBSZ"];
/// Several, since one may wait for JetStream's disk.
const REQUESTS_AT_ONCE: usize = 16;

/// What follows the `server` in a reply.
enum Answer {
    /// Nothing at all is sent.
    Silence,
    Done,
    Data(String),
    /// The whole reply.
    Bare(Value),
}

impl From<Option<String>> for Answer {
    fn from(data: Option<String>) -> Self {
        data.map_or(Self::Silence, Self::Data)
    }
}

fn failure(description: impl ToString) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, description.to_string())
}

impl Monitor {
    pub(super) async fn answer_all(self: &Arc<Self>, mut desk: Desk) {
        let mut answering = JoinSet::new();
        while let Some(letter) = desk.letters.recv().await {
            while answering.try_join_next().is_some() {}
            if answering.len() >= REQUESTS_AT_ONCE {
                answering.join_next().await;
            }
            answering.spawn(self.clone().answer(letter));
        }
    }

    async fn answer(self: Arc<Self>, mut letter: Letter) {
        let subject = std::mem::take(&mut letter.subject);
        let (scope, name, kind) = match subject.split('.').collect::<Vec<_>>()[..] {
            [_, _, scope, name, kind] => (scope, name, kind),
            _ => ("SERVER", "PING", "STATSZ"),
        };
        if letter.reply.is_empty() {
            if kind != "STATSZ" {
                return;
            }
            // nats-server asks its peers for a heartbeat this way.
            letter.reply = self.event_subject("STATSZ").into();
        }
        let json = match self.consider(scope, name, kind, letter.body).await {
            Ok(Answer::Silence) => return,
            Ok(Answer::Bare(reply)) => reply.to_string(),
            Ok(Answer::Done) => json!({ "server": self.router.describe() }).to_string(),
            Ok(Answer::Data(data)) => {
                format!(r#"{{"server":{},"data":{data}}}"#, json!(self.router.describe()))
            }
            Err(Refusal { status, description }) => {
                let error = json!({ "code": status.as_u16(), "description": description });
                json!({ "server": self.router.describe(), "error": error }).to_string()
            }
        };
        let is_long = json.len() > LARGEST_BODY;
        let send = move |monitor: &Self| {
            let Encoded { headers, payload } =
                Encoded::new(json.into(), letter.accepted_encodings.as_bytes());
            monitor.send(&letter.reply, &headers, &payload);
        };
        if is_long { _ = self.write_aside(send).await } else { send(&self) }
    }

    async fn consider(
        self: &Arc<Self>,
        scope: &str,
        name: &str,
        kind: &str,
        body: Option<Vec<u8>>,
    ) -> Result<Answer, Refusal> {
        if kind == "IDZ" {
            // It takes no filters.
            let (name, id) = (self.router.server_name(), self.router.server_id());
            return Ok(Answer::Bare(json!({ "name": name, "host": self.router.options().host, "id": id })));
        }
        let too_large = || Refusal::bad_request(format!("the request has over {LARGEST_BODY} bytes"));
        let query = Query::from_json(&body.ok_or_else(too_large)?)?;
        match (scope, name) {
            _ if !self.is_meant(&query)? => Ok(Answer::Silence),
            ("ACCOUNT", _) => self.about_account(name, kind, query).await,
            (_, "PING") => self.about_server(kind, &query).await,
            _ => self.obey(kind, &query).await,
        }
    }

    /// Orders are taken only by a server that is named.
    async fn obey(self: &Arc<Self>, kind: &str, query: &Query<'_>) -> Result<Answer, Refusal> {
        match kind {
            "RELOAD" => self.ask_for_reload().await?,
            "KICK" if self.kick_leaf(query.count("cid")?) => {}
            "KICK" => self.router.kick(query.count("cid")?).map_err(failure)?,
            "LDM" => self.router.ask_to_move(query.count("cid")?).map_err(failure)?,
            _ => return self.about_server(kind, query).await,
        }
        Ok(Answer::Done)
    }

    fn kick_leaf(&self, id: u64) -> bool {
        self.leaves.get().is_some_and(|leaves| leaves.kick(id))
    }

    async fn ask_for_reload(&self) -> Result<(), Refusal> {
        let refusal = || failure("this server is embedded or stopping, and reloads nothing");
        let (answer, outcome) = oneshot::channel();
        _ = self.reloads.get().ok_or_else(refusal)?.send(ReloadRequest(answer)).await;
        outcome.await.map_err(|_| refusal())?.map_err(failure)
    }

    async fn about_server(self: &Arc<Self>, kind: &str, query: &Query<'_>) -> Result<Answer, Refusal> {
        let topic = match kind {
            "STATSZ" => return Ok(Answer::Bare(self.statsz().await)),
            "HEALTHZ" => {
                let (status, body) = self.healthz(query).await?;
                let mut health: Value = serde_json::from_str(&body).expect("it was just written");
                health["status_code"] = status.as_u16().into();
                return Ok(Answer::Data(health.to_string()));
            }
            "VARZ" => Topic::Server,
            "CONNZ" => Topic::Connections,
            "SUBSZ" => Topic::Subscriptions,
            "ACCOUNTZ" => Topic::Accounts,
            "ROUTEZ" => Topic::Routes,
            "GATEWAYZ" => Topic::Gateways,
            "LEAFZ" => Topic::Leaves,
            "JSZ" => Topic::JetStream,
            "RAFTZ" => Topic::Raft,
            "IPQUEUESZ" => Topic::Queues,
            "PROFILEZ" | "EXPVARZ" => return Err(Refusal::of_go(kind)),
            _ => {
                let text =
                    format!("there is no request {kind:?} here; RELOAD, KICK and LDM need a server's id");
                return Err(Refusal::new(StatusCode::NOT_FOUND, text));
            }
        };
        self.report(topic, query).await.map(Answer::from)
    }

    /// The subject decides the account, whatever the body says: imports let accounts ask about themselves only.
    async fn about_account(
        self: &Arc<Self>,
        name: &str,
        kind: &str,
        query: Query<'_>,
    ) -> Result<Answer, Refusal> {
        let (topic, query) = match kind {
            "CONNS" => return Ok(self.connections_event_of(name).map_or(Answer::Silence, Answer::Bare)),
            "INFO" => return Ok(Answer::Data(self.account_info(name)?.to_string())),
            "JSZ" => return self.account_jsz(name, &query).await.map(Answer::Data),
            "CONNZ" => (Topic::Connections, query.with("acc", name)),
            "SUBSZ" => (Topic::Subscriptions, query.with("account", name).with("subscriptions", true)),
            "LEAFZ" => (Topic::Leaves, query.with("account", name)),
            _ if name == "PING" => (Topic::AccountTraffic, query),
            _ => (Topic::AccountTraffic, query.with("accounts", vec![name])),
        };
        self.report(topic, &query).await.map(Answer::from)
    }

    fn is_meant(&self, query: &Query<'_>) -> Result<bool, Refusal> {
        let (options, is_exact) = (self.router.options(), query.flag("exact_match")?);
        let fits = |filter: &str, own: &str| {
            let wanted = query.text(filter)?;
            Ok(wanted.is_none_or(|wanted| if is_exact { own == wanted } else { own.contains(&wanted) }))
        };
        let domain = options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_ref());
        Ok(fits("server_name", self.router.server_name())?
            && fits("host", &options.host)?
            && fits("cluster", self.router.membership().cluster.as_deref().unwrap_or(""))?
            && query
                .texts("tags")?
                .iter()
                .all(|tag| options.server_tags.contains(&tag.trim().to_lowercase()))
            && query.text("domain")?.is_none_or(|wanted| Some(&wanted) == domain))
    }
}
