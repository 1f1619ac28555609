//! The rules of one consumer's configuration.

use std::num::IntErrorKind;

use gannet_reason::{Code, Refusal};

use super::ConsumerConfig;
use super::defaults::FLOW_CONTROL_HEARTBEAT;
use crate::metadata::{self, MAX_METADATA_BYTES};
use crate::rules::{
    Checked, MAX_DESCRIPTION_BYTES, MAX_NAME_BYTES, check_comparable, covers, first_clash, invalid,
    is_valid_filter, is_valid_name, refuse_if,
};
use crate::{AckPolicy, DeliverPolicy, MILLISECOND, Retention, StreamConfig, format_duration};

const MIN_HEARTBEAT: i64 = 100 * MILLISECOND;

/// What bears on one consumer's configuration, apart from its stream. A limit of 0 or less is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConsumerContext {
    /// The request forbids silent adjustments.
    pub pedantic: bool,
    /// The server's `jetstream.limits.max_ack_pending`.
    pub server_max_ack_pending: i64,
    /// The account's `max_ack_pending`.
    pub account_max_ack_pending: i64,
    /// The server's `jetstream.limits.max_request_batch`.
    pub max_request_batch: i64,
}

impl ConsumerConfig {
    /// Applies the defaults, and refuses what is wrong or not built. The result is fit for storing.
    ///
    /// The caller goes on as nats-server does. If the name is taken: [`Self::same_as`] for the action
    /// `create` (10148), a work queue's uniqueness, [`Self::check_update`]. If not: the action `update`
    /// (10149), the count of consumers, [`Self::check_work_queue`], a work queue's uniqueness.
    pub fn checked(mut self, stream: &StreamConfig, context: &ConsumerContext) -> Result<Self, Refusal> {
        self.set_required_level();
        self.apply_defaults(&stream.consumer_limits, context)?;
        self.check_name_characters()?;
        self.check_replicas(stream)?;
        self.check_redelivery()?;
        self.check_description()?;
        if self.is_push() {
            self.check_push(stream)?;
        } else {
            self.check_pull(stream, context)?;
        }
        self.check_ceilings(stream, context)?;
        refuse_if!(self.direct && !self.is_push(), Code::ConsumerDirectRequiresPush);
        refuse_if!(self.direct && self.is_durable(), Code::ConsumerDirectRequiresEphemeral);
        self.check_filters()?;
        self.check_start()?;
        self.check_sampling()?;
        refuse_if!(
            self.flow_control && self.idle_heartbeat == 0,
            Code::ConsumerWithFlowControlNeedsHeartbeats
        );
        self.settle_name_and_metadata()?;
        self.check_priority()?;
        Ok(self)
    }

    /// Refuses a new consumer whose policies a work queue cannot have. Other streams take any.
    pub fn check_work_queue(&self, stream: &StreamConfig) -> Result<(), Refusal> {
        if stream.retention == Retention::WorkQueue && !self.direct && !self.sourcing {
            refuse_if!(
                !matches!(self.ack_policy, AckPolicy::Explicit | AckPolicy::FlowControl),
                Code::ConsumerWorkQueueRequiresExplicitAck
            );
            refuse_if!(
                self.deliver_policy != DeliverPolicy::All,
                Code::ConsumerWorkQueueConsumerNotDeliverAll
            );
        }
        Ok(())
    }

    fn check_name_characters(&self) -> Checked {
        for (name, what) in [(&self.name, "name"), (&self.durable_name, "durable name")] {
            refuse_if!(
                !name.is_empty() && !is_valid_name(name),
                invalid(
                    format_args!(r"consumer {what} can not contain '.', '*', '>', '\', '/'"),
                    "give a name without these characters or white space"
                )
            );
        }
        Ok(())
    }

    fn check_replicas(&self, stream: &StreamConfig) -> Checked {
        refuse_if!(self.num_replicas > stream.num_replicas, Code::ConsumerReplicasExceedsStream);
        refuse_if!(self.num_replicas < 0, Code::ReplicasCountCannotBeNegative);
        refuse_if!(
            stream.retention != Retention::Limits && ![0, stream.num_replicas].contains(&self.num_replicas),
            Code::ConsumerReplicasShouldMatchStream
        );
        Ok(())
    }

