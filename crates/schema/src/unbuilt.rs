//! Options that nats-server has and gannet does not. Each is refused by name, never ignored.

use gannet_reason::{Code, Refusal};

use crate::rules::{Checked, refuse_if};
use crate::{Compression, StreamConfig};

pub(crate) fn check_stream(config: &StreamConfig) -> Checked {
    check_replicas(config.num_replicas)?;
    refuse_first(Code::StreamInvalidConfig, &[(config.compression != Compression::None, "compression")])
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
