//! The exchanges that carry a stream's backup.

use serde_json::Value;

use crate::RawClient;

impl RawClient {
    /// Takes and acknowledges a snapshot's chunks, which come on this subscription.
    #[track_caller]
    pub fn download(&mut self, sid: &str) -> Vec<Vec<u8>> {
        let mut chunks = Vec::new();
        loop {
            let chunk = self.next_message_on(sid);
            if chunk.payload.is_empty() {
                // nats-server gives no status after a snapshot of one chunk.
                assert!(matches!(chunk.status(), None | Some("204")), "{chunk:?}");
                return chunks;
            }
            chunk.reply.inspect(|reply| self.publish(reply, ""));
            chunks.push(chunk.payload);
        }
    }

    /// Sends chunks to the restore that `opened` is the reply of. Gives the first refusal, or the final reply.
    #[track_caller]
    pub fn upload(&mut self, opened: Value, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Value {
        let Some(subject) = opened["deliver_subject"].as_str() else { return opened };
        for chunk in chunks {
            let answer = self.request(subject, chunk);
            assert_eq!(answer.status(), None);
            if !answer.payload.is_empty() {
                return answer.json();
            }
        }
        self.request(subject, "").json()
    }
}