    fn check_redelivery(&self) -> Checked {
        refuse_if!(self.backoff.iter().any(|&step| step < 0), Code::ConsumerBackOffNegative);
        refuse_if!(self.ack_wait < 0, Code::ConsumerAckWaitNegative);
        if self.ack_policy == AckPolicy::FlowControl {
            self.check_flow_control_acks()?;
        }
        within(Code::ConsumerMaxDeliverBackoff, "max_deliver", self.max_deliver, self.backoff.len() as i64)
    }

    fn check_flow_control_acks(&self) -> Checked {
        refuse_if!(!self.is_push(), Code::ConsumerAckFlowControlRequiresPush);
        refuse_if!(!self.flow_control, Code::ConsumerAckFlowControlRequiresFlowControl);
        refuse_if!(
            self.idle_heartbeat != FLOW_CONTROL_HEARTBEAT,
            invalid("flow control ack policy heartbeat needs to be 1s", "set idle_heartbeat to 1000000000")
        );
        refuse_if!(self.max_ack_pending <= 0, Code::ConsumerAckFlowControlRequiresMaxAckPending);
        refuse_if!(
            self.ack_wait != 0 || !self.backoff.is_empty(),
            Code::ConsumerAckFlowControlRequiresNoAckWait
        );
        refuse_if!(self.max_deliver > 0, Code::ConsumerAckFlowControlRequiresNoMaxDeliver);
        Ok(())
    }

    fn check_description(&self) -> Checked {
        let size = self.description.len() as i64;
        within(Code::ConsumerDescriptionTooLong, "description", MAX_DESCRIPTION_BYTES as i64, size)
    }

    fn check_push(&self, stream: &StreamConfig) -> Checked {
        let subject = self.deliver_subject.as_str();
        refuse_if!(gannet_subject::has_wildcards(subject.as_bytes()), Code::ConsumerDeliverToWildcards);
        refuse_if!(!is_valid_filter(subject), Code::ConsumerInvalidDeliverSubject);
        refuse_if!(
            crate::is_reserved_destination(subject.as_bytes()),
            Refusal::new(Code::ConsumerInvalidDeliverSubject)
                .cause(format_args!("{subject:?} is one of the server's own subjects"))
        );
        if let Some(filter) = stream.subjects.iter().find(|filter| covers(filter, subject)) {
            return Err(Refusal::new(Code::ConsumerDeliverCycle).cause(format_args!(
                "the stream's subject {filter:?} would store deliveries to {subject:?}"
            )));
        }
        refuse_if!(self.max_waiting != 0, Code::ConsumerPushMaxWaiting);
        refuse_if!(
            self.max_ack_pending > 0 && self.ack_policy == AckPolicy::None,
            Code::ConsumerMaxPendingAckPolicyRequired
        );
        refuse_if!((1..MIN_HEARTBEAT).contains(&self.idle_heartbeat), Code::ConsumerSmallHeartbeat);
        Ok(())
    }

    fn check_pull(&self, stream: &StreamConfig, context: &ConsumerContext) -> Checked {
        refuse_if!(
            self.ack_policy == AckPolicy::None && stream.retention == Retention::WorkQueue,
            Code::ConsumerPullRequiresAck
        );
        refuse_if!(self.rate_limit_bps > 0, Code::ConsumerPullWithRateLimit);
        refuse_if!(self.idle_heartbeat > 0, Code::ConsumerHeartbeatRequiresPush);
        refuse_if!(self.flow_control, Code::ConsumerFlowControlRequiresPush);
        refuse_if!((1..MILLISECOND).contains(&self.max_expires), Code::ConsumerMaxRequestExpiresTooSmall);
        within(
            Code::ConsumerMaxRequestBatchExceeded,
            "max_request_batch",
            context.max_request_batch,
            self.max_batch,
        )
    }

    fn check_ceilings(&self, stream: &StreamConfig, context: &ConsumerContext) -> Checked {
        for (ceiling, owner) in [
            (context.server_max_ack_pending, "the server's jetstream limits"),
            (context.account_max_ack_pending, "the account's limits"),
            (stream.consumer_limits.max_ack_pending, "the stream's consumer_limits"),
        ] {
            within(Code::ConsumerMaxPendingAckExcess, "max_ack_pending", ceiling, self.max_ack_pending)
                .map_err(|refusal| refusal.fix(format_args!("lower it, or raise it in {owner}")))?;
        }
        let ceiling = stream.consumer_limits.inactive_threshold;
        refuse_if!(
            (1..self.inactive_threshold).contains(&ceiling),
            Refusal::new(Code::ConsumerInactiveThresholdExcess).detail(format_duration(ceiling)).limit(
                "inactive_threshold",
                ceiling as u64,
                self.inactive_threshold as u64
            )
        );
        Ok(())
    }

