//! What a seed is about. Each has its own mix, so that rare states last in some of them.

use fastrand::Rng;
use gannet_schema::{MILLISECOND, SECOND, StreamContext, StreamRequest};
use gannet_stream::Definition;
use serde_json::json;

use crate::clients::Work;
use crate::faults::Fault;
use crate::sabotage::Sabotage;

/// Longer than any run, so that a publish may be repeated until it is acknowledged.
pub const DUPLICATE_WINDOW: i64 = 3600 * SECOND;

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub servers: usize,
    pub streams: Vec<(Work, Definition)>,
    /// How many requests and faults there are.
    pub steps: usize,
    pub faults: Vec<Fault>,
    /// One step in so many is a fault.
    pub fault_odds: u32,
    /// Most letters, syncs and changes of the catalog take at most this long.
    pub latency: i64,
    pub sync_time: i64,
    pub catalog_lag: i64,
    pub largest_payload: usize,
    pub is_short_of_memory: bool,
    pub is_encrypted: bool,
    /// Links lose, repeat and reorder letters without anyone noticing.
    pub garbles: bool,
    /// Replicas are lost even where that leaves no majority.
    pub is_reckless: bool,
    pub forges: bool,
    pub sabotage: Option<Sabotage>,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut faults = vec![pick(rng, &Fault::ALL)];
        for fault in Fault::ALL {
            faults.extend(std::iter::repeat_n(fault, pick(rng, &[0, 0, 0, 1, 1, 3])));
        }
        // Only large messages fill segments, and make copies of several pieces.
        let largest_payload = if rng.u32(..40) == 0 { 100_000 } else { pick(rng, &[20, 20, 300, 3000]) };
        Self {
            seed,
            servers: pick(rng, &[3, 3, 4, 5, 5]),
            streams: (0..pick(rng, &[1, 1, 2, 3])).map(|_| some_stream(rng, largest_payload)).collect(),
            steps: pick(rng, &[150, 300, 500]),
            fault_odds: pick(rng, &[6, 12, 30]),
            latency: pick(rng, &[MILLISECOND / 5, 2 * MILLISECOND, 30 * MILLISECOND]),
            sync_time: pick(rng, &[MILLISECOND / 5, 3 * MILLISECOND, 40 * MILLISECOND]),
            catalog_lag: pick(rng, &[MILLISECOND, 50 * MILLISECOND, SECOND]),
            largest_payload,
            is_short_of_memory: rng.bool(),
            is_encrypted: rng.u32(..8) == 0,
            garbles: rng.u32(..5) == 0,
            is_reckless: rng.u32(..6) == 0 && !faults.iter().any(|fault| fault.damages_messages()),
            faults,
            forges: false,
            sabotage: None,
        }
    }

    pub fn with(self, sabotage: Sabotage) -> Self {
        Self { sabotage: Some(sabotage), ..self }
    }

    pub fn with_forgeries(self) -> Self {
        Self { forges: true, ..self }
    }

    /// Damage that nobody has found yet would be a loss once its replica is the only one.
    pub fn some_replica_count(&self, rng: &mut Rng) -> usize {
        let fewest = if self.faults.iter().any(|fault| fault.damages_messages()) { 3 } else { 1 };
        pick(rng, &[1, 2, 3, 3, 3, 3, 5, 5]).clamp(fewest, self.servers)
    }
}

fn some_stream(rng: &mut Rng, largest_payload: usize) -> (Work, Definition) {
    let work = pick(rng, &[Work::Log, Work::Log, Work::Bucket, Work::Queue]);
    let mut config = json!({
        "name": "S",
        "subjects": ["s.*"],
        "storage": pick(rng, &["file", "file", "file", "memory"]),
        "duplicate_window": DUPLICATE_WINDOW,
    });
    if config["storage"] == "file" && rng.u32(..6) == 0 {
        config["compression"] = "s2".into();
    }
    match (work, rng.u32(..5)) {
        (Work::Queue, _) => config["retention"] = pick(rng, &["workqueue", "interest"]).into(),
        (Work::Bucket, _) | (Work::Log, 0) => config["max_msgs_per_subject"] = pick(rng, &[1, 2, 10]).into(),
        (Work::Log, 1) => config["max_msgs"] = rng.u32(1..60).into(),
        (Work::Log, 2) => config["max_bytes"] = (rng.usize(2..40) * (largest_payload + 100)).into(),
        (Work::Log, 3) => config["allow_msg_ttl"] = true.into(),
        (Work::Log, _) => {}
    }
    let request = StreamRequest::parse_create("S", config.to_string().as_bytes(), true).unwrap();
    let config = request.config.checked(&StreamContext { is_clustered: true, ..Default::default() }).unwrap();
    (work, Definition { account: "A".into(), created: 1, revision: 1, config })
}
