//! A blocking NATS client that hides no byte.

use std::collections::VecDeque;
use std::io::ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::PATIENCE;
use crate::dial::{Dial, Duplex, read_through};

/// A MSG or HMSG.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The subject.
    pub subject: String,
    /// The subscription that it came to.
    pub sid: String,
    /// The reply subject.
    pub reply: Option<String>,
    /// The whole header block; empty for a MSG.
    pub headers: String,
    /// The bytes after the headers.
    pub payload: Vec<u8>,
}

impl Message {
    /// The payload as text.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.payload).expect("a UTF-8 payload")
    }

    /// The payload as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The first value of the header with exactly this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        header_value(&self.headers, |found| found == name)
    }

    /// What follows `NATS/1.0 ` in the first line of the headers, such as `404 No Messages`.
    pub fn status(&self) -> Option<&str> {
        self.headers.lines().next()?.strip_prefix("NATS/1.0 ")
    }
}

pub(crate) fn header_value(block: &str, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
    let mut fields = block.lines().skip(1).filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| is_wanted(name)).map(|(_, value)| value.trim())
}

/// One connection.
///
/// The `*_line` and `*_bytes` methods see the socket as it is. The others answer the server's PINGs, and
/// set messages that they were not waiting for aside, for [`RawClient::next_message`].
pub struct RawClient {
    tcp: Arc<TcpStream>,
    socket: BufReader<Box<dyn Duplex>>,
    info: Value,
    set_aside: VecDeque<Message>,
}

impl RawClient {
    /// Opens a connection and reads INFO, but sends nothing.
    #[track_caller]
    pub fn open(dial: impl Into<Dial>) -> Self {
        Self::try_open(dial).expect("connecting to the server")
    }

    /// [`RawClient::open`] for a handshake that may be refused. In TLS 1.3 the client's part is over before
    /// the server has judged its certificate, so that refusal may show only at the next read.
    #[track_caller]
    pub fn try_open(dial: impl Into<Dial>) -> std::io::Result<Self> {
        let mut greeting = Vec::new();
        let (tcp, stream) = dial.into().open("/", Some(&mut greeting))?;
        let mut socket = BufReader::new(stream);
        if greeting.is_empty() {
            greeting = read_through(&mut socket, b"\n")?;
        }
        let line = String::from_utf8_lossy(&greeting);
        let info = line.strip_prefix("INFO ").unwrap_or_else(|| panic!("expected INFO, got {line:?}"));
        let info = serde_json::from_str(info).expect("JSON in INFO");
        Ok(Self { tcp, socket, info, set_aside: VecDeque::new() })
    }

    /// Logs in with headers and no-responders on, verbose and pedantic off, and waits for the PONG.
    #[track_caller]
    pub fn connect(dial: impl Into<Dial>) -> Self {
        Self::connect_with(dial, json!({}))
    }

    /// Like [`RawClient::connect`], with these CONNECT fields added or replaced.
    #[track_caller]
    pub fn connect_with(dial: impl Into<Dial>, fields: Value) -> Self {
        let mut options =
            json!({"verbose": false, "pedantic": false, "headers": true, "no_responders": true});
        for (name, value) in fields.as_object().expect("an object of CONNECT fields") {
            options[name] = value.clone();
        }
        let mut client = Self::open(dial);
        client.send(format!("CONNECT {options}\r\n"));
        client.flush();
        client
    }

    /// The first INFO.
    pub fn info(&self) -> &Value {
        &self.info
    }

    /// The socket itself, below any TLS or WebSocket.
    pub fn socket(&self) -> &TcpStream {
        &self.tcp
    }

