//! The forms in which a retained message is stored.

use gannet_wire::Message;
use serde::Deserialize;

use crate::headers::Block;
use crate::packet::Qos;
use crate::publication::as_base64;
use crate::topic;

/// Starts the headers of a retained message as nats-server does. The payload follows as it is.
pub(crate) fn start_headers<'a>(buffer: &'a mut Vec<u8>, message: Message<'_>, qos: Qos) -> Block<'a> {
    let (mut block, mut topic) = (Block::new(buffer), Vec::new());
    topic::to_topic(message.subject, &mut topic);
    let flags = [b'-', b'0' + ((qos as u8) << 1 | 1)];
    block.add_escaped("RTopic", &topic).add("RFlags", &flags[usize::from(!message.payload.is_empty())..]);
    block
}

/// The JSON of older nats-servers, which newer ones have left in place under each topic's subject.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Legacy {
    subject: String,
    topic: String,
    #[serde(with = "as_base64")]
    pub msg: Vec<u8>,
    flags: u8,
}

impl Legacy {
    pub fn decode(json: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(json).map_err(|error| error.to_string().escape_debug().to_string())
    }

    pub fn qos(&self) -> Qos {
        Qos::try_from(self.flags >> 1 & 3).unwrap_or(Qos::ExactlyOnce)
    }

    /// The one that it names, which a mapping may have chosen, or else its topic's.
    pub fn subject(&self) -> Result<Vec<u8>, String> {
        let mut subject = self.subject.clone().into_bytes();
        if !gannet_subject::is_valid_subject(&subject) {
            topic::to_subject(&self.topic, &mut subject)
                .map_err(|error| format!("it has no subject, and as to its topic, {error}"))?;
        }
        let fits = subject.len() < usize::from(u16::MAX) - crate::stores::Store::Retained.prefix().len();
        if fits { Ok(subject) } else { Err("its subject is too long for a stream".to_owned()) }
    }
}
