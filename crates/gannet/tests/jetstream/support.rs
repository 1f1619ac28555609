//! Short words for what the tests do. Unless a test says otherwise, the stream is `S` on `s.>`, and the
//! consumer is `C`.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_testkit::{Builder, Message, PATIENCE, RawClient, Server};
use serde_json::{Value, json};

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1000 * MILLISECOND;
pub const HOUR: i64 = 3600 * SECOND;
pub const UNSET_TIME: &str = "0001-01-01T00:00:00Z";
pub const FAR_FUTURE: &str = "2200-01-01T00:00:00Z";

pub fn builder() -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).jetstream()
}

/// A server with no stream.
pub fn start() -> (Server, Session) {
    let server = builder().start();
    let session = Session(server.client());
    (server, session)
}

/// A server with the stream `S`.
pub fn start_with_stream(config: Value) -> (Server, Session) {
    let (server, mut js) = start();
    js.create_stream(config);
    (server, js)
}

/// A server with the stream `S`, [filled](Session::fill) with `letters`, and the consumer `C`.
pub fn start_with_consumer(letters: &str, config: Value) -> (Server, Session) {
    let (server, mut js) = start_with_stream(json!({}));
    js.fill(letters);
    js.consumer(config);
    (server, js)
}

/// `base` with the fields of `changes` set, or removed where they are null.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let fields = base.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    base
}

pub fn stream_config(changes: Value) -> Value {
    merged(json!({"name": "S", "subjects": ["s.>"]}), changes)
}

pub fn consumer_config(changes: Value) -> Value {
    merged(json!({"durable_name": "C", "ack_policy": "explicit"}), changes)
}

/// A reply's `err_code` and `description`.
#[track_caller]
pub fn error(reply: &Value) -> (u64, &str) {
    let error = &reply["error"];
    let code = error["err_code"].as_u64().unwrap_or_else(|| panic!("expected an error: {reply}"));
    (code, error["description"].as_str().unwrap())
}

#[track_caller]
pub fn succeeded(reply: Value) -> Value {
    assert!(reply.get("error").is_none(), "{reply}");
    reply
}

#[track_caller]
pub fn decoded(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap_or_default()).unwrap()
}

/// Replaces what differs from run to run: times that are set, and the server's patch version.
pub fn masked(mut value: Value) -> Value {
    fn mask(key: &str, value: &mut Value) {
        const TIMES: [&str; 7] = ["created", "ts", "first_ts", "last_ts", "time", "last_active", "timestamp"];
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| mask(key, value)),
            Value::Array(items) => items.iter_mut().for_each(|item| mask(key, item)),
            Value::String(text) if TIMES.contains(&key) && text.starts_with("20") => *text = "TIME".into(),
            Value::String(text) if key == "_nats.ver" && text.starts_with("2.15.") => *text = "2.15".into(),
            _ => {}
        }
    }
    mask("", &mut value);
    value
}

/// A header block without the line that only gannet adds.
pub fn plain_headers(message: &Message) -> String {
    let lines = message.headers.split_inclusive("\r\n");
    let block: String = lines.filter(|line| !line.starts_with("Gannet-Reason:")).collect();
    if block == "NATS/1.0\r\n\r\n" { String::new() } else { block }
}

/// A header block on one line: its status and headers between commas, without time stamps and the reason.
pub fn header_line(block: &str) -> String {
    let lines = block.trim_start_matches("NATS/1.0").lines().map(str::trim);
    let is_steady =
        |line: &&str| !line.starts_with("Gannet-Reason:") && !line.starts_with("Nats-Time-Stamp:");
    lines.filter(|line| !line.is_empty()).filter(is_steady).collect::<Vec<_>>().join(", ")
}

/// Headers whose block takes exactly `size` bytes.
pub fn padding(size: usize) -> String {
    "x".repeat(size - "NATS/1.0\r\nPad: \r\n\r\n".len())
}

/// Asserts a value that the server reaches by itself, shortly.
#[track_caller]
pub fn eventually<T: PartialEq + Debug>(expected: T, mut probe: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    let mut found = probe();
    while found != expected && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
        found = probe();
    }
    assert_eq!(found, expected);
}

/// What the reply subject of a delivery says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub count: u64,
    pub stream_seq: u64,
    pub consumer_seq: u64,
    pub pending: u64,
}

#[track_caller]
pub fn delivery(message: &Message) -> Delivery {
    let reply = message.reply.as_deref().unwrap_or_else(|| panic!("not a delivery: {message:?}"));
    let ["$JS", "ACK", _, _, count, stream_seq, consumer_seq, _, pending] =
        reply.split('.').collect::<Vec<_>>()[..]
    else {
        panic!("not a delivery: {message:?}");
    };
    let [count, stream_seq, consumer_seq, pending] =
        [count, stream_seq, consumer_seq, pending].map(|token| token.parse().unwrap());
    Delivery { count, stream_seq, consumer_seq, pending }
}

