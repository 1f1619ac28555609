//! `/varz`. A field that is `null` here is left out, as nats-server leaves out empty ones.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gannet_config::{JetStreamOptions, SyncInterval};
use gannet_jetstream::{CatalogInfo, Usage};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::format::{nanos, number, present_fields, uptime, write_timeout};
use crate::links::Traffic;
use crate::routes::PROBE_TIMEOUT;
use crate::{Monitor, usage};

/// The `sync_interval` that nats-server gives with `sync_always`. Without one, the `nats` command shows neither.
const SHOWN_BESIDE_ALWAYS: Duration = Duration::from_secs(120);

impl Monitor {
    pub(crate) async fn varz(&self) -> Value {
        let jetstream = json!({ "jetstream": self.jetstream_section().await });
        let parts = [
            self.identity(),
            self.settings(),
            self.process(),
            self.traffic(),
            self.neighbours(),
            self.listeners(&self.router.options()),
            jetstream,
        ];
        Value::Object(parts.into_iter().flat_map(present_fields).collect())
    }

    fn identity(&self) -> Value {
        let options = self.router.options();
        let http = options.monitor.as_ref();
        let port = |is_https| http.filter(|_| options.tls.https == is_https).map_or(0, |http| http.port);
        let operators = options.trust.operators.as_ref().map(|it| &it.jwts).filter(|jwts| !jwts.is_empty());
        json!({
            "server_id": self.router.server_id(),
            "server_name": self.router.server_name(),
            "version": gannet_router::NATS_VERSION,
            "gannet_version": env!("CARGO_PKG_VERSION"),
            "proto": 1,
            "go": "",
            "host": options.host,
            "port": options.port,
            "http_host": http.map_or("", |http| &http.host),
            "http_port": port(false),
            "http_base_path": http.map_or("", |http| &http.base_path),
            "https_port": port(true),
            "tags": (!options.server_tags.is_empty()).then_some(&options.server_tags),
            "metadata": (!options.server_metadata.is_empty()).then_some(&options.server_metadata),
            "system_account": options.system_account_name(),
            "feature_flags": BTreeMap::from(options.feature_flags.named()),
            "trusted_operators_jwt": operators.map(|all| all.iter().map(|(jwt, _)| jwt).collect::<Vec<_>>()),
            "trusted_operators_claim": operators.map(|all| all.iter().map(|(jwt, _)| claims(jwt)).collect::<Vec<_>>()),
        })
    }

    fn settings(&self) -> Value {
        let options = self.router.options();
        json!({
            "auth_required": (self.router.auth_required() || options.no_auth_user.is_some()).then_some(true),
            "auth_timeout": number(options.authorization.timeout.as_secs_f64()),
            "max_connections": options.max_connections,
            "max_subscriptions": options.max_subscriptions,
            "max_control_line": options.max_control_line,
            "max_payload": options.max_payload,
            "max_pending": options.max_pending,
            "ping_interval": nanos(options.ping_interval),
            "ping_max": options.ping_max,
            "write_deadline": nanos(options.write_deadline),
            "write_timeout": write_timeout(options.write_timeout),
            "config_load_time": self.configured.lock().to_string(),
            "config_digest": options.config_digest,
        })
    }

    pub(crate) fn process(&self) -> Value {
        json!({
            "start": self.start.to_string(),
            "now": Timestamp::now().to_string(),
            "uptime": uptime(self.started.elapsed()),
            "mem": usage::resident_bytes().unwrap_or(0),
            "cpu": number(self.cpu.lock().percent()),
            "cores": std::thread::available_parallelism().map_or(1, usize::from),
            "gomaxprocs": tokio::runtime::Handle::current().metrics().num_workers(),
            "http_req_stats": *self.requests.lock(),
        })
    }

