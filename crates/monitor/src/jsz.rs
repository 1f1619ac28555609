//! `/jsz`. Streams are written straight from their infos, since there may be thousands.

use std::collections::HashMap;
use std::sync::Arc;

use gannet_jetstream::{Holdings, Usage};
use gannet_schema::{ClusterInfo, SourceInfo, StreamConfig, StreamInfo, StreamState, Timestamp};
use hyper::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::consumers::Consumer;
use crate::format::{now, present_fields};
use crate::jetstream::in_time;
use crate::page::Page;
use crate::query::{Query, Refusal};
use crate::varz::{jetstream, jetstream_stats};
use crate::{Monitor, consumers};

/// Which accounts to show, and how much of each.
struct Wish {
    account: Option<String>,
    accounts: bool,
    page: Page,
    streams: bool,
    consumers: bool,
    config: bool,
    /// Only the streams that this server leads.
    only_led: bool,
    raft: bool,
}

impl Wish {
    fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        // It adds nothing here, but a bad value is refused as in nats-server.
        query.flag(query.name("direct-consumers", "direct_consumer"))?;
        let consumers = query.flag(query.name("consumers", "consumer"))?;
        let (account, streams) =
            (query.text(query.name("acc", "account"))?, query.flag("streams")? || consumers);
        Ok(Self {
            accounts: query.flag("accounts")? || (streams && account.is_none()),
            account,
            page: Page::parse(query)?,
            streams,
            consumers,
            config: query.flag("config")?,
            only_led: query.flag(query.name("stream-leader-only", "stream_leader_only"))?,
            raft: query.flag("raft")?,
        })
    }

    fn accounts<'a>(&self, all: &'a [Holdings]) -> Vec<&'a Holdings> {
        match all.iter().find(|each| Some(&each.account) == self.account.as_ref()) {
            Some(named) => vec![named],
            None if self.accounts => all.iter().skip(self.page.offset).take(self.page.limit).collect(),
            None => Vec::new(),
        }
    }
}

/// The consumers' infos, by account and stream.
type Consumers = HashMap<String, HashMap<String, Vec<Consumer>>>;

#[derive(Serialize)]
struct Jsz<'a> {
    #[serde(flatten)]
    summary: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    account_details: Vec<AccountDetail<'a>>,
}

#[derive(Serialize)]
struct AccountDetail<'a> {
    name: String,
    id: &'a str,
    #[serde(flatten)]
    stats: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stream_detail: Vec<StreamDetail<'a>>,
}

#[derive(Serialize)]
struct StreamDetail<'a> {
    name: &'a str,
    created: Timestamp,
    cluster: Membership<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<Config<'a>>,
    state: &'a StreamState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumer_detail: Vec<Consumer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mirror: Option<&'a SourceInfo>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    sources: &'a [SourceInfo],
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_raft_group: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumer_raft_groups: Vec<Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Membership<'a> {
    Cluster(&'a ClusterInfo),
    Alone { leader: &'a str },
}

#[derive(Serialize)]
struct Config<'a>(#[serde(serialize_with = "gannet_schema::stream_with_server_keys")] &'a StreamConfig);

impl Monitor {
    /// `None` if only the leader of JetStream's cluster is to answer, and this server is not.
    pub(crate) async fn jsz(self: &Arc<Self>, query: &Query<'_>) -> Result<Option<String>, Refusal> {
        let (wish, leader_only) =
            (Wish::parse(query)?, query.flag(query.name("leader-only", "leader_only"))?);
        let (stats, settings, holdings) = match (&self.router.options().jetstream, self.jetstream()) {
            (Some(options), Some(probe)) => {
                let usage = in_time(probe.snapshot()).await?;
                let leader = usage.catalog.as_ref().map(|catalog| &*catalog.cluster.leader);
                if leader_only && leader.is_some_and(|leader| leader != self.router.server_name()) {
                    return Ok(None);
                }
                let mut section = jetstream(options, &usage);
                section["meta_cluster"] = section["meta"].take();
                (section["stats"].take(), section, in_time(probe.holdings()).await?)
            }
            _ if leader_only => return Ok(None),
            _ => {
                let settings = json!({ "disabled": true, "config": { "max_memory": 0, "max_storage": 0 } });
                (jetstream_stats(&Usage::default()), settings, Vec::new())
            }
        };
        let (mut consumers, layout) = (self.consumers(&holdings, &wish).await?, query.layout());
        self.write_aside(move |monitor| {
            let parts = [stats, settings, monitor.totals(&holdings, &wish)];
            let details = wish.accounts(&holdings).into_iter();
            Some(layout.write(&Jsz {
                summary: parts.into_iter().flat_map(present_fields).collect(),
                account_details:
                    details.map(|each| monitor.account_detail(each, &wish, &mut consumers)).collect(),
            }))
        })
        .await
    }