#[track_caller]
pub fn sequences(messages: &[Message]) -> Vec<u64> {
    messages.iter().map(|message| delivery(message).stream_seq).collect()
}

/// Where a consumer stands. The pairs are (consumer sequence, stream sequence).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub delivered: (u64, u64),
    pub floor: (u64, u64),
    pub unacked: u64,
    pub redelivered: u64,
    pub pending: u64,
}

/// A raw client that speaks the JetStream API.
pub struct Session(pub RawClient);

impl Deref for Session {
    type Target = RawClient;

    fn deref(&self) -> &RawClient {
        &self.0
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut RawClient {
        &mut self.0
    }
}

impl Session {
    /// Logs in as a user whose password is `pw`.
    pub fn login(server: &Server, user: &str) -> Self {
        Self(RawClient::connect_with(server.addr(), json!({"user": user, "pass": "pw"})))
    }

    /// A request to `$JS.API.<operation>`. Null is an empty body, and a string is sent as it is.
    #[track_caller]
    pub fn call(&mut self, operation: &str, body: Value) -> Message {
        self.request(&format!("$JS.API.{operation}"), body_text(body))
    }

    #[track_caller]
    pub fn api(&mut self, operation: &str, body: Value) -> Value {
        self.call(operation, body).json()
    }

    #[track_caller]
    pub fn ok(&mut self, operation: &str, body: Value) -> Value {
        succeeded(self.api(operation, body))
    }

    #[track_caller]
    pub fn try_stream(&mut self, changes: Value) -> Value {
        let config = stream_config(changes);
        self.api(&format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config)
    }

    #[track_caller]
    pub fn create_stream(&mut self, changes: Value) -> Value {
        succeeded(self.try_stream(changes))
    }

    #[track_caller]
    pub fn try_update(&mut self, changes: Value) -> Value {
        self.api("STREAM.UPDATE.S", stream_config(changes))
    }

    #[track_caller]
    pub fn update_stream(&mut self, changes: Value) -> Value {
        succeeded(self.try_update(changes))
    }

    #[track_caller]
    pub fn try_put(&mut self, subject: &str, headers: &[(&str, &str)], payload: impl AsRef<[u8]>) -> Value {
        self.request_with(subject, headers, payload).json()
    }

    /// Stores a message, and gives its sequence.
    #[track_caller]
    pub fn put(&mut self, subject: &str, payload: impl AsRef<[u8]>) -> u64 {
        succeeded(self.try_put(subject, &[], payload))["seq"].as_u64().unwrap()
    }

    /// Stores one message of 34 bytes for each letter, on `s.<letter>`.
    #[track_caller]
    pub fn fill(&mut self, letters: &str) {
        for letter in letters.chars() {
            self.put(&format!("s.{letter}"), "x");
        }
    }

