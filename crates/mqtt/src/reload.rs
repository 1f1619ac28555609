//! What a reload of the configuration changes in a running MQTT.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_config::{MqttOptions, Options};

use crate::Mqtt;

impl Mqtt {
    /// Each setting that differs though it may not, with both values. The address is not looked at.
    pub fn unreloadable(old: &MqttOptions, new: &MqttOptions) -> Vec<String> {
        let mut changes = Vec::new();
        let mut compare = |key: &str, value: fn(&MqttOptions) -> String| {
            let (old, new) = (value(old), value(new));
            changes.extend((old != new).then(|| format!("mqtt {key} (from {old} to {new})")));
        };
        compare("js_api_timeout", |o| format!("{:?}", o.js_api_timeout));
        compare("js_domain", |o| format!("{:?}", o.js_domain.as_deref().unwrap_or_default()));
        compare("reject_qos2_publish", |o| o.reject_qos2_publish.to_string());
        compare("downgrade_qos2_subscribe", |o| o.downgrade_qos2_subscribe.to_string());
        compare("retained_msgs_migration_timeout", |o| format!("{:?}", o.retained_msgs_migration_timeout));
        changes
    }

    /// Takes up the settings for acknowledgements, consumers and replicas. Accounts, logins and certificates
    /// are followed without it.
    pub fn reload(&self, options: &Options) {
        if let Some(mqtt) = &options.mqtt {
            *self.broker.current.lock() = Arc::new(mqtt.clone());
            self.broker.max_ack_pending.store(mqtt.max_ack_pending, Relaxed);
        }
    }
}
