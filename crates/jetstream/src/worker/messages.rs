//! Gives what clients have published to the streams and consumers that it is for.

use std::collections::BTreeSet;
use std::sync::Arc;

use gannet_group::no_leader;
use gannet_reason::{Code, Refusal};
use gannet_router::{Batch, Message, Receipt};
use gannet_schema::{PathTrace, PublishAck};
use gannet_stream::{Call, Request};

use super::inbox::{Purpose, Tag};
use super::outlet::{Part, Route};
use super::{Worker, touch};
use crate::inside::OWN_STREAMS;

impl Worker {
    pub(super) fn handle_batch(&mut self, batch: &mut Batch) {
        let traces = batch.take_traces();
        let (mut messages, mut taken) = (batch.iter(), 0);
        for (position, trace) in traces {
            self.handle_messages(messages.by_ref().take(position - taken));
            let (tag, message) = messages.next().expect("a trace has its message");
            self.handle_traced(Tag(tag), message, trace);
            taken = position + 1;
        }
        self.handle_messages(messages);
        if let Some(receipt) = batch.receipt() {
            self.keep_until_applied(batch, receipt);
        }
    }

    pub(super) fn handle_interest(&mut self, tag: Tag) {
        if let Some(&Route { group, part: Part::Consumer(id) }) = self.desk.routes.get(&tag.route())
            && let Some(hosted) = touch(&mut self.groups, &mut self.touched, group)
        {
            hosted.serve(&mut self.desk, |group, out| {
                group.lead(out, |leader, stream, out| leader.handle_interest(stream, out, id))
            });
        }
    }

    /// Has each stream that the batch was for drop a copy of the receipt behind those messages.
    fn keep_until_applied(&mut self, batch: &Batch, receipt: &Receipt) {
        let routes: BTreeSet<u64> = batch.iter().map(|(tag, _)| Tag(tag).route()).collect();
        for route in routes {
            if let Some(hosted) =
                self.desk.routes.get(&route).and_then(|route| self.groups.get_mut(&route.group))
            {
                let receipt = receipt.clone();
                hosted.handle_request(
                    &mut self.desk,
                    Request::inside(Call::Inspect(Box::new(move |_| drop(receipt)))),
                );
            }
        }
    }

    /// A stream that has something on its way to the disk has had work lately.
    pub(super) fn keep_behind_publishes(&mut self, tenant: usize, waiter: &Arc<dyn Send + Sync>) {
        for id in self.awake.iter().chain(&self.touched) {
            if let Some(hosted) = self.groups.get_mut(id)
                && hosted.lines.as_ref().is_some_and(|lines| lines.tenant.index == tenant)
                && hosted.group.leader().is_some_and(|leader| leader.bytes_in_flight() + leader.held().0 > 0)
                && !hosted.group.stream.definition().config.name.starts_with(OWN_STREAMS)
            {
                let waiter = waiter.clone();
                let inspect = Call::Inspect(Box::new(move |_| drop(waiter)));
                hosted.handle_request(&mut self.desk, Request::inside(inspect));
            }
        }
    }

    fn handle_traced(&mut self, tag: Tag, message: Message<'_>, trace: Box<PathTrace>) {
        let route = self.desk.routes.get(&tag.route());
        let hosted = route.and_then(|route| touch(&mut self.groups, &mut self.touched, route.group));
        match hosted.filter(|hosted| hosted.group.reign().is_some()) {
            Some(hosted) => {
                hosted.serve(&mut self.desk, |group, out| {
                    group.lead(out, |leader, stream, out| {
                        leader.handle_traced_publish(stream, out, message, trace)
                    })
                });
            }
            None => {
                self.desk.publisher.report_trace(&self.desk.context.tenants.at(tag.tenant()).account, &trace);
                self.turn_away(tag, message);
            }
        }
    }

    fn handle_messages<'a>(&mut self, messages: impl Iterator<Item = (u64, Message<'a>)>) {
        let mut messages = messages.peekable();
        while let Some(&(tag, _)) = messages.peek() {
            let mut run =
                std::iter::from_fn(|| messages.next_if(|&(next, _)| next == tag)).map(|(_, message)| message);
            let is_taken =
                self.desk.routes.get(&Tag(tag).route()).copied().is_some_and(|Route { group, part }| {
                    touch(&mut self.groups, &mut self.touched, group).is_some_and(|hosted| {
                        hosted.handle_messages(&mut self.desk, Tag(tag).purpose(), part, &mut run)
                    })
                });
            if !is_taken {
                run.for_each(|message| self.turn_away(Tag(tag), message));
            }
        }
    }

    /// Answers a message whose stream or consumer went while it was under way, as if it had come later.
    pub(super) fn turn_away(&mut self, tag: Tag, message: Message<'_>) {
        let hosted = self.desk.routes.get(&tag.route()).and_then(|route| self.groups.get(&route.group));
        let deposed = hosted.map(|hosted| &hosted.group).filter(|group| group.may_have_a_successor());
        let (headers, payload) = match (tag.purpose(), deposed) {
            // The message may have gone to the successor too, and clients repeat a publish after a 503.
            (Purpose::Publish, Some(group)) => {
                let (name, refusal) = (&group.stream.definition().config.name, no_leader());
                (refusal.header_block(), PublishAck::new(name, "").error(&refusal))
            }
            (Purpose::Publish | Purpose::DirectGet | Purpose::Pull, _) => {
                let refusal = Refusal::new(Code::StreamNotFound)
                    .cause("the stream or consumer has just been deleted, or its leader is changing");
                (refusal.status_block(503, "No Responders"), Vec::new())
            }
            (Purpose::Ack | Purpose::FlowControl | Purpose::Link, _) => return,
        };
        let tenant = self.desk.context.tenants.at(tag.tenant());
        tenant.reply(&mut self.desk.publisher, message.reply, &headers, &payload);
    }
}
