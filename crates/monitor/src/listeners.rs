//! What `/varz` says of each listener.

use std::time::Duration;

use gannet_config::{
    ClusterOptions, GatewayOptions, LeafOptions, LeafRemote, MqttOptions, Options, RemoteGateway, Upkeep,
    Verify, WebSocketOptions,
};
use gannet_tls::{CacheStats, Role};
use serde_json::{Map, Value, json};

use crate::Monitor;
use crate::format::{moment, nanos, number, set_fields, write_timeout};

/// What nats-server shows where there is no TLS.
const USUAL_TLS_TIMEOUT: Duration = Duration::from_secs(2);

const OF_LINKS: &[&str] = &["tls_required", "tls_verify", "tls_timeout", "tls_cert_not_after"];

fn upkeep(upkeep: &Upkeep) -> Map<String, Value> {
    let policy = write_timeout(upkeep.write_timeout);
    set_fields(json!({ "write_deadline": upkeep.write_deadline.map(nanos), "write_timeout": policy }))
}

fn leaf_remote(remote: &LeafRemote) -> Map<String, Value> {
    set_fields(json!({
        "local_account": remote.account,
        "urls": remote.urls.iter().map(|url| url.address.to_string()).collect::<Vec<_>>(),
        "tls_timeout": remote.tls.as_ref().map(|tls| seconds(tls.timeout)),
        "tls_ocsp_peer_verify": remote.tls.as_ref().is_some_and(|tls| tls.ocsp_peer.is_some()),
        "deny": set_fields(json!({ "imports": remote.deny_imports, "exports": remote.deny_exports })),
    }))
}

fn seconds(time: Duration) -> Value {
    number(time.as_secs_f64())
}

fn ocsp_cache(CacheStats { hits, misses, good, revoked, unknown }: CacheStats) -> Map<String, Value> {
    set_fields(json!({
        "cache_type": "local",
        "cache_hits": hits,
        "cache_misses": misses,
        "cached_responses": good + revoked + unknown,
        "cached_good_responses": good,
        "cached_revoked_responses": revoked,
        "cached_unknown_responses": unknown,
    }))
}

impl Monitor {
    /// Dashboards expect the blocks of listeners that the server does not have, too.
    pub(crate) fn listeners(&self, options: &Options) -> Value {
        let shown =
            ["tls_required", "tls_verify", "tls_ocsp_peer_verify", "tls_cert_not_after", "tls_timeout"];
        let mut all = Value::from(self.tls(Role::Client, &shown));
        if options.transport.allow_non_tls {
            all["tls_required"] = Value::Null;
        }
        if options.tls.client.is_none() {
            all["tls_timeout"] = seconds(USUAL_TLS_TIMEOUT);
        }
        all["cluster"] = match &options.cluster {
            Some(cluster) => self.cluster(cluster),
            None => set_fields(json!({ "name": options.cluster_name })),
        }
        .into();
        all["mqtt"] = options.mqtt.as_ref().map(|it| self.mqtt(it)).unwrap_or_default().into();
        all["websocket"] =
            options.transport.websocket.as_ref().map(|it| self.websocket(it)).unwrap_or_default().into();
        all["ocsp_peer_cache"] = json!(self.router.keyring().cache_stats().map(ocsp_cache));
        all["gateway"] = options.gateway.as_ref().map(|it| self.gateway(it)).unwrap_or_default().into();
        all["leaf"] = self.leaf(&options.leafnodes).into();
        all
    }

    /// Each block has its own choice of these fields.
    fn tls(&self, role: Role, shown: &[&str]) -> Map<String, Value> {
        let Some(tls) = self.router.keyring().get(role) else { return Map::new() };
        let options = tls.options();
        let mut fields = set_fields(json!({
            "tls_required": true,
            "tls_verify": options.verify == Verify::Required,
            "tls_timeout": seconds(options.timeout),
            "tls_map": options.map,
            "tls_pinned_certs": options.pinned_certs,
            "tls_ocsp_peer_verify": options.ocsp_peer.is_some(),
            "tls_cert_not_after": tls.not_after().map(moment),
        }));
        fields.retain(|name, _| shown.contains(&&**name));
        fields
    }

