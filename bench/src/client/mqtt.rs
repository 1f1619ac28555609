//! MQTT 3.1.1.

use anyhow::{Context, Result, bail, ensure};

use super::payload;
use super::subjects::Subjects;
use super::wire::Wire;

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const DISCONNECT: u8 = 0xe0;

// Flags of PUBLISH.
pub const RETAIN: u8 = 1;
pub const QOS_1: u8 = 2;

#[derive(Clone, Copy)]
pub enum Session {
    Persistent = 0,
    Clean = 2,
}

pub struct Packet<'a> {
    /// The type and its flags.
    pub first: u8,
    body: &'a [u8],
}

pub struct Publication<'a> {
    pub topic: &'a [u8],
    pub id: u16,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The packet identifier of an acknowledgement.
    pub fn id(&self) -> Result<u16> {
        Ok(u16::from_be_bytes(self.body.try_into().context("a malformed acknowledgement")?))
    }

    pub fn is_suback(&self, qos: u8) -> bool {
        self.first == SUBACK && self.body == [0, 1, qos]
    }

    /// Fails unless this is a PUBLISH with just these flags.
    #[inline]
    pub fn publication(&self, flags: u8) -> Result<Publication<'a>> {
        ensure!(self.first == PUBLISH | flags, "packet {:#x} came, not {:#x}", self.first, PUBLISH | flags);
        let parts = || {
            let (length, rest) = self.body.split_first_chunk()?;
            let (topic, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
            let (id, payload) =
                if flags & !RETAIN == 0 { (&[0; 2], rest) } else { rest.split_first_chunk()? };
            Some(Publication { topic, id: u16::from_be_bytes(*id), payload })
        };
        parts().context("a malformed PUBLISH")
    }
}

/// The first packet of `input` and its whole length, if it is all there.
#[inline]
fn parse(input: &[u8]) -> Option<(Packet<'_>, usize)> {
    let mut length = 0;
    for (index, byte) in input.iter().skip(1).take(4).enumerate() {
        length |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            let end = index + 2 + length;
            return Some((Packet { first: input[0], body: input.get(index + 2..end)? }, end));
        }
    }
    None
}

/// Hands each packet that has arrived to `handle`, with the wire's output buffer.
#[inline]
pub fn packets(wire: &mut Wire, mut handle: impl FnMut(Packet, &mut Vec<u8>) -> Result<()>) -> Result<()> {
    wire.read(|input, output| match parse(input) {
        Some((packet, used)) => handle(packet, output).map(|()| used),
        None => Ok(0),
    })
}

/// Waits for one packet and leaves any behind it unread.
pub fn next<T>(wire: &mut Wire, handle: impl Fn(Packet) -> Result<T>) -> Result<T> {
    let mut result = None;
    loop {
        wire.read(|input, _| match parse(input).filter(|_| result.is_none()) {
            Some((packet, used)) => {
                result = Some(handle(packet)?);
                Ok(used)
            }
            None => Ok(0),
        })?;
        match result {
            Some(result) => return Ok(result),
            None => wire.wait()?,
        }
    }
}

#[inline]
fn write_header(output: &mut Vec<u8>, first: u8, mut length: usize) {
    output.push(first);
    while length >= 0x80 {
        output.push(length as u8 | 0x80);
        length >>= 7;
    }
    output.push(length as u8);
}

fn send(wire: &mut Wire, first: u8, before: &[u8], text: &str, after: &[u8]) -> Result<()> {
    let body = [before, &(text.len() as u16).to_be_bytes(), text.as_bytes(), after].concat();
    write_header(&mut wire.output, first, body.len());
    wire.output.extend(body);
    wire.flush()
}

/// The packet identifier under which a numbered message is published.
pub fn id_of(number: u64) -> u16 {
    (number % u64::from(u16::MAX)) as u16 + 1
}

#[inline]
pub fn write_publish(output: &mut Vec<u8>, flags: u8, topics: &Subjects, number: u64, size: usize) {
    let has_id = flags & !RETAIN != 0;
    write_header(output, PUBLISH | flags, 2 + topics.width() + 2 * usize::from(has_id) + size);
    output.extend_from_slice(&(topics.width() as u16).to_be_bytes());
    topics.write(output, number);
    if has_id {
        output.extend_from_slice(&id_of(number).to_be_bytes());
    }
    payload::write(output, number, size);
}

pub fn write_ack(output: &mut Vec<u8>, first: u8, id: u16) {
    let [high, low] = id.to_be_bytes();
    output.extend_from_slice(&[first, 2, high, low]);
}

pub fn send_connect(wire: &mut Wire, client: &str, session: Session) -> Result<()> {
    const LEVEL_AND_NAME: &[u8] = b"\0\x04MQTT\x04";
    const KEEP_ALIVE_S: u16 = 600;
    send(
        wire,
        CONNECT,
        &[LEVEL_AND_NAME, &[session as u8], &KEEP_ALIVE_S.to_be_bytes()].concat(),
        client,
        &[],
    )
}

/// Whether the server had a session for this client.
pub fn await_connack(wire: &mut Wire) -> Result<bool> {
    next(wire, |packet| match (packet.first, packet.body) {
        (CONNACK, &[present, 0]) => Ok(present == 1),
        (first, body) => bail!("CONNECT was answered with {first:#x} {body:?}"),
    })
}

pub fn send_subscribe(wire: &mut Wire, filter: &str, qos: u8) -> Result<()> {
    send(wire, SUBSCRIBE, &[0, 1], filter, &[qos])
}

pub fn await_suback(wire: &mut Wire, qos: u8) -> Result<()> {
    next(wire, |packet| {
        ensure!(packet.is_suback(qos), "SUBSCRIBE was answered with {:#x} {:?}", packet.first, packet.body);
        Ok(())
    })
}

/// Publishes at QoS 1 and waits for the PUBACK.
pub fn publish_one(wire: &mut Wire, topic: &str, payload: &[u8]) -> Result<()> {
    send(wire, PUBLISH | QOS_1, &[], topic, &[&[0, 1], payload].concat())?;
    ensure!(next(wire, |packet| Ok(packet.first))? == PUBACK, "a PUBLISH was not answered with PUBACK");
    Ok(())
}

pub fn connect(port: u16, client: &str, session: Session) -> Result<Wire> {
    let mut wire = Wire::connect(port)?;
    send_connect(&mut wire, client, session)?;
    await_connack(&mut wire)?;
    Ok(wire)
}

/// Says goodbye and waits for the server to hang up.
pub fn disconnect(wire: &mut Wire) -> Result<()> {
    write_header(&mut wire.output, DISCONNECT, 0);
    wire.wait()
}
