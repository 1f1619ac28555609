//! MQTT publishing and subscribing, with the whole handshake of each QoS.

use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};

use super::Plan;
use crate::client::mqtt::{self, PUBACK, PUBCOMP, PUBREC, PUBREL, RETAIN};
use crate::client::payload;
use crate::client::wire::{self, Wire};

struct Publisher {
    plan: Plan,
    qos: u8,
    flags: u8,
    sent: u64,
    /// Answered with PUBACK or PUBREC, which must come in order.
    accepted: u64,
    completed: u64,
    started: Instant,
}

impl Publisher {
    fn new(plan: Plan, qos: u8, retain: u8) -> Self {
        Self {
            plan,
            qos,
            flags: qos << 1 | retain,
            sent: 0,
            accepted: 0,
            completed: 0,
            started: Instant::now(),
        }
    }

    /// Reads acknowledgements and fills the window, in which a message stays until it is complete
    /// and `delivered`. Returns whether the plan is finished.
    fn step(&mut self, wire: &mut Wire, delivered: u64) -> Result<bool> {
        mqtt::packets(wire, |packet, output| {
            let in_order = self.accepted < self.sent && packet.id()? == mqtt::id_of(self.accepted);
            match (self.qos, packet.first) {
                (1, PUBACK) if in_order => {
                    (self.accepted, self.completed) = (self.accepted + 1, self.accepted + 1)
                }
                (2, PUBREC) if in_order => {
                    self.accepted += 1;
                    mqtt::write_ack(output, PUBREL, packet.id()?);
                }
                (2, PUBCOMP) if self.completed < self.accepted => self.completed += 1,
                (_, first) => bail!("the publisher got packet {first:#x} out of turn"),
            }
            Ok(())
        })?;
        let settled = delivered.min(if self.qos == 0 { self.sent } else { self.completed });
        for _ in 0..self.plan.batch(self.sent - settled, self.sent, self.started) {
            mqtt::write_publish(&mut wire.output, self.flags, &self.plan.subjects, self.sent, self.plan.size);
            self.sent += 1;
        }
        Ok(settled == self.sent)
    }
}

/// From a publisher to a subscriber, the two `wires`. Returns how many messages went through.
pub fn relay(wires: &mut [Wire; 2], plan: Plan, qos: u8) -> Result<u64> {
    let mut publisher = Publisher::new(plan, qos, 0);
    let (mut received, mut released) = (0, 0);
    while !publisher.step(&mut wires[0], if qos == 2 { released } else { received })? {
        wire::wait(wires)?;
        mqtt::packets(&mut wires[1], |packet, output| {
            if qos == 2 && packet.first == PUBREL && released < received {
                released += 1;
                mqtt::write_ack(output, PUBCOMP, packet.id()?);
                return Ok(());
            }
            let publication = packet.publication(qos << 1)?;
            payload::expect(publication.payload, plan.size, received)?;
            received += 1;
            if qos > 0 {
                mqtt::write_ack(output, if qos == 1 { PUBACK } else { PUBREC }, publication.id);
            }
            Ok(())
        })?;
    }
    Ok(received)
}

/// Publishes retained messages at QoS 1. Returns how many.
pub fn retain(wire: &mut Wire, plan: Plan) -> Result<u64> {
    let mut publisher = Publisher::new(plan, 1, RETAIN);
    while !publisher.step(wire, u64::MAX)? {
        wire.wait()?;
    }
    Ok(publisher.sent)
}

/// Subscribes at QoS 0 and expects each of the first `count` messages of the plan once, in any order.
pub fn collect_retained(wire: &mut Wire, filter: &str, plan: Plan, count: u64) -> Result<()> {
    let mut due = vec![true; count as usize];
    let (mut received, mut granted) = (0, false);
    let mut topic = Vec::new();
    mqtt::send_subscribe(wire, filter, 0)?;
    while received < count || !granted {
        wire.wait().map_err(|error| anyhow!("after {received} of {count} retained messages, {error}"))?;
        mqtt::packets(wire, |packet, _| {
            if packet.is_suback(0) {
                granted = true;
                return Ok(());
            }
            let publication = packet.publication(RETAIN)?;
            let number = payload::number(publication.payload, plan.size)?;
            ensure!(due.get_mut(number as usize).is_some_and(std::mem::take), "message {number} came twice");
            topic.clear();
            plan.subjects.write(&mut topic, number);
            ensure!(publication.topic == topic, "message {number} came on the wrong topic");
            received += 1;
            Ok(())
        })?;
    }
    Ok(())
}
