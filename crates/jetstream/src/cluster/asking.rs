//! Questions to a stream's leader, on whichever server that is. Each gets one answer, which may be none.

use std::collections::BTreeMap;
use std::sync::Arc;

use gannet_replica::Node;
use gannet_store::GroupId;

use super::frame::Frame;
use super::network::Unhandled;
use super::{Answer, Cluster, Question};
use crate::context::Context;
use crate::worker;

/// Whoever waits for an answer. Dropping it says that there is none.
pub(crate) struct Asking(Option<Box<dyn FnOnce(Option<Answer>) + Send>>);

impl Asking {
    pub fn new(take: impl FnOnce(Option<Answer>) + Send + 'static) -> Self {
        Self(Some(Box::new(take)))
    }

    pub fn answer(mut self, answer: Answer) {
        if let Some(take) = self.0.take() {
            take(Some(answer));
        }
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|take| take(None));
    }
}

/// Those that peers have yet to answer. Whoever asks bounds them.
#[derive(Default)]
pub(super) struct Questions {
    last_number: u64,
    /// Each with the version of the peers at which it was sent.
    open: BTreeMap<u64, (Node, u64, Asking)>,
}

impl Context {
    pub(crate) fn ask(&self, group: GroupId, question: Question, asking: Asking) {
        let cluster = &self.cluster;
        match cluster.leader_of(group).filter(|_| cluster.is_clustered()) {
            Some(node) if node != cluster.node() => {
                let number = cluster.await_answer(node, asking);
                cluster.send(node, &Frame::Ask { number, group, question });
            }
            None if cluster.is_clustered() => {}
            _ => self.worker_of(group).post(worker::Mail::Ask(group, question, asking)),
        }
    }

    pub(super) fn take_question(
        self: &Arc<Self>,
        node: Node,
        number: u64,
        group: GroupId,
        question: Question,
        unhandled: Unhandled,
    ) {
        let context = self.clone();
        let asking = Asking::new(move |answer| context.cluster.tell(node, number, answer));
        if self.cluster.is_up(node) {
            self.worker_of(group).post(worker::Mail::Ask(group, question, asking));
            self.worker_of(group).post(worker::Mail::Letters(Vec::new(), unhandled));
        }
    }
}

impl Cluster {
    /// Gives the number for a question that is about to be sent.
    pub(super) fn await_answer(&self, node: Node, asking: Asking) -> u64 {
        let mut state = self.state.lock();
        state.questions.last_number += 1;
        let (number, version) = (state.questions.last_number, state.view.version());
        state.questions.open.insert(number, (node, version, asking));
        number
    }

    /// Answers even a server that counts as down. The news that it is up may be behind its question, and it
    /// would wait in vain, since in its own view nothing has changed.
    pub(super) fn tell(&self, to: Node, number: u64, answer: Option<Answer>) {
        let link = self.state.lock().peers.get(&to).map(|peer| peer.link.clone());
        link.inspect(|link| link.send(Frame::Told { number, answer }.to_bytes()));
    }

    pub(super) fn take_answer(&self, from: Node, number: u64, answer: Option<Answer>) {
        let mut state = self.state.lock();
        let asked = state.questions.open.extract_if(number..=number, |_, (node, ..)| *node == from).next();
        drop(state);
        if let Some(((_, (.., asking)), answer)) = asked.zip(answer) {
            asking.answer(answer);
        }
    }

    /// Ends the questions that may have been lost, or whose answers may have been.
    pub(super) fn give_up_on_absent(&self) {
        let mut state = self.state.lock();
        let view = state.view.clone();
        let is_lost = |_: &u64, (node, version, _): &mut (Node, u64, Asking)| {
            !view.is_up(*node) || view.has_changed(*node, *version)
        };
        let lost: Vec<_> = state.questions.open.extract_if(.., is_lost).collect();
        // Those who hear of it may ask again at once.
        drop(state);
        drop(lost);
    }
}
