//! What clients ask for, and what they may conclude from the answers.

mod bucket;
mod log;
mod publisher;
mod queue;

use std::collections::BTreeMap;

use fastrand::Rng;
use gannet_schema::{Reply, StreamConfig};
use gannet_store::GroupId;
use gannet_stream::Call;

use crate::host::Answer;
use crate::plan::Plan;
use crate::worker::Reign;

/// A stream's payloads, by sequence.
pub type Contents = BTreeMap<u64, Vec<u8>>;

/// The sequences that a stream has used.
pub struct Used {
    pub last_seq: u64,
    /// Damage has hit these while the leader's journal had the only copy. None may have been acknowledged.
    pub forgone: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Log,
    Bucket,
    Queue,
}

pub enum Ask {
    Publish { subject: String, headers: String, payload: Vec<u8> },
    Pull(String),
    Ack(String),
    Call(Reply, Call),
}

/// The circumstances of one request.
struct Asking<'a> {
    /// Rises with each request.
    number: u64,
    /// The faults are over, and only what is left is to be done.
    is_finishing: bool,
    rng: &'a mut Rng,
}

/// The clients of one stream in one era.
trait Workload {
    fn ask(&mut self, asking: Asking<'_>) -> Option<Ask>;
    /// `term` is that of the leader who answers. Requests from `next_number` on are made after this.
    fn hear(&mut self, answer: &Answer, term: u64, next_number: u64);
    fn overhear(&mut self, _answer: &Answer) {}
    fn is_done(&self) -> bool;
    fn check(&self, contents: &Contents, used: &Used);
}

/// A stream that is founded again may have lost anything, so each era has clients of its own.
pub struct Clients {
    streams: Vec<(Work, StreamConfig)>,
    largest_payload: usize,
    workloads: BTreeMap<(GroupId, u64), Box<dyn Workload>>,
    /// Whom each request has gone to.
    asked: Vec<(GroupId, Reign)>,
}

impl Clients {
    pub fn new(plan: &Plan) -> Self {
        let streams =
            plan.streams.iter().map(|(work, definition)| (*work, definition.config.clone())).collect();
        Self { streams, largest_payload: plan.largest_payload, workloads: BTreeMap::new(), asked: Vec::new() }
    }

    pub fn ask(
        &mut self,
        group: GroupId,
        reign: Reign,
        is_finishing: bool,
        rng: &mut Rng,
    ) -> Option<(u64, Ask)> {
        let ((work, config), inherits) = (&self.streams[group.0 as usize], reign.0 > 0);
        let publisher = || publisher::Publisher::new(self.largest_payload, config.allow_msg_ttl, inherits);
        let workload = self.workloads.entry((group, reign.0)).or_insert_with(|| match work {
            Work::Log => Box::new(log::Log::new(publisher(), config.clone())),
            Work::Bucket => Box::new(bucket::Bucket::new(inherits)),
            Work::Queue => Box::new(queue::Queue::new(publisher(), config.retention)),
        });
        let number = self.asked.len() as u64;
        let ask = workload.ask(Asking { number, is_finishing, rng })?;
        self.asked.push((group, reign));
        Some((number, ask))
    }

    pub fn hear(&mut self, answer: Answer) {
        let text = String::from_utf8_lossy(&answer.payload[..answer.payload.len().min(150)]);
        ::log::debug!("answers {}: {} {text}", answer.number, answer.ack_subject);
        let (group, (era, term)) = self.asked[answer.number as usize];
        self.workloads.get_mut(&(group, era)).unwrap().hear(&answer, term, self.asked.len() as u64);
    }

    /// Takes an answer that may be a lie, and only goes on with the work.
    pub fn overhear(&mut self, answer: Answer) {
        let (group, (era, _)) = self.asked[answer.number as usize];
        self.workloads.get_mut(&(group, era)).unwrap().overhear(&answer);
    }

    pub fn is_done(&self, group: GroupId, era: u64) -> bool {
        self.workloads.get(&(group, era)).is_some_and(|workload| workload.is_done())
    }

    pub fn check(&self, group: GroupId, era: u64, contents: &Contents, used: &Used) {
        self.workloads[&(group, era)].check(contents, used);
    }
}

fn json_of(answer: &Answer) -> serde_json::Value {
    serde_json::from_slice(&answer.payload).unwrap_or_default()
}
