//! The `mqtt` block.

use super::endpoint::{ENDPOINT_KEYS, Endpoint};
use super::{Block, Checked, Field, jetstream, set, set_some, tls, users};
use crate::diagnostic::{Diagnostic, Position};
use crate::{Draft, MqttOptions, Options};

/// The block as it is read. It has no effect without a port.
#[derive(Clone, Default)]
pub(crate) struct MqttDraft {
    options: MqttOptions,
    endpoint: Endpoint,
    at: Option<Position>,
}

pub(super) const MQTT: Block<MqttDraft> = Block {
    keys: &[
        (ENDPOINT_KEYS, |m, f| m.endpoint.read(f)),
        ("authorization authentication", |m, f| users::LISTENER.read(&mut m.options.login, f)),
        ("tls", |m, f| set(&mut m.options.tls, Some(tls::block(f)?))),
        ("no_auth_user", |m, f| set(&mut m.options.login.no_auth_user, f.optional_text()?)),
        ("ack_wait ackwait", |m, f| set_some(&mut m.options.ack_wait, f.interval()?)),
        ("max_ack_pending max_pending max_inflight", |m, f| {
            set(&mut m.options.max_ack_pending, f.count_or(MqttOptions::default().max_ack_pending, 0xffff)?)
        }),
        ("js_api_timeout api_timeout", |m, f| set_some(&mut m.options.js_api_timeout, f.interval()?)),
        ("js_domain", |m, f| set(&mut m.options.js_domain, jetstream::domain(f)?)),
        ("stream_replicas", |m, f| match f.integer()? {
            ..=0 => set(&mut m.options.stream_replicas, None),
            count @ 1..=5 => set(&mut m.options.stream_replicas, Some(count as u8)),
            _ => Err(f.must_be("from 1 to 5, or 0 to follow the cluster's size")),
        }),
        ("consumer_replicas", |_, f| {
            f.warn("consumer_replicas has no effect, as in nats-server: a consumer is replicated with its stream");
            f.integer().map(drop)
        }),
        ("consumer_memory_storage", |m, f| set(&mut m.options.consumer_memory_storage, f.bool()?)),
        ("consumer_inactive_threshold consumer_auto_cleanup", |m, f| {
            set(&mut m.options.consumer_inactive_threshold, f.interval()?)
        }),
        ("reject_qos2_publish", |m, f| set(&mut m.options.reject_qos2_publish, f.bool()?)),
        ("downgrade_qos2_subscribe", |m, f| set(&mut m.options.downgrade_qos2_subscribe, f.bool()?)),
        ("retained_msgs_migration_timeout", |m, f| {
            set_some(&mut m.options.retained_msgs_migration_timeout, f.interval()?)
        }),
    ],
    not_built: "",
};

pub(super) fn read(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.mqtt.at = Some(field.at());
    MQTT.read(&mut draft.mqtt, field)?;
    if draft.mqtt.endpoint.port.is_none() {
        field.warn("the mqtt block has no port, so MQTT is off; add port: 1883");
    }
    Ok(())
}

impl MqttDraft {
    /// Checks the block against the rest of the configuration.
    pub(crate) fn finish(&self, draft: &Draft) -> Checked<Option<MqttOptions>> {
        let Some(port) = self.endpoint.port else { return Ok(None) };
        self.options
            .login
            .check("mqtt", draft)
            .map_err(|message| Diagnostic::new(self.at.as_ref(), message))?;
        let Options { cluster, leafnodes, gateway, .. } = &draft.options;
        let has_leaves = leafnodes.listener.is_some() || !leafnodes.remotes.is_empty();
        let is_alone = cluster.is_none() && gateway.is_none() && !has_leaves;
        let is_elsewhere =
            self.options.js_domain.is_some() && self.options.js_domain != draft.jetstream.domain;
        let message = match () {
            () if !draft.jetstream_enabled && is_alone => {
                "mqtt requires JetStream to be enabled if running in standalone mode: add a jetstream block"
            }
            () if is_elsewhere && is_alone => {
                "mqtt's js_domain is not this server's, and no link leads to another: add a remote in leafnodes, or remove js_domain"
            }
            () if self.options.stream_replicas > Some(1)
                && cluster.is_none()
                && draft.jetstream_enabled
                && !is_elsewhere =>
            {
                "mqtt's stream_replicas must be 1, since this server is in no cluster"
            }
            () => {
                return Ok(Some(MqttOptions { host: self.endpoint.host(), port, ..self.options.clone() }));
            }
        };
        Err(Diagnostic::new(self.at.as_ref(), message))
    }
}
