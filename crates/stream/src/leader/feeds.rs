//! Mirrors and sources. The stream is an ordinary client of a push consumer on its origin, wherever that
//! is. Its place is in the messages that it stores, so a crash can neither repeat nor skip one.

use std::collections::BTreeSet;

use gannet_reason::{Code, Refusal};
use gannet_schema::{MILLISECOND, SECOND, StreamSource};
use gannet_subject::{Transform, short_hash};
use gannet_wire::{Message, headers};
use serde_json::{Value, json};

use super::acks::Acked;
use super::flight::{Behind, Receipt};
use super::publish::{Origin, Verdict};
use super::{Held, Kept, Leader, Listener, Outlet, Settings};
use crate::headers::{Block, Directives, Provenance, source_key};
use crate::state::FeedStatus;
use crate::{Stream, generated_name};

const HEARTBEAT: i64 = SECOND;
/// After this long without a word from the origin, the feed starts anew.
const SILENCE: i64 = 3 * HEARTBEAT;
/// The same for an external origin that may have deliveries under way. On a slow link its words wait behind
/// other feeds' deliveries, and each new start queues more of those. So it trebles with each silence.
const FIRST_BUSY_SILENCE: i64 = 10 * SECOND;
const LONGEST_BUSY_SILENCE: i64 = 270 * SECOND;
const FIRST_RETRY: i64 = 100 * MILLISECOND;
const LONGEST_RETRY: i64 = 3 * SECOND;
/// A mirror answers its origin's direct gets once it lacks fewer messages than this.
const CAUGHT_UP: u64 = 10;
/// Headers that start like this were meant for the origin alone.
const NOT_MIRRORED: [&str; 2] = ["Nats-Expected-", "Nats-Batch-"];
const NOT_SOURCED: [&str; 3] = ["Nats-Expected-", "Nats-Batch-", "Nats-Stream-Source:"];

/// Has the deliver subject of a feed that deletes its consumer. A later stream of the same name has the same
/// consumer, and a server that was hung may learn of the deletion only when that is in use again.
pub const READER_HEADER: &str = "Gannet-Reader";

/// Names one connection of a feed to its origin. What comes for an earlier one is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

struct Link {
    id: LinkId,
    reply: String,
    /// The last delivery, counted by the consumer and in the origin.
    consumer_seq: u64,
    stream_seq: u64,
    heard_at: i64,
    /// The last word was a heartbeat, with nothing left to deliver.
    is_idle: bool,
}

pub(super) struct Feed {
    source: StreamSource,
    key: String,
    is_mirror: bool,
    /// The name of its consumer on the origin.
    consumer: String,
    /// The name that it would have if the stream had one source of that origin where it has several, or the
    /// other way round. An update may have left such a consumer, which would keep a work queue's messages.
    other_consumer: Option<String>,
    /// It follows such a consumer, and so must also acknowledge what that has delivered last.
    starts_over: bool,
    /// The origin has made its consumer, and keeps messages for it.
    is_awaited: bool,
    /// Where it last asked for deliveries.
    deliver_subject: String,
    /// How the reply subjects of its requests start.
    reply_prefix: String,
    transforms: Vec<Transform>,
    /// The origin's last sequence that has been taken, and which stream of that name it was.
    position: u64,
    identity: String,
    link: Option<Link>,
    connect_at: i64,
    retry_after: i64,
    busy_silence: i64,
}

impl Feed {
    fn new(stream: &Stream, source: &StreamSource, settings: &Settings) -> Self {
        let (config, key) = (stream.config(), source_key(source));
        let is_mirror = config.mirror.is_some();
        let account = &stream.definition.account;
        let id = short_hash(format!("{} {account} {}", config.name, settings.domain).trim_end());
        let [alone, among_twins] =
            [id.clone(), format!("{id} {key}")].map(|id| format!("JS_SRC_{}", short_hash(&id)));
        let (own_consumer, other_consumer) =
            match config.sources.iter().filter(|it| it.name == source.name).count() {
                0 => (format!("JS_MIRROR_{id}"), None),
                1 => (alone, Some(among_twins)),
                _ => (among_twins, Some(alone)),
            };
        let (position, identity) = match is_mirror {
            true => (stream.log.last_seq(), String::new()),
            false => stream.sourced.get(&key).cloned().unwrap_or_default(),
        };
        let consumer = source.consumer.as_ref().map_or(own_consumer, |consumer| consumer.name.clone());
        let mut reply_prefix = "$JSC.R".to_owned();
        if settings.scopes_replies {
            let domain = source.external.as_ref().and_then(|external| external.api.split('.').nth(1));
            let domain = domain.filter(|domain| !domain.is_empty()).unwrap_or("_");
            reply_prefix += &format!(".{domain}.{}.{}.{consumer}", short_hash(account), source.name);
        }
        Self {
            consumer,
            other_consumer: other_consumer.filter(|_| source.consumer.is_none()),
            starts_over: false,
            is_awaited: false,
            deliver_subject: String::new(),
            reply_prefix,
            transforms: source
                .subject_transforms
                .iter()
                .filter_map(|given| Transform::new(&given.src, &given.dest).ok())
                .collect(),
            source: source.clone(),
            key,
            is_mirror,
            position,
            identity,
            link: None,
            connect_at: 0,
            retry_after: FIRST_RETRY,
            busy_silence: FIRST_BUSY_SILENCE,
        }
    }

