//! Core NATS on one node, with JetStream off.

use anyhow::{Result, ensure};

use super::{Workload, plain};
use crate::client::subjects::{INDEX_DIGITS, Subjects};
use crate::client::wire::Wire;
use crate::client::{nats, payload};
use crate::lab::{Lab, pause};
use crate::load::Plan;
use crate::load::pubsub::{self, Delivery};
use crate::load::requests::Requester;
use crate::metrics::{self, RSS, Readings, TIME};
use crate::server::{self, Server};
use crate::topology::Offer;

pub const ALL: &[Workload] = &[
    plain("core.pubsub-16b", "1 publisher to 1 subscriber, 16 B", |lab| fan(lab, 1, 16, Delivery::ToEach)),
    plain("core.pubsub-1k", "1 publisher to 1 subscriber, 1 KiB", |lab| fan(lab, 1, 1024, Delivery::ToEach)),
    plain("core.fan-out", "1 publisher to 10 subscribers", |lab| fan(lab, 10, 128, Delivery::ToEach)),
    plain("core.queue-group", "1 publisher to a queue group of 10", |lab| fan(lab, 10, 128, Delivery::ToOne)),
    plain("core.request-1", "request and reply, 1 in flight", |lab| request(lab, 1)),
    plain("core.request-64", "request and reply, 64 clients with 1 in flight each", |lab| request(lab, 64)),
    plain("core.subjects", "100,000 subjects against 100,000 subscriptions, half wildcards", subjects),
    plain("core.connections", "RSS added by 10,000 idle connections", connections),
    plain("core.start", "time from exec to the first PONG, and idle RSS", start),
];

fn subscriber(server: &Server, subject: &str) -> Result<Wire> {
    let mut wire = server.connect()?;
    nats::subscribe(&mut wire, subject)?;
    Ok(wire)
}

fn fan(lab: &Lab, subscribers: usize, size: usize, delivery: Delivery) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Core)?;
    let mut wires = vec![servers[0].connect()?];
    for _ in 0..subscribers {
        wires.push(subscriber(
            &servers[0],
            if delivery == Delivery::ToOne { "data workers" } else { "data" },
        )?);
    }
    pubsub::run(&servers, &mut wires, pubsub::plan(lab, Subjects::one("data"), size), delivery)
}

fn request(lab: &Lab, clients: usize) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Core)?;
    let mut wires = (0..clients).map(|_| servers[0].connect()).collect::<Result<Vec<_>>>()?;
    wires.push(subscriber(&servers[0], "echo")?);
    let plan = Plan { subjects: Subjects::one("echo"), size: 128, window: 1, budget: lab.timed() };
    let requester = Requester::new(plan, &mut wires[..clients])?;
    requester.run(&servers, &mut wires, |number, answer| payload::expect(answer, plan.size, number))
}

/// Each subject matches exactly one subscription.
fn subjects(lab: &Lab) -> Result<Readings> {
    const SHAPES: [(&str, &str); 6] =
        [("dev", "temp"), ("dev", "*"), ("dev", "temp"), ("dev", ">"), ("dev", "temp"), ("*", "temp")];
    let servers = server::start::<1>(lab, Offer::Core)?;
    let mut wires = [servers[0].connect()?, servers[0].connect()?];
    let count = lab.count(100_000);
    for (index, (first, last)) in (0..count).zip(SHAPES.iter().cycle()) {
        wires[1].queue(&format!("SUB {first}.{index:0INDEX_DIGITS$}.{last} {index}\r\n"));
    }
    nats::ping(&mut wires[1])?;
    let plan = pubsub::plan(lab, Subjects::scattered("dev.", count, ".temp"), 128);
    pubsub::run(&servers, &mut wires, plan, Delivery::BySubject)
}

/// Each connection has one subscription, through which it afterwards proves to be alive.
fn connections(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Core)?;
    let before = metrics::rss(&servers)?;
    let count = lab.count(10_000);
    let mut wires = (0..count).map(|_| subscriber(&servers[0], "all")).collect::<Result<Vec<_>>>()?;
    pause(lab.seconds(3))?;
    let added = metrics::rss(&servers)? - before;

    wires[0].queue("PUB all 5\r\nalive\r\n");
    for wire in &mut wires {
        let mut alive = false;
        while !alive {
            wire.wait()?;
            nats::messages(wire, |message, _| {
                alive = message.payload == b"alive";
                ensure!(alive, "a message came back changed");
                Ok(())
            })?;
        }
    }
    Ok(vec![(RSS, added * 10_000.0 / count as f64)])
}

fn start(lab: &Lab) -> Result<Readings> {
    let mut servers = server::start::<1>(lab, Offer::Core)?;
    let mut times = Vec::new();
    for _ in 0..15 {
        servers[0].restart()?;
        times.push(metrics::millis(servers[0].started.elapsed()));
    }
    pause(lab.seconds(1))?;
    Ok(vec![(TIME, metrics::median(times).unwrap_or(f64::NAN)), (RSS, metrics::rss(&servers)?)])
}