    /// One of the `account_details` alone.
    pub(crate) async fn account_jsz(
        self: &Arc<Self>,
        name: &str,
        query: &Query<'_>,
    ) -> Result<String, Refusal> {
        let wish = Wish { account: Some(name.into()), ..Wish::parse(query)? };
        let refusal = |text| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, text);
        let probe = self.jetstream().ok_or_else(|| refusal("jetstream not enabled".into()))?;
        self.router.account(name).ok_or_else(|| refusal(format!("account {name:?} not found")))?;
        let holdings = in_time(probe.holdings()).await?.into_iter().find(|each| each.account == name);
        let holdings = [holdings.ok_or_else(|| refusal(format!("account {name:?} not jetstream enabled")))?];
        let (mut consumers, layout) = (self.consumers(&holdings, &wish).await?, query.layout());
        self.write_aside(move |monitor| {
            layout.write(&monitor.account_detail(&holdings[0], &wish, &mut consumers))
        })
        .await
    }

    async fn consumers(&self, all: &[Holdings], wish: &Wish) -> Result<Consumers, Refusal> {
        let (mut found, probe) = (Consumers::new(), self.jetstream().filter(|_| wish.consumers));
        let Some(jetstream) = probe.as_ref().and_then(|probe| probe.running()) else { return Ok(found) };
        for Holdings { account, streams, .. } in wish.accounts(all) {
            let streams =
                streams.iter().filter(|info| info.state.consumer_count > 0 && self.shows(info, wish));
            let names: Vec<_> = streams.map(|info| &*info.config.name).collect();
            if !names.is_empty() {
                let listing = consumers::of_streams(&self.router, jetstream, account, names);
                found.insert(account.clone(), in_time(listing).await?);
            }
        }
        Ok(found)
    }

    fn totals(&self, accounts: &[Holdings], wish: &Wish) -> Value {
        let streams = || accounts.iter().flat_map(|holdings| &holdings.streams);
        let led = || streams().filter(|info| self.leads(info));
        let consumers = |info: &StreamInfo| info.state.consumer_count;
        json!({
            "server_id": self.router.server_id(),
            "now": now(),
            "streams": streams().count(),
            "streams_leader": wish.raft.then(|| led().count()),
            "consumers": streams().map(consumers).sum::<u64>(),
            "consumers_leader": wish.raft.then(|| led().map(consumers).sum::<u64>()),
            "messages": streams().map(|info| info.state.messages).sum::<u64>(),
            "bytes": streams().map(|info| info.state.bytes).sum::<u64>(),
            "total": accounts.len(),
        })
    }

    fn leads(&self, info: &StreamInfo) -> bool {
        info.cluster.as_ref().is_none_or(|cluster| cluster.leader == self.router.server_name())
    }

    fn shows(&self, info: &StreamInfo, wish: &Wish) -> bool {
        wish.streams && (!wish.only_led || self.leads(info))
    }

    fn account_detail<'a>(
        &'a self,
        holdings: &'a Holdings,
        wish: &Wish,
        consumers: &mut Consumers,
    ) -> AccountDetail<'a> {
        let Holdings { account, usage, streams, .. } = holdings;
        let mut consumers = consumers.remove(account).unwrap_or_default();
        let detail = |info: &'a StreamInfo| {
            self.stream_detail(info, wish, consumers.remove(&info.config.name).unwrap_or_default())
        };
        AccountDetail {
            name: self.name_tag(account),
            id: account,
            stats: jetstream_stats(usage),
            stream_detail: streams.iter().filter(|info| self.shows(info, wish)).map(detail).collect(),
        }
    }

    fn stream_detail<'a>(
        &'a self,
        info: &'a StreamInfo,
        wish: &Wish,
        mut consumers: Vec<Consumer>,
    ) -> StreamDetail<'a> {
        if !wish.config {
            consumers = consumers.into_iter().map(Consumer::without_config).collect();
        }
        // A stream and its consumers are one group.
        let group = info.cluster.as_ref().map(|cluster| &*cluster.raft_group).filter(|_| wish.raft);
        let in_group = |consumer: &Consumer| Some(json!({ "name": consumer.name(), "raft_group": group? }));
        let alone = Membership::Alone { leader: self.router.server_name() };
        StreamDetail {
            name: &info.config.name,
            created: info.created,
            cluster: info.cluster.as_ref().map_or(alone, Membership::Cluster),
            config: wish.config.then_some(Config(&info.config)),
            state: &info.state,
            consumer_raft_groups: consumers.iter().filter_map(in_group).collect(),
            consumer_detail: consumers,
            mirror: info.mirror.as_ref(),
            sources: &info.sources,
            stream_raft_group: group,
        }
    }
}
