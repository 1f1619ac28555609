//! Counters: a message's increment is stored as its subject's new total.

use std::collections::BTreeMap;

use gannet_reason::{Code, Refusal};
use gannet_schema::StreamConfig;
use gannet_store::SubjectIndex;
use gannet_wire::Message;
use num_bigint::BigInt;
use serde::Deserialize;

use super::Verdict;
use super::checks::text;
use crate::Stream;
use crate::headers::{Block, Directives, Provenance};
use crate::leader::Leader;

/// Reading a number takes time by the square of its length, and no header is longer than this.
const MOST_DIGITS: usize = 1 << 16;

#[derive(Clone, Default)]
pub(super) struct Counter {
    pub value: BigInt,
    /// Each source's share, by stream and subject.
    sources: BTreeMap<String, BTreeMap<String, String>>,
}

/// The message that a counter's increment becomes.
pub(super) struct Counted {
    pub counter: Counter,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

fn integer(digits: &[u8]) -> Option<BigInt> {
    // The library would also take underscores.
    (digits.len() <= MOST_DIGITS && !digits.contains(&b'_')).then(|| BigInt::parse_bytes(digits, 10))?
}

fn broken(cause: &str) -> Refusal {
    Refusal::new(Code::MessageCounterBroken).cause(cause)
}

fn total_in(payload: &[u8]) -> Result<BigInt, Refusal> {
    #[derive(Deserialize)]
    struct Total {
        val: String,
    }
    let total = serde_json::from_slice(payload).ok().and_then(|Total { val }| integer(val.as_bytes()));
    total.ok_or_else(|| broken("a message of the counter holds no total"))
}

pub(super) fn check_increment(
    config: &StreamConfig,
    message: Message<'_>,
    directives: &Directives<'_>,
) -> Result<(), Refusal> {
    let invalid = |cause: String| Err(Refusal::new(Code::MessageIncrInvalid).cause(cause));
    if directives.increment.is_empty() {
        Ok(())
    } else if integer(directives.increment).is_none() {
        invalid(format!("Nats-Incr is '{}', which is no integer", text(directives.increment)))
    } else if !config.allow_msg_counter {
        Err(Code::MessageIncrDisabled.into())
    } else if !message.payload.is_empty() {
        Err(Code::MessageIncrPayload.into())
    } else if directives.has_expectations() || !directives.rollup.is_empty() {
        invalid("an increment cannot have Nats-Expected or Nats-Rollup headers".to_owned())
    } else {
        Ok(())
    }
}

impl Leader {
    fn counter(&self, stream: &mut Stream, subject: &[u8]) -> Result<Counter, Verdict> {
        if let Some(counter) = self.ahead.counter(subject) {
            return Ok(counter.clone());
        }
        let Some(id) = stream.log.subjects().find(subject) else { return Ok(Counter::default()) };
        let Some(seq) = stream.log.last_seq_of(id)? else { return Ok(Counter::default()) };
        let last = stream.log.read(seq, 0)?.ok_or_else(|| broken("the counter's last message is damaged"))?;
        let sources = match Directives::read(last.headers).counter_sources {
            b"" => BTreeMap::new(),
            json => serde_json::from_slice(json)
                .map_err(|_| broken("the counter's Nats-Counter-Sources cannot be read"))?,
        };
        Ok(Counter { value: total_in(last.payload)?, sources })
    }

    pub(super) fn count(
        &self,
        stream: &mut Stream,
        message: Message<'_>,
        directives: &Directives<'_>,
    ) -> Result<Counted, Verdict> {
        let mut increment =
            integer(directives.increment).ok_or_else(|| Refusal::new(Code::MessageIncrMissing))?;
        let (mut counter, mut headers) = (self.counter(stream, message.subject)?, Vec::new());
        if let Some(provenance) = Provenance::parse(directives.source) {
            // The difference of totals, so that a message that the source has lost is still counted.
            let total = total_in(message.payload)?;
            let subject =
                provenance.subject.map_or_else(|| text(message.subject).into_owned(), str::to_owned);
            let before = counter
                .sources
                .entry(provenance.stream.to_owned())
                .or_default()
                .insert(subject, total.to_string());
            increment = total - before.and_then(|before| integer(before.as_bytes())).unwrap_or_default();
        }
        let mut block = Block::without(message.headers, &["Nats-Counter-Sources:"], &mut headers);
        if !directives.source.is_empty() {
            block = block.replacing("Nats-Incr", increment.to_string().as_bytes());
        }
        if !counter.sources.is_empty() {
            block = block.with_text("Nats-Counter-Sources", serde_json::json!(counter.sources));
        }
        block.finish();
        counter.value += increment;
        let payload = format!(r#"{{"val":"{}"}}"#, counter.value).into_bytes();
        Ok(Counted { counter, headers, payload })
    }
}
