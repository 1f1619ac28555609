//! Changes that go to the disk together.
//!
//! A connection has one round under way, and gathers the next meanwhile. So its changes stay in order, also
//! when a round has to be tried again on a stream that was made anew.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join_all, join3};
use gannet_router::Batch;
use gannet_stream::errand::{Edit, Edited, Edits, Epoch, Errand, Returned};
use gannet_wire::Message;
use tokio::sync::oneshot;

use crate::cluster::passing_claim;
use crate::fault::{Failure, Fault};
use crate::headers::{Block, Marks, response_topic};
use crate::neighbours;
use crate::packet::Qos;
use crate::publication::Kept;
use crate::retained;
use crate::sparkplug::{self, Event};
use crate::stores::Store;
use crate::tenant::Tenant;

/// What came of a step: the token of the last message that it held, or 0.
pub(crate) type Outcome = Result<u64, Failure>;

/// Steps, each of some edits and what is to follow them.
pub(crate) struct Round<T> {
    edits: [Edits; Store::ALL.len()],
    /// With the number of each stream's edits at its end.
    steps: Vec<(T, [u32; Store::ALL.len()])>,
    /// Core messages. A tag is the step that must have succeeded, or [`REGARDLESS`].
    live: Batch,
    /// The consumer whose acknowledgements must be on disk, and the tokens of those messages.
    settles: Option<(Arc<str>, Vec<u64>)>,
    /// Gives up the claims that only this round needs.
    unclaims: Edits,
    headers: Vec<u8>,
}

const REGARDLESS: u64 = u64::MAX;

impl<T> Default for Round<T> {
    fn default() -> Self {
        let (edits, steps, live, settles, unclaims, headers) = Default::default();
        Self { edits, steps, live, settles, unclaims, headers }
    }
}

impl<T> Round<T> {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn has_live_messages(&self) -> bool {
        !self.live.is_empty()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.edits.iter().map(Edits::bytes).sum::<usize>() + self.live.bytes() + size_of_val(&*self.steps)
    }

    /// Ends the step that the edits since the last one make up.
    #[inline]
    pub fn then(&mut self, sequel: T) {
        self.steps.push((sequel, self.edits.each_ref().map(|edits| edits.len() as u32)));
    }

    pub fn edit(&mut self, store: Store, edit: Edit, subject: &str) {
        self.edits[store as usize].push(edit, &[subject.as_bytes()], b"", b"");
    }

