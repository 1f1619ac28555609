//! Options that nats-server has and gannet does not. Each is refused by name, never ignored.

use gannet_reason::{Code, Refusal};

use crate::rules::{Checked, refuse_if};
use crate::{AckPolicy, Compression, ConsumerConfig, PriorityPolicy, Storage, StreamConfig};

pub(crate) fn check_stream(config: &StreamConfig) -> Checked {
    check_replicas(config.num_replicas)?;
    refuse_first(
        Code::StreamInvalidConfig,
        &[
            (config.storage == Storage::Memory, "storage: memory"),
            (config.compression != Compression::None, "compression"),
            (config.mirror.is_some(), "mirror"),
            (!config.sources.is_empty(), "sources"),
            (config.subject_transform.is_some(), "subject_transform"),
            (config.republish.is_some(), "republish"),
            (config.subject_delete_marker_ttl != 0, "subject_delete_marker_ttl"),
            (config.allow_msg_ttl, "allow_msg_ttl"),
            (config.allow_msg_counter, "allow_msg_counter"),
            (config.allow_atomic, "allow_atomic"),
            (config.allow_batched, "allow_batched"),
            (config.allow_msg_schedules, "allow_msg_schedules"),
        ],
    )
}

pub(crate) fn check_consumer(config: &ConsumerConfig) -> Checked {
    refuse_first(
        Code::ConsumerCreate,
        &[
            (!config.priority_groups.is_empty(), "priority_groups"),
            (config.priority_policy != PriorityPolicy::None, "priority_policy"),
            (config.priority_timeout > 0, "priority_timeout"),
            (config.ack_policy == AckPolicy::FlowControl, "ack_policy: flow_control"),
            (config.direct, "direct"),
            (config.sourcing, "sourcing"),
        ],
    )
}

/// A lone nats-server refuses the same way.
pub(crate) fn check_replicas(num_replicas: i64) -> Checked {
    refuse_if!(
        num_replicas > 1,
        Refusal::new(Code::StreamReplicasNotSupported).limit("num_replicas", 1, num_replicas as u64)
    );
    Ok(())
}

fn refuse_first(code: Code, options: &[(bool, &str)]) -> Checked {
    match options.iter().find(|(is_used, _)| *is_used) {
        Some((_, name)) => Err(Refusal::not_built(code, name)),
        None => Ok(()),
    }
}
