//! Frames in order and without gaps, over messages that may be lost. It has no socket and reads no clock.
//!
//! Nothing is sent twice: a gap breaks the line. So does a packet that echoes a time more than a lease ago.
//! Whoever has not heard from the other end for a lease therefore knows that it takes nothing more, and can
//! open a line to another server without being overtaken by what is left on this one.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use gannet_store::{decode_next, encode_onto};
use serde::{Deserialize, Serialize};

/// The first byte of every packet. It changes with anything in a packet or a frame.
pub const VERSION: u8 = 1;
/// The bytes that may be under way in one direction. It keeps the leaf connection free for other traffic.
pub const WINDOW: u64 = 1 << 20;
/// The most that a packet's version and head take.
const LONGEST_HEAD: usize = 64;
const LENGTH_BYTES: usize = 4;
const BEATS_IN_A_LEASE: u64 = 6;

/// What the two ends agree on. Each offers its own, and the smaller sizes count.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    /// In milliseconds, as all times of a line.
    pub lease: u64,
    pub packet_bytes: usize,
    pub frame_bytes: usize,
}

impl Terms {
    pub(super) fn new(lease: Duration, max_payload: usize) -> Self {
        let lease = u64::try_from(lease.as_millis()).unwrap_or(u64::MAX);
        // Servers on the way may have a smaller max_payload.
        Self { lease, packet_bytes: max_payload.min(32 << 10), frame_bytes: max_payload + (16 << 20) }
    }

    /// The lease is the other end's, within bounds.
    pub fn agree(self, other: Self) -> Self {
        Self {
            lease: other.lease.clamp(1000, 600_000),
            packet_bytes: self.packet_bytes.min(other.packet_bytes).max(2 * LONGEST_HEAD),
            frame_bytes: self.frame_bytes.min(other.frame_bytes).max(1 << 20),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Head {
    Knock(Terms),
    Welcome {
        line: u64,
        terms: Terms,
    },
    Data {
        line: u64,
        place: Place,
    },
    /// The sender takes nothing more on this line.
    Reset(u64),
}

/// Where the sender of a packet stands.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    /// The bytes that it has sent before this packet's, and those that it has had.
    sent: u64,
    taken: u64,
    /// Its time, and the last that it has had from the receiver.
    time: u64,
    echo: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Version(u8),
    Damaged,
}

impl Head {
    /// With the bytes that follow it.
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), Unreadable> {
        match packet {
            [VERSION, rest @ ..] => {
                let mut rest = rest;
                decode_next(&mut rest).map(|head| (head, rest)).or(Err(Unreadable::Damaged))
            }
            [version, ..] => Err(Unreadable::Version(*version)),
            [] => Err(Unreadable::Damaged),
        }
    }

    pub fn to_packet(self) -> Vec<u8> {
        encode_onto(&self, vec![VERSION])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("nothing has come back for {0} ms")]
    Silent(u64),
    #[error("a message between them was lost")]
    Gap,
    #[error("the other server has given the exchange up")]
    Reset,
    #[error("the other server has sent what no gannet of this version would")]
    Garbled,
    #[error("too much is waiting in the account")]
    Overloaded,
}

/// One end. Its times count from its own opening.
pub struct Line {
    id: u64,
    terms: Terms,
    output: BytesMut,
    input: BytesMut,
    /// As in the next packet.
    own: Place,
    /// As in the last packet sent.
    told: Place,
    /// As in the last packet taken.
    other: Place,
    heard_at: u64,
    fault: Option<Break>,
}

impl Line {
    pub fn new(id: u64, terms: Terms) -> Self {
        let (start, (output, input)) = (Place { sent: 0, taken: 0, time: 0, echo: 0 }, Default::default());
        Self { id, terms, output, input, own: start, told: start, other: start, heard_at: 0, fault: None }
    }

    /// The bytes that it holds in both directions.
    pub fn held(&self) -> usize {
        self.output.len() + self.input.len()
    }

    pub fn unsent(&self) -> usize {
        self.output.len()
    }

    /// From when on the other end is sure to take nothing more.
    pub fn lease_end(&self) -> u64 {
        self.heard_at + self.terms.lease
    }

    pub fn next_beat(&self) -> u64 {
        self.told.time + self.terms.lease / BEATS_IN_A_LEASE
    }

    /// Queues a frame, or gives the limit that it is above.
    pub fn push(&mut self, frame: &[u8]) -> Result<(), usize> {
        if frame.len() > self.terms.frame_bytes {
            return Err(self.terms.frame_bytes);
        }
        self.output.put_u32(frame.len() as u32);
        self.output.extend_from_slice(frame);
        Ok(())
    }

    /// Only the first fault counts.
    pub fn fail(&mut self, fault: Break) {
        self.fault.get_or_insert(fault);
    }

