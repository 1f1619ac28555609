//! The JetStream API, for setting up and verifying. Not on any hot path.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::wire::{SILENCE_LIMIT, Wire};
use super::{json, nats};
use crate::client::excerpt;
use crate::lab::pause;
use crate::server::Server;

const RETRY_LIMIT: Duration = Duration::from_secs(30);
pub const CONSUMER: &str = "reader";
const BUCKET: &str = r#""max_msgs_per_subject":1,"discard":"new","allow_direct":true,"allow_rollup_hdrs":true,"deny_delete":true,"#;

/// A stream with file storage.
pub struct Stream {
    pub name: String,
    pub filter: String,
    pub replicas: usize,
    /// Further JSON fields, each followed by a comma.
    pub settings: &'static str,
}

impl Stream {
    pub fn new(name: &str, filter: &str, replicas: usize) -> Self {
        Self { name: name.into(), filter: filter.into(), replicas, settings: "" }
    }

    /// A key-value bucket with a history of 1.
    pub fn bucket(name: &str) -> Self {
        Self { settings: BUCKET, ..Self::new(&format!("KV_{name}"), &format!("$KV.{name}.>"), 1) }
    }

    pub fn is_bucket(&self) -> bool {
        self.settings == BUCKET
    }
}

pub struct Api {
    wire: Wire,
    inbox: String,
    calls: u64,
}

impl Api {
    pub fn connect(server: &Server) -> Result<Self> {
        let mut wire = server.connect()?;
        Ok(Self { inbox: nats::inbox(&mut wire)?, wire, calls: 0 })
    }

    /// The answer to `$JS.API.<subject>`; an error reply is an error. A cluster is asked again,
    /// because it may be holding an election.
    pub fn call(&mut self, about: &Stream, subject: &str, body: &str) -> Result<String> {
        if about.replicas > 1 {
            self.until(subject, body, |_| true)
        } else {
            self.call_within(subject, body, SILENCE_LIMIT)
        }
    }

    /// Asks until the answer is `good`: for what is allowed to take a moment, such as an election.
    pub fn until(&mut self, subject: &str, body: &str, good: impl Fn(&str) -> bool) -> Result<String> {
        let started = Instant::now();
        loop {
            // A request may go unanswered while there is no leader, so the first ones are not waited for long.
            let patience = Duration::from_millis(250) + started.elapsed() / 2;
            match self.call_within(subject, body, patience) {
                Ok(answer) if good(&answer) => return Ok(answer),
                _ if started.elapsed() < RETRY_LIMIT => {
                    pause(started.elapsed() / 50 + Duration::from_millis(1))?
                }
                Ok(answer) => bail!("{subject} still answered, after {RETRY_LIMIT:?}: {answer}"),
                Err(error) => return Err(error),
            }
        }
    }

    fn call_within(&mut self, subject: &str, body: &str, timeout: Duration) -> Result<String> {
        self.calls += 1;
        let Self { wire, inbox, calls } = self;
        wire.queue(&format!("PUB $JS.API.{subject} {inbox}{calls} {}\r\n{body}\r\n", body.len()));
        let mut answer = None;
        loop {
            ensure!(wire.wait_for(timeout)?, "{subject} was not answered");
            nats::messages(wire, |message, _| {
                if message.token() == Some(*calls) {
                    let text = String::from_utf8_lossy(message.payload).into_owned();
                    answer = Some(message.ensure_no_status().map(|()| text));
                }
                Ok(())
            })?;
            if let Some(answer) = answer.take() {
                let answer = answer.map_err(|error| anyhow!("{subject}: {error}"))?;
                ensure!(!json::is_error(&answer), "{subject}: {}", excerpt(answer.as_bytes()));
                return Ok(answer);
            }
        }
    }

    pub fn create_stream(&mut self, stream: &Stream) -> Result<()> {
        let Stream { name, filter, replicas, settings } = stream;
        let body = format!(
            r#"{{{settings}"name":"{name}","subjects":["{filter}"],"storage":"file","num_replicas":{replicas}}}"#
        );
        self.call(stream, &format!("STREAM.CREATE.{name}"), &body).map(drop)
    }

    /// A durable pull consumer with explicit acks, called `CONSUMER`.
    pub fn create_consumer(&mut self, stream: &Stream) -> Result<()> {
        let name = &stream.name;
        let config =
            format!(r#"{{"durable_name":"{CONSUMER}","ack_policy":"explicit","deliver_policy":"all"}}"#);
        let body = format!(r#"{{"stream_name":"{name}","config":{config}}}"#);
        self.call(stream, &format!("CONSUMER.CREATE.{name}.{CONSUMER}"), &body).map(drop)
    }

    /// Waits until the stream or consumer (`subject` asks for its info) has a leader and all its
    /// replicas are current. Returns the leader's place among the servers.
    pub fn leader(&mut self, subject: &str, servers: &[Server]) -> Result<usize> {
        if servers.len() == 1 {
            return Ok(0);
        }
        let leader =
            |info: &str| servers.iter().position(|server| json::text(info, "leader") == Some(&server.name));
        let current = |info: &str| json::all(info, "current").filter(|&value| value == "true").count();
        let info =
            self.until(subject, "", |info| leader(info).is_some() && current(info) == servers.len() - 1)?;
        Ok(leader(&info).unwrap_or_default())
    }
}

pub fn stream_info(stream: &Stream) -> String {
    format!("STREAM.INFO.{}", stream.name)
}

pub fn consumer_info(stream: &Stream) -> String {
    format!("CONSUMER.INFO.{}.{CONSUMER}", stream.name)
}
