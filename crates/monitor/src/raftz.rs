//! `/raftz`: this server's part in the groups that it shares with others.

use std::collections::BTreeMap;
use std::sync::Arc;

use gannet_schema::{ClusterInfo, LogPosition, PeerInfo, format_duration};
use gannet_subject::short_hash;
use hyper::StatusCode;
use serde_json::{Map, Value, json};

use crate::Monitor;
use crate::format::object;
use crate::jetstream::in_time;
use crate::links::is_clustered;
use crate::query::{Query, Refusal};

/// nats-server's name for the catalog's group, which it lists under the system account.
const CATALOG: &str = "_meta_";

impl Monitor {
    /// The groups of one account, by account and name.
    pub(crate) async fn raftz(self: &Arc<Self>, query: &Query<'_>) -> Result<String, Refusal> {
        let system = self.router.options().system_account_name().map(str::to_owned);
        let (account, wanted) =
            (query.text(query.name("acc", "account"))?.or(system.clone()), query.text("group")?);
        let options = self.router.options();
        if !(options.jetstream.is_some() && is_clustered(&options)) && matches!(query, Query::Url(_)) {
            let text = "No Raft nodes registered: this server shares JetStream with no other";
            return Err(Refusal::new(StatusCode::NOT_FOUND, text.into()));
        }
        let (Some(account), Some(probe)) = (account, self.jetstream()) else { return Ok("{}".into()) };
        let mut groups = Vec::new();
        if Some(&account) == system.as_ref() {
            let catalog = in_time(probe.snapshot()).await?.catalog;
            groups.extend(
                catalog.map(|it| (ClusterInfo { raft_group: CATALOG.into(), ..it.cluster }, it.size)),
            );
        } else {
            let holdings =
                in_time(probe.holdings()).await?.into_iter().filter(|each| each.account == account);
            let streams = holdings.flat_map(|holdings| holdings.streams);
            groups
                .extend(streams.filter_map(|info| Some((info.cluster?, info.config.num_replicas as usize))));
            groups.retain(|(_, size)| *size > 1);
        }
        groups.retain(|(group, _)| wanted.as_ref().is_none_or(|wanted| *wanted == group.raft_group));
        let layout = query.layout();
        self.write_aside(move |monitor| {
            let describe = |(group, size): &(ClusterInfo, usize)| {
                (group.raft_group.clone(), monitor.raft_group(group, *size, system.as_deref()))
            };
            let groups: Map<_, _> = groups.iter().map(describe).collect();
            layout.write(&BTreeMap::from_iter((!groups.is_empty()).then_some((account, groups))))
        })
        .await
    }

    fn raft_group(&self, group: &ClusterInfo, size: usize, system: Option<&str>) -> Value {
        let (own, LogPosition { term, last, committed, applied }) =
            (self.router.server_name(), group.position);
        let peer = |peer: &PeerInfo| {
            let replicated = (group.leader == own).then(|| last.saturating_sub(peer.lag));
            let last_seen = (peer.active > 0).then(|| format_duration(peer.active));
            let figures = json!({ "last_replicated_index": replicated, "last_seen": last_seen });
            (peer.peer.clone(), object(json!({ "name": peer.name, "known": !peer.pending }), figures))
        };
        object(
            json!({
                "id": short_hash(own),
                "state": if group.leader == own { "LEADER" } else { "FOLLOWER" },
                "size": size,
                "quorum_needed": size / 2 + 1,
                "committed": committed,
                "applied": applied,
                "ever_had_leader": committed > 0 || !group.leader.is_empty(),
                "term": term,
                "pindex": last,
                "system_account": true,
                "traffic_account": system,
                "peers": group.replicas.iter().filter(|peer| peer.name != own).map(peer).collect::<Map<_, _>>(),
            }),
            json!({
                "leader": (!group.leader.is_empty()).then(|| short_hash(&group.leader)),
                "leader_since": group.leader_since,
            }),
        )
    }
}
