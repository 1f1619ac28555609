//! What a worker can be told, and who acts on it.

use std::sync::{Arc, mpsc};

use gannet_replica::{Letter, Peers};
use gannet_router::Batch;
use gannet_schema::{ConsumerInfo, StreamInfo};
use gannet_store::{GroupId, Ticket};
use gannet_stream::Request;

use super::inbox::{Tag, load_of};
use super::{Order, Phase, Query, Worker, touch};
use crate::HAND_OVER_PATIENCE;
use crate::catalog::Asker;
use crate::cluster::network::Unhandled;
use crate::cluster::{Asking, Question};
use crate::keeper::Share;

pub(crate) enum Mail {
    Batch(Batch),
    Interest(u64),
    Letters(Vec<(GroupId, Letter)>, Unhandled),
    Peers(Arc<Peers>),
    Order(GroupId, Order),
    Query(Query),
    /// The server's own.
    Request(GroupId, Request),
    Ask(GroupId, Question, Asking),
    Describe(GroupId, Box<dyn FnOnce(StreamInfo) + Send>),
    /// Only the leader answers.
    DescribeConsumers(GroupId, Box<dyn FnOnce(Vec<ConsumerInfo>) + Send>),
    /// With the groups that are still to be added, unless that is all.
    Checkup(Arc<crate::checkup::Gathering>, Option<Vec<GroupId>>),
    /// An answer that must follow what this thread has been told before.
    Answer(Asker, Vec<u8>),
    /// Is dropped once this thread has acted on what it was told before.
    AfterTurn(Arc<dyn Send + Sync>),
    /// Is dropped once the streams of the account with this index have applied what they were given before.
    AfterPublishes(usize, Arc<dyn Send + Sync>),
    /// Hands this tenant's leads to any of these servers.
    Migrate(usize, Vec<gannet_replica::Node>),
    /// A start from the checkpoint passes over the items through the ticket.
    Checkpoint(Ticket, mpsc::Sender<Share>),
    CheckpointIsOnDisk,
    /// The caches are over their budget.
    Trim,
    /// Take nothing more, finish what was taken, then drop the sender.
    Drain(mpsc::Sender<()>),
    Exit,
}

impl Mail {
    pub(super) fn messages(&self) -> usize {
        if let Self::Batch(batch) = self { batch.len() } else { 1 }
    }
}

impl Worker {
    pub(super) fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Batch(mut batch) => {
                if matches!(self.phase, Phase::Serving) {
                    self.handle_batch(&mut batch);
                } else if self.desk.context.cluster.is_clustered() {
                    batch.iter().for_each(|(tag, message)| self.turn_away(Tag(tag), message));
                }
                self.door.queued.correct(load_of(&batch), (0, 0));
            }
            Mail::Interest(tag) => self.handle_interest(Tag(tag)),
            Mail::Letters(letters, _unhandled) => {
                for (id, letter) in letters {
                    if letter.is_a_piece() {
                        self.desk.catch_ups.note_piece(id);
                    }
                    if let Some(hosted) = touch(&mut self.groups, &mut self.touched, id) {
                        hosted.group.receive(letter, &self.around.turn());
                        self.unsettled.insert(id);
                    }
                }
            }
            Mail::Peers(peers) => {
                self.around.peers = peers;
                self.touch_all(|_| true);
            }
            Mail::Query(query) => self.queries.push_back(query),
            Mail::Order(group, order) => self.obey(group, order),
            Mail::Request(group, request) => {
                if let Some(hosted) = touch(&mut self.groups, &mut self.touched, group) {
                    hosted.handle_request(&mut self.desk, request);
                }
            }
            Mail::Ask(group, question, asking) => self.answer_question(group, question, asking),
            Mail::Describe(group, show) => {
                if let Some(hosted) = touch(&mut self.groups, &mut self.touched, group) {
                    hosted.describe(&mut self.desk, show);
                }
            }
            Mail::DescribeConsumers(group, show) => {
                let infos = self.groups.get_mut(&group).and_then(|hosted| {
                    hosted.serve(&mut self.desk, |group, out| {
                        group.lead(out, |leader, stream, out| leader.consumer_infos(stream, out))
                    })?
                });
                if let Some(infos) = infos {
                    show(infos);
                }
            }
            Mail::Checkup(gathering, left) => self.add_to_checkup(gathering, left),
            Mail::Answer(asker, payload) => asker.answer(&mut self.desk.publisher, Ok(payload)),
            Mail::AfterTurn(waiter) => self.after_turn.push(waiter),
            Mail::AfterPublishes(tenant, waiter) => self.keep_behind_publishes(tenant, &waiter),
            Mail::Migrate(tenant, heirs) => self.migrate(tenant, &heirs),
            Mail::Checkpoint(covered, keeper) => _ = keeper.send(self.save(covered)),
            Mail::CheckpointIsOnDisk => {
                self.touch_all(|hosted| hosted.group.finish_checkpoint());
                for (id, listing) in std::mem::take(&mut self.postponed) {
                    self.obey(id, Order::Hold(listing));
                }
            }
            Mail::Trim => self.trim_caches(),
            Mail::Drain(sender) => {
                let hands_over_until = self.around.now + HAND_OVER_PATIENCE;
                self.phase = Phase::Draining { hands_over_until, _until_drained: sender };
                self.touch_all(|hosted| hosted.group.reign().is_some());
            }
            Mail::Exit => self.phase = Phase::Exiting,
        }
    }
}