    /// Writes bytes as they are.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).expect("writing to the server");
    }

    /// Writes bytes to a server that may close the connection meanwhile.
    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
        self.socket.get_mut().write_all(bytes.as_ref())
    }

    /// The next line without its CRLF, or `None` once the server has closed the connection.
    #[track_caller]
    pub fn try_read_line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        match self.socket.read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) => {}
            // The last two are how TLS reports a missing farewell, and an alert.
            Err(error) if matches!(error.kind(), ConnectionReset | UnexpectedEof | InvalidData) => {
                return None;
            }
            Err(error) => panic!("no line from the server: {error}"),
        }
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r\n").unwrap_or(&line)).into_owned())
    }

    /// The next line without its CRLF.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        self.try_read_line().expect("the server closed the connection")
    }

    /// Exactly `count` bytes.
    #[track_caller]
    pub fn read_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).expect("reading from the server");
        bytes
    }

    /// Asserts the next line.
    #[track_caller]
    pub fn expect_line(&mut self, expected: &str) {
        assert_eq!(self.read_line(), expected);
    }

    /// Asserts the next bytes.
    #[track_caller]
    pub fn expect_bytes(&mut self, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        let found = self.read_bytes(expected.len());
        assert_eq!(found.escape_ascii().to_string(), expected.escape_ascii().to_string());
    }

    /// Asserts that the server closes the connection without another line.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.try_read_line(), None, "expected the connection to close");
    }

    /// Sends SUB.
    #[track_caller]
    pub fn subscribe(&mut self, subject: &str, sid: &str) {
        self.send(format!("SUB {subject} {sid}\r\n"));
    }

    /// Sends PUB.
    #[track_caller]
    pub fn publish(&mut self, subject: &str, payload: impl AsRef<[u8]>) {
        self.publish_with(subject, None, &[], payload);
    }

    /// Sends PUB, or HPUB if there are headers.
    #[track_caller]
    pub fn publish_with(
        &mut self,
        subject: &str,
        reply: Option<&str>,
        headers: &[(&str, &str)],
        payload: impl AsRef<[u8]>,
    ) {
        let payload = payload.as_ref();
        let address = reply.map_or_else(|| subject.to_owned(), |reply| format!("{subject} {reply}"));
        let head = if headers.is_empty() {
            format!("PUB {address} {}\r\n", payload.len())
        } else {
            let fields: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let block = format!("NATS/1.0\r\n{fields}\r\n");
            format!("HPUB {address} {} {}\r\n{block}", block.len(), block.len() + payload.len())
        };
        self.send([head.as_bytes(), payload, b"\r\n"].concat());
    }

    /// Publishes with a fresh inbox and gives the first reply.
    #[track_caller]
    pub fn request(&mut self, subject: &str, payload: impl AsRef<[u8]>) -> Message {
        self.request_with(subject, &[], payload)
    }

    /// [`RawClient::request`] with headers.
    #[track_caller]
    pub fn request_with(
        &mut self,
        subject: &str,
        headers: &[(&str, &str)],
        payload: impl AsRef<[u8]>,
    ) -> Message {
        let inbox = self.new_inbox();
        self.send(format!("UNSUB {inbox} 1\r\n"));
        self.publish_with(subject, Some(&inbox), headers, payload);
        self.next_message_on(&inbox)
    }

    /// [`RawClient::request_with`] for a request that may be lost, as when a server dies with it. The
    /// answer is waited for longer than a server keeps a request that finds no leader.
    #[track_caller]
    pub fn try_request(
        &mut self,
        subject: &str,
        headers: &[(&str, &str)],
        payload: impl AsRef<[u8]>,
    ) -> Option<Message> {
        let (inbox, deadline) = (self.new_inbox(), Instant::now() + Duration::from_secs(3));
        self.send(format!("UNSUB {inbox} 1\r\n"));
        self.publish_with(subject, Some(&inbox), headers, payload);
        while self.has_input_by(deadline) {
            // Reading on behind one of the server's own lines would outlast the deadline.
            if !matches!(self.socket.buffer().first(), Some(b'M' | b'H')) {
                if self.read_line() == "PING" {
                    self.send("PONG\r\n");
                }
                continue;
            }
            match self.read_message_or_pong() {
                Some(message) if message.sid == inbox => return Some(message),
                other => self.set_aside.extend(other),
            }
        }
        self.send(format!("UNSUB {inbox}\r\n"));
        None
    }

    fn has_input_by(&mut self, deadline: Instant) -> bool {
        let wait = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        self.socket().set_read_timeout(Some(wait)).expect("setting a timeout");
        let has_input = self.socket.fill_buf().is_ok();
        self.socket().set_read_timeout(Some(PATIENCE)).expect("setting a timeout");
        has_input
    }

    /// Subscribes to a subject that nobody else uses, and gives it. It is also the subscription's id.
    #[track_caller]
    pub fn new_inbox(&mut self) -> String {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let inbox = format!("_INBOX.{:08}", NEXT.fetch_add(1, Ordering::Relaxed));
        self.subscribe(&inbox, &inbox);
        inbox
    }

    /// Sends PING and waits for the PONG.
    #[track_caller]
    pub fn flush(&mut self) {
        self.send("PING\r\n");
        while let Some(message) = self.read_message_or_pong() {
            self.set_aside.push_back(message);
        }
    }

    /// The lines that have come once all that was sent has taken effect, but for the server's own PINGs.
    #[track_caller]
    pub fn drain_lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        // On a link, messages are written when the whole read has been handled, which may be after its PONG.
        for _ in 0..2 {
            self.send("PING\r\n");
            lines.extend(std::iter::repeat_with(|| self.read_line()).take_while(|line| line != "PONG"));
        }
        lines.retain(|line| line != "PING");
        lines
    }

    /// Flushes, and gives every message that has come and not been taken.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Message> {
        self.flush();
        self.set_aside.drain(..).collect()
    }

    /// Flushes, drops the messages that have come on one subscription, and gives their number.
    #[track_caller]
    pub fn discard(&mut self, sid: &str) -> usize {
        self.drain_on(sid).len()
    }

    /// [`RawClient::drain`] for one subscription.
    #[track_caller]
    pub fn drain_on(&mut self, sid: &str) -> Vec<Message> {
        self.flush();
        let (taken, others): (VecDeque<_>, _) = self.set_aside.drain(..).partition(|each| each.sid == sid);
        self.set_aside = others;
        taken.into()
    }

    /// The next message on any subscription.
    #[track_caller]
    pub fn next_message(&mut self) -> Message {
        self.next_matching(|_| true)
    }

    /// The next message on one subscription.
    #[track_caller]
    pub fn next_message_on(&mut self, sid: &str) -> Message {
        self.next_matching(|message| message.sid == sid)
    }

    #[track_caller]
    fn next_matching(&mut self, is_wanted: impl Fn(&Message) -> bool) -> Message {
        if let Some(message) =
            self.set_aside.iter().position(&is_wanted).and_then(|at| self.set_aside.remove(at))
        {
            return message;
        }
        loop {
            match self.read_message_or_pong() {
                Some(message) if is_wanted(&message) => return message,
                other => self.set_aside.extend(other),
            }
        }
    }

    /// `None` is a PONG.
    #[track_caller]
    fn read_message_or_pong(&mut self) -> Option<Message> {
        loop {
            let line = self.read_line();
            match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                ["PONG"] => return None,
                ["PING"] => self.send("PONG\r\n"),
                ["+OK"] | ["INFO", ..] => {}
                ["MSG", subject, sid, ref reply @ .., total] if reply.len() < 2 => {
                    return Some(self.read_body(subject, sid, reply.first().copied(), "0", total));
                }
                ["HMSG", subject, sid, ref reply @ .., headers, total] if reply.len() < 2 => {
                    return Some(self.read_body(subject, sid, reply.first().copied(), headers, total));
                }
                _ => panic!("unexpected line from the server: {line:?}"),
            }
        }
    }

    #[track_caller]
    fn read_body(
        &mut self,
        subject: &str,
        sid: &str,
        reply: Option<&str>,
        headers: &str,
        total: &str,
    ) -> Message {
        let mut bytes = self.read_bytes(total.parse().expect("a message size"));
        self.expect_bytes("\r\n");
        let payload = bytes.split_off(headers.parse().expect("a header size"));
        Message {
            subject: subject.to_owned(),
            sid: sid.to_owned(),
            reply: reply.map(str::to_owned),
            headers: String::from_utf8_lossy(&bytes).into_owned(),
            payload,
        }
    }
}