    fn cluster(&self, options: &ClusterOptions) -> Map<String, Value> {
        let mut fields = set_fields(json!({
            "name": self.router.membership().cluster,
            "addr": options.host,
            "cluster_port": options.port,
            "auth_timeout": seconds(options.login_timeout),
            "urls": options.routes.iter().map(|url| url.address.to_string()).collect::<Vec<_>>(),
            "tls_timeout": seconds(USUAL_TLS_TIMEOUT),
            "pool_size": options.pool.as_ref().map_or(-1, |pool| pool.size.max(1) as i64),
        }));
        fields.extend(upkeep(&options.upkeep));
        fields.extend(self.tls(Role::Cluster, OF_LINKS));
        fields
    }

    fn gateway(&self, options: &GatewayOptions) -> Map<String, Value> {
        let known = self.gateways_report().remotes;
        let remote = |remote: &RemoteGateway| {
            let configured = || remote.urls.iter().map(|url| url.address.to_string()).collect();
            let urls =
                known.iter().find(|it| it.name == remote.name).map_or_else(configured, |it| it.urls.clone());
            let tls_timeout = remote.tls.as_ref().map(|tls| seconds(tls.timeout));
            set_fields(json!({ "name": remote.name, "urls": urls, "tls_timeout": tls_timeout }))
        };
        let mut fields = set_fields(json!({
            "name": options.name,
            "host": options.host,
            "port": options.port,
            "auth_timeout": seconds(options.login_timeout),
            "tls_timeout": seconds(USUAL_TLS_TIMEOUT),
            "advertise": options.advertise.as_ref().map(ToString::to_string),
            "connect_retries": options.connect_retries,
            "reject_unknown": options.reject_unknown,
            "gateways": options.remotes.iter().map(remote).collect::<Vec<_>>(),
        }));
        fields.extend(upkeep(&options.upkeep).into_iter().chain(self.tls(Role::Gateway, OF_LINKS)));
        fields
    }

    fn leaf(&self, options: &LeafOptions) -> Map<String, Value> {
        let remotes: Vec<_> = options.remotes.iter().map(leaf_remote).collect();
        let mut fields = set_fields(json!({ "remotes": remotes }));
        fields.extend(upkeep(&options.upkeep));
        if let Some(listener) = &options.listener {
            fields.extend(set_fields(json!({
                "host": listener.host,
                "port": listener.port,
                "auth_timeout": seconds(listener.login_timeout),
                "tls_timeout": seconds(USUAL_TLS_TIMEOUT),
            })));
            fields.extend(self.tls(Role::Leaf, &[OF_LINKS, &["tls_ocsp_peer_verify"]].concat()));
        }
        fields
    }

    fn mqtt(&self, options: &MqttOptions) -> Map<String, Value> {
        let mut fields = set_fields(json!({
            "host": options.host,
            "port": options.port,
            "no_auth_user": options.login.no_auth_user,
            "auth_timeout": options.login.timeout.map(seconds),
            "tls_timeout": seconds(USUAL_TLS_TIMEOUT),
            "ack_wait": nanos(options.ack_wait),
            "max_ack_pending": options.max_ack_pending,
        }));
        let shown =
            ["tls_map", "tls_timeout", "tls_pinned_certs", "tls_ocsp_peer_verify", "tls_cert_not_after"];
        fields.extend(self.tls(Role::Mqtt, &shown));
        fields
    }

    fn websocket(&self, options: &WebSocketOptions) -> Map<String, Value> {
        let mut fields = set_fields(json!({
            "host": options.host,
            "port": options.port,
            "advertise": options.advertise,
            "no_auth_user": options.login.no_auth_user,
            "jwt_cookie": options.cookies.jwt,
            "handshake_timeout": nanos(options.handshake_timeout),
            "auth_timeout": options.login.timeout.map(seconds),
            "no_tls": options.tls.is_none(),
            "same_origin": options.same_origin,
            "allowed_origins": options.allowed_origins.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "compression": options.compression,
        }));
        let shown = ["tls_map", "tls_pinned_certs", "tls_ocsp_peer_verify", "tls_cert_not_after"];
        fields.extend(self.tls(Role::Websocket, &shown));
        fields
    }
}