    pub fn handle_data(&mut self, place: Place, bytes: &[u8], now: u64) {
        let is_past_window = self.own.taken + bytes.len() as u64 > self.told.taken + WINDOW;
        match () {
            () if self.fault.is_some() => {}
            () if place.sent != self.own.taken => self.fail(Break::Gap),
            () if is_past_window || place.taken > self.own.sent || place.echo > now => {
                self.fail(Break::Garbled)
            }
            () if now - place.echo > self.terms.lease => self.fail(Break::Silent(self.terms.lease)),
            () => {
                self.input.extend_from_slice(bytes);
                (self.own.taken, self.own.echo) = (self.own.taken + bytes.len() as u64, place.time);
                (self.other, self.heard_at) = (place, now);
            }
        }
    }

    /// Call this until it gives none, and then [`Line::poll_packet`].
    pub fn poll_frame(&mut self, now: u64) -> Result<Option<Bytes>, Break> {
        if now.saturating_sub(self.other.echo) > self.terms.lease {
            self.fail(Break::Silent(self.terms.lease));
        }
        let length = self.input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
        if length > Some(self.terms.frame_bytes) {
            self.fail(Break::Garbled);
        }
        self.fault.map_or(Ok(()), Err)?;
        let Some(length) = length.filter(|length| LENGTH_BYTES + length <= self.input.len()) else {
            return Ok(None);
        };
        self.input.advance(LENGTH_BYTES);
        Ok(Some(take_front(&mut self.input, length).freeze()))
    }

    pub fn poll_packet(&mut self, now: u64) -> Option<Vec<u8>> {
        let room = WINDOW.saturating_sub(self.own.sent - self.other.taken) as usize;
        let count = self.output.len().min(room).min(self.terms.packet_bytes - LONGEST_HEAD);
        let is_due = count > 0 || now >= self.next_beat() || self.own.taken - self.told.taken >= WINDOW / 4;
        if !is_due || self.fault.is_some() {
            return None;
        }
        self.told = Place { time: now, ..self.own };
        self.own.sent += count as u64;
        let mut packet = Head::Data { line: self.id, place: self.told }.to_packet();
        packet.extend_from_slice(&take_front(&mut self.output, count));
        Some(packet)
    }
}

/// An emptied buffer goes with its last bytes, so that an idle line holds no memory.
fn take_front(buffer: &mut BytesMut, count: usize) -> BytesMut {
    if count == buffer.len() { std::mem::take(buffer) } else { buffer.split_to(count) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms { lease: 3000, packet_bytes: 4096, frame_bytes: 2 << 20 };

    fn deliver(packet: &[u8], to: &mut Line, now: u64) {
        assert!(packet.len() <= TERMS.packet_bytes);
        let Ok((Head::Data { place, .. }, bytes)) = Head::parse(packet) else { panic!("no data") };
        to.handle_data(place, bytes, now);
    }

    #[test]
    fn frames_come_in_order_until_a_loss_breaks_the_line() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sender, mut receiver) = (Line::new(1, TERMS), Line::new(1, TERMS));
            let sizes = [0, 1, 100, 5000, 1_200_000];
            let sent: Vec<_> = (0..8).map(|index| vec![index; sizes[random.usize(..5)]]).collect();
            sent.iter().for_each(|frame| sender.push(frame).unwrap());
            let (mut taken, mut has_lost, mut outcome) = (Vec::new(), false, Ok(()));
            for now in (0..5000).step_by(100) {
                while let Some(packet) = sender.poll_packet(now) {
                    assert!(sender.own.sent - sender.other.taken <= WINDOW);
                    match seed % 2 == 1 && random.u8(..20) == 0 {
                        true => has_lost |= !Head::parse(&packet).unwrap().1.is_empty(),
                        false => deliver(&packet, &mut receiver, now),
                    }
                }
                let frames = std::iter::from_fn(|| receiver.poll_frame(now).transpose());
                outcome =
                    frames.into_iter().try_for_each(|frame| frame.map(|frame| taken.push(frame.to_vec())));
                receiver.poll_packet(now).inspect(|packet| deliver(packet, &mut sender, now));
            }
            assert!(sent.starts_with(&taken), "seed {seed}");
            let expected = if has_lost { (Err(Break::Gap), false) } else { (Ok(()), true) };
            assert_eq!((outcome, taken.len() == sent.len()), expected, "seed {seed}");
        }
    }

    #[test]
    fn a_packet_that_comes_after_its_senders_wait_is_not_taken() {
        let (mut leaf, mut hub) = (Line::new(1, TERMS), Line::new(1, TERMS));
        deliver(&hub.poll_packet(500).unwrap(), &mut leaf, 500);
        leaf.push(b"late").unwrap();
        deliver(&leaf.poll_packet(600).unwrap(), &mut hub, leaf.lease_end() + 1);
        assert_eq!(hub.poll_frame(leaf.lease_end() + 1), Err(Break::Silent(3000)));
    }

    #[test]
    fn sizes_past_the_terms_are_refused_at_both_ends() {
        assert_eq!(Line::new(1, TERMS).push(&vec![0; 3 << 20]), Err(2 << 20));
        let start = Place { sent: 0, taken: 0, time: 0, echo: 0 };
        for bytes in [vec![0xff; 4], vec![0; WINDOW as usize + 1]] {
            let mut line = Line::new(1, TERMS);
            line.handle_data(start, &bytes, 0);
            assert_eq!(line.poll_frame(0), Err(Break::Garbled));
        }
    }
}
