//! Acknowledged publishing to streams, checked afterwards against what the streams hold.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Plan;
use super::requests::Requester;
use crate::client::excerpt;
use crate::client::jetstream::{Api, Stream, stream_info};
use crate::client::wire::Wire;
use crate::client::{json, payload};
use crate::lab::pause;
use crate::metrics::Readings;
use crate::server::Server;

/// Messages read back from the streams, in all.
const SAMPLES: usize = 100;

/// Servers and the streams made on them. With several streams, subject N belongs to stream N.
pub struct Site<'a> {
    pub servers: &'a [Server],
    pub streams: Vec<Stream>,
    pub api: Api,
    /// The server that leads the first stream.
    pub leader: usize,
}

impl<'a> Site<'a> {
    pub fn new(servers: &'a [Server], streams: Vec<Stream>) -> Result<Self> {
        let mut api = Api::connect(&servers[0])?;
        streams.iter().try_for_each(|stream| api.create_stream(stream))?;
        let leader = api.leader(&stream_info(&streams[0]), servers)?;
        if servers.len() > 1 {
            // Lets duplicate routes close, and word of the stream's subjects reach the other nodes.
            pause(Duration::from_millis(1500))?;
        }
        Ok(Self { servers, streams, api, leader })
    }

    /// The first connection is to the leader; further ones go round the servers.
    pub fn connect(&self, count: usize) -> Result<Vec<Wire>> {
        self.servers.iter().cycle().skip(self.leader).take(count).map(Server::connect).collect()
    }

    pub fn publish(&mut self, connections: usize, plan: Plan) -> Result<(Readings, Ledger)> {
        let mut wires = self.connect(connections)?;
        let mut ledger = Ledger::new(plan, self.streams.len());
        let requester = Requester::new(plan, &mut wires)?;
        let readings = requester.run(self.servers, &mut wires, |number, ack| ledger.record(number, ack))?;
        ledger.verify(&mut self.api, &self.streams)?;
        Ok((readings, ledger))
    }
}

/// What the server has acknowledged.
pub struct Ledger {
    plan: Plan,
    /// For each stream: sequence and message number.
    acks: Vec<Vec<(u64, u64)>>,
}

impl Ledger {
    pub fn new(plan: Plan, streams: usize) -> Self {
        Self { plan, acks: vec![Vec::new(); streams] }
    }

    pub fn record(&mut self, number: u64, ack: &[u8]) -> Result<()> {
        let stream = self.plan.subjects.index(number) as usize % self.acks.len();
        self.acks[stream].push((sequence_of(ack)?, number));
        Ok(())
    }

    /// Each stream gave out the sequences 1 to N, ends at N, and holds the right payloads.
    pub fn verify(&mut self, api: &mut Api, streams: &[Stream]) -> Result<()> {
        for (stream, acks) in streams.iter().zip(&mut self.acks) {
            let name = &stream.name;
            acks.sort_unstable();
            ensure!(
                acks.iter().map(|ack| ack.0).eq(1..=acks.len() as u64),
                "{name} skipped or reused a sequence"
            );

            // A bucket keeps one value for each key, and the keys are written in rotation.
            let limit = if stream.is_bucket() { self.plan.subjects.count as usize } else { usize::MAX };
            let kept = &acks[acks.len().saturating_sub(limit)..];
            let info = api.call(stream, &stream_info(stream), "")?;
            for (key, due) in [("last_seq", acks.len()), ("messages", kept.len())] {
                let found = json::text(&info, key).unwrap_or("missing");
                ensure!(found.parse() == Ok(due), "{key} of {name} is {found}, but the acks make it {due}");
            }

            for &(sequence, number) in kept.iter().rev().step_by(1 + kept.len() * streams.len() / SAMPLES) {
                expect_stored(api, stream, sequence, number, self.plan.size)?;
            }
        }
        Ok(())
    }
}

/// The sequence in a publish acknowledgement that reports no error.
pub fn sequence_of(ack: &[u8]) -> Result<u64> {
    let text = std::str::from_utf8(ack)?;
    match json::number(text, "seq") {
        Some(sequence) if !json::is_error(text) => Ok(sequence),
        _ => bail!("a publish was answered with {}", excerpt(ack)),
    }
}

pub fn expect_stored(api: &mut Api, stream: &Stream, sequence: u64, number: u64, size: usize) -> Result<()> {
    let stored =
        api.call(stream, &format!("STREAM.MSG.GET.{}", stream.name), &format!(r#"{{"seq":{sequence}}}"#))?;
    let mut sent = Vec::new();
    payload::write(&mut sent, number, size);
    let same = json::text(&stored, "data") == Some(&BASE64_STANDARD.encode(&sent));
    ensure!(same, "sequence {sequence} of {} is not the message that was acknowledged", stream.name);
    Ok(())
}
