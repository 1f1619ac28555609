//! Writes the server's packets.

use bytes::BufMut;

use super::{Ack, Property, PropertyList, Qos, Reason, Value, Version};

/// The most that a fixed header can declare.
const LONGEST_BODY: usize = (1 << 28) - 1;

#[inline]
pub(super) fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn varint_length(number: usize) -> usize {
    number.max(1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.extend_from_slice(bytes);
}

/// How a message goes to one client.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flags {
    pub qos: Qos,
    pub retain: bool,
    pub is_resent: bool,
    /// Unused at QoS 0.
    pub id: u16,
}

/// Gathers packets for one client, within what it has said that it takes.
pub(crate) struct Writer {
    pub bytes: Vec<u8>,
    pub version: Version,
    pub largest_packet: usize,
    /// Whether acknowledgements may carry a reason string.
    pub wants_problems: bool,
}

impl Writer {
    pub fn new(version: Version) -> Self {
        Self { bytes: Vec::new(), version, largest_packet: usize::MAX, wants_problems: true }
    }

    /// Writes a packet whose properties stand between two other parts. False if it is too large.
    #[inline]
    fn packet(&mut self, first: u8, before: &[&[u8]], properties: &[u8], after: &[u8]) -> bool {
        let has_properties = self.version == Version::V5;
        let length = before.iter().map(|part| part.len()).sum::<usize>()
            + if has_properties { varint_length(properties.len()) + properties.len() } else { 0 }
            + after.len();
        if length > LONGEST_BODY || 1 + varint_length(length) + length > self.largest_packet {
            return false;
        }
        self.bytes.push(first);
        put_varint(&mut self.bytes, length);
        before.iter().for_each(|part| self.bytes.extend_from_slice(part));
        if has_properties {
            put_varint(&mut self.bytes, properties.len());
            self.bytes.extend_from_slice(properties);
        }
        self.bytes.extend_from_slice(after);
        true
    }

    /// The reason string is left out where it does not fit.
    fn explained(&mut self, first: u8, before: &[&[u8]], why: &str, after: &[u8]) {
        let mut properties = PropertyList::default();
        if !why.is_empty() {
            properties.add(Property::ReasonString, Value::Text(&why[..why.floor_char_boundary(1024)]));
        }
        _ = self.packet(first, before, &properties.0, after) || self.packet(first, before, b"", after);
    }

    /// False if it is larger than the client takes.
    #[inline]
    pub fn publish(&mut self, topic: &[u8], flags: Flags, properties: &[u8], payload: &[u8]) -> bool {
        let Ok(topic_length) = u16::try_from(topic.len()) else { return false };
        let first = 0x30 | u8::from(flags.is_resent) << 3 | (flags.qos as u8) << 1 | u8::from(flags.retain);
        let id = flags.id.to_be_bytes();
        let id = if flags.qos == Qos::AtMostOnce { &[][..] } else { &id };
        self.packet(first, &[&topic_length.to_be_bytes(), topic, id], properties, payload)
    }

    #[inline]
    pub fn ack(&mut self, kind: Ack, id: u16) {
        let [high, low] = id.to_be_bytes();
        self.bytes.extend_from_slice(&[kind as u8, 2, high, low]);
    }

    /// MQTT 3.1.1 has no way to say no, and gets a plain acknowledgement.
    pub fn refuse(&mut self, kind: Ack, id: u16, reason: Reason, why: &str) {
        let why = if self.wants_problems { why } else { "" };
        match self.version {
            Version::V3 => self.ack(kind, id),
            Version::V5 => self.explained(kind as u8, &[&id.to_be_bytes(), &[reason as u8]], why, b""),
        }
    }

    pub fn suback(&mut self, id: u16, outcomes: &[Result<Qos, Reason>], why: &str) {
        let failure = |reason| if self.version == Version::V5 { reason as u8 } else { 0x80 };
        let codes: Vec<u8> = outcomes.iter().map(|outcome| outcome.map_or_else(failure, u8::from)).collect();
        self.explained(0x90, &[&id.to_be_bytes()], if self.wants_problems { why } else { "" }, &codes);
    }

    pub fn unsuback(&mut self, id: u16, outcomes: &[Reason]) {
        let codes = outcomes.iter().filter(|_| self.version == Version::V5).map(|&reason| reason as u8);
        self.packet(0xb0, &[&id.to_be_bytes()], b"", &codes.collect::<Vec<_>>());
    }

    pub fn pingresp(&mut self) {
        self.bytes.extend_from_slice(&[0xd0, 0]);
    }

    pub fn connack(&mut self, session_present: bool, properties: &PropertyList) {
        // Without a CONNACK the client would have nothing at all.
        let largest = std::mem::replace(&mut self.largest_packet, usize::MAX);
        self.packet(0x20, &[&[session_present.into(), 0]], &properties.0, b"");
        self.largest_packet = largest;
    }

    pub fn refuse_connect(&mut self, reason: Reason, why: &str) {
        let code = match (self.version, reason) {
            (Version::V5, _) => reason as u8,
            (_, Reason::UnsupportedVersion) => 1,
            (_, Reason::InvalidClientId) => 2,
            (_, Reason::ServerUnavailable | Reason::QuotaExceeded | Reason::ShuttingDown) => 3,
            (_, Reason::BadUserName) => 4,
            (_, Reason::NotAuthorized) => 5,
            // Not in the specification, but nats-server's.
            (_, Reason::QosNotSupported) => 0x10,
            _ => return,
        };
        self.explained(0x20, &[&[0, code]], why, b"");
    }

    pub fn disconnect(&mut self, reason: Reason, why: &str) {
        if self.version == Version::V5 {
            self.explained(0xe0, &[&[reason as u8]], why, b"");
        }
    }
}
