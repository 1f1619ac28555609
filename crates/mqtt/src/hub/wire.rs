//! A line on the account's subjects, with its clock and the requests that await their answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use gannet_router::Message;
use gannet_store::encode;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::line::{Break, Head, Line, Place, Terms};
use crate::tenant::Tenant;

type Awaiting<A> = HashMap<u64, Box<dyn FnOnce(A) + Send>>;

/// `A` is what the other end answers.
pub(super) struct Wire<A> {
    pub id: u64,
    /// The other end's address.
    pub to: Box<[u8]>,
    opened_at: Instant,
    pub line: Mutex<Line>,
    has_news: Notify,
    /// With the last number given. `None` once it is closed.
    awaited: Mutex<Option<(u64, Awaiting<A>)>>,
}

/// False if nobody listens.
pub(super) fn publish(tenant: &Tenant, subject: &[u8], from: &str, payload: &[u8]) -> bool {
    let mut relay = tenant.broker.router.relay();
    let is_heard =
        relay.offer(&tenant.account, Message { subject, reply: from.as_bytes(), headers: b"", payload });
    drop(relay.finish());
    is_heard
}

impl<A> Wire<A> {
    pub fn new(id: u64, terms: Terms, to: &[u8]) -> Arc<Self> {
        Arc::new(Self {
            id,
            to: to.into(),
            opened_at: Instant::now(),
            line: Line::new(id, terms).into(),
            has_news: Notify::new(),
            awaited: Some(Default::default()).into(),
        })
    }

    fn now(&self) -> u64 {
        self.opened_at.elapsed().as_millis() as u64
    }

    pub fn instant(&self, time: u64) -> Instant {
        self.opened_at + Duration::from_millis(time)
    }

    pub fn handle_data(&self, place: Place, bytes: &[u8]) {
        self.line.lock().handle_data(place, bytes, self.now());
        self.has_news.notify_one();
    }

    pub fn fail(&self, fault: Break) {
        self.line.lock().fail(fault);
        self.has_news.notify_one();
    }

    /// Queues a frame, or gives the limit that it is above. It does not block, and publishes nothing itself.
    pub fn send(&self, frame: &impl Serialize) -> Result<(), usize> {
        let frame = encode(frame);
        self.line.lock().push(&frame).inspect(|()| self.has_news.notify_one())
    }

    /// Gives the number of a request. `take` is dropped if no answer can come.
    pub fn expect(&self, take: impl FnOnce(A) + Send + 'static) -> u64 {
        let Some((last, awaited)) = &mut *self.awaited.lock() else { return 0 };
        *last += 1;
        awaited.insert(*last, Box::new(take));
        *last
    }

    pub fn unanswered(&self) -> usize {
        self.awaited.lock().as_ref().map_or(0, |(_, awaited)| awaited.len())
    }

    pub fn conclude(&self, number: u64, answer: Option<A>) {
        let take = self.awaited.lock().as_mut().and_then(|(_, awaited)| awaited.remove(&number));
        take.into_iter().zip(answer).for_each(|(take, answer)| take(answer));
    }

    /// Sends what is due, and gives the frames that have come. If there are none it waits for a while, at most
    /// until the next beat. Nothing is lost if it is dropped.
    pub async fn turn(&self, tenant: &Tenant, from: &str) -> Result<Vec<Bytes>, Break> {
        let (frames, packets, next_beat) = {
            let (line, now) = (&mut *self.line.lock(), self.now());
            let frames = std::iter::from_fn(|| line.poll_frame(now).transpose());
            let frames = frames.collect::<Result<Vec<_>, _>>()?;
            (frames, Vec::from_iter(std::iter::from_fn(|| line.poll_packet(now))), line.next_beat())
        };
        if !packets.is_empty() {
            let mut relay = tenant.broker.router.relay();
            for payload in &packets {
                let packet = Message { subject: &self.to, reply: from.as_bytes(), headers: b"", payload };
                relay.offer(&tenant.account, packet);
            }
            drop(relay.finish());
        }
        if frames.is_empty() {
            _ = timeout_at(self.instant(next_beat), self.has_news.notified()).await;
        }
        Ok(frames)
    }

    /// Takes nothing more, gives up what is awaited, and tells the other end.
    pub fn close(&self, tenant: &Tenant, from: &str) {
        self.fail(Break::Reset);
        drop(self.awaited.lock().take());
        publish(tenant, &self.to, from, &Head::Reset(self.id).to_packet());
    }
}
