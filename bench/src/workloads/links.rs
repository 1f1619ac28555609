//! Core NATS between two servers, with JetStream off and each link's default compression.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Workload, plain};
use crate::client::subjects::{INDEX_DIGITS, Subjects};
use crate::client::wire::Wire;
use crate::client::{nats, payload};
use crate::lab::{Budget, Lab, pause};
use crate::load::pubsub::{self, Delivery};
use crate::metrics::{self, PEAK_RSS, Readings, TIME};
use crate::server::{self, Server};
use crate::topology::{Link, Offer};

pub const ALL: &[Workload] = &[
    plain("links.leaf", "a publisher on a leaf and a subscriber on its hub", |lab| {
        carry(lab, &pair(lab, Link::Leaf)?)
    }),
    plain("links.gateway", "a publisher and a subscriber in two clusters", |lab| {
        carry(lab, &pair(lab, Link::Gateway)?)
    }),
    plain("links.leaf-interest", "time for 100,000 subscriptions on a hub to reach its leaf", |lab| {
        spread(lab, &pair(lab, Link::Leaf)?)
    }),
    plain("links.gateway-interest", "time for 100,000 subscriptions to reach another cluster", |lab| {
        spread(lab, &pair(lab, Link::Gateway)?)
    }),
];

const LINK_LIMIT: Duration = Duration::from_secs(60);

fn pair(lab: &Lab, link: Link) -> Result<[Server; 2]> {
    server::start_linked(lab, Offer::Core, link)
}

/// A publisher on the second server and a subscriber to `data` on the first, between which messages flow.
fn ends(servers: &[Server]) -> Result<[Wire; 2]> {
    let mut wires = [servers[1].connect()?, servers[0].connect()?];
    nats::subscribe(&mut wires[1], "data")?;
    let started = Instant::now();
    // A new route may still give way to its twin, so ten probes must cross in a row.
    let mut crossed = 0;
    for number in 0.. {
        probe(&mut wires[0], "data", number)?;
        pause(Duration::from_millis(50))?;
        let last = last_probe(&mut wires[1], Duration::from_millis(200))?;
        crossed = if last == Some(number) { crossed + 1 } else { 0 };
        if crossed == 10 {
            break;
        }
        ensure!(started.elapsed() < LINK_LIMIT, "no steady link within {LINK_LIMIT:?}");
    }
    Ok(wires)
}

fn probe(publisher: &mut Wire, subject: &str, number: u64) -> Result<()> {
    publisher.queue(&format!("PUB {subject} 8\r\n"));
    payload::write(&mut publisher.output, number, 8);
    publisher.queue("\r\n");
    nats::ping(publisher)
}

fn last_probe(subscriber: &mut Wire, patience: Duration) -> Result<Option<u64>> {
    let mut last = None;
    subscriber.wait_for(patience)?;
    nats::messages(subscriber, |message, _| payload::number(message.payload, 8).map(|n| last = Some(n)))?;
    Ok(last)
}

pub fn carry(lab: &Lab, servers: &[Server]) -> Result<Readings> {
    let plan = pubsub::plan(lab, Subjects::one("data"), 128);
    pubsub::run(servers, &mut ends(servers)?, plan, Delivery::ToEach)
}

/// Interest crosses in order, so it is all there once a message for the last subscription comes back.
fn spread(lab: &Lab, servers: &[Server]) -> Result<Readings> {
    let [mut publisher, _] = ends(servers)?;
    let (mut subscriber, count) = (servers[0].connect()?, lab.count(100_000));
    for index in 0..count {
        subscriber.queue(&format!("SUB dev.{index:0INDEX_DIGITS$} {index}\r\n"));
    }
    subscriber.queue(&format!("SUB last {count}\r\n"));

    let started = Instant::now();
    nats::ping(&mut subscriber)?;
    let mut probes = 0;
    let time = loop {
        probe(&mut publisher, "last", probes)?;
        if last_probe(&mut subscriber, Duration::from_millis(1))?.is_some() {
            break metrics::millis(started.elapsed());
        }
        probes += 1;
    };

    // Later probes may still be under way.
    while subscriber.wait_for(Duration::from_millis(200))? {
        nats::messages(&mut subscriber, |_, _| Ok(()))?;
    }
    let mut plan = pubsub::plan(lab, Subjects::scattered("dev.", count, ""), 128);
    plan.budget = Budget::exactly(count);
    // Every subscription must get its message.
    pubsub::run(servers, &mut [publisher, subscriber], plan, Delivery::BySubject)?;
    Ok(vec![(TIME, time), (PEAK_RSS, metrics::peak_rss(servers)?)])
}
