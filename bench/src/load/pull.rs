//! Reading a stream through a pull consumer, with an ack for each message.

use anyhow::{Result, ensure};

use super::Plan;
use super::publish::{Site, sequence_of};
use super::requests::Requester;
use crate::client::jetstream::{CONSUMER, Stream, consumer_info, stream_info};
use crate::client::wire::{self, Wire};
use crate::client::{json, nats, payload};
use crate::metrics::{Meter, Readings};

/// Two batches are outstanding, which is a consumer's default max_ack_pending.
const BATCH: u64 = 500;

struct Puller {
    request: String,
    size: usize,
    asked: u64,
    received: u64,
}

impl Puller {
    fn new(wire: &mut Wire, stream: &Stream, size: usize) -> Result<Self> {
        let (name, inbox, body) = (&stream.name, nats::inbox(wire)?, format!(r#"{{"batch":{BATCH}}}"#));
        let request =
            format!("PUB $JS.API.CONSUMER.MSG.NEXT.{name}.{CONSUMER} {inbox}0 {}\r\n{body}\r\n", body.len());
        Ok(Self { request, size, asked: 0, received: 0 })
    }

    /// Checks and acknowledges what has come, and asks for more.
    fn step(&mut self, wire: &mut Wire) -> Result<()> {
        nats::messages(wire, |message, output| {
            message.ensure_no_status()?;
            payload::expect(message.payload, self.size, self.received)?;
            self.received += 1;
            message.respond(output, b" 4\r\n", b"+ACK")
        })?;
        while self.asked <= self.received + BATCH {
            wire.queue(&self.request);
            self.asked += BATCH;
        }
        Ok(())
    }
}

/// Waits until the server has taken in every ack. This is part of the measured time.
fn await_acks(site: &mut Site, wire: &mut Wire, count: u64) -> Result<()> {
    nats::ping(wire)?;
    let settled = |info: &str| {
        ["num_ack_pending", "num_pending"].iter().all(|key| json::number(info, key) == Some(0))
            // Once as delivered, once as the ack floor.
            && json::all(info, "stream_seq").map(str::parse).eq([Ok(count), Ok(count)])
    };
    site.api.until(&consumer_info(&site.streams[0]), "", settled).map(drop)
}

/// Fills the stream by the plan, then measures reading it, on the consumer's leader.
pub fn consume(site: &mut Site, plan: Plan) -> Result<Readings> {
    site.publish(1, plan)?;
    let stream = &site.streams[0];
    site.api.create_consumer(stream)?;
    let leader = site.api.leader(&consumer_info(stream), site.servers)?;
    let mut wire = site.servers[leader].connect()?;
    let mut puller = Puller::new(&mut wire, stream, plan.size)?;

    let meter = Meter::start(site.servers)?;
    puller.step(&mut wire)?;
    while puller.received < plan.budget.count {
        wire.wait()?;
        puller.step(&mut wire)?;
    }
    await_acks(site, &mut wire, puller.received)?;
    meter.finish(puller.received)
}

/// Publishes and consumes at once, until the work queue is empty again.
pub fn work_queue(site: &mut Site, plan: Plan) -> Result<Readings> {
    site.api.create_consumer(&site.streams[0])?;
    let mut wires = site.connect(2)?;
    let mut puller = Puller::new(&mut wires[1], &site.streams[0], plan.size)?;
    let mut publisher = Requester::new(plan, &mut wires[..1])?;

    let meter = Meter::start(site.servers)?;
    loop {
        puller.step(&mut wires[1])?;
        publisher.receive(0, &mut wires[0], |number, ack| {
            ensure!(sequence_of(ack)? == number + 1, "message {number} was stored out of order");
            Ok(())
        })?;
        // The backlog stays below two windows.
        if publisher.sent() < puller.received + plan.window {
            publisher.send(0, &mut wires[0])?;
        }
        if publisher.done() && puller.received == publisher.sent() {
            break;
        }
        wire::wait(&mut wires)?;
    }
    await_acks(site, &mut wires[1], puller.received)?;
    site.api.until(&stream_info(&site.streams[0]), "", |info| json::number(info, "messages") == Some(0))?;
    meter.finish(puller.received)
}