    /// Stores a message with headers, and gives its sequence.
    #[track_caller]
    pub fn put_with(&mut self, subject: &str, headers: &[(&str, &str)], payload: &str) -> u64 {
        succeeded(self.try_put(subject, headers, payload))["seq"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn info_of(&mut self, stream: &str) -> Value {
        self.ok(&format!("STREAM.INFO.{stream}"), Value::Null)
    }

    /// Every message of a stream, as `STREAM.MSG.GET` gives it.
    #[track_caller]
    pub fn messages_of(&mut self, stream: &str) -> Vec<Value> {
        self.matching(stream, ">")
    }

    #[track_caller]
    pub fn matching(&mut self, stream: &str, filter: &str) -> Vec<Value> {
        let mut messages: Vec<Value> = Vec::new();
        loop {
            let from = messages.last().map_or(1, |last| last["seq"].as_u64().unwrap() + 1);
            let request = json!({"seq": from, "next_by_subj": filter});
            let mut reply = self.api(&format!("STREAM.MSG.GET.{stream}"), request);
            if reply.get("message").is_none() {
                assert_eq!(error(&reply).0, 10037);
                return messages;
            }
            messages.push(reply["message"].take());
        }
    }

    /// Each message of a stream as `SEQUENCE SUBJECT [HEADERS] PAYLOAD`, without the parts that are empty.
    #[track_caller]
    pub fn listing(&mut self, stream: &str) -> Vec<String> {
        let line = |message: &Value| {
            let [headers, payload] =
                ["hdrs", "data"].map(|part| String::from_utf8(decoded(&message[part])).unwrap());
            let headers = if headers.is_empty() { headers } else { format!(" [{}]", header_line(&headers)) };
            let line =
                format!("{} {}{headers} {payload}", message["seq"], message["subject"].as_str().unwrap());
            line.trim_end().to_owned()
        };
        self.messages_of(stream).iter().map(line).collect()
    }

    /// Waits until the stream's [listing](Self::listing) is this.
    #[track_caller]
    pub fn await_listing(&mut self, stream: &str, expected: &[&str]) {
        eventually(expected.iter().map(ToString::to_string).collect(), || self.listing(stream));
    }

    #[track_caller]
    pub fn state(&mut self) -> Value {
        self.ok("STREAM.INFO.S", json!({"deleted_details": true}))["state"].take()
    }

    /// `[messages, first_seq, last_seq]`.
    #[track_caller]
    pub fn span(&mut self) -> [u64; 3] {
        let state = self.state();
        ["messages", "first_seq", "last_seq"].map(|field| state[field].as_u64().unwrap())
    }

    /// The sequences of the messages that can be read.
    #[track_caller]
    pub fn held(&mut self) -> Vec<u64> {
        self.messages_of("S").iter().map(|message| message["seq"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    pub fn get(&mut self, request: Value) -> Value {
        self.api("STREAM.MSG.GET.S", request)
    }

    #[track_caller]
    pub fn delete(&mut self, seq: u64) {
        self.ok("STREAM.MSG.DELETE.S", json!({"seq": seq, "no_erase": true}));
    }

    /// Gives the number of messages removed.
    #[track_caller]
    pub fn purge(&mut self, request: Value) -> u64 {
        self.ok("STREAM.PURGE.S", request)["purged"].as_u64().unwrap()
    }

    /// Creates or updates a consumer.
    #[track_caller]
    pub fn try_consumer(&mut self, changes: Value) -> Value {
        let config = consumer_config(changes);
        let name = config["durable_name"].as_str().or(config["name"].as_str());
        let operation =
            name.map_or("CONSUMER.CREATE.S".to_owned(), |name| format!("CONSUMER.CREATE.S.{name}"));
        self.api(&operation, json!({"stream_name": "S", "config": config}))
    }

    #[track_caller]
    pub fn consumer(&mut self, changes: Value) -> Value {
        succeeded(self.try_consumer(changes))
    }

    #[track_caller]
    pub fn consumer_info(&mut self) -> Value {
        self.ok("CONSUMER.INFO.S.C", Value::Null)
    }

    #[track_caller]
    pub fn progress(&mut self) -> Progress {
        let info = self.consumer_info();
        let number = |value: &Value| value.as_u64().unwrap();
        let pair = |name: &str| (number(&info[name]["consumer_seq"]), number(&info[name]["stream_seq"]));
        Progress {
            delivered: pair("delivered"),
            floor: pair("ack_floor"),
            unacked: number(&info["num_ack_pending"]),
            redelivered: number(&info["num_redelivered"]),
            pending: number(&info["num_pending"]),
        }
    }

    /// Sends a pull, and gives its inbox.
    #[track_caller]
    pub fn pull_from(&mut self, consumer: &str, body: Value) -> String {
        let inbox = self.new_inbox();
        self.publish_with(
            &format!("$JS.API.CONSUMER.MSG.NEXT.S.{consumer}"),
            Some(&inbox),
            &[],
            body_text(body),
        );
        inbox
    }

    #[track_caller]
    pub fn pull(&mut self, body: Value) -> String {
        self.pull_from("C", body)
    }

    #[track_caller]
    pub fn receive(&mut self, sid: &str, count: usize) -> Vec<Message> {
        (0..count).map(|_| self.next_message_on(sid)).collect()
    }

    /// Pulls exactly `count` messages, waiting for them if need be.
    #[track_caller]
    pub fn take_from(&mut self, consumer: &str, count: usize) -> Vec<Message> {
        let inbox = self.pull_from(consumer, json!({"batch": count}));
        self.receive(&inbox, count)
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Message> {
        self.take_from("C", count)
    }

    /// Asserts that the consumer has nothing to deliver.
    #[track_caller]
    pub fn expect_idle(&mut self) {
        let inbox = self.pull(json!({"batch": 1, "expires": 50 * MILLISECOND}));
        let answer = self.next_message_on(&inbox);
        assert_eq!(answer.status(), Some("408 Request Timeout"), "{answer:?}");
    }

    /// Answers a delivery, and waits for the confirmation.
    #[track_caller]
    pub fn answer(&mut self, message: &Message, body: &str) {
        let confirmation = self.request(message.reply.as_deref().unwrap(), body);
        assert_eq!((confirmation.headers.as_str(), confirmation.text()), ("", ""));
    }

    #[track_caller]
    pub fn ack(&mut self, message: &Message) {
        self.answer(message, "+ACK");
    }
}

fn body_text(body: Value) -> String {
    match body {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}