    fn has_origin_of(&self, other: &Self) -> bool {
        self.source.name == other.source.name && self.api("") == other.api("")
    }

    fn has_other_name_of(&self, other: &Self) -> bool {
        self.other_consumer.as_ref() == Some(&other.consumer) && self.has_origin_of(other)
    }

    /// The subject of a request about the origin's consumers.
    fn api(&self, operation: &str) -> String {
        let prefix = self.source.external.as_ref().map_or("", |external| external.api.trim_end_matches('.'));
        format!(
            "{}.CONSUMER.{operation}.{}",
            if prefix.is_empty() { "$JS.API" } else { prefix },
            self.source.name
        )
    }

    /// Exports and permissions that were written for nats-server allow exactly these forms.
    fn create_subject(&self) -> String {
        match &self.source.mappings()[..] {
            [(filter, _)] if *filter != ">" => format!("{}.{}.{filter}", self.api("CREATE"), self.consumer),
            _ => self.api("CREATE"),
        }
    }

    fn consumer_request(&self, deliver_subject: &str, stream: &Stream) -> Value {
        let role = if self.is_mirror { "mirror" } else { "src" };
        let mut config = json!({
            "name": self.consumer, "deliver_subject": deliver_subject, "ack_policy": "none", "max_deliver": 1,
            "idle_heartbeat": HEARTBEAT, "flow_control": true, "inactive_threshold": 10 * SECOND,
            "direct": true, "sourcing": true,
            "metadata": {
                format!("_nats.{role}.stream"): stream.config().name,
                format!("_nats.{role}.acc"): stream.definition.account,
            },
        });
        let start_seq = if self.position > 0 && !self.starts_over {
            self.position + 1
        } else {
            self.source.opt_start_seq
        };
        if start_seq > 0 {
            (config["deliver_policy"], config["opt_start_seq"]) =
                (json!("by_start_sequence"), json!(start_seq));
        } else if let Some(time) = self.source.opt_start_time {
            (config["deliver_policy"], config["opt_start_time"]) = (json!("by_start_time"), json!(time));
        }
        match &self.source.mappings()[..] {
            [(">", _)] => {}
            [(filter, _)] => config["filter_subject"] = json!(filter),
            several => config["filter_subjects"] = several.iter().map(|&(filter, _)| filter).collect(),
        }
        json!({ "stream_name": self.source.name, "config": config })
    }

    fn connect(&mut self, stream: &Stream, out: &mut impl Outlet) -> Result<(), Refusal> {
        let (id, inbox) = (LinkId(out.random()), generated_name(out.random()));
        let prefix =
            self.source.external.as_ref().map_or("", |external| external.deliver.trim_end_matches('.'));
        let own_subject = format!(
            "{}.{}.{inbox}",
            if prefix.is_empty() { "$JS" } else { prefix },
            if self.is_mirror { "M" } else { "S" }
        );
        let (reply, deliver) = (
            format!("{}.{inbox}", self.reply_prefix),
            self.source.consumer.as_ref().map_or(&own_subject, |given| &given.deliver_subject),
        );
        out.open_link(id, [&reply, deliver]);
        self.deliver_subject.clone_from(deliver);
        let (subject, body) = match self.source.consumer {
            Some(_) => (format!("{}.{}", self.api("RESET"), self.consumer), String::new()),
            None => (self.create_subject(), self.consumer_request(deliver, stream).to_string()),
        };
        let mut headers = Vec::new();
        let headers = Block::extending(b"", &mut headers)
            .with_any("Nats-Stream-Identity", self.identity.as_bytes())
            .finish();
        let request = Message {
            subject: subject.as_bytes(),
            reply: reply.as_bytes(),
            headers,
            payload: body.as_bytes(),
        };
        let listener = out.deliver(request.subject, b"", request);
        self.link =
            Some(Link { id, reply, consumer_seq: 0, stream_seq: 0, heard_at: out.now(), is_idle: false });
        if listener == Listener::Nobody {
            self.busy_silence = FIRST_BUSY_SILENCE;
            Err(self.setup_failed(&format!("nothing answers on {subject}")))
        } else {
            Ok(())
        }
    }