    pub(crate) fn traffic(&self) -> Value {
        let (stats, links) = (self.router.stats(), self.links());
        let [received, sent] = Traffic::of(&stats).map(|traffic| traffic.total());
        let by_kind = |clients: u64, [routes, leafs, gateways]: [u64; 3]| json!({ "clients": clients, "routes": routes, "gateways": gateways, "leafs": leafs });
        json!({
            "connections": stats.connections,
            "total_connections": stats.total_connections,
            "subscriptions": stats.subscriptions,
            "in_msgs": received.messages,
            "in_bytes": received.bytes,
            "in_client_msgs": stats.in_msgs,
            "in_client_bytes": stats.in_bytes,
            "out_msgs": sent.messages,
            "out_bytes": sent.bytes,
            "out_client_msgs": stats.out_msgs,
            "out_client_bytes": stats.out_bytes,
            "slow_consumers": stats.slow_consumers + links.slow().iter().sum::<u64>(),
            "slow_consumer_stats": by_kind(stats.slow_consumers, links.slow()),
            "stale_connections": stats.stale_connections + links.stale().iter().sum::<u64>(),
            "stale_connection_stats": by_kind(stats.stale_connections, links.stale()),
            "stalled_clients": stats.stalled_clients,
        })
    }

    fn neighbours(&self) -> Value {
        let (membership, routes) = (self.router.membership(), self.mesh_report().routes.len());
        json!({
            "connect_urls": (!membership.connect_urls.is_empty()).then_some(&membership.connect_urls),
            "ws_connect_urls": (!membership.ws_connect_urls.is_empty()).then_some(&membership.ws_connect_urls),
            "routes": routes, "remotes": self.route_peers().len(), "leafnodes": self.leaves_report().links.len(),
        })
    }

    /// Empty when JetStream is off or does not answer; the rest of `/varz` matters most just then.
    pub(crate) async fn jetstream_section(&self) -> Value {
        let (Some(options), Some(probe)) = (&self.router.options().jetstream, self.jetstream()) else {
            return json!({});
        };
        let snapshot = tokio::time::timeout(PROBE_TIMEOUT, probe.snapshot()).await;
        snapshot.map_or_else(|_| json!({}), |snapshot| jetstream(options, &snapshot))
    }
}

/// As they were written, of a JWT that has been verified.
fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

/// The catalog's group, under nats-server's names.
fn meta_cluster(CatalogInfo { cluster, size }: &CatalogInfo) -> Value {
    let mut meta = json!(cluster);
    (meta["cluster_size"], meta["quorum_needed"]) = (json!(size), json!(size / 2 + 1));
    meta["pending"] = json!(cluster.position.last.saturating_sub(cluster.position.applied));
    if !cluster.leader.is_empty() {
        meta["peer"] = json!(gannet_subject::short_hash(&cluster.leader));
    }
    meta
}

/// `config`, `stats`, `limits` and, in a cluster, `meta`.
pub(crate) fn jetstream(options: &JetStreamOptions, now: &Usage) -> Value {
    let sync_interval = match options.sync_interval {
        SyncInterval::Always => SHOWN_BESIDE_ALWAYS,
        SyncInterval::Every(interval) => interval,
    };
    let config = json!({
        "max_memory": now.max_memory,
        "max_storage": now.max_storage,
        "store_dir": now.folder.to_string_lossy(),
        "sync_interval": nanos(sync_interval),
        "sync_always": (options.sync_interval == SyncInterval::Always).then_some(true),
        "domain": options.domain,
        "unique_tag": options.unique_tag,
        "strict": options.strict.then_some(true),
    });
    let limits = json!({
        "max_request_batch": options.limits.max_request_batch,
        "max_ack_pending": options.limits.max_ack_pending,
        "max_ha_assets": options.limits.max_ha_assets,
        "max_duplicate_window": options.limits.duplicate_window.map(nanos),
        "default_max_consumers": options.limits.default_max_consumers.map_or(json!(-1), Value::from),
    });
    let (config, limits, meta) =
        (present_fields(config), present_fields(limits), now.catalog.as_ref().map(meta_cluster));
    present_fields(json!({ "config": config, "stats": jetstream_stats(now), "limits": limits, "meta": meta }))
        .into()
}

pub(crate) fn jetstream_stats(now: &Usage) -> Value {
    json!({
        "memory": now.memory,
        "storage": now.storage,
        "reserved_memory": now.reserved_memory,
        "reserved_storage": now.reserved_storage,
        "accounts": now.accounts,
        "ha_assets": now.replicated_streams,
        "api": { "level": gannet_router::API_LEVEL, "total": now.requests, "errors": now.refusals },
    })
}
