//! `/varz`. A field that is `null` here is left out, as nats-server leaves out empty ones.

use std::time::Duration;

use gannet_config::{JetStreamOptions, MqttOptions, SyncInterval, WriteTimeout};
use gannet_jetstream::Usage;
use hyper::StatusCode;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::routes::{PROBE_TIMEOUT, Response, json_response};
use crate::{Monitor, usage};

impl Monitor {
    pub(crate) async fn varz(&self) -> Response {
        let jetstream = json!({ "jetstream": self.jetstream_section().await });
        let parts = [self.identity(), self.settings(), self.process(), self.traffic(), links(), jetstream];
        let varz = Value::Object(parts.into_iter().flat_map(present_fields).collect());
        json_response(StatusCode::OK, format!("{varz:#}"))
    }

    fn identity(&self) -> Value {
        let options = &self.options;
        json!({
            "server_id": self.router.server_id(),
            "server_name": self.router.server_name(),
            "version": gannet_router::NATS_VERSION,
            "gannet_version": env!("CARGO_PKG_VERSION"),
            "proto": 1,
            "go": "",
            "host": options.host,
            "port": options.port,
            "http_host": self.listener.host,
            "http_port": self.listener.port,
            "http_base_path": self.listener.base_path,
            "https_port": 0,
            "tags": (!options.server_tags.is_empty()).then_some(&options.server_tags),
            "metadata": (!options.server_metadata.is_empty()).then_some(&options.server_metadata),
            "system_account": options.system_account_name(),
        })
    }

    fn settings(&self) -> Value {
        let options = &self.options;
        let write_timeout = match options.write_timeout {
            WriteTimeout::Default => None,
            WriteTimeout::Close => Some("close"),
            WriteTimeout::Retry => Some("retry"),
        };
        json!({
            "auth_required": self.router.auth_required().then_some(true),
            "auth_timeout": number(options.authorization.timeout.as_secs_f64()),
            "max_connections": options.max_connections,
            "max_subscriptions": options.max_subscriptions,
            "max_control_line": options.max_control_line,
            "max_payload": options.max_payload,
            "max_pending": options.max_pending,
            "ping_interval": nanos(options.ping_interval),
            "ping_max": options.ping_max,
            "write_deadline": nanos(options.write_deadline),
            "write_timeout": write_timeout,
            "mqtt": options.mqtt.as_ref().map_or_else(|| json!({}), mqtt),
            "tls_timeout": 2,
            "config_load_time": self.start.to_string(),
            "config_digest": options.config_digest,
        })
    }

    fn process(&self) -> Value {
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

    fn traffic(&self) -> Value {
        let stats = self.router.stats();
        let of_clients = |count: u64| json!({ "clients": count, "routes": 0, "gateways": 0, "leafs": 0 });
        json!({
            "connections": stats.connections,
            "total_connections": stats.total_connections,
            "subscriptions": stats.subscriptions,
            "in_msgs": stats.in_msgs,
            "in_bytes": stats.in_bytes,
            "in_client_msgs": stats.in_msgs,
            "in_client_bytes": stats.in_bytes,
            "out_msgs": stats.out_msgs,
            "out_bytes": stats.out_bytes,
            "out_client_msgs": stats.out_msgs,
            "out_client_bytes": stats.out_bytes,
            "slow_consumers": stats.slow_consumers,
            "slow_consumer_stats": of_clients(stats.slow_consumers),
            "stale_connections": stats.stale_connections,
            "stale_connection_stats": of_clients(stats.stale_connections),
            "stalled_clients": stats.stalled_clients,
        })
    }

    /// Empty when JetStream is off or does not answer; the rest of `/varz` matters most just then.
    async fn jetstream_section(&self) -> Value {
        let (Some(options), Some(probe)) = (&self.options.jetstream, self.jetstream.get()) else {
            return json!({});
        };
        let snapshot = tokio::time::timeout(PROBE_TIMEOUT, probe.snapshot()).await;
        snapshot.map_or_else(|_| json!({}), |snapshot| jetstream(options, &snapshot))
    }
}

/// What a server without links or other listeners reports; dashboards expect the fields.
fn links() -> Value {
    json!({
        "cluster": {}, "gateway": {}, "leaf": {},  "websocket": {},
        "routes": 0, "remotes": 0, "leafnodes": 0,
    })
}

fn mqtt(options: &MqttOptions) -> Value {
    let all = json!({
        "host": options.host,
        "port": options.port,
        "no_auth_user": options.no_auth_user,
        "auth_timeout": options.login_timeout.map(|timeout| number(timeout.as_secs_f64())),
        "ack_wait": nanos(options.ack_wait),
        "max_ack_pending": options.max_ack_pending,
    });
    Value::Object(present_fields(all).into_iter().collect())
}

fn jetstream(options: &JetStreamOptions, now: &Usage) -> Value {
    let sync_interval = match options.sync_interval {
        SyncInterval::Always => None,
        SyncInterval::Every(interval) => Some(nanos(interval)),
    };
    let config = json!({
        "max_memory": now.max_memory,
        "max_storage": now.max_storage,
        "store_dir": now.folder.to_string_lossy(),
        "sync_interval": sync_interval,
        "sync_always": sync_interval.is_none().then_some(true),
        "domain": options.domain,
        "strict": options.strict.then_some(true),
    });
    let stats = json!({
        "memory": now.memory,
        "storage": now.storage,
        "reserved_memory": now.reserved_memory,
        "reserved_storage": now.reserved_storage,
        "accounts": now.accounts,
        "ha_assets": 0,
        "api": { "level": gannet_router::API_LEVEL, "total": now.requests, "errors": now.refusals },
    });
    let limits = json!({
        "max_request_batch": options.limits.max_request_batch,
        "max_ack_pending": options.limits.max_ack_pending,
        "max_duplicate_window": options.limits.duplicate_window.map(nanos),
        "default_max_consumers": options.limits.default_max_consumers.map_or(json!(-1), Value::from),
    });
    json!({ "config": present_fields(config), "stats": stats, "limits": present_fields(limits) })
}

fn present_fields(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { unreachable!("every part is an object") };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Go writes 2.0 as `2`, and some readers take the field for an integer.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as u64) } else { json!(value) }
}

/// Such as `1d0h3m4s`: every unit from the largest that is not zero.
fn uptime(elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let larger = [(days / 365, 'y'), (days % 365, 'd'), (hours % 24, 'h'), (minutes % 60, 'm')];
    let shown = larger.into_iter().skip_while(|(count, _)| *count == 0).chain([(seconds % 60, 's')]);
    shown.map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uptime_starts_at_its_largest_unit() {
        for (seconds, text) in [(0, "0s"), (60, "1m0s"), (86_584, "1d0h3m4s"), (31_536_001, "1y0d0h0m1s")] {
            assert_eq!(uptime(Duration::from_secs(seconds)), text);
        }
    }
}