    /// When the link is given up, or the next is made.
    fn due(&self) -> i64 {
        match &self.link {
            Some(link) if link.is_idle || self.source.external.is_none() => link.heard_at + SILENCE,
            Some(link) => link.heard_at + self.busy_silence,
            None => self.connect_at,
        }
    }

    fn setup_failed(&self, text: &str) -> Refusal {
        let code =
            if self.is_mirror { Code::MirrorConsumerSetupFailed } else { Code::SourceConsumerSetupFailed };
        Refusal::new(code).detail(text).cause(text).fix("check that the origin exists and can be reached")
    }

    fn disconnect(&mut self, out: &mut impl Outlet) {
        if let Some(link) = self.link.take() {
            out.close_link(link.id);
        }
        self.connect_at = out.now() + self.retry_after;
        self.retry_after = LONGEST_RETRY.min(2 * self.retry_after);
    }

    /// Ends the feed for good. A consumer that it has left on a work queue would keep messages there.
    pub fn close(mut self, out: &mut impl Outlet) {
        self.disconnect(out);
        if self.source.consumer.is_none() {
            let mut headers = Vec::new();
            let headers =
                Block::extending(b"", &mut headers).with_any(READER_HEADER, self.deliver_subject.as_bytes());
            out.reply(format!("{}.{}", self.api("DELETE"), self.consumer).as_bytes(), headers.finish(), b"");
        }
    }

    fn take_answer(
        &mut self,
        out: &mut impl Outlet,
        message: Message<'_>,
        status: &mut FeedStatus,
    ) -> Result<(), Refusal> {
        let answer: Value = serde_json::from_slice(message.payload)
            .map_err(|_| self.setup_failed("the origin's answer is not JSON"))?;
        if let Some(text) = answer["error"]["description"].as_str() {
            let code = Code::ALL.iter().find(|code| answer["error"]["err_code"] == code.err_code());
            if code == Some(&Code::ConsumerStreamIdentityMismatch) {
                // The origin was deleted and made again, and its sequences have started anew.
                (self.position, self.identity) = (0, String::new());
                self.disconnect(out);
                self.connect_at = out.now();
                return Ok(());
            }
            return Err(code.map_or_else(
                || self.setup_failed(text),
                |&code| {
                    // The description already has the words that stand before its code's placeholder.
                    let detail =
                        code.text().split_once('{').and_then(|(before, _)| text.strip_prefix(before));
                    Refusal::new(code).detail(detail.unwrap_or(text)).cause(text)
                },
            ));
        }
        if self.source.consumer.is_some() && answer["config"]["ack_policy"] != "flow_control" {
            return Err(if self.is_mirror {
                Code::MirrorConsumerRequiresAckFlowControl
            } else {
                Code::SourceConsumerRequiresAckFlowControl
            }
            .into());
        }
        let identity = headers::get(message.headers, "Nats-Stream-Identity").filter(|_| !self.is_mirror);
        self.identity = String::from_utf8_lossy(identity.unwrap_or_default()).into_owned();
        (self.is_awaited, self.starts_over) = (answer["config"]["ack_policy"] == "flow_control", false);
        (status.lag, status.error) = (answer["num_pending"].as_u64().unwrap_or(0), None);
        Ok(())
    }
}

impl Leader {
    /// Starts and ends feeds, so that they are those of the configuration.
    pub(super) fn follow_origins(&mut self, stream: &mut Stream, out: &mut impl Outlet) {
        let mut old: Vec<_> = self.feeds.drain(..).zip(stream.feeds.drain(..)).collect();
        let mut statuses = Vec::new();
        for source in stream.config().origins() {
            let mut new = Feed::new(stream, source, &self.settings);
            new.starts_over = old.iter().any(|(feed, _)| feed.is_awaited && new.has_other_name_of(feed));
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
            let is_succeeded = self.feeds.iter().any(|new| {
                (new.consumer == feed.consumer && new.has_origin_of(&feed)) || new.has_other_name_of(&feed)
            });
            if is_succeeded { feed.disconnect(out) } else { feed.close(out) }
        }
        self.share_direct_gets(stream, out);
    }

    /// Waits until all that take its place are there, or an interest stream would drop messages in between.
    fn delete_other_consumers(&mut self, out: &mut impl Outlet, place: usize) {
        let alike: Vec<_> = (0..self.feeds.len())
            .filter(|&other| self.feeds[other].has_origin_of(&self.feeds[place]))
            .collect();
        if alike.iter().all(|&place| self.feeds[place].is_awaited) {
            let names: BTreeSet<_> =
                alike.iter().filter_map(|&at| self.feeds[at].other_consumer.take()).collect();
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
                self.delete_other_consumers(out, place);
            }
            outcome.map_err(Verdict::Refused)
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
