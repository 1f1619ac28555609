//! The settings that hold until a restart.

use std::fmt::Debug;

use gannet_config::{Options, WebSocketOptions};

/// Each setting that differs though it may not, with both values. None of them is a secret.
pub(super) fn changes(old: &Options, new: &Options) -> Vec<String> {
    let mut changes = Vec::new();
    let mut compare = |key: &str, value: fn(&Options) -> String| {
        let (old, new) = (value(old), value(new));
        if old != new {
            changes.push(format!("{key} (from {old} to {new})"));
        }
    };
    compare("host", |o| o.host.clone());
    compare("port", |o| o.port.to_string());
    compare("server_name", |o| optional(o.server_name.as_ref()));
    compare("system_account", |o| optional(o.system_account_name()));
    compare("max_pending", |o| o.max_pending.to_string());
    compare("max_subscriptions", |o| optional(o.max_subscriptions));
    compare("max_sub_tokens", |o| optional(o.max_sub_tokens));
    compare("no_header_support", |o| o.no_header_support.to_string());
    compare("feature_flags", |o| format!("{:?}", o.feature_flags.named()));
    compare("default_js_domain", |o| format!("{:?}", o.default_js_domain));
    compare("http", |o| optional(o.monitor.as_ref().map(|http| format!("{}:{}", http.host, http.port))));
    compare("https", |o| o.tls.https.to_string());
    compare("http_base_path", |o| optional(o.monitor.as_ref().map(|http| &http.base_path)));
    compare("cluster", |o| optional(o.cluster.as_ref().map(|it| format!("{}:{}", it.host, it.port))));
    compare("gateway", |o| optional(o.gateway.as_ref().map(|it| format!("{}:{}", it.host, it.port))));
    compare("leafnodes", |o| {
        optional(o.leafnodes.listener.as_ref().map(|it| format!("{}:{}", it.host, it.port)))
    });
    compare("mqtt", |o| optional(o.mqtt.as_ref().map(|it| format!("{}:{}", it.host, it.port))));
    if let Some((old, new)) = old.jetstream.as_ref().zip(new.jetstream.as_ref()) {
        changes.extend(gannet_jetstream::JetStream::unreloadable(old, new));
    }
    if let Some((old, new)) = old.mqtt.as_ref().zip(new.mqtt.as_ref()) {
        changes.extend(gannet_mqtt::Mqtt::unreloadable(old, new));
    }
    if old.mqtt.is_some() && old.jetstream.is_some() != new.jetstream.is_some() {
        changes.push("jetstream (on or off, in a server with an mqtt block)".into());
    }
    changes.extend(gannet_links::Mesh::fixed_changes(old, new));
    changes.extend(gannet_links::gateway::Gateways::fixed_changes(old, new));
    if websocket(old) != websocket(new) {
        changes.push("websocket (all but the keys within its tls block)".into());
    }
    changes
}

/// The block but for its certificates, and whether it has any.
fn websocket(options: &Options) -> Option<(bool, WebSocketOptions)> {
    let mut block = options.transport.websocket.clone()?;
    Some((block.tls.take().is_some(), block))
}

fn optional(value: Option<impl Debug>) -> String {
    value.map_or_else(|| "none".into(), |value| format!("{value:?}"))
}
