//! MQTT 3.1.1 on one node.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Workload, plain, writing};
use crate::client::mqtt::{self, Session};
use crate::client::subjects::Subjects;
use crate::client::wire::Wire;
use crate::lab::{Budget, Lab};
use crate::load::Plan;
use crate::load::mqtt::{collect_retained, relay, retain};
use crate::metrics::{Meter, Readings};
use crate::server;
use crate::topology::Offer;

pub const ALL: &[Workload] = &[
    plain("mqtt.qos0", "1 publisher to 1 subscriber at QoS 0", |lab| one_to_one(lab, 0, 8000, lab.timed())),
    writing("mqtt.qos1", "the same at QoS 1 to a persistent session, 1,000 in flight", |lab| {
        one_to_one(lab, 1, 1000, lab.up_to(60_000))
    }),
    writing("mqtt.qos2", "the same at QoS 2, 100 in flight", |lab| {
        one_to_one(lab, 2, 100, lab.up_to(12_000))
    }),
    writing("mqtt.retained-store", "store 20,000 retained messages at QoS 1, 100 in flight", retained_store),
    plain("mqtt.retained-read", "one wildcard subscription receives 20,000 retained messages", retained_read),
    writing(
        "mqtt.sessions",
        "2,000 persistent sessions connect and subscribe at QoS 1, 50 at a time",
        sessions,
    ),
];

const RETAINED: u64 = 20_000;

fn one_to_one(lab: &Lab, qos: u8, window: u64, budget: Budget) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Mqtt)?;
    let port = servers[0].ports.mqtt;
    let session = if qos == 0 { Session::Clean } else { Session::Persistent };
    let mut wires = [mqtt::connect(port, "publisher", session)?, mqtt::connect(port, "subscriber", session)?];
    mqtt::send_subscribe(&mut wires[1], "plant/data", qos)?;
    mqtt::await_suback(&mut wires[1], qos)?;
    let meter = Meter::start(&servers)?;
    meter.finish(relay(
        &mut wires,
        Plan { subjects: Subjects::one("plant/data"), size: 128, window, budget },
        qos,
    )?)
}

fn retained_plan(lab: &Lab, budget: Budget) -> Plan {
    Plan {
        subjects: Subjects::in_order("plant/", lab.count(RETAINED), "/state"),
        size: 128,
        window: 100,
        budget,
    }
}

fn retained_store(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Mqtt)?;
    let connect = |client| mqtt::connect(servers[0].ports.mqtt, client, Session::Clean);
    let (mut publisher, plan) = (connect("publisher")?, retained_plan(lab, lab.up_to(RETAINED)));
    let meter = Meter::start(&servers)?;
    let count = retain(&mut publisher, plan)?;
    let readings = meter.finish(count)?;
    collect_retained(&mut connect("subscriber")?, "plant/#", plan, count)?;
    Ok(readings)
}

fn retained_read(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::Mqtt)?;
    let connect = |client| mqtt::connect(servers[0].ports.mqtt, client, Session::Clean);
    let plan = retained_plan(lab, Budget::exactly(lab.count(RETAINED)));
    let count = retain(&mut connect("publisher")?, plan)?;
    let mut subscriber = connect("subscriber")?;
    let meter = Meter::start(&servers)?;
    collect_retained(&mut subscriber, "plant/#", plan, count)?;
    meter.finish(count)
}

fn sessions(lab: &Lab) -> Result<Readings> {
    const AT_ONCE: u64 = 50;
    let servers = server::start::<1>(lab, Offer::Mqtt)?;
    let port = servers[0].ports.mqtt;
    let budget = Budget { count: lab.count(2000), time: lab.seconds(10) };
    let mut wires = Vec::new();
    let (meter, started) = (Meter::start(&servers)?, Instant::now());
    while let left @ 1.. = budget.left(wires.len() as u64, started) {
        let batch = wires.len()..wires.len() + left.min(AT_ONCE) as usize;
        for index in batch.clone() {
            wires.push(Wire::connect(port)?);
            mqtt::send_connect(&mut wires[index], &format!("device{index}"), Session::Persistent)?;
        }
        for index in batch.clone() {
            ensure!(!mqtt::await_connack(&mut wires[index])?, "a new client was told that it had a session");
            mqtt::send_subscribe(&mut wires[index], &format!("orders/{index}"), 1)?;
        }
        wires[batch].iter_mut().try_for_each(|wire| mqtt::await_suback(wire, 1))?;
    }
    let readings = meter.finish(wires.len() as u64)?;

    let step = wires.len().div_ceil(10);
    let mut publisher = mqtt::connect(port, "publisher", Session::Clean)?;
    for (index, wire) in wires.iter_mut().enumerate().step_by(step) {
        mqtt::disconnect(wire)?;
        expect_session(port, index, &mut publisher)?;
    }
    Ok(readings)
}

/// A device that comes back gets what was published while it was away.
fn expect_session(port: u16, index: usize, publisher: &mut Wire) -> Result<()> {
    mqtt::publish_one(publisher, &format!("orders/{index}"), b"order")?;
    let mut wire = Wire::connect(port)?;
    mqtt::send_connect(&mut wire, &format!("device{index}"), Session::Persistent)?;
    ensure!(mqtt::await_connack(&mut wire)?, "the session of device{index} was not kept");
    let right = mqtt::next(&mut wire, |packet| Ok(packet.publication(mqtt::QOS_1)?.payload == b"order"))?;
    ensure!(right, "device{index} got the wrong message");
    Ok(())
}
