//! The subjects on which servers and JetStream take each other's word.

use gannet_subject::tokens;

use crate::account::service::REPLY_PREFIX;

/// A consumer's message is acknowledged through an import of this, by whoever reads the numbers in it.
pub(crate) const ACK_PREFIX: &[u8] = b"$JS.ACK.";

/// Whether only servers, and the account's own responders, have business on the subject.
pub(crate) fn is_closed_to_importers(subject: &[u8]) -> bool {
    subject.starts_with(REPLY_PREFIX) || is_between_servers(subject)
}

pub(crate) fn is_between_servers(subject: &[u8]) -> bool {
    [&b"$NRG."[..], b"_GR_.", b"$GR."].iter().any(|prefix| subject.starts_with(prefix))
}

/// Whether a message to the subject is an order to JetStream, or poses as its word.
pub(crate) fn is_jetstreams(subject: &[u8]) -> bool {
    let Some(rest) = subject.strip_prefix(b"$JS.") else { return false };
    let mut tokens = tokens(rest);
    matches!(tokens.next(), Some(b"API" | b"ACK" | b"FC" | b"SNAPSHOT" | b"EVENT"))
        || tokens.next() == Some(b"API")
}

/// JetStream asks for answers on these. No response goes to any other subject of its.
pub(crate) fn is_answer_to_jetstream(subject: &[u8]) -> bool {
    [ACK_PREFIX, b"$JS.FC.", b"$JS.SNAPSHOT.ACK."].iter().any(|prefix| subject.starts_with(prefix))
}

/// An answer to such a subject would have JetStream act with the responder's rights.
pub(crate) fn is_order_to_jetstream(reply: &[u8]) -> bool {
    is_jetstreams(reply) && !is_answer_to_jetstream(reply)
}
