//! One origin of a stream: its consumer there, and the connection to that.

use std::collections::BTreeSet;

use gannet_reason::{Code, Refusal};
use gannet_schema::{MILLISECOND, SECOND, StreamSource, Timestamp};
use gannet_subject::{Transform, short_hash};
use gannet_wire::{Message, headers};
use serde_json::{Value, json};

use crate::headers::{Block, source_key};
use crate::leader::{Listener, Outlet, Settings};
use crate::state::FeedStatus;
use crate::{MAX_SEQ, Stream, generated_name};

const HEARTBEAT: i64 = SECOND;
/// After this long without a word from the origin, the feed starts anew.
const SILENCE: i64 = 3 * HEARTBEAT;
/// The same for an external origin that may have deliveries under way. On a slow link its words wait behind
/// other feeds' deliveries, and each new start queues more of those. So it trebles with each silence.
pub(super) const FIRST_BUSY_SILENCE: i64 = 10 * SECOND;
pub(super) const LONGEST_BUSY_SILENCE: i64 = 270 * SECOND;
pub(super) const FIRST_RETRY: i64 = 100 * MILLISECOND;
const LONGEST_RETRY: i64 = 3 * SECOND;
/// On a feed's requests, when its stream was created. A later stream of the same name has the same consumer, and a
/// server that was hung may learn of the deletion only when that is in use again.
pub const READER_HEADER: &str = "Gannet-Reader";

/// Names one connection of a feed to its origin. What comes for an earlier one is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) reply: String,
    /// The last delivery, counted by the consumer and in the origin.
    pub(super) consumer_seq: u64,
    pub(super) stream_seq: u64,
    pub(super) heard_at: i64,
    /// The last word was a heartbeat, with nothing left to deliver.
    pub(super) is_idle: bool,
}

pub(in crate::leader) struct Feed {
    pub(super) source: StreamSource,
    pub(super) key: String,
    pub(super) is_mirror: bool,
    /// The name of its consumer on the origin.
    pub(super) consumer: String,
    /// Consumers that an update may have left on the origin, where they would keep a work queue's messages. They
    /// include the one that it would have with another source of that origin, or without.
    pub(super) former: BTreeSet<String>,
    /// It has only changed its consumer, and so must also acknowledge what that has delivered last.
    pub(super) starts_over: bool,
    /// The origin has made its consumer, and keeps messages for it.
    pub(super) is_awaited: bool,
    /// For [`READER_HEADER`].
    created: i64,
    /// How the reply subjects of its requests start.
    reply_prefix: String,
    pub(super) transforms: Vec<Transform>,
    /// The origin's last sequence that has been taken, and which stream of that name it was.
    pub(super) position: u64,
    pub(super) identity: String,
    pub(super) link: Option<Link>,
    connect_at: i64,
    pub(super) retry_after: i64,
    pub(super) busy_silence: i64,
}

impl Feed {
    pub(super) fn new(stream: &Stream, source: &StreamSource, settings: &Settings) -> Self {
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
            former: other_consumer.filter(|_| source.consumer.is_none()).into_iter().collect(),
            starts_over: false,
            is_awaited: false,
            created: stream.definition.created,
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

    pub(super) fn has_origin_of(&self, other: &Self) -> bool {
        self.source.name == other.source.name && self.api("") == other.api("")
    }

    /// The subject of a request about the origin's consumers.
    pub(super) fn api(&self, operation: &str) -> String {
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
        let until = stream.sourced_until.get(&self.key).filter(|_| !stream.sourced.contains_key(&self.key));
        let start_time = self.source.opt_start_time.map(|time| time.0).max(until.copied()).map(Timestamp);
        if start_seq > 0 {
            (config["deliver_policy"], config["opt_start_seq"]) =
                (json!("by_start_sequence"), json!(start_seq));
        } else if let Some(time) = start_time {
            (config["deliver_policy"], config["opt_start_time"]) = (json!("by_start_time"), json!(time));
        }
        match &self.source.mappings()[..] {
            [(">", _)] => {}
            [(filter, _)] => config["filter_subject"] = json!(filter),
            several => config["filter_subjects"] = several.iter().map(|&(filter, _)| filter).collect(),
        }
        json!({ "stream_name": self.source.name, "config": config })
    }

    pub(super) fn connect(&mut self, stream: &Stream, out: &mut impl Outlet) -> Result<(), Refusal> {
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
        let (subject, body) = match self.source.consumer {
            Some(_) => (format!("{}.{}", self.api("RESET"), self.consumer), String::new()),
            None => (self.create_subject(), self.consumer_request(deliver, stream).to_string()),
        };
        let mut headers = Vec::new();
        let headers = Block::extending(b"", &mut headers)
            .with_any("Nats-Stream-Identity", self.identity.as_bytes())
            .with_number(READER_HEADER, self.created)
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
    pub(super) fn due(&self) -> i64 {
        match &self.link {
            Some(link) if link.is_idle || self.source.external.is_none() => link.heard_at + SILENCE,
            Some(link) => link.heard_at + self.busy_silence,
            None => self.connect_at,
        }
    }

    pub(super) fn setup_failed(&self, text: &str) -> Refusal {
        let code =
            if self.is_mirror { Code::MirrorConsumerSetupFailed } else { Code::SourceConsumerSetupFailed };
        Refusal::new(code).detail(text).cause(text).fix("check that the origin exists and can be reached")
    }

    pub(super) fn disconnect(&mut self, out: &mut impl Outlet) {
        if let Some(link) = self.link.take() {
            out.close_link(link.id);
        }
        self.connect_at = out.now() + self.retry_after;
        self.retry_after = LONGEST_RETRY.min(2 * self.retry_after);
    }

    /// Ends the feed for good. A consumer that it has left on a work queue would keep messages there.
    pub fn close(mut self, out: &mut impl Outlet) {
        self.disconnect(out);
        let mut headers = Vec::new();
        let headers = Block::extending(b"", &mut headers).with_number(READER_HEADER, self.created).finish();
        for name in self.former.iter().chain(self.source.consumer.is_none().then_some(&self.consumer)) {
            out.reply(format!("{}.{name}", self.api("DELETE")).as_bytes(), headers, b"");
        }
    }

    /// Gives the sequence through which the origin has nothing to deliver, if the answer tells.
    pub(super) fn take_answer(
        &mut self,
        out: &mut impl Outlet,
        message: Message<'_>,
        status: &mut FeedStatus,
    ) -> Result<Option<u64>, Refusal> {
        let answer: Value = serde_json::from_slice(message.payload)
            .map_err(|_| self.setup_failed("the origin's answer is not JSON"))?;
        if let Some(text) = answer["error"]["description"].as_str() {
            let code = Code::ALL.iter().find(|code| answer["error"]["err_code"] == code.err_code());
            if code == Some(&Code::ConsumerStreamIdentityMismatch) {
                // The origin was deleted and made again, and its sequences have started anew.
                (self.position, self.identity) = (0, String::new());
                self.disconnect(out);
                self.connect_at = out.now();
                return Ok(None);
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
        if !self.is_awaited {
            self.former.clear();
        }
        (status.lag, status.error) = (answer["num_pending"].as_u64().unwrap_or(0), None);
        let delivered = &answer["delivered"];
        Ok(delivered["stream_seq"].as_u64().filter(|&seq| delivered["consumer_seq"] == 0 && seq <= MAX_SEQ))
    }
}
