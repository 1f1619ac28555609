//! Fast batches, which are steered by the reply subject of each message.

use gannet_reason::{Code, Refusal};
use serde::Serialize;

/// The longest id of an atomic or a fast batch.
pub const MAX_BATCH_ID_BYTES: usize = 64;

const DEFAULT_FLOW: u16 = 10;

/// What a message does to its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FastOperation {
    /// 0: it is the first.
    Start,
    /// 1: it is a later one.
    Append,
    /// 2: it is the last, and may be the first too.
    Commit,
    /// 3: it ends the batch and is not stored.
    CommitWithout,
    /// 4: it asks for the latest ack and is not stored; `seq` is that of the last message sent.
    Ping,
}

/// A reply subject `<inbox>.<id>.<flow>.<ok or fail>.<seq>.<operation>.$FI`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastBatch<'a> {
    /// The batch. The caller refuses one above [`MAX_BATCH_ID_BYTES`], once the stream allows batches.
    pub id: &'a [u8],
    /// The most messages that the publisher wants between two acks; at least 1.
    pub flow: u16,
    /// The batch goes on after a lost or refused message.
    pub allows_gaps: bool,
    /// The position in the batch, from 1.
    pub seq: u64,
    /// What the message does.
    pub operation: FastOperation,
}

impl<'a> FastBatch<'a> {
    /// `None` for an ordinary reply subject; 10206 for a faulty one that ends in `.$FI`.
    #[inline]
    pub fn parse(reply: &'a [u8]) -> Result<Option<Self>, Refusal> {
        match reply.strip_suffix(b".$FI") {
            None => Ok(None),
            Some(tokens) => Self::from_tokens(tokens).map(Some).ok_or_else(|| {
                Refusal::new(Code::BatchPublishInvalidPattern)
                    .fix("use INBOX.ID.FLOW.ok|fail.SEQUENCE.OPERATION.$FI, and start at sequence 1")
            }),
        }
    }

    fn from_tokens(tokens: &'a [u8]) -> Option<Self> {
        let mut tokens = tokens.rsplit(|&byte| byte == b'.');
        let operation = number(tokens.next()?)?;
        let seq = number(tokens.next()?).filter(|&seq| seq < u64::MAX)?;
        let operation = match (operation, seq) {
            (0, 1) => FastOperation::Start,
            (1, 2..) => FastOperation::Append,
            (2, 1..) => FastOperation::Commit,
            (3, 2..) => FastOperation::CommitWithout,
            (4, 1..) => FastOperation::Ping,
            _ => return None,
        };
        let allows_gaps = match tokens.next()? {
            b"ok" => true,
            b"fail" => false,
            _ => return None,
        };
        let flow = match number(tokens.next()?) {
            None | Some(0) => DEFAULT_FLOW,
            Some(flow) => flow.try_into().unwrap_or(u16::MAX),
        };
        let (id, _inbox) = (tokens.next()?, tokens.next()?);
        Some(Self { id, flow, allows_gaps, seq, operation })
    }
}

fn number(token: &[u8]) -> Option<u64> {
    str::from_utf8(token).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

/// What the publisher of a fast batch hears before the final [`PublishAck`](crate::PublishAck).
/// Sequences are positions in the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FastReply<'a> {
    /// Everything up to `seq` is stored, and the next ack comes after `msgs` more.
    Ack { seq: u64, msgs: u16 },
    /// `seq` came where `last_seq` was expected.
    Gap { last_seq: u64, seq: u64 },
    /// The message `seq` was refused.
    Err { seq: u64, error: &'a Refusal },
}

impl FastReply<'_> {
    /// The JSON.
    pub fn payload(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a reply is a JSON object")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subject_is_read_from_its_end() {
        let batch =
            FastBatch { id: b"id", flow: 5, allows_gaps: true, seq: 1, operation: FastOperation::Start };
        assert_eq!(FastBatch::parse(b"a.b.id.5.ok.1.0.$FI"), Ok(Some(batch)));
        let ping =
            FastBatch { flow: 10, allows_gaps: false, seq: 7, operation: FastOperation::Ping, ..batch };
        assert_eq!(FastBatch::parse(b"a.id.x.fail.7.4.$FI"), Ok(Some(ping)));
        assert_eq!(FastBatch::parse(b"a.id.70000.ok.1.0.$FI"), Ok(Some(FastBatch { flow: 65535, ..batch })));
        assert_eq!(FastBatch::parse(b"a.id.5.ok.1.0.FI"), Ok(None));
    }

    #[test]
    fn an_operation_must_fit_its_position() {
        for end in ["ok.2.0", "ok.1.1", "ok.1.3", "ok.0.2", "ok.1.5", "ok.+1.0", "maybe.1.0", "ok.1"] {
            let refusal = FastBatch::parse(format!("a.id.5.{end}.$FI").as_bytes()).unwrap_err();
            assert_eq!(refusal.code(), Code::BatchPublishInvalidPattern, "{end}");
        }
        assert!(FastBatch::parse(b"id.5.ok.1.0.$FI").is_err());
    }
}
