//! A request for a pull consumer's next messages.

use gannet_reason::{Code, Refusal};
use serde::Deserialize;

use crate::json::parse_frequent;
use crate::rules::refuse_if;
use crate::{ConsumerConfig, PriorityPolicy, Status, format_duration};

/// The body of `CONSUMER.MSG.NEXT`, or what follows `+NXT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// How long it waits; 0 for ever. A negative one has already expired.
    pub expires: i64,
    /// How many messages; at least 1.
    pub batch: i64,
    /// The size of all of them; 0 or less for no limit.
    pub max_bytes: i64,
    /// End it once nothing more is at hand.
    pub no_wait: bool,
    /// 0 or less for no heartbeats.
    pub idle_heartbeat: i64,
    /// One of the consumer's priority groups, if it has any. A pull that is not JSON needs none.
    pub group: String,
    /// Overflow: serve it only above this many pending messages.
    pub min_pending: i64,
    /// Overflow: serve it only above this many unacknowledged ones.
    pub min_ack_pending: i64,
    /// The pinned client's id. The caller answers one that is not the present pin's with 423.
    pub id: String,
    /// 0 is served first, 9 last.
    pub priority: i64,
}

impl PullRequest {
    /// Reads a pull for this consumer, and refuses one beyond the consumer's limits.
    ///
    /// The body is JSON or a number; anything else asks for one message.
    pub fn parse(body: &[u8], consumer: &ConsumerConfig) -> Result<Self, Status> {
        refuse_if!(
            consumer.is_push(),
            Status::new(
                409,
                "Consumer is push based",
                because(
                    "this consumer has a deliver_subject",
                    "subscribe to that, or create a pull consumer"
                )
            )
        );
        let body = body.trim_ascii();
        let mut request = match body {
            json @ [b'{', ..] => parse_frequent(json).map_err(malformed)?,
            other => {
                let batch = str::from_utf8(other).ok().and_then(|number| number.parse().ok());
                Self { batch: batch.unwrap_or(1), ..Self::default() }
            }
        };
        request.batch = request.batch.max(1);
        request.check_heartbeat()?;
        request.check_limits(consumer)?;
        request.check_priority(consumer.priority_policy)?;
        if consumer.priority_policy != PriorityPolicy::None && body.starts_with(b"{") {
            request.check_group(consumer)?;
        }
        Ok(request)
    }

    fn check_heartbeat(&self) -> Result<(), Status> {
        refuse_if!(
            self.idle_heartbeat > 0 && self.idle_heartbeat > self.expires / 2,
            bad_request(
                "heartbeat value too large",
                because("idle_heartbeat is more than half of expires", "lower it, or raise expires")
            )
        );
        Ok(())
    }

    fn check_limits(&self, consumer: &ConsumerConfig) -> Result<(), Status> {
        let number: fn(i64) -> String = |limit| limit.to_string();
        for (asked, limit, option, name, show) in [
            (self.batch, consumer.max_batch, "max_batch", "MaxRequestBatch", number),
            (self.expires, consumer.max_expires, "max_expires", "MaxRequestExpires", format_duration),
            (self.max_bytes, consumer.max_bytes, "max_bytes", "MaxRequestMaxBytes", number),
        ] {
            refuse_if!(
                (1..asked).contains(&limit),
                Status::new(
                    409,
                    format!("Exceeded {name} of {}", show(limit)),
                    because(
                        "the pull asks for more than the consumer allows",
                        "ask for less, or raise the limit"
                    )
                    .limit(option, limit as u64, asked as u64)
                )
            );
        }
        Ok(())
    }

    fn check_group(&self, consumer: &ConsumerConfig) -> Result<(), Status> {
        let problem = if self.group.is_empty() { "Priority Group missing" } else { "Invalid Priority Group" };
        consumer.check_has_group(&self.group).map_err(|refusal| bad_request(problem, refusal))
    }

    fn check_priority(&self, policy: PriorityPolicy) -> Result<(), Status> {
        let other_policy = |fix| because(&format!("the consumer's priority_policy is {policy}"), fix);
        refuse_if!(
            (self.min_pending != 0 || self.min_ack_pending != 0) && policy != PriorityPolicy::Overflow,
            bad_request(
                "Not a Overflow Priority consumer",
                other_policy("remove min_pending and min_ack_pending")
            )
        );
        refuse_if!(
            !self.id.is_empty() && policy != PriorityPolicy::PinnedClient,
            bad_request("Not a Pinned Client Priority consumer", other_policy("remove id"))
        );
        refuse_if!(
            !(0..=9).contains(&self.priority),
            bad_request(
                "Priority must be between 0 and 9",
                because("priority is out of range", "give 0 to 9")
            )
        );
        Ok(())
    }
}

fn malformed(refusal: Refusal) -> Status {
    bad_request(&refusal.description(), refusal)
}

fn bad_request(problem: &str, refusal: Refusal) -> Status {
    Status::new(400, format!("Bad Request - {problem}"), refusal)
}

fn because(cause: &str, fix: &str) -> Refusal {
    Refusal::new(Code::BadRequest).cause(cause).fix(fix)
}
