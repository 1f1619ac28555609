//! Mirrors and sources. The stream is an ordinary client of a push consumer on its origin, wherever that
//! is. Its place is in the messages that it stores, so a crash can neither repeat nor skip one.

mod feed;

use std::collections::BTreeSet;

use gannet_reason::Refusal;
use gannet_wire::{Message, headers};

use super::acks::Acked;
use super::flight::{Behind, Receipt};
use super::publish::{Origin, Verdict};
use super::{Held, Kept, Leader, Outlet};
use crate::Stream;
use crate::headers::{Block, Directives, Provenance};
use crate::op::Op;
use crate::state::FeedStatus;

pub(super) use feed::Feed;
use feed::{FIRST_BUSY_SILENCE, FIRST_RETRY, LONGEST_BUSY_SILENCE, Link};
pub use feed::{LinkId, READER_HEADER};

/// A mirror answers its origin's direct gets once it lacks fewer messages than this.
const CAUGHT_UP: u64 = 10;
/// Headers that start like this were meant for the origin alone.
const NOT_MIRRORED: [&str; 2] = ["Nats-Expected-", "Nats-Batch-"];
const NOT_SOURCED: [&str; 3] = ["Nats-Expected-", "Nats-Batch-", "Nats-Stream-Source:"];

impl Leader {
    /// Starts and ends feeds, so that they are those of the configuration.
    pub(super) fn follow_origins(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        let mut old: Vec<_> = self.feeds.drain(..).zip(stream.feeds.drain(..)).collect();
        let mut statuses = Vec::new();
        for source in stream.config().origins() {
            let mut new = Feed::new(stream, source, &self.settings);
            new.starts_over = old.iter().any(|(feed, _)| {
                feed.is_awaited && feed.key == new.key && new.former.contains(&feed.consumer)
            });
            let is_the_same = |feed: &Feed| {
                (&feed.source, feed.is_mirror, &feed.consumer) == (source, new.is_mirror, &new.consumer)
            };
            let kept = old.iter().position(|(feed, _)| is_the_same(feed)).map(|place| old.swap_remove(place));
            let status = FeedStatus { seq: new.position, ..FeedStatus::default() };
            let (feed, status) = kept.unwrap_or((new, status));
            self.feeds.push(feed);
            statuses.push(status);
        }
        stream.feeds = statuses;
        for (mut feed, _) in old {
            match self.feeds.iter_mut().find(|new| !new.is_awaited && new.has_origin_of(&feed)) {
                Some(heir) => {
                    feed.disconnect(out);
                    heir.former.append(&mut feed.former);
                    heir.former.extend(feed.source.consumer.is_none().then_some(feed.consumer));
                }
                None => feed.close(out),
            }
        }
        self.share_direct_gets(stream, out);
    }

    /// Waits until all that take its place are there, or an interest stream would drop messages in between.
    fn delete_former_consumers(&mut self, out: &mut impl Outlet, place: usize) {
        let alike: Vec<_> = (0..self.feeds.len())
            .filter(|&other| self.feeds[other].has_origin_of(&self.feeds[place]))
            .collect();
        if alike.iter().all(|&place| self.feeds[place].is_awaited) {
            let mut names: BTreeSet<_> =
                alike.iter().flat_map(|&at| std::mem::take(&mut self.feeds[at].former)).collect();
            alike.iter().for_each(|&at| _ = names.remove(&self.feeds[at].consumer));
            for name in names {
                out.reply(format!("{}.{name}", self.feeds[place].api("DELETE")).as_bytes(), b"", b"");
            }
        }
    }

    /// A mirror answers for its origin unless it knows that it is behind. So it still does when the origin has gone.
    fn share_direct_gets(&self, stream: &Stream, out: &mut impl Outlet) {
        let is_current = |status: &FeedStatus| match status.heard_at {
            Some(_) => status.lag < CAUGHT_UP && !status.is_stuck,
            None => status.error.is_some() && stream.log.count() > 0,
        };
        let is_shared = stream.config().mirror_direct && stream.feeds.first().is_some_and(is_current);
        out.share_direct_gets(
            stream.config().mirror.as_ref().filter(|_| is_shared).map(|origin| origin.name.as_str()),
        );
    }

