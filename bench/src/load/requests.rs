//! Numbered requests, each with a reply subject of its own and each answered exactly once.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Plan;
use crate::client::subjects::digits;
use crate::client::wire::{self, Wire};
use crate::client::{nats, payload};
use crate::metrics::{self, Meter, Readings};
use crate::server::Server;

pub struct Requester {
    plan: Plan,
    size_line: String,
    clients: Vec<Client>,
    /// By request number; taken when the answer comes.
    sent_at: Vec<Option<Instant>>,
    latencies: Vec<Duration>,
    pub answered: u64,
    started: Instant,
}

struct Client {
    inbox: String,
    in_flight: u64,
}

impl Requester {
    /// Each of the wires becomes a client, known from here on by its index.
    pub fn new(plan: Plan, wires: &mut [Wire]) -> Result<Self> {
        let client = |wire| Ok(Client { inbox: format!(" {}", nats::inbox(wire)?), in_flight: 0 });
        Ok(Self {
            plan,
            size_line: format!(" {}\r\n", plan.size),
            clients: wires.iter_mut().map(client).collect::<Result<_>>()?,
            sent_at: Vec::new(),
            latencies: Vec::new(),
            answered: 0,
            started: Instant::now(),
        })
    }

    pub fn sent(&self) -> u64 {
        self.sent_at.len() as u64
    }

    pub fn done(&self) -> bool {
        self.answered == self.sent() && self.plan.budget.left(self.sent(), self.started) == 0
    }

    /// Fills a client's window.
    pub fn send(&mut self, index: usize, wire: &mut Wire) -> Result<()> {
        let (plan, first) = (&self.plan, self.sent());
        let client = &mut self.clients[index];
        let batch = plan.batch(client.in_flight, first, self.started);
        if batch == 0 {
            return Ok(());
        }
        let output = &mut wire.output;
        for number in first..first + batch {
            output.extend_from_slice(b"PUB ");
            plan.subjects.write(output, number);
            output.extend_from_slice(client.inbox.as_bytes());
            output.extend_from_slice(&digits::<8>(number));
            output.extend_from_slice(self.size_line.as_bytes());
            payload::write(output, number, plan.size);
            output.extend_from_slice(b"\r\n");
        }
        client.in_flight += batch;
        self.sent_at.resize((first + batch) as usize, Some(Instant::now()));
        wire.flush()
    }

    /// Hands each answer that a client has, with its request's number, to `check`.
    pub fn receive(
        &mut self,
        index: usize,
        wire: &mut Wire,
        mut check: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let in_flight = &mut self.clients[index].in_flight;
        nats::messages(wire, |message, _| {
            message.ensure_no_status()?;
            let number = message.token().filter(|_| *in_flight > 0);
            let Some((number, sent_at)) =
                number.and_then(|n| Some((n, self.sent_at.get_mut(n as usize)?.take()?)))
            else {
                bail!("an answer came twice, or to the wrong client");
            };
            // With a wider window, latency says no more than the rate does.
            if self.plan.window == 1 {
                self.latencies.push(sent_at.elapsed());
            }
            *in_flight -= 1;
            self.answered += 1;
            check(number, message.payload)
        })
    }

    /// Runs the plan to its end. Any wires beyond the clients' are responders that echo each request.
    pub fn run(
        mut self,
        servers: &[Server],
        wires: &mut [Wire],
        mut check: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Readings> {
        let meter = Meter::start(servers)?;
        loop {
            let (clients, responders) = wires.split_at_mut(self.clients.len());
            for wire in responders {
                let size_line = self.size_line.as_bytes();
                nats::messages(wire, |request, output| request.respond(output, size_line, request.payload))?;
                wire.flush()?;
            }
            for (index, wire) in clients.iter_mut().enumerate() {
                self.receive(index, wire, &mut check)?;
                self.send(index, wire)?;
            }
            if self.done() {
                break;
            }
            wire::wait(wires)?;
        }
        Ok([meter.finish(self.answered)?, metrics::percentiles(self.latencies)].concat())
    }
}
