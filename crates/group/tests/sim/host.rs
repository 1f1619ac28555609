//! What a leader sees of its server. Everyone listens, and no account has limits.

use std::io;
use std::sync::Arc;

use fastrand::Rng;
use gannet_group::Host;
use gannet_reason::Refusal;
use gannet_replica::Replica;
use gannet_schema::{
    ClusterInfo, ConsumerConfig, ConsumerContext, Event, PathTrace, Reply, SECOND, StreamConfig,
};
use gannet_store::{Disk, Journal};
use gannet_stream::errand::Loss;
use gannet_stream::{BatchSettings, ConsumerId, LinkId, Listener, Outlet, Settings, disk_refusal};
use gannet_wire::Message;

/// What a client has been sent.
#[derive(Debug)]
pub struct Answer {
    /// The number of the request.
    pub number: u64,
    /// Empty unless it is a delivery.
    pub ack_subject: String,
    pub is_refusal: bool,
    pub payload: Vec<u8>,
}

/// What the streams of one server share.
pub struct Desk {
    pub wall_clock: i64,
    pub rng: Rng,
    pub disk: Arc<Disk>,
    pub journal: Arc<Journal>,
    pub answers: Vec<Answer>,
}

/// What one stream that is served has subscribed to.
#[derive(Default)]
pub struct Lines {
    pub is_in_memory: bool,
    pub consumer: Option<ConsumerId>,
    /// A mirror's, to its origin.
    pub link: Option<LinkId>,
}

pub struct SimHost<'a> {
    pub desk: &'a mut Desk,
    pub lines: &'a mut Lines,
}

impl SimHost<'_> {
    fn tell(&mut self, to: &[u8], ack_subject: &[u8], is_refusal: bool, payload: Vec<u8>) {
        if let Ok(number) = String::from_utf8_lossy(to).parse() {
            let ack_subject = String::from_utf8_lossy(ack_subject).into_owned();
            self.desk.answers.push(Answer { number, ack_subject, is_refusal, payload });
        }
    }
}

impl Host for SimHost<'_> {
    fn settings(&self) -> Arc<Settings> {
        let (atomic_slots, fast_slots) = Default::default();
        Arc::new(Settings {
            server_name: "sim".into(),
            domain: String::new(),
            consumer_context: ConsumerContext::default(),
            consumer_tiers: gannet_stream::ConsumerTiers::Flat(Default::default()),
            default_max_consumers: None,
            max_buffered_msgs: 10_000,
            max_buffered_size: 128 << 20,
            max_payload: 1 << 20,
            max_pending: 64 << 20,
            account: "A".into(),
            ack_scope: String::new(),
            scopes_replies: false,
            batches: BatchSettings {
                max_msgs: 1000,
                timeout: 10 * SECOND,
                most_atomic: [50, 1000],
                most_fast: [50, 1000],
                atomic_slots,
                fast_slots,
            },
        })
    }

    fn close_stream(&mut self) {
        self.lines.consumer = None;
    }

    fn describe(&self, _: &Replica, _: i64) -> Option<ClusterInfo> {
        None
    }
}

impl Outlet for SimHost<'_> {
    fn now(&self) -> i64 {
        self.desk.wall_clock
    }

    fn random(&mut self) -> u64 {
        self.desk.rng.u64(..)
    }

    fn deliver(&mut self, to: &[u8], _: &[u8], message: Message<'_>) -> Listener {
        let is_refusal = message.reply.is_empty() && !message.headers.is_empty();
        self.tell(to, message.reply, is_refusal, message.payload.to_vec());
        Listener::Ready
    }

    fn answer(&mut self, to: &[u8], kind: Reply, answer: Result<Vec<u8>, Refusal>) {
        self.tell(to, b"", answer.is_err(), answer.unwrap_or_else(|refusal| kind.error(&refusal)));
    }

    fn answer_with_headers(&mut self, to: &[u8], _: &[u8], answer: &[u8]) {
        self.tell(to, b"", false, answer.to_vec());
    }

    fn answer_when_erased(&mut self, to: &[u8], answer: Vec<u8>) {
        self.tell(to, b"", false, answer);
    }

    fn disk_trouble(&self) -> Option<Refusal> {
        self.desk.disk.fault().filter(|_| !self.lines.is_in_memory).as_ref().map(disk_refusal)
    }

    fn make_room(&mut self, entry: usize, state: usize) -> io::Result<()> {
        if self.lines.is_in_memory {
            return Ok(());
        }
        self.desk.journal.check_room(entry)?;
        if state == 0 { Ok(()) } else { self.desk.disk.reserve_state(state as u64) }
    }

    fn open_consumer(&mut self, id: ConsumerId, _: &ConsumerConfig) {
        self.lines.consumer = Some(id);
    }

    fn close_consumer(&mut self, _: ConsumerId) {
        self.lines.consumer = None;
    }

    fn open_link(&mut self, id: LinkId, _: [&str; 2]) {
        self.lines.link = Some(id);
    }

    fn close_link(&mut self, _: LinkId) {
        self.lines.link = None;
    }

    fn listener(&mut self, _: &[u8]) -> Listener {
        Listener::Ready
    }

    fn is_bound(&mut self, _: &[u8], _: &[u8]) -> bool {
        true
    }

    fn admit(&mut self, _: u64) -> Result<(), Refusal> {
        Ok(())
    }

    fn has_room_for(&self, _: u64) -> bool {
        true
    }

    fn announce(&mut self, _: Event<'_>) {}
    fn report_trace(&mut self, _: &PathTrace) {}
    fn report_full_disk(&mut self) {}
    fn report_loss(&mut self, _: Loss) {}
    fn open_stream(&mut self, _: &StreamConfig) {}
    fn share_direct_gets(&mut self, _: Option<&str>) {}
}
