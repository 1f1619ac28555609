//! What a consumer gets for the options that it leaves out.

use super::{ConsumerConfig, ConsumerContext};
use crate::rules::{Checked, or_unlimited, pedantic, refuse_if};
use crate::{AckPolicy, ConsumerLimits, PriorityPolicy, SECOND};

const DEFAULT_MAX_WAITING: i64 = 512;
const DEFAULT_ACK_WAIT: i64 = 30 * SECOND;
const DEFAULT_MAX_ACK_PENDING: i64 = 1000;
const DEFAULT_EPHEMERAL_THRESHOLD: i64 = 5 * SECOND;
const DEFAULT_PRIORITY_TIMEOUT: i64 = 120 * SECOND;

/// The only heartbeat that [`AckPolicy::FlowControl`] takes.
pub(super) const FLOW_CONTROL_HEARTBEAT: i64 = SECOND;

impl ConsumerConfig {
    pub(super) fn apply_defaults(&mut self, limits: &ConsumerLimits, context: &ConsumerContext) -> Checked {
        self.settle_negatives(context.pedantic)?;
        self.settle_ack_wait(context.pedantic)?;
        let mut batch = 0;
        if !self.is_push() {
            batch = context.max_request_batch.max(0);
            if self.max_waiting == 0 {
                self.max_waiting = DEFAULT_MAX_WAITING;
            }
        }
        for (value, inherited, complaint) in [
            (
                &mut self.max_ack_pending,
                limits.max_ack_pending,
                "max_ack_pending must be set if it's configured in stream limits",
            ),
            (
                &mut self.inactive_threshold,
                limits.inactive_threshold,
                "inactive_threshold must be set if it's configured in stream limits",
            ),
            (&mut self.max_batch, batch, "max_request_batch must be set if it's JetStream limits are set"),
        ] {
            if *value == 0 {
                refuse_if!(context.pedantic && inherited > 0, pedantic(complaint));
                *value = inherited;
            }
        }
        if self.max_ack_pending == 0 && self.ack_policy != AckPolicy::None {
            let ceilings = [context.server_max_ack_pending, context.account_max_ack_pending];
            self.max_ack_pending =
                ceilings.into_iter().filter(|&ceiling| ceiling > 0).fold(DEFAULT_MAX_ACK_PENDING, i64::min);
        }
        if !self.is_durable() && self.inactive_threshold <= 0 {
            self.inactive_threshold = DEFAULT_EPHEMERAL_THRESHOLD;
        }
        self.settle_policies(context.pedantic);
        Ok(())
    }

    fn settle_policies(&mut self, is_pedantic: bool) {
        if self.priority_policy == PriorityPolicy::PinnedClient && self.priority_timeout == 0 {
            self.priority_timeout = DEFAULT_PRIORITY_TIMEOUT;
        }
        if self.ack_policy == AckPolicy::FlowControl && !is_pedantic {
            self.flow_control = true;
            self.idle_heartbeat = FLOW_CONTROL_HEARTBEAT;
        }
    }

    fn settle_negatives(&mut self, is_pedantic: bool) -> Checked {
        or_unlimited(&mut self.max_deliver, "max_deliver", is_pedantic)?;
        for (value, least, name) in [
            (&mut self.max_waiting, 0, "max_waiting"),
            (&mut self.max_ack_pending, -1, "max_ack_pending"),
            (&mut self.max_batch, 0, "max_batch"),
            (&mut self.max_expires, 0, "max_expires"),
            (&mut self.max_bytes, 0, "max_bytes"),
            (&mut self.idle_heartbeat, 0, "idle_heartbeat"),
            (&mut self.inactive_threshold, 0, "inactive_threshold"),
            (&mut self.priority_timeout, 0, "priority_timeout"),
        ] {
            let rule = if least == 0 { "must not be negative" } else { "must be set to -1" };
            refuse_if!(is_pedantic && *value < least, pedantic(format_args!("{name} {rule}")));
            *value = least.max(*value);
        }
        Ok(())
    }

    fn settle_ack_wait(&mut self, is_pedantic: bool) -> Checked {
        if self.ack_wait == 0 && matches!(self.ack_policy, AckPolicy::All | AckPolicy::Explicit) {
            self.ack_wait = DEFAULT_ACK_WAIT;
        }
        if let Some(&first) = self.backoff.first() {
            refuse_if!(
                is_pedantic && self.ack_wait != first,
                pedantic("first backoff value has to equal batch AckWait")
            );
            self.ack_wait = first;
        }
        Ok(())
    }
}
