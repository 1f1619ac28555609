//! Why a consumer is stuck.

use std::time::Duration;

use gannet_jetstream::checkup::{Checkup, ConsumerVitals, Reading, StreamVitals};

use super::finding::{counted, nats, span};
use super::{Finding, Kind};

/// Fewer may be one failure that is being retried.
const FUTILE_DELIVERIES: u64 = 3;

pub(super) fn examine(checkup: &Checkup, window: Duration, found: &mut Vec<Finding>) {
    // A device that is away has a queue by design.
    for stream in checkup.streams.iter().filter(|stream| !stream.name.starts_with("$MQTT_")) {
        found.extend(stream.consumers.iter().filter_map(|consumer| {
            let (cause, fix) = obstacle(stream, consumer, window)?;
            let about = format_args!("consumer {} > {} > {}", stream.account, stream.name, consumer.name);
            Some(Kind::StuckConsumer.warning(about, cause, fix))
        }));
    }
}

/// The cause and the fix.
fn obstacle(stream: &StreamVitals, consumer: &ConsumerVitals, window: Duration) -> Option<(String, String)> {
    let ConsumerVitals { backlog, unacked, idle_for, ack_wait, .. } = *consumer;
    let command = |verb, flags: &str| nats(verb, &[&stream.name, &consumer.name], flags);
    let edit = |flags: &str| command("consumer edit", flags);
    if backlog + unacked == 0 {
        let filters = &consumer.futile_filters;
        return (!filters.is_empty()).then(|| {
            (
                format!(
                    "its filters {filters:?} match none of the stream's subjects, so it will get nothing"
                ),
                format!("correct them with {}, or add the subject to the stream", edit("--filter SUBJECT")),
            )
        });
    }
    let waiting = format!("{} undelivered and {unacked} unacknowledged", counted(backlog, "message"));
    if let Some(until) = consumer.paused_until {
        let until = jiff::Timestamp::from_second(until.0 / gannet_schema::SECOND).unwrap_or_default();
        return Some((
            format!("it is paused until {until}, with {waiting}"),
            format!("run {}", command("consumer resume", "")),
        ));
    }
    let is_neglected = idle_for >= window && (backlog > 0 || idle_for >= ack_wait);
    let or_remove = || format!("if it is not needed any more, run {}", command("consumer rm", ""));
    match &consumer.reading {
        Reading::Pushed { subject, is_bound: false, .. } if is_neglected => {
            let cause =
                format!("nobody has subscribed to {subject:?} for {}, with {waiting}", span(idle_for));
            return Some((
                cause,
                format!("start its subscriber, in its deliver_group if it has one; {}", or_remove()),
            ));
        }
        Reading::Pushed { awaits_flow_control: true, .. } if is_neglected => {
            let cause = format!(
                "its subscriber has not answered flow control for {}, with {waiting}",
                span(idle_for)
            );
            return Some((
                cause,
                "have the subscriber reply to `100 FlowControl Request`, or restart it".to_owned(),
            ));
        }
        Reading::Pulled { waiting: 0 } if is_neglected => {
            let cause = format!("nobody has pulled from it for {}, with {waiting}", span(idle_for));
            return Some((cause, format!("start its reader; {}", or_remove())));
        }
        _ => {}
    }
    let (seq, deliveries, delivered_ago) =
        consumer.oldest_unacked.filter(|_| consumer.unanswered_for >= window)?;
    let silence = format!("no ack has come for {}", span(consumer.unanswered_for));
    let at_limit = consumer.max_ack_pending.filter(|&most| unacked >= most && backlog > 0);
    match at_limit {
        Some(most) if deliveries >= FUTILE_DELIVERIES || delivered_ago >= window => Some((
            format!(
                "it has reached its max_ack_pending of {most}, and {silence}; the first is message {seq}, and {backlog} more wait"
            ),
            format!(
                "have its reader acknowledge what it gets, or run {}",
                edit(&format!("--max-pending {}", most.saturating_mul(2)))
            ),
        )),
        None if deliveries >= FUTILE_DELIVERIES => {
            // A backoff overrides ack_wait, and max_deliver may not be less than its steps.
            let (wait, first) = match consumer.backoff_steps {
                0 => ("its ack_wait is", ""),
                _ => ("its backoff starts at", "--backoff none "),
            };
            Some((
                format!(
                    "message {seq} has been delivered {deliveries} times, and {silence}; {wait} {}",
                    span(ack_wait)
                ),
                format!(
                    "have its reader acknowledge or terminate it; give a slow one more time with {}, or give up with {}",
                    edit(&format!("{first}--wait DURATION")),
                    edit(&format!("{first}--max-deliver COUNT"))
                ),
            ))
        }
        _ => None,
    }
}
