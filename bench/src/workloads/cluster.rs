//! Three nodes; streams are R3 with file storage. CPU and RSS are sums over the nodes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::stream::{PIPELINE, consume, data_stream, numbered_streams, plan, publish};
use super::{Workload, links, plain, writing};
use crate::client::jetstream::{Api, Stream, consumer_info, stream_info};
use crate::client::wire::Wire;
use crate::client::{json, nats, payload};
use crate::lab::{Budget, Lab, pause};
use crate::load::publish::{Site, expect_stored, sequence_of};
use crate::metrics::{self, IDLE_CPU, Meter, RSS, Readings, TIME};
use crate::server::{self, Server};
use crate::topology::Offer;

pub const ALL: &[Workload] = &[
    writing("cluster.publish-1", "publish on the leader, 1 in flight", |lab| {
        publish::<3>(lab, 1, plan(1, lab.up_to(6000)))
    }),
    writing("cluster.publish-64", "publish, 64 connections over all nodes with 1 in flight each", |lab| {
        publish::<3>(lab, 64, plan(1, lab.up_to(40_000)))
    }),
    writing("cluster.pipelined", "publish on the leader, 1,000 in flight", |lab| {
        publish::<3>(lab, 1, plan(PIPELINE, lab.up_to(200_000)))
    }),
    plain("cluster.pull", "pull and ack 150,000 stored messages", |lab| consume::<3>(lab, 150_000)),
    plain("cluster.failover", "time from SIGKILL of the leader to the next acknowledged publish", failover),
    plain("cluster.route", "core publisher and subscriber on different nodes", |lab| {
        links::carry(lab, &server::start::<3>(lab, Offer::Core)?)
    }),
    plain("cluster.idle", "idle CPU and RSS with 200 streams, each with a consumer", idle),
];

const RETRY_EVERY: Duration = Duration::from_millis(10);
const RETRY_LIMIT: Duration = Duration::from_secs(60);

fn failover(lab: &Lab) -> Result<Readings> {
    let mut servers = server::start::<3>(lab, Offer::JetStream)?;
    let mut site = Site::new(&servers, vec![data_stream(3)])?;
    let before = plan(PIPELINE, Budget::exactly(1000));
    site.publish(1, before)?;
    let Site { leader, streams, .. } = site;
    let survivor = (leader + 1) % 3;
    let (mut wire, mut api) = (servers[survivor].connect()?, Api::connect(&servers[survivor])?);
    let inbox = nats::inbox(&mut wire)?;

    let killed = Instant::now();
    servers[leader].kill()?;
    let (count, size) = (before.budget.count, before.size);
    let sequence = publish_until_acknowledged(&mut wire, &inbox, count, size)?;
    let time = metrics::millis(killed.elapsed());

    ensure!(sequence > count, "sequence {sequence} was given out again after the failover");
    let whole = |info: &str| json::number(info, "messages").is_some_and(|messages| messages >= sequence);
    api.until(&stream_info(&streams[0]), "", whole)?;
    for (sequence, number) in [(1, 0), (count, count - 1), (sequence, count)] {
        expect_stored(&mut api, &streams[0], sequence, number, size)?;
    }
    Ok(vec![(TIME, time)])
}

/// Repeats one message, whatever the errors, and returns the first sequence acknowledged.
fn publish_until_acknowledged(wire: &mut Wire, inbox: &str, number: u64, size: usize) -> Result<u64> {
    let started = Instant::now();
    let (mut attempts, mut sequence) = (0, None);
    loop {
        if let Some(sequence) = sequence {
            return Ok(sequence);
        }
        ensure!(started.elapsed() < RETRY_LIMIT, "no publish was acknowledged within {RETRY_LIMIT:?}");
        if started.elapsed() >= RETRY_EVERY * attempts {
            attempts += 1;
            wire.queue(&format!("PUB data {inbox}{attempts} {size}\r\n"));
            payload::write(&mut wire.output, number, size);
            wire.queue("\r\n");
        }
        wire.wait_for(RETRY_EVERY)?;
        nats::messages(wire, |answer, _| {
            sequence = sequence.or(sequence_of(answer.payload).ok());
            Ok(())
        })?;
    }
}

fn idle(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<3>(lab, Offer::JetStream)?;
    let streams = numbered_streams(lab.count(200), 3);
    create_with_consumers(&servers[0], &streams)?;
    pause(lab.seconds(2))?;
    let meter = Meter::start(&servers)?;
    pause(lab.seconds(5))?;
    let readings = vec![(IDLE_CPU, meter.server_busy()? * 1e3), (RSS, metrics::rss(&servers)?)];
    let mut api = Api::connect(&servers[0])?;
    for stream in &streams {
        api.leader(&stream_info(stream), &servers)?;
        api.leader(&consumer_info(stream), &servers)?;
    }
    Ok(readings)
}

/// Ten at a time, because each creation waits for an election.
fn create_with_consumers(server: &Server, streams: &[Stream]) -> Result<()> {
    let create = |share: &[Stream]| {
        let mut api = Api::connect(server)?;
        share
            .iter()
            .try_for_each(|stream| api.create_stream(stream).and_then(|()| api.create_consumer(stream)))
    };
    thread::scope(|scope| {
        let shares = streams.chunks(streams.len().div_ceil(10));
        let threads: Vec<_> = shares.map(|share| scope.spawn(move || create(share))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("set-up panicked"))?)
    })
}