    /// Adds a message with the headers that `write` gives it. It is stored once, also if the round is tried again.
    pub fn put(&mut self, store: Store, subject: &str, payload: &[u8], write: impl FnOnce(&mut Block<'_>)) {
        let mut block = Block::new(&mut self.headers);
        write(&mut block);
        block.finish();
        self.edits[store as usize].push(Edit::Ensure, &[subject.as_bytes()], &self.headers, payload);
    }

    /// Has the round also wait for the acknowledgement of a message. It sends that again, since the first may
    /// have been lost with a leader.
    pub fn settle(&mut self, consumer: &Arc<str>, token: Option<u64>) {
        self.settles.get_or_insert_with(|| (consumer.clone(), Vec::new())).1.extend(token);
    }

    /// Stores a message, and then passes it to core subscribers. With a claim, it is stored at most once.
    #[inline]
    pub fn publish(&mut self, tenant: &Tenant, message: Message<'_>, marks: &Marks<'_>, claim: Option<u64>) {
        let event = sparkplug::event(message.subject);
        let milliseconds = || (crate::now() / gannet_schema::MILLISECOND) as u64;
        let stamped =
            (event == Some(Event::Death)).then(|| sparkplug::with_timestamp(message.payload, milliseconds()));
        let stamped = stamped.flatten();
        let message = Message { payload: stamped.as_deref().unwrap_or(message.payload), ..message };
        self.store(tenant, message, marks, claim);
        self.live
            .push(if marks.qos == Qos::AtMostOnce { REGARDLESS } else { self.steps.len() as u64 }, message);
        if event == Some(Event::Birth) {
            let subject = &[sparkplug::CERTIFICATES, message.subject].concat();
            self.retain(tenant, Message { subject, ..message }, marks);
            self.live.push(REGARDLESS, Message { subject, payload: message.payload, ..Message::default() });
        }
    }

    /// Keeps a message for sessions and as its topic's value, as its marks ask.
    #[inline]
    pub fn store(
        &mut self,
        tenant: &Tenant,
        message: Message<'_>,
        marks: &Marks<'_>,
        mut claim: Option<u64>,
    ) {
        if marks.retain {
            self.retain(tenant, message, marks);
        }
        if marks.qos == Qos::AtMostOnce {
            return;
        }
        if marks.qos == Qos::ExactlyOnce && claim.is_none() && tenant.is_clustered() {
            self.unclaims.push(Edit::Unclaim(*claim.insert(passing_claim())), &[], b"", b"");
        }
        let mut headers = message.headers;
        if marks.expiry.is_some() || marks.speaks_to_streams || !message.reply.is_empty() {
            finish_headers(&mut Block::new(&mut self.headers), message, marks, &[]);
            headers = &self.headers;
        }
        let subject = [Store::Messages.prefix().as_bytes(), message.subject];
        self.edits[Store::Messages as usize].push(
            claim.map_or(Edit::Put, Edit::PutOnce),
            &subject,
            headers,
            message.payload,
        );
    }

    fn retain(&mut self, tenant: &Tenant, message: Message<'_>, marks: &Marks<'_>) {
        let subject = [Store::Retained.prefix().as_bytes(), message.subject];
        let edits = &mut self.edits[Store::Retained as usize];
        // During the migration an empty value is stored, so that the old one does not come back.
        if message.payload.is_empty() && !*tenant.is_migrating.borrow() {
            edits.push(Edit::Clear, &subject, b"", b"");
            return;
        }
        let mut block = retained::start_headers(&mut self.headers, message, marks.qos);
        finish_headers(&mut block, message, marks, &["Pub", "Retain", "Origin", "RFlags", "RTopic"]);
        edits.push(Edit::Put, &subject, &self.headers, message.payload);
    }

    /// Gives each step's sequel with its outcome, once the core messages have gone out too.
    pub async fn commit(self, tenant: Arc<Tenant>) -> Vec<(T, Outcome)> {
        let edit = async |store: Store, edits: Edits| {
            let edits = Arc::new(edits);
            let edited = tenant.ask(store, |_, done| Errand::Edit(edits.clone(), done)).await;
            (store, edited.inspect(|edited| neighbours::pass_on(&tenant, store, &edits, edited)))
        };
        let settle = async |(consumer, tokens): (Arc<str>, Vec<u64>)| {
            let returned = || Returned::These(Vec::new());
            let errand = |epoch: Epoch, done| Errand::Settle {
                consumer: consumer.clone(),
                acked: tokens.iter().filter_map(|&token| epoch.seq(token)).collect(),
                returned: returned(),
                done,
            };
            tenant.ask(Store::Messages, errand).await
        };
        // In a cluster an edit may be lost and sent again, and a later subscriber's scan would overtake it.
        let may_be_early = !tenant.is_clustered() || self.edits[Store::Retained as usize].is_empty();
        let parts = Store::ALL.into_iter().zip(self.edits).filter(|(_, edits)| !edits.is_empty());
        let parts = join_all(parts.map(|(store, edits)| edit(store, edits)));
        // Messages at QoS 0 wait only until the edits are posted, which the first poll of `parts` does. Whoever
        // subscribes too late for one then finds its retained value.
        let early = self.live.iter().take_while(|&(step, _)| may_be_early && step == REGARDLESS).count();
        let passed_on = async { pass_on(&tenant, self.live.iter().take(early), false).await };
        let (parts, settled, _) = join3(parts, OptionFuture::from(self.settles.map(settle)), passed_on).await;
        if !self.unclaims.is_empty() {
            tenant.send(Store::Messages, |_| Errand::Edit(Arc::new(self.unclaims), oneshot::channel().0));
        }

        let mut outcomes = vec![settled.unwrap_or(Ok(())).map(|()| 0); self.steps.len()];
        for (store, edited) in parts {
            let mut start = 0;
            for ((_, ends), outcome) in self.steps.iter().zip(&mut outcomes) {
                let end = ends[store as usize] as usize;
                (std::mem::replace(&mut start, end)..end)
                    .for_each(|place| note(outcome, store, &edited, place));
            }
        }
        let is_due = |&(step, _): &(u64, Message<'_>)| step == REGARDLESS || outcomes[step as usize].is_ok();
        if let Err(failure) = pass_on(&tenant, self.live.iter().skip(early).filter(is_due), true).await {
            outcomes.fill(Err(failure));
        }
        self.steps.into_iter().map(|(sequel, _)| sequel).zip(outcomes).collect()
    }
}

#[inline]
fn note(outcome: &mut Outcome, store: Store, edited: &Result<Edited, Failure>, place: usize) {
    match edited.as_ref().map(|edited| (edited.epoch, &edited.outcomes[place])) {
        _ if outcome.is_err() => {}
        Ok((epoch, Ok(seq))) if store == Store::Held => *outcome = Ok(epoch.token(*seq)),
        Ok((_, Ok(_))) => {}
        Ok((_, Err(refusal))) => *outcome = Err(Failure::Refused(store, refusal.clone())),
        Err(failure) => *outcome = Err(failure.clone()),
    }
}

/// Publishes core messages. If they are to be `confirmed`, it waits until the streams that take them have them
/// on disk.
async fn pass_on(
    tenant: &Tenant,
    messages: impl Iterator<Item = (u64, Message<'_>)>,
    confirmed: bool,
) -> Result<(), Failure> {
    let mut messages = messages.peekable();
    let settling = messages.peek().is_some().then(|| {
        let relay = tenant.broker.router.relay();
        let mut relay = if confirmed { relay.confirmed() } else { relay };
        messages.for_each(|(_, message)| relay.publish(&tenant.account, message));
        let is_trailed = confirmed && relay.has_crossed();
        let here = relay.finish();
        if !is_trailed {
            return here;
        }
        let elsewhere = tenant.trail(true);
        Some(Box::pin(async {
            if !join(OptionFuture::from(here), elsewhere).await.1 {
                // Nothing will say any more that they are stored.
                std::future::pending().await
            }
        }))
    });
    let (Some(settling), patience) = (settling.flatten(), tenant.broker.options.js_api_timeout) else {
        return Ok(());
    };
    tokio::time::timeout(patience, settling).await.map_err(|_| {
        tenant.hub.as_ref().and_then(|hub| hub.outage()).unwrap_or(Failure::Unconfirmed(patience))
    })
}

/// Ends a stored block with what would otherwise be lost: the message's expiry and reply subject.
fn finish_headers(block: &mut Block<'_>, message: Message<'_>, marks: &Marks<'_>, except: &[&str]) {
    block.add_lifetime(marks.expiry).add_all_inert(message.headers, except);
    let is_said = || gannet_wire::headers::get(message.headers, "Nmqtt-Response-Topic").is_some();
    if !message.reply.is_empty()
        && !marks.wants_confirmation
        && !is_said()
        && let Some(topic) = response_topic(message.reply)
    {
        block.add_escaped("Response-Topic", topic.as_bytes());
    }
    block.finish();
}

/// Publishes a will. An error means that it is still owed, as while a stream has no leader. Any other failure
/// only goes to the log.
pub(crate) async fn publish_will(tenant: &Arc<Tenant>, will: &Kept) -> Result<(), Failure> {
    let (mut round, message) = (Round::default(), will.message());
    round.publish(tenant, message, &Marks::read(message.headers), None);
    round.then(());
    let Some(((), Err(failure))) = round.commit(tenant.clone()).await.pop() else { return Ok(()) };
    if tenant.is_clustered() && (failure.may_pass() || matches!(failure, Failure::Deposed)) {
        return Err(failure);
    }
    tenant.broker.report(format_args!("A will in account {:?}", tenant.name()), &Fault::Store(failure));
    Ok(())
}
