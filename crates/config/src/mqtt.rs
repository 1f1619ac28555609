//! The settings of the `mqtt` block.

use std::time::Duration;

use crate::{ListenerLogin, TlsOptions};

/// The `mqtt` block.
#[derive(Clone, Debug, PartialEq)]
pub struct MqttOptions {
    /// The address to listen on.
    pub host: String,
    /// The port; 0 picks a free one.
    pub port: u16,
    /// With it, clients must speak TLS.
    pub tls: Option<TlsOptions>,
    /// Who may log in, in place of the server's own rule.
    pub login: ListenerLogin,
    /// How long a client of MQTT 3.1.1 has to acknowledge before a message is sent again. Never zero.
    pub ack_wait: Duration,
    /// The most unacknowledged messages of one session. Never zero.
    pub max_ack_pending: u16,
    /// How long a client's request waits for the streams. Never zero.
    pub js_api_timeout: Duration,
    /// The JetStream domain that has its streams, if one is named.
    pub js_domain: Option<String>,
    /// How many servers hold each of its streams. `None` for as many as the cluster has, up to three.
    pub stream_replicas: Option<u8>,
    /// The longest that a session is kept while its client is away.
    pub consumer_inactive_threshold: Option<Duration>,
    /// Shown in the consumers' configurations. Their state is on disk all the same.
    pub consumer_memory_storage: bool,
    /// Refuse messages and wills at QoS 2.
    pub reject_qos2_publish: bool,
    /// Grant QoS 1 to a subscription that asks for 2.
    pub downgrade_qos2_subscribe: bool,
    /// The longest pass of the migration of old retained messages. Never zero.
    pub retained_msgs_migration_timeout: Duration,
}

impl Default for MqttOptions {
    fn default() -> Self {
        Self {
            host: "0.0.0.0".into(),
            port: 0,
            tls: None,
            login: ListenerLogin::default(),
            ack_wait: Duration::from_secs(30),
            max_ack_pending: 1024,
            js_api_timeout: Duration::from_secs(5),
            js_domain: None,
            stream_replicas: None,
            consumer_inactive_threshold: None,
            consumer_memory_storage: false,
            reject_qos2_publish: false,
            downgrade_qos2_subscribe: false,
            retained_msgs_migration_timeout: Duration::from_secs(10),
        }
    }
}