    /// Connects the feeds that are due, and drops silent links. Returns when to look again.
    pub(super) fn tend_feeds(&mut self, stream: &mut Stream, out: &mut impl Outlet) -> Option<i64> {
        for place in 0..self.feeds.len() {
            let feed = &mut self.feeds[place];
            let outcome = match &feed.link {
                _ if feed.due() > out.now() => Ok(()),
                None => feed.connect(stream, out),
                Some(link) => {
                    if !link.is_idle {
                        feed.busy_silence = LONGEST_BUSY_SILENCE.min(3 * feed.busy_silence);
                    }
                    Err(feed.setup_failed("the origin has gone silent"))
                }
            };
            if let Err(refusal) = outcome {
                self.fail_feed(stream, out, place, refusal);
            }
        }
        self.feeds.iter().map(Feed::due).min()
    }

    fn fail_feed(&mut self, stream: &mut Stream, out: &mut impl Outlet, place: usize, refusal: Refusal) {
        let feed = &mut self.feeds[place];
        feed.disconnect(out);
        if stream.feeds[place].error.as_ref().map(Refusal::code) != Some(refusal.code())
            && self.other_warnings.admit_nanos(out.now() as u64).is_some()
        {
            log::warn!(
                "JetStream stream '{}' cannot copy from '{}', and keeps trying: {}",
                stream.label(),
                feed.source.name,
                refusal.reason()
            );
        }
        stream.feeds[place].error = Some(refusal);
        self.share_direct_gets(stream, out);
    }

    fn feed_of(&self, id: LinkId) -> Option<usize> {
        self.feeds.iter().position(|feed| feed.link.as_ref().is_some_and(|link| link.id == id))
    }

    /// Takes a message on one of a link's subjects.
    pub fn handle_link(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        id: LinkId,
        message: Message<'_>,
    ) {
        let Some(place) = self.feed_of(id) else { return };
        let feed = &mut self.feeds[place];
        if let Some(link) = &mut feed.link {
            link.heard_at = out.now();
            let lacks_nothing = stream.feeds[place].lag == 0;
            link.is_idle = message.reply.is_empty() && message.payload.is_empty() && lacks_nothing;
            // An origin that is never at rest sends no heartbeat.
            if link.is_idle || (lacks_nothing && link.consumer_seq > 0) {
                feed.busy_silence = FIRST_BUSY_SILENCE;
            }
        }
        if (self.must_hold() || !self.try_link(stream, out, id, message))
            && let Err(refusal) = self.hold(Held::Link(id, Kept::new(message)))
        {
            self.fail_feed(stream, out, place, refusal);
        }
    }

    /// False if it must be tried again when an entry has been applied.
    pub(super) fn try_link(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        id: LinkId,
        message: Message<'_>,
    ) -> bool {
        let Some(place) = self.feed_of(id) else { return true };
        let feed = &mut self.feeds[place];
        let outcome = if feed.link.as_ref().is_some_and(|link| link.reply.as_bytes() == message.subject) {
            let outcome = feed.take_answer(out, message, &mut stream.feeds[place]);
            if feed.is_awaited {
                self.delete_former_consumers(out, place);
            }
            outcome
                .map(|start| self.skip_ahead(stream, out, place, start.unwrap_or(0)))
                .map_err(Verdict::Refused)
        } else if let Some(delivery) =
            message.reply.starts_with(b"$JS.ACK.").then(|| Acked::parse(message.reply)).flatten()
        {
            self.take_delivery(stream, out, place, message, delivery)
        } else {
            self.take_signal(out, place, message).map_err(Verdict::Refused)
        };
        match outcome {
            Ok(()) | Err(Verdict::Duplicate(_)) => stream.feeds[place].heard_at = Some(out.now()),
            Err(Verdict::Wait) => return false,
            Err(Verdict::Refused(refusal) | Verdict::NoRoom(refusal)) => {
                self.fail_feed(stream, out, place, refusal)
            }
        }
        if self.feeds[place].is_mirror {
            self.share_direct_gets(stream, out);
        }
        true
    }

