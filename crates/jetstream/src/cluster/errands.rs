//! Carries errands to streams that other servers lead, and calls between the parts that send them.
//!
//! Nothing is sent twice here. What finds no leader or no room is dropped, and its asker tries again.

use std::sync::Arc;
use std::time::Duration;

use gannet_replica::Node;
use gannet_store::GroupId;
use gannet_stream::Request;
use gannet_stream::errand::{Errand, Loss, Wish};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::frame::Frame;
use super::link::Link;
use super::{Answer, Asking, Cluster};
use crate::context::Context;
use crate::inside::{OWN_STREAMS, Reply};
use crate::worker;

/// Edits and answers wait while a link has this much to write, which leaves it room for the replicas' letters.
const BUSY_LINK: usize = 16 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(2);
/// The bytes of one peer's errands and calls, and of their answers until those are sent. More are dropped.
/// A link cannot wait instead, since the letters behind them are what they wait for.
const MOST_OPEN: usize = 512 << 20;
/// What each counts as at least.
const LEAST_OPEN: usize = 512;

impl Cluster {
    /// The other servers that are up.
    pub fn others(&self) -> Vec<Node> {
        let state = self.state.lock();
        state.peers.keys().copied().filter(|&node| state.view.is_up(node)).collect()
    }

    /// The reply closes if the server has none, or goes down first.
    pub fn call(&self, node: Node, request: Vec<u8>) -> oneshot::Receiver<Vec<u8>> {
        let (sender, reply) = oneshot::channel();
        let take = move |answer| {
            if let Some(Answer::Call(reply)) = answer {
                _ = sender.send(reply);
            }
        };
        let number = self.await_answer(node, Asking::new(take));
        self.send(node, &Frame::Call { number, request });
        reply
    }
}

impl Context {
    pub(crate) fn send_errand(&self, group: GroupId, errand: Errand, pass: Option<u64>) {
        let cluster = &self.cluster;
        let leader = if cluster.is_clustered() { cluster.leader_of(group) } else { Some(cluster.node()) };
        let Some(node) = leader else { return };
        if node == cluster.node() {
            return self.worker_of(group).post(worker::Mail::Request(group, Request::errand(errand, pass)));
        }
        let Some(link) = cluster.link_to(node) else { return };
        if matches!(errand, Errand::Edit(..)) && link.queued_bytes() > BUSY_LINK {
            return;
        }
        let (wish, awaited) = errand.split();
        let take = move |answer| {
            if let Some(Answer::Errand(outcome)) = answer {
                awaited.conclude(*outcome);
            }
        };
        let number = cluster.await_answer(node, Asking::new(take));
        cluster.send(node, &Frame::Errand { number, group, pass, wish });
    }

    /// Tells every server what a request has removed from a stream that this one leads.
    pub(crate) fn report_loss(&self, account: &str, stream: &str, loss: Loss) {
        if stream.starts_with(OWN_STREAMS) {
            let frame = Frame::Loss(account.into(), stream.into(), loss.clone());
            self.cluster.others().into_iter().for_each(|node| self.cluster.send(node, &frame));
            self.take_loss(account, stream, loss);
        }
    }

    pub(super) fn take_loss(&self, account: &str, stream: &str, loss: Loss) {
        self.insider().inspect(|insider| insider.handle_loss(account, stream, loss));
    }
}

/// The errands and calls of one link. Dropping it withdraws the fetches that still wait.
pub(super) struct Guests {
    context: Arc<Context>,
    node: Node,
    link: Arc<Link>,
    room: Arc<Semaphore>,
    open: JoinSet<()>,
}

impl Guests {
    pub fn new(context: Arc<Context>, node: Node, link: Arc<Link>) -> Self {
        Self { context, node, link, room: Arc::new(Semaphore::new(MOST_OPEN)), open: JoinSet::new() }
    }

    pub fn take_errand(&mut self, number: u64, len: usize, group: GroupId, pass: Option<u64>, wish: Wish) {
        self.take(number, len, |context| {
            let (errand, outcome) = wish.into_errand()?;
            context.worker_of(group).post(worker::Mail::Request(group, Request::errand(errand, pass)));
            Some(async { Some(Answer::Errand(outcome.await?.into())) })
        });
    }

    pub fn take_call(&mut self, number: u64, request: &[u8]) {
        self.take(number, request.len(), |context| {
            let reply: Reply = context.insider()?.handle_call(request)?;
            Some(async { Some(Answer::Call(reply.await)) })
        });
    }

    fn take<F: Future<Output = Option<Answer>> + Send + 'static>(
        &mut self,
        number: u64,
        len: usize,
        begin: impl FnOnce(&Context) -> Option<F>,
    ) {
        while self.open.try_join_next().is_some() {}
        let room = self.room.clone().try_acquire_many_owned((LEAST_OPEN + len).min(MOST_OPEN) as u32).ok();
        let room = room.filter(|_| self.context.cluster.is_up(self.node));
        let Some((room, answer)) = room.and_then(|room| Some((room, begin(&self.context)?))) else {
            return self.link.send(Frame::Told { number, answer: None }.to_bytes());
        };
        let (link, rooms) = (self.link.clone(), self.room.clone());
        self.open.spawn(async move {
            // An answer may be far larger than its errand.
            let told = Frame::Told { number, answer: answer.await }.to_bytes();
            let Ok(_more_room) = rooms.try_acquire_many(told.len().min(MOST_OPEN) as u32) else {
                return link.send(Frame::Told { number, answer: None }.to_bytes());
            };
            while link.queued_bytes() > BUSY_LINK {
                tokio::time::sleep(BUSY_PAUSE).await;
            }
            link.send(told);
            drop(room);
        });
    }
}
