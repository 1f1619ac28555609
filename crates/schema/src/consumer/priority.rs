//! The rules of priority groups.

use gannet_reason::{Code, Refusal};

use super::ConsumerConfig;
use crate::PriorityPolicy;
use crate::rules::{Checked, refuse_if};

const MAX_GROUP_BYTES: usize = 16;

impl ConsumerConfig {
    /// Refuses a group that this consumer does not have, with 10160.
    pub fn check_has_group(&self, group: &str) -> Result<(), Refusal> {
        refuse_if!(
            !self.priority_groups.iter().any(|known| known == group),
            Refusal::new(Code::ConsumerInvalidPriorityGroup)
                .cause(format_args!("the consumer's groups are {:?}, not {group:?}", self.priority_groups))
        );
        Ok(())
    }

    pub(super) fn check_priority(&self) -> Checked {
        if self.priority_policy == PriorityPolicy::None {
            refuse_if!(!self.priority_groups.is_empty(), Code::ConsumerPriorityGroupWithPolicyNone);
            refuse_if!(self.priority_timeout > 0, Code::ConsumerPinnedTtlWithoutPriorityPolicyNone);
            return Ok(());
        }
        refuse_if!(self.is_push(), Code::ConsumerPushWithPriorityGroup);
        refuse_if!(self.priority_groups.is_empty(), Code::ConsumerPriorityPolicyWithoutGroup);
        self.priority_groups.iter().try_for_each(|group| check_group_name(group))
    }
}

pub(crate) fn check_group_name(group: &str) -> Checked {
    refuse_if!(group.is_empty(), Code::ConsumerEmptyGroupName);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_/=".contains(&byte);
    refuse_if!(
        group.len() > MAX_GROUP_BYTES || !group.bytes().all(is_allowed),
        Refusal::new(Code::ConsumerInvalidGroupName)
            .cause(format_args!("{group:?} cannot name a priority group"))
    );
    Ok(())
}
