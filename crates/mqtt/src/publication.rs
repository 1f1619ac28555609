//! A PUBLISH or a will, as a NATS message.

use gannet_router::Account;
use gannet_wire::Message;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Shown};
use crate::headers::Block;
use crate::packet::{Property, Publish, Value};
use crate::session::Key;

use crate::topic;

/// The subjects of the streams that hold MQTT's own state.
pub(crate) const INTERNAL: &str = "$MQTT.";

/// The buffers that a message is converted in.
#[derive(Default)]
pub(crate) struct Converter {
    subject: Vec<u8>,
    mapped: Vec<u8>,
    reply: Vec<u8>,
    headers: Vec<u8>,
}

impl Converter {
    /// `origin` is the session, if it has a subscription that does not want its messages. The subject is
    /// empty if a mapping drops the message.
    #[inline]
    pub fn convert<'a>(
        &'a mut self,
        publish: &Publish<'a>,
        account: &Account,
        origin: Option<Key>,
    ) -> Result<Message<'a>, Fault> {
        let bad_topic = |topic: &str, error| Fault::Topic(Shown::new(topic), error);
        topic::to_subject(publish.topic, &mut self.subject)
            .map_err(|error| bad_topic(publish.topic, error))?;
        let subject = account.map_subject(&self.subject, &mut self.mapped).unwrap_or(&self.subject);
        if subject.starts_with(INTERNAL.as_bytes()) || !account.takes_from_clients(subject, b"") {
            return Err(Fault::ReservedTopic(Shown::new(publish.topic)));
        }
        self.reply.clear();
        if let Some(Value::Text(response)) = publish.properties.get(Property::ResponseTopic) {
            topic::to_subject(response, &mut self.reply).map_err(|error| bad_topic(response, error))?;
            if self.reply.starts_with(INTERNAL.as_bytes())
                || !account.takes_from_clients(subject, &self.reply)
            {
                self.reply.clear();
            }
        }
        let mut block = Block::new(&mut self.headers);
        block.add("Pub", &[b'0' + publish.qos as u8]);
        if publish.retain {
            block.add("Retain", b"true");
        }
        if let Some(key) = origin {
            block.add("Origin", key.as_str().as_bytes());
        }
        block.add_properties(publish.properties).finish();
        Ok(Message { subject, reply: &self.reply, headers: &self.headers, payload: publish.payload })
    }
}

/// A message that is kept in memory, or in a session's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    subject: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reply: String,
    headers: String,
    #[serde(with = "as_base64")]
    payload: Vec<u8>,
}

impl Kept {
    pub fn new(message: Message<'_>) -> Self {
        let [subject, reply, headers] = [message.subject, message.reply, message.headers]
            .map(|text| String::from_utf8_lossy(text).into());
        Self { subject, reply, headers, payload: message.payload.into() }
    }

    pub fn message(&self) -> Message<'_> {
        let [subject, reply, headers] = [&self.subject, &self.reply, &self.headers].map(String::as_bytes);
        Message { subject, reply, headers, payload: &self.payload }
    }

    pub fn size(&self) -> usize {
        self.subject.len() + self.reply.len() + self.headers.len() + self.payload.len()
    }
}

/// Bytes as Go writes them in JSON.
pub(crate) mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text.unwrap_or_default()).map_err(de::Error::custom)
    }
}