    fn check_filters(&self) -> Checked {
        refuse_if!(
            !self.filter_subject.is_empty() && !self.filter_subjects.is_empty(),
            Code::ConsumerDuplicateFilterSubjects
        );
        let filters = self.filters();
        refuse_if!(filters.iter().any(String::is_empty), Code::ConsumerEmptyFilter);
        if let Some(filter) = filters.iter().find(|filter| !is_valid_filter(filter)) {
            return Err(invalid(
                "invalid subject",
                "use no empty token or white space, and > only at the end",
            )
            .cause(format_args!("the filter {filter:?} is not a subject")));
        }
        check_comparable(filters)?;
        match first_clash(filters, |a, b| covers(a, b) || covers(b, a)) {
            Some((a, b)) => Err(Refusal::new(Code::ConsumerOverlappingSubjectFilters).cause(format_args!(
                "of the filters {:?} and {:?}, one covers the other",
                filters[a], filters[b]
            ))),
            None => Ok(()),
        }
    }

    fn check_start(&self) -> Checked {
        let policy = self.deliver_policy;
        let (has_sequence, has_time) = (self.opt_start_seq > 0, self.opt_start_time.is_some());
        let complaint = match policy {
            DeliverPolicy::ByStartSequence if !has_sequence => "start sequence is not set",
            DeliverPolicy::ByStartTime if !has_time => "start time is not set",
            // The doubled word is nats-server's.
            DeliverPolicy::ByStartTime if has_sequence => "start start sequence is also set",
            DeliverPolicy::ByStartTime => return Ok(()),
            _ if has_sequence && policy != DeliverPolicy::ByStartSequence => "start sequence is also set",
            _ if has_time => "start time is also set",
            DeliverPolicy::LastPerSubject if self.filters().is_empty() => "filter subject is not set",
            _ => return Ok(()),
        };
        let policy = policy.as_str().replace('_', " ");
        let text = format!("consumer delivery policy is deliver {policy}, but optional {complaint}");
        Err(Refusal::new(Code::ConsumerInvalidPolicy).detail(&text).cause(text).fix(
            "by_start_sequence needs opt_start_seq, by_start_time needs opt_start_time, \
             last_per_subject needs a filter, and no other policy takes a start",
        ))
    }

    fn check_sampling(&self) -> Checked {
        let number = self.sample_number();
        let problem = match number.parse::<i64>().as_ref().map_err(|error| error.kind()) {
            _ if self.sample_freq.is_empty() => return Ok(()),
            Ok(0..) => return Ok(()),
            Ok(_) => "<nil>".to_owned(),
            Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                format!("strconv.Atoi: parsing {number:?}: value out of range")
            }
            Err(_) => format!("strconv.Atoi: parsing {number:?}: invalid syntax"),
        };
        Err(Refusal::new(Code::ConsumerInvalidSampling).detail(problem))
    }

    fn settle_name_and_metadata(&mut self) -> Checked {
        if self.name.is_empty() {
            self.name.clone_from(&self.durable_name);
        }
        refuse_if!(
            self.is_durable() && self.name != self.durable_name,
            Code::ConsumerCreateDurableAndNameMismatch
        );
        let size = metadata::size(&self.metadata);
        refuse_if!(
            size > MAX_METADATA_BYTES,
            Refusal::new(Code::ConsumerMetadataLength)
                .detail(format_args!("{}KB", MAX_METADATA_BYTES / 1024))
                .limit("metadata", MAX_METADATA_BYTES as u64, size as u64)
        );
        within(Code::ConsumerNameTooLong, "name", MAX_NAME_BYTES as i64, self.name.len() as i64)
    }
}

/// Refuses a figure above a positive limit. The limit fills the text's placeholder, if it has one.
fn within(code: Code, name: &'static str, limit: i64, present: i64) -> Checked {
    refuse_if!(
        (1..present).contains(&limit),
        Refusal::new(code).detail(limit).limit(name, limit as u64, present as u64)
    );
    Ok(())
}
