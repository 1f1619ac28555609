//! What may change in a stream that exists.

use gannet_reason::{Code, Refusal};

use super::StreamConfig;
use crate::rules::{Checked, invalid, refuse_if};
use crate::{ConsumerConfig, Discard, Retention};

impl StreamConfig {
    /// Whether creating this [checked](Self::checked) stream, where `existing` is, succeeds without a change.
    pub fn same_as(&self, existing: &Self) -> bool {
        self == existing
    }

    /// Refuses a change that a stream cannot make. If `self`, which is [checked](Self::checked), seals the
    /// stream, this also sets what sealing implies.
    pub fn check_update(&mut self, old: &Self) -> Result<(), Refusal> {
        // Markers may have switched lifetimes on since this was checked. nats-server minds that only here.
        self.check_counter()?;
        refuse_if!(
            self.name != old.name,
            invalid("stream configuration name must match original", "keep the name")
        );
        self.check_fixed_options(old)?;
        self.check_fixed_features(old)?;
        if self.sealed {
            self.max_age = 0;
            self.discard = Discard::New;
            self.deny_delete = true;
            self.deny_purge = true;
            self.allow_rollup_hdrs = false;
        }
        Ok(())
    }

    fn check_fixed_options(&self, old: &Self) -> Checked {
        let involves_work_queue = [self.retention, old.retention].contains(&Retention::WorkQueue);
        for (is_attempted, change, option) in [
            (self.storage != old.storage, "change storage type", "storage"),
            (
                self.retention != old.retention && involves_work_queue,
                "change retention policy to/from workqueue",
                "retention",
            ),
            (old.sealed && !self.sealed, "unseal a sealed stream", "sealed"),
            (old.deny_delete && !self.deny_delete, "cancel deny message deletes", "deny_delete"),
            (old.deny_purge && !self.deny_purge, "cancel deny purge", "deny_purge"),
        ] {
            refuse_if!(is_attempted, fixed(&format!("stream configuration update can not {change}"), option));
        }
        Ok(())
    }

    fn check_fixed_features(&self, old: &Self) -> Checked {
        refuse_if!(self.mirror.is_some() && self.mirror != old.mirror, Code::StreamMirrorNotUpdatable);
        for (is_attempted, text, option) in [
            (
                old.allow_msg_ttl && !self.allow_msg_ttl,
                "message TTL status can not be disabled",
                "allow_msg_ttl",
            ),
            (
                self.allow_msg_counter != old.allow_msg_counter,
                "stream configuration update can not change message counter setting",
                "allow_msg_counter",
            ),
            (
                old.allow_msg_schedules && !self.allow_msg_schedules,
                "message schedules can not be disabled",
                "allow_msg_schedules",
            ),
            (
                self.persist_mode != old.persist_mode,
                "stream configuration update can not change persist mode",
                "persist_mode",
            ),
        ] {
            refuse_if!(is_attempted, fixed(text, option));
        }
        Ok(())
    }

    /// Refuses an update whose new `consumer_limits` some of the stream's consumers are above.
    pub fn check_consumer_limits<'a>(
        &self,
        old: &Self,
        consumers: impl IntoIterator<Item = &'a ConsumerConfig>,
    ) -> Result<(), Refusal> {
        let limits = &self.consumer_limits;
        if *limits == old.consumer_limits {
            return Ok(());
        }
        let is_above = |consumer: &&ConsumerConfig| {
            (1..consumer.inactive_threshold).contains(&limits.inactive_threshold)
                || (1..consumer.max_ack_pending).contains(&limits.max_ack_pending)
        };
        let names: Vec<_> =
            consumers.into_iter().filter(is_above).map(|consumer| consumer.name.as_str()).collect();
        refuse_if!(
            !names.is_empty(),
            Refusal::new(Code::StreamUpdate)
                .detail(format_args!("change to limits violates consumers: {}", names.join(", ")))
                .cause(format_args!(
                    "these consumers are above the new consumer_limits: {}",
                    names.join(", ")
                ))
                .fix("update those consumers first")
        );
        Ok(())
    }
}

fn fixed(text: &str, option: &str) -> Refusal {
    invalid(text, format_args!("keep {option} as it is, or create another stream"))
}
