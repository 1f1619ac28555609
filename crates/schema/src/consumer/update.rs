//! What may change in a consumer that exists.

use gannet_reason::{Code, Refusal};

use super::ConsumerConfig;
use crate::rules::refuse_if;

impl ConsumerConfig {
    /// Whether creating this [checked](Self::checked) consumer, where `existing` is, succeeds without a change.
    pub fn same_as(&self, existing: &Self) -> bool {
        let mut candidate = self.clone();
        candidate.keep_pause_of(existing);
        candidate == *existing
    }

    /// Refuses a change that a consumer cannot make, and gives `self`, which is [checked](Self::checked), the
    /// old `pause_until`: only `CONSUMER.PAUSE` changes that.
    ///
    /// The caller refuses a new `deliver_subject` while the old one has a subscriber, with 10013.
    pub fn check_update(&mut self, old: &Self) -> Result<(), Refusal> {
        let fixed = |what: &str, option: &str| cannot(&format!("{what} can not be updated"), option);
        for (differs, what, option) in [
            (self.deliver_policy != old.deliver_policy, "deliver policy", "deliver_policy"),
            (self.mem_storage != old.mem_storage, "storage type", "mem_storage"),
            (self.direct != old.direct, "direct", "direct"),
            (self.sourcing != old.sourcing, "sourcing", "sourcing"),
            (self.opt_start_seq != old.opt_start_seq, "start sequence", "opt_start_seq"),
            (self.opt_start_time != old.opt_start_time, "start time", "opt_start_time"),
            (self.ack_policy != old.ack_policy, "ack policy", "ack_policy"),
            (self.replay_policy != old.replay_policy, "replay policy", "replay_policy"),
            (self.idle_heartbeat != old.idle_heartbeat, "heart beats", "idle_heartbeat"),
            (self.flow_control != old.flow_control, "flow control", "flow_control"),
        ] {
            refuse_if!(differs, fixed(what, option));
        }
        refuse_if!(
            self.is_push() && !old.is_push(),
            cannot("can not update pull consumer to push based", "deliver_subject")
        );
        refuse_if!(
            !self.is_push() && old.is_push(),
            cannot("can not update push consumer to pull based", "deliver_subject")
        );
        refuse_if!(self.max_waiting != old.max_waiting, fixed("max waiting", "max_waiting"));
        self.keep_pause_of(old);
        Ok(())
    }

    fn keep_pause_of(&mut self, old: &Self) {
        self.pause_until = old.pause_until;
        self.set_required_level();
    }
}

fn cannot(text: &str, option: &str) -> Refusal {
    Refusal::new(Code::ConsumerCreate)
        .detail(text)
        .cause(format_args!("the consumer exists with another {option}, which cannot change"))
        .fix(format_args!("keep {option} as it is, or delete the consumer and create it again"))
}