    /// A mirror of an emptied stream has its last sequence too, and goes on from there if it is promoted.
    fn skip_ahead(&mut self, stream: &mut Stream, out: &mut impl Outlet, place: usize, seq: u64) {
        let feed = &mut self.feeds[place];
        if feed.is_mirror && seq > feed.position {
            (feed.position, stream.feeds[place].seq) = (seq, seq);
            self.stamp(out);
            self.flight.push(Op::SkipTo(seq));
        }
    }

    /// A heartbeat or a flow control request. The answer may let the origin remove messages, so it
    /// waits until they are on disk here.
    fn take_signal(
        &mut self,
        out: &mut impl Outlet,
        place: usize,
        message: Message<'_>,
    ) -> Result<(), Refusal> {
        let feed = &self.feeds[place];
        let Some(Link { consumer_seq, stream_seq, .. }) = feed.link else { return Ok(()) };
        let header = |name| headers::get(message.headers, name);
        if header("Nats-Last-Consumer").is_some_and(|last| last != consumer_seq.to_string().as_bytes()) {
            return Err(feed.setup_failed("a delivery from the origin was lost"));
        }
        let to = header("Nats-Consumer-Stalled").unwrap_or(message.reply);
        if to.starts_with(b"$JS.FC.") {
            let block =
                Block::extending(b"", &mut self.scratch).with_number("Nats-Last-Consumer", consumer_seq);
            let receipt = Receipt::of(block.with_number("Nats-Last-Stream", stream_seq).finish(), b"");
            self.receipt(out, Behind::Changes, to, receipt);
        }
        Ok(())
    }

    fn take_delivery(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        place: usize,
        message: Message<'_>,
        delivery: Acked,
    ) -> Result<(), Verdict> {
        let feed = &self.feeds[place];
        let last = feed.link.as_ref().map_or(0, |link| link.consumer_seq);
        match delivery.consumer_seq {
            seq if seq == 1 || seq == last + 1 => {}
            // A user's own consumer goes on from where it was, until the reset has reached it.
            _ if last == 0 => return Ok(()),
            _ => return Err(feed.setup_failed("a delivery from the origin was lost").into()),
        }
        if delivery.seq > feed.position {
            let outcome = self.copy(stream, out, place, message, delivery);
            stream.feeds[place].is_stuck = matches!(outcome, Err(Verdict::Refused(_) | Verdict::NoRoom(_)));
            match outcome {
                Ok(()) | Err(Verdict::Duplicate(_)) => {}
                Err(verdict) => return Err(verdict),
            }
        }
        let (feed, status) = (&mut self.feeds[place], &mut stream.feeds[place]);
        (feed.position, feed.retry_after) = (feed.position.max(delivery.seq), FIRST_RETRY);
        (status.lag, status.seq) = (delivery.pending, feed.position);
        if let Some(link) = &mut feed.link {
            (link.consumer_seq, link.stream_seq) = (delivery.consumer_seq, delivery.seq);
        }
        Ok(())
    }

    fn copy(
        &mut self,
        stream: &mut Stream,
        out: &mut impl Outlet,
        place: usize,
        message: Message<'_>,
        delivery: Acked,
    ) -> Result<(), Verdict> {
        let (feed, mut subject, mut headers) = (&self.feeds[place], Vec::new(), Vec::new());
        let is_transformed =
            feed.transforms.iter().any(|transform| transform.apply(message.subject, &mut subject));
        let mut copy = Message {
            subject: if is_transformed { &subject } else { message.subject },
            reply: b"",
            ..message
        };
        let origin = if feed.is_mirror {
            Origin::Copy { seq: delivery.seq, time: delivery.time }
        } else {
            Origin::Source
        };
        if origin == Origin::Source {
            let provenance = Provenance::write(&feed.key, delivery.seq, message.subject, &feed.identity);
            let block = Block::without(message.headers, &NOT_SOURCED, &mut headers);
            copy.headers = block.with("Nats-Stream-Source", &provenance).finish();
        } else if headers::iter(message.headers)
            .any(|(name, _)| NOT_MIRRORED.iter().any(|prefix| name.starts_with(prefix.as_bytes())))
        {
            copy.headers = Block::without(message.headers, &NOT_MIRRORED, &mut headers).finish_if_any();
        }
        self.offer(stream, out, copy, &Directives::read(copy.headers), origin).map(drop)
    }
}
