//! Core NATS: one publisher, paced by its slowest subscriber.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::Plan;
use crate::client::subjects::Subjects;
use crate::client::wire::{self, Wire};
use crate::client::{nats, payload};
use crate::lab::Lab;
use crate::metrics::{Meter, Readings};
use crate::server::Server;

/// Far below the 64 MiB at which a server gives up on a slow subscriber.
const WINDOW_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// Every subscriber gets every message, in order.
    ToEach,
    /// The same, and on the subscription whose id is the subject's index.
    BySubject,
    /// Every message goes to exactly one subscriber.
    ToOne,
}

pub fn plan(lab: &Lab, subjects: Subjects, size: usize) -> Plan {
    let frame = size + subjects.width() + 16;
    Plan { subjects, size, window: (WINDOW_BYTES / frame) as u64, budget: lab.timed() }
}

/// `wires` is the publisher, then the subscribers. The rate is of deliveries.
pub fn run(servers: &[Server], wires: &mut [Wire], plan: Plan, delivery: Delivery) -> Result<Readings> {
    let tape = Tape::new(&plan);
    let mut received = vec![0_u64; wires.len() - 1];
    let mut seen = Bits::default();
    let (mut sent, mut delivered) = (0, 0);
    let (meter, started) = (Meter::start(servers)?, Instant::now());
    loop {
        let batch = plan.batch(sent - delivered, sent, started);
        tape.write(&mut wires[0].output, sent..sent + batch);
        sent += batch;
        if delivered == sent {
            break;
        }
        wire::wait(wires)?;
        nats::messages(&mut wires[0], |_, _| Err(anyhow!("the publisher was sent a message")))?;
        for (wire, received) in wires[1..].iter_mut().zip(&mut received) {
            nats::messages(wire, |message, _| {
                let number = payload::number(message.payload, plan.size)?;
                ensure!(number < sent, "message {number} came but was not sent");
                if delivery == Delivery::ToOne {
                    ensure!(seen.insert(number), "message {number} came twice");
                } else {
                    ensure!(number == *received, "message {number} came where message {received} was due");
                }
                if delivery == Delivery::BySubject {
                    let right = message.subscription() == Some(plan.subjects.index(number));
                    ensure!(right, "message {number} came on the wrong subscription");
                }
                *received += 1;
                Ok(())
            })?;
        }
        let counts = received.iter().copied();
        delivered = if delivery == Delivery::ToOne { counts.sum() } else { counts.min().unwrap_or(sent) };
    }
    let readings = meter.finish(received.iter().sum())?;
    ensure!(!received.contains(&0), "a subscriber got nothing: {received:?}");
    wires.iter_mut().try_for_each(nats::ping)?;
    Ok(readings)
}

/// A loop of PUB frames, all of one length, encoded ahead of time.
struct Tape {
    bytes: Vec<u8>,
    frame: usize,
    size: usize,
}

impl Tape {
    fn new(plan: &Plan) -> Self {
        let frames = 256_u64.next_multiple_of(plan.subjects.count);
        let mut bytes = Vec::new();
        for number in 0..frames {
            bytes.extend_from_slice(b"PUB ");
            plan.subjects.write(&mut bytes, number);
            bytes.extend_from_slice(format!(" {}\r\n", plan.size).as_bytes());
            payload::write(&mut bytes, number, plan.size);
            bytes.extend_from_slice(b"\r\n");
        }
        Self { frame: bytes.len() / frames as usize, bytes, size: plan.size }
    }

    fn write(&self, output: &mut Vec<u8>, mut numbers: Range<u64>) {
        while !numbers.is_empty() {
            let rest = &self.bytes[numbers.start as usize * self.frame % self.bytes.len()..];
            let length = rest.len().min((numbers.end - numbers.start) as usize * self.frame);
            let start = output.len();
            output.extend_from_slice(&rest[..length]);
            for (frame, number) in output[start..].chunks_exact_mut(self.frame).zip(&mut numbers) {
                payload::renumber(&mut frame[self.frame - 2 - self.size..self.frame - 2], number);
            }
        }
    }
}

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    /// Whether the number is new.
    fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = (number as usize / 64, 1 << (number % 64));
        if word >= self.0.len() {
            self.0.resize(2 * word + 1, 0);
        }
        let new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        new
    }
}
