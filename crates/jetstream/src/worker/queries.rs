//! API requests and the catalog's questions, once they have reached their stream's thread.

use std::time::{Duration, Instant};

use gannet_group::no_leader;
use gannet_reason::{Code, Refusal};
use gannet_replica::Node;
use gannet_schema::{StreamConfig, Success};
use gannet_store::GroupId;
use gannet_stream::{Call, Request, Stream};

use super::{Worker, touch};
use crate::catalog::{Asker, Waiting};
use crate::cluster::{Answer, Asking, Question};

/// API requests get this much of a turn, so that a flood of costly ones does not stop messages.
const QUERY_TIME: Duration = Duration::from_millis(2);

/// A client's API request.
pub(crate) struct Query {
    pub group: GroupId,
    pub asker: Asker,
    pub task: Task,
    pub _waiting: Waiting,
}

pub(crate) enum Task {
    Call(Call),
    /// To one of these servers. A consumer that is named must exist.
    StepDown {
        heirs: Vec<Node>,
        consumer: Option<String>,
    },
}

impl Worker {
    pub(super) fn answer_queries(&mut self) {
        let mut started = None;
        while let Some(Query { group, asker, task, .. }) = self.queries.pop_front() {
            let started = *started.get_or_insert_with(Instant::now);
            let hosted =
                touch(&mut self.groups, &mut self.touched, group).filter(|hosted| hosted.lines.is_some());
            match (hosted, task) {
                (Some(hosted), Task::Call(call)) => hosted
                    .handle_request(&mut self.desk, Request { reply: asker.reply, kind: asker.kind, call }),
                (Some(_), Task::StepDown { heirs, consumer }) => {
                    let outcome =
                        self.step_down(group, &heirs, consumer).map(|()| asker.kind.ok(&Success::TRUE));
                    asker.answer(&mut self.desk.publisher, outcome);
                }
                (None, _) if self.desk.context.cluster.is_clustered() => {
                    asker.answer(&mut self.desk.publisher, Err(no_leader()))
                }
                (None, _) => {
                    let refusal =
                        Refusal::new(Code::StreamNotFound).cause("the stream has just been deleted");
                    asker.answer(&mut self.desk.publisher, Err(refusal))
                }
            }
            if started.elapsed() > QUERY_TIME {
                break;
            }
        }
    }

    pub(super) fn step_down(
        &mut self,
        id: GroupId,
        heirs: &[Node],
        consumer: Option<String>,
    ) -> Result<(), Refusal> {
        let hosted =
            self.groups.get_mut(&id).filter(|hosted| hosted.group.reign().is_some()).ok_or_else(no_leader)?;
        if consumer
            .is_some_and(|name| hosted.group.stream.consumer_configs().all(|config| config.name != name))
        {
            return Err(Code::ConsumerNotFound.into());
        }
        let turn = self.around.turn();
        // As in nats-server, a stream with one replica has nothing to do.
        let is_done = hosted.group.replica().is_alone()
            || hosted.serve(&mut self.desk, |group, out| {
                group.step_down(&turn, out, |node| heirs.contains(&node))
            }) == Some(true);
        match is_done {
            true => Ok(()),
            false => Err(Refusal::new(Code::ClusterNoPeers)
                .detail("no replica can take over")
                .cause("none of the servers that fit the request is up and holds a replica that votes")
                .fix("see the stream's info, and name a server that is current")),
        }
    }

    pub(super) fn answer_question(&mut self, group: GroupId, question: Question, asking: Asking) {
        let Some(hosted) = touch(&mut self.groups, &mut self.touched, group) else { return };
        match question {
            Question::Describe => hosted.describe(&mut self.desk, |info| {
                asking.answer(Answer::Info(serde_json::to_string(&info).expect("an info is a JSON object")))
            }),
            Question::Vet(json) => {
                let Ok(config) = gannet_schema::parse::<StreamConfig>(json.as_bytes(), false) else { return };
                let vet = move |stream: &mut Stream| {
                    let verdict =
                        config.check_consumer_limits(&stream.definition().config, stream.consumer_configs());
                    asking.answer(Answer::Verdict(verdict.err().map(|refusal| refusal.pack())));
                };
                hosted.handle_request(&mut self.desk, Request::inside(Call::Inspect(Box::new(vet))));
            }
        }
    }
}
