//! The properties of MQTT 5.

use bytes::BufMut;

use super::PacketError::{self, Forbidden, Malformed};
use super::Reader;
use super::write::{put_binary, put_varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    PayloadFormat = 0x01,
    MessageExpiry = 0x02,
    ContentType = 0x03,
    ResponseTopic = 0x08,
    Correlation = 0x09,
    SubscriptionId = 0x0B,
    SessionExpiry = 0x11,
    AssignedClientId = 0x12,
    AuthenticationMethod = 0x15,
    AuthenticationData = 0x16,
    WantsProblems = 0x17,
    WillDelay = 0x18,
    WantsResponseTopic = 0x19,
    ResponseInformation = 0x1A,
    ServerReference = 0x1C,
    ReasonString = 0x1F,
    ReceiveMaximum = 0x21,
    TopicAliasMaximum = 0x22,
    TopicAlias = 0x23,
    MaximumQos = 0x24,
    User = 0x26,
    MaximumPacketSize = 0x27,
}

use Property::*;

/// What a client may put in each packet.
pub(super) const IN_CONNECT: &[Property] = &[
    SessionExpiry,
    AuthenticationMethod,
    AuthenticationData,
    WantsProblems,
    WantsResponseTopic,
    ReceiveMaximum,
    TopicAliasMaximum,
    User,
    MaximumPacketSize,
];
pub(super) const IN_WILL: &[Property] =
    &[PayloadFormat, MessageExpiry, ContentType, ResponseTopic, Correlation, WillDelay, User];
pub(super) const IN_PUBLISH: &[Property] =
    &[PayloadFormat, MessageExpiry, ContentType, ResponseTopic, Correlation, TopicAlias, User];
pub(super) const IN_ACK: &[Property] = &[ReasonString, User];
pub(super) const IN_SUBSCRIBE: &[Property] = &[SubscriptionId, User];
pub(super) const IN_UNSUBSCRIBE: &[Property] = &[User];
pub(super) const IN_DISCONNECT: &[Property] = &[SessionExpiry, ServerReference, ReasonString, User];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    Text(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// How a property's value is written.
enum Shape {
    Flag,
    Short,
    Long,
    Varint,
    Text,
    Binary,
    Pair,
}

impl Property {
    fn shape(self) -> Shape {
        match self {
            PayloadFormat | WantsProblems | WantsResponseTopic | MaximumQos => Shape::Flag,
            ReceiveMaximum | TopicAliasMaximum | TopicAlias => Shape::Short,
            MessageExpiry | SessionExpiry | WillDelay | MaximumPacketSize => Shape::Long,
            SubscriptionId => Shape::Varint,
            Correlation | AuthenticationData => Shape::Binary,
            User => Shape::Pair,
            ContentType | ResponseTopic | AssignedClientId | AuthenticationMethod | ResponseInformation
            | ServerReference | ReasonString => Shape::Text,
        }
    }
}

/// A packet's properties, which have been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a> {
    bytes: &'a [u8],
    allowed: &'static [Property],
}

fn read_one<'a>(reader: &mut Reader<'a>, allowed: &[Property]) -> Result<(Property, Value<'a>), PacketError> {
    let id = reader.byte()?;
    let property = *allowed.iter().find(|&&property| property as u8 == id).ok_or(match id {
        0x0B => Forbidden("a subscription id is in a packet other than SUBSCRIBE"),
        _ => Malformed("a property is unknown, or not one of this packet's"),
    })?;
    let value = match property.shape() {
        Shape::Flag => match reader.byte()? {
            flag @ (0 | 1) => Value::Number(flag.into()),
            _ => return Err(Forbidden("a property that is 0 or 1 is neither")),
        },
        Shape::Short => Value::Number(reader.short()?.into()),
        Shape::Long => Value::Number(reader.long()?),
        Shape::Varint => Value::Number(reader.varint()?),
        Shape::Text => Value::Text(reader.text()?),
        Shape::Binary => Value::Binary(reader.binary()?),
        Shape::Pair => Value::Pair(reader.text()?, reader.text()?),
    };
    Ok((property, value))
}

impl<'a> Properties<'a> {
    #[inline]
    pub(super) fn read(reader: &mut Reader<'a>, allowed: &'static [Property]) -> Result<Self, PacketError> {
        let length = reader.varint()?;
        let bytes = reader.take(length as usize)?;
        let (mut rest, mut seen) = (Reader(bytes), 0_u64);
        while !rest.0.is_empty() {
            match read_one(&mut rest, allowed)? {
                (User, _) => {}
                (SubscriptionId | ReceiveMaximum | MaximumPacketSize, Value::Number(0)) => {
                    return Err(Forbidden("a subscription id, receive maximum or maximum packet size is 0"));
                }
                (property, _) if seen >> property as u8 & 1 == 1 => {
                    return Err(Forbidden("a property is given twice"));
                }
                (property, _) => seen |= 1 << property as u8,
            }
        }
        Ok(Self { bytes, allowed })
    }

    pub fn iter(self) -> impl Iterator<Item = (Property, Value<'a>)> {
        let mut rest = Reader(self.bytes);
        std::iter::from_fn(move || read_one(&mut rest, self.allowed).ok())
    }

    pub(crate) fn get(self, wanted: Property) -> Option<Value<'a>> {
        self.iter().find_map(|(property, value)| (property == wanted).then_some(value))
    }

    #[inline]
    pub(crate) fn number(self, wanted: Property) -> Option<u32> {
        if let Value::Number(number) = self.get(wanted)? { Some(number) } else { None }
    }
}

/// Properties that are being written.
#[derive(Default)]
pub struct PropertyList(pub Vec<u8>);

impl PropertyList {
    /// The value fits the property, and its strings fit 16 bits of length.
    pub fn add(&mut self, property: Property, value: Value<'_>) {
        let out = &mut self.0;
        out.push(property as u8);
        match (value, property.shape()) {
            (Value::Number(number), Shape::Flag) => out.push(number as u8),
            (Value::Number(number), Shape::Short) => out.put_u16(number as u16),
            (Value::Number(number), Shape::Varint) => put_varint(out, number as usize),
            (Value::Number(number), _) => out.put_u32(number),
            (Value::Text(text), _) => put_binary(out, text.as_bytes()),
            (Value::Binary(bytes), _) => put_binary(out, bytes),
            (Value::Pair(name, value), _) => {
                [name, value].iter().for_each(|text| put_binary(out, text.as_bytes()))
            }
        }
    }
}
