//! Reads what clients send. Nothing is allocated for a length that a packet only declares.

use super::PacketError::{self, Forbidden, Malformed};
use super::properties::{self, Property};
use super::{Ack, Connect, Options, Packet, Properties, Publish, Qos, Reader, Retained, Version, Wish};

/// A packet's fixed header.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    first: u8,
    header_length: usize,
    /// Of the whole packet.
    pub length: usize,
}

impl Frame {
    /// `None` if the input ends before the header does.
    #[inline]
    pub fn read(input: &[u8]) -> Result<Option<Self>, PacketError> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        let mut reader = Reader(rest);
        Ok(reader.partial_varint()?.map(|remaining| {
            let header_length = input.len() - reader.0.len();
            Self { first, header_length, length: header_length + remaining as usize }
        }))
    }

    /// `None` if the input ends before the packet does.
    #[inline]
    pub fn body(self, input: &[u8]) -> Option<&[u8]> {
        input.get(self.header_length..self.length)
    }

    pub fn is_connect(self) -> bool {
        self.first == 0x10
    }
}

#[inline]
fn properties_of<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    allowed: &'static [Property],
) -> Result<Properties<'a>, PacketError> {
    if version == Version::V5 { Properties::read(reader, allowed) } else { Ok(Properties::default()) }
}

/// The reason code and the properties at the end of a packet, of which MQTT 5 lets either be left out.
#[inline]
fn outcome_of<'a>(
    mut reader: Reader<'a>,
    version: Version,
    allowed: &'static [Property],
) -> Result<(u8, Properties<'a>), PacketError> {
    let is_given = |reader: &Reader<'_>| version == Version::V5 && !reader.0.is_empty();
    let code = if is_given(&reader) { reader.byte()? } else { 0 };
    let properties =
        if is_given(&reader) { Properties::read(&mut reader, allowed)? } else { Default::default() };
    reader.finish().map(|()| (code, properties))
}

/// Reads any packet but the first.
#[inline]
pub fn parse(frame: Frame, body: &[u8], version: Version) -> Result<Packet<'_>, PacketError> {
    let mut reader = Reader(body);
    let kind = match frame.first {
        0x30..=0x3f => return publish(frame.first, reader, version).map(Packet::Publish),
        0x40 => Ack::Puback,
        0x50 => Ack::Pubrec,
        0x62 => Ack::Pubrel,
        0x70 => Ack::Pubcomp,
        first => return seldom(first, reader, version),
    };
    let id = reader.packet_id()?;
    let (code, _) = outcome_of(reader, version, properties::IN_ACK)?;
    Ok(Packet::Ack { kind, id, is_refusal: code >= 0x80 })
}

