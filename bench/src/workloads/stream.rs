//! JetStream with file storage on one node.

use anyhow::Result;

use super::{Workload, plain, writing};
use crate::client::jetstream::{Api, Stream, stream_info};
use crate::client::subjects::{INDEX_DIGITS, Subjects};
use crate::client::{json, payload};
use crate::lab::{Budget, Lab};
use crate::load::publish::Site;
use crate::load::requests::Requester;
use crate::load::{Plan, pull};
use crate::metrics::{self, LOADED_RSS, RSS, Readings, TIME};
use crate::server;
use crate::topology::Offer;

pub const ALL: &[Workload] = &[
    writing("stream.publish-1", "publish, 1 in flight", |lab| {
        publish::<1>(lab, 1, plan(1, lab.up_to(30_000)))
    }),
    writing("stream.publish-64", "publish, 64 connections with 1 in flight each", |lab| {
        publish::<1>(lab, 64, plan(1, lab.up_to(75_000)))
    }),
    writing("stream.pipelined", "publish, 1,000 in flight", |lab| {
        publish::<1>(lab, 1, plan(PIPELINE, lab.up_to(400_000)))
    }),
    writing("stream.pipelined-4k", "publish 4 KiB, 1,000 in flight", |lab| {
        publish::<1>(lab, 1, Plan { size: 4096, ..plan(PIPELINE, lab.up_to(120_000)) })
    }),
    writing("stream.many-streams", "publish to 100 streams in rotation, 1,000 in flight", many_streams),
    plain("stream.pull", "pull and ack 300,000 stored messages", |lab| consume::<1>(lab, 300_000)),
    writing("stream.work-queue", "publish, pull and ack at once on a work queue", work_queue),
    writing("stream.kv-put", "put over 100,000 keys, 1,000 in flight", kv_put),
    plain("stream.kv-get", "direct get over 100,000 keys, 1,000 in flight", kv_get),
    plain("stream.restart", "SIGKILL and restart with 2,000,000 messages on 1,000,000 subjects", restart),
];

pub const PIPELINE: u64 = 1000;
const KEYS: u64 = 100_000;

pub fn plan(window: u64, budget: Budget) -> Plan {
    Plan { subjects: Subjects::one("data"), size: 128, window, budget }
}

pub fn data_stream(replicas: usize) -> Stream {
    Stream::new("DATA", "data", replicas)
}

pub fn publish<const NODES: usize>(lab: &Lab, connections: usize, plan: Plan) -> Result<Readings> {
    let servers = server::start::<NODES>(lab, Offer::JetStream)?;
    Ok(Site::new(&servers, vec![data_stream(NODES)])?.publish(connections, plan)?.0)
}

pub fn consume<const NODES: usize>(lab: &Lab, count: u64) -> Result<Readings> {
    let servers = server::start::<NODES>(lab, Offer::JetStream)?;
    let mut site = Site::new(&servers, vec![data_stream(NODES)])?;
    pull::consume(&mut site, plan(PIPELINE, Budget::exactly(lab.count(count))))
}

/// Streams S0, S1 and so on, for the subjects of `Subjects::in_order("data.", count, "")`.
pub fn numbered_streams(count: u64, replicas: usize) -> Vec<Stream> {
    (0..count)
        .map(|index| Stream::new(&format!("S{index}"), &format!("data.{index:0INDEX_DIGITS$}"), replicas))
        .collect()
}

fn many_streams(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::JetStream)?;
    let plan = Plan { subjects: Subjects::in_order("data.", 100, ""), ..plan(PIPELINE, lab.up_to(250_000)) };
    Ok(Site::new(&servers, numbered_streams(100, 1))?.publish(1, plan)?.0)
}

fn work_queue(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::JetStream)?;
    let queue = Stream { settings: r#""retention":"workqueue","#, ..data_stream(1) };
    pull::work_queue(&mut Site::new(&servers, vec![queue])?, plan(PIPELINE, lab.up_to(150_000)))
}

/// Every key is written twice, if the time allows.
fn kv_put(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::JetStream)?;
    let subjects = Subjects::scattered("$KV.keys.", lab.count(KEYS), "");
    let plan = Plan { subjects, ..plan(PIPELINE, lab.up_to(2 * KEYS)) };
    Ok(Site::new(&servers, vec![Stream::bucket("keys")])?.publish(1, plan)?.0)
}

fn kv_get(lab: &Lab) -> Result<Readings> {
    let servers = server::start::<1>(lab, Offer::JetStream)?;
    let mut site = Site::new(&servers, vec![Stream::bucket("keys")])?;
    let keys = lab.count(KEYS);
    let puts =
        Plan { subjects: Subjects::in_order("$KV.keys.", keys, ""), ..plan(PIPELINE, Budget::exactly(keys)) };
    site.publish(1, puts)?;

    let subjects = Subjects::scattered("$JS.API.DIRECT.GET.KV_keys.$KV.keys.", keys, "");
    let mut wires = site.connect(1)?;
    let requester = Requester::new(Plan { subjects, size: 0, ..plan(PIPELINE, lab.timed()) }, &mut wires)?;
    requester
        .run(&servers, &mut wires, |number, value| payload::expect(value, puts.size, subjects.index(number)))
}

/// The kill follows the load at once, and the page cache stays warm.
fn restart(lab: &Lab) -> Result<Readings> {
    let mut servers = server::start::<1>(lab, Offer::JetStream)?;
    let count = lab.count(2_000_000);
    let subjects = Subjects::scattered("data.", count / 2, "");
    let mut site = Site::new(&servers, vec![Stream::new("DATA", "data.*", 1)])?;
    let (_, mut ledger) = site.publish(1, Plan { subjects, ..plan(PIPELINE, Budget::exactly(count)) })?;
    let streams = site.streams;
    let loaded = metrics::rss(&servers)?;

    servers[0].restart()?;
    let mut api = Api::connect(&servers[0])?;
    api.until(&stream_info(&streams[0]), "", |info| {
        (json::number(info, "messages"), json::number(info, "num_subjects")) == (Some(count), Some(count / 2))
    })?;
    let time = metrics::millis(servers[0].started.elapsed());
    let restarted = metrics::rss(&servers)?;
    ledger.verify(&mut api, &streams)?;
    Ok(vec![(TIME, time), (RSS, restarted), (LOADED_RSS, loaded)])
}