#[inline]
fn publish(first: u8, mut reader: Reader<'_>, version: Version) -> Result<Publish<'_>, PacketError> {
    let (qos, topic) = (Qos::try_from(first >> 1 & 3)?, reader.text()?);
    let id = match qos {
        Qos::AtMostOnce if first & 8 != 0 => return Err(Malformed("a PUBLISH at QoS 0 has the DUP flag")),
        Qos::AtMostOnce => 0,
        _ => reader.packet_id()?,
    };
    let properties = properties_of(&mut reader, version, properties::IN_PUBLISH)?;
    Ok(Publish { topic, id, qos, retain: first & 1 != 0, properties, payload: reader.0 })
}

fn seldom(first: u8, mut reader: Reader<'_>, version: Version) -> Result<Packet<'_>, PacketError> {
    const WITH_WILL: u8 = 0x04;
    match first {
        0x82 => {
            let id = reader.packet_id()?;
            let properties = properties_of(&mut reader, version, properties::IN_SUBSCRIBE)?;
            let subscription_id = properties.number(Property::SubscriptionId);
            let one = |reader: &mut Reader<'_>| wish(reader.byte()?, subscription_id, version);
            let filters = one_or_more(reader, |reader| Ok((reader.text()?, one(reader)?)))?;
            Ok(Packet::Subscribe { id, filters })
        }
        0xa2 => {
            let id = reader.packet_id()?;
            properties_of(&mut reader, version, properties::IN_UNSUBSCRIBE)?;
            Ok(Packet::Unsubscribe { id, filters: one_or_more(reader, Reader::text)? })
        }
        0xc0 => reader.finish().map(|()| Packet::Ping),
        0xe0 => {
            let (code, properties) = outcome_of(reader, version, properties::IN_DISCONNECT)?;
            let session_expiry = properties.number(Property::SessionExpiry);
            Ok(Packet::Disconnect { keeps_will: code == WITH_WILL || code >= 0x80, session_expiry })
        }
        0x10 => Err(Forbidden("a second CONNECT")),
        0x20 | 0x90 | 0xb0 | 0xd0 => Err(Forbidden("a packet that only servers send")),
        0xf0 if version == Version::V5 => Err(Forbidden("AUTH without an authentication method")),
        _ => Err(Malformed("the packet's type is unknown, or its flags are wrong")),
    }
}

fn one_or_more<'a, T>(
    mut reader: Reader<'a>,
    read: impl Fn(&mut Reader<'a>) -> Result<T, PacketError>,
) -> Result<Vec<T>, PacketError> {
    let mut all = Vec::new();
    while !reader.0.is_empty() {
        all.push(read(&mut reader)?);
    }
    if all.is_empty() { Err(Forbidden("the packet has no topic filter")) } else { Ok(all) }
}

fn wish(bits: u8, id: Option<u32>, version: Version) -> Result<Wish, PacketError> {
    if bits & if version == Version::V5 { 0xc0 } else { 0xfc } != 0 {
        return Err(Malformed("a subscription has reserved bits set"));
    }
    let retained = match bits >> 4 {
        0 => Retained::Always,
        1 => Retained::IfNew,
        2 => Retained::Never,
        _ => return Err(Forbidden("a subscription's retain handling is 3")),
    };
    let qos = Qos::try_from(bits & 3)?;
    let options =
        Options { qos, no_local: bits & 4 != 0, keeps_retain: bits & 8 != 0, id, keeps_queue: false };
    Ok(Wish { options, retained })
}

/// Reads the body of CONNECT. The version is given as soon as it is known, since a refusal must speak it.
pub fn parse_connect<'a>(body: &'a [u8], version: &mut Option<Version>) -> Result<Connect<'a>, PacketError> {
    let mut reader = Reader(body);
    let version = *version.insert(match (reader.binary()?, reader.byte()?) {
        (b"MQTT", 4) => Version::V3,
        (b"MQTT", 5) => Version::V5,
        (b"MQTT" | b"MQIsdp", level) => return Err(PacketError::Level(level)),
        _ => return Err(Malformed("the protocol's name is not MQTT")),
    });
    let (flags, keep_alive) = (reader.byte()?, reader.short()?);
    let [reserved, clean_start, has_will, _, _, retain, has_password, has_user] =
        std::array::from_fn(|bit| flags >> bit & 1 != 0);
    let qos = Qos::try_from(flags >> 3 & 3)?;
    if reserved || (!has_will && (retain || qos != Qos::AtMostOnce)) {
        return Err(Malformed("CONNECT has the reserved flag, or a will's flags without a will"));
    }
    if has_password && !has_user && version == Version::V3 {
        return Err(Malformed("CONNECT has a password without a user name"));
    }
    let properties = properties_of(&mut reader, version, properties::IN_CONNECT)?;
    let client_id = reader.text()?;
    let mut will = None;
    if has_will {
        let properties = properties_of(&mut reader, version, properties::IN_WILL)?;
        will = Some(Publish {
            id: 0,
            qos,
            retain,
            properties,
            topic: reader.text()?,
            payload: reader.binary()?,
        });
    }
    let user = if has_user { reader.text().or(Err(PacketError::UserName))? } else { "" };
    let password = if has_password { reader.binary()? } else { b"" };
    reader.finish()?;
    Ok(Connect { client_id, clean_start, keep_alive, properties, will, user, password })
}
