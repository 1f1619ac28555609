//! Every refusal and closing: nats-server's text for the wire, and the cause and fix for the log.

use std::fmt::{self, Write};
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use gannet_auth::Denial;
use gannet_reason::{Ledger, Topic};
use gannet_wire::{ConnectError, ParseError};
use log::Level;
use parking_lot::Mutex;

use crate::account::Account;

const LOG_PERIOD: Duration = Duration::from_secs(1);
/// The most lines about one kind of fault in a period.
const LOG_BURST: u32 = 5;

/// A client's bytes in double quotes, escaped as nats-server escapes them, so that they stay on one line.
#[derive(Debug)]
pub(crate) struct Quoted(Box<[u8]>);

impl From<&[u8]> for Quoted {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\'' => f.write_char(character)?,
                    ..='\x7f' => write!(f, "{}", (character as u8).escape_ascii())?,
                    _ if character.is_control() || character.is_whitespace() => {
                        write!(f, "\\u{:04x}", u32::from(character))?;
                    }
                    _ => f.write_char(character)?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        f.write_char('"')
    }
}

/// The setting that a limit comes from.
#[derive(Debug)]
pub(crate) enum Scope {
    Server,
    Account(String),
    User,
}

impl Scope {
    pub fn of(account: &Account) -> Self {
        Self::Account(account.name().into())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server => f.write_str("in the server's configuration"),
            Self::Account(name) => write!(f, "in the limits of account {name:?}"),
            Self::User => f.write_str("in the user's JWT"),
        }
    }
}

/// A subscription that its client may not have.
#[derive(Debug)]
pub(crate) struct Unwanted {
    filter: Quoted,
    queue: Option<Quoted>,
    sid: Quoted,
}

impl Unwanted {
    pub fn new(filter: &[u8], queue: &[u8], sid: &[u8]) -> Box<Self> {
        let queue = (!queue.is_empty()).then(|| queue.into());
        Box::new(Self { filter: filter.into(), queue, sid: sid.into() })
    }

    fn wire_text(&self) -> String {
        let queue = self.queue.as_ref().map(|queue| format!(" using queue {queue}")).unwrap_or_default();
        format!("Permissions Violation for Subscription to {}{queue}", self.filter)
    }
}

impl fmt::Display for Unwanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = self.queue.as_ref().map(|queue| format!(", Queue: {queue}")).unwrap_or_default();
        write!(f, "Subject {}{queue}, SID {}", self.filter, self.sid)
    }
}

/// Each text starts with the words that nats-server logs, since operators' alerts match on them.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(
        "Client parser ERROR: {0}, at {1}; check that this is a NATS client, without TLS, and that the sizes \
         it declares count bytes"
    )]
    Unparsable(ParseError, Quoted),
    #[error("Client parser ERROR: {0}; correct the client")]
    BadArguments(ParseError),
    #[error("Client parser ERROR: {0}; correct the client")]
    BadConnect(ConnectError),
    #[error(
        "maximum control line exceeded: a line has over {0} bytes of arguments; shorten its subjects or \
         credentials, or raise max_control_line"
    )]
    MaxControlLine(usize),
    #[error(
        "maximum payload exceeded: {size} vs {limit}; send smaller messages, or raise max_payload {scope}"
    )]
    MaxPayload { size: usize, limit: usize, scope: Scope },
    #[error("maximum connections exceeded: all {0} are in use; close some, or raise max_connections")]
    MaxConnections(usize),
    #[error(
        "maximum account active connections exceeded: all {limit} are in use; close some, or raise \
         max_connections {scope}"
    )]
    MaxAccountConnections { limit: usize, scope: Scope },
    #[error(
        "maximum account active connections exceeded: all {limit} places for leaf nodes are in use; close \
         some, or raise max_leafnodes {scope}"
    )]
    MaxLeafnodes { limit: usize, scope: Scope },
    #[error(
        "maximum subscriptions exceeded: the connection has its {limit}; unsubscribe from some, or raise \
         max_subscriptions {scope}"
    )]
    MaxSubscriptions { limit: usize, scope: Scope },
    #[error("authentication error - {0}")]
    Denied(Denial),
    /// A login that held no longer does.
    #[error("authentication error - the login no longer holds: {0}")]
    Withdrawn(Denial),
    #[error(
        "the user is no longer in account {0:?}, or that account is gone; the client has to connect again"
    )]
    LeftAccount(String),
    #[error("authentication error - the client did not start with CONNECT; it has to log in first")]
    NotLoggedIn,
    #[error("authentication error - CONNECT names an account, which only the login decides; leave that out")]
    NamesAccount,
    #[error(
        "Authentication Timeout: no CONNECT came within {0:?}; check the client and its network, or raise \
         the timeout in the authorization block"
    )]
    LoginTimeout(Duration),
    #[error(
        "Authentication Timeout: the login waited {0:?} behind other bcrypt comparisons; lower the hashes' \
         cost, or spread out the clients' reconnects"
    )]
    LoginsBackedUp(Duration),
    #[error(
        "Authentication Timeout: no verdict on the login came within {0:?}; check the account resolver or the auth callout"
    )]
    NoVerdict(Duration),
    #[error("invalid client protocol: CONNECT asks for protocol {0}; use 0 or 1")]
    BadProtocol(i64),
    #[error(
        "no responders requires headers support: set \"headers\" in CONNECT too, and leave no_header_support \
         off in the server"
    )]
    NoRespondersWithoutHeaders,
    #[error(
        "Stale Client Connection - Closing: {unanswered} PINGs, {interval:?} apart, got no PONG; check the \
         client and its network, or raise ping_interval or ping_max"
    )]
    Stale { unanswered: u32, interval: Duration },
    #[error(
        "Slow Consumer Detected: MaxPending of {0} Exceeded; the client reads more slowly than its messages \
         come, so speed it up, share its load in a queue group, or raise max_pending"
    )]
    MaxPending(usize),
    #[error(
        "Slow Consumer Detected: WriteDeadline of {deadline:?} exceeded with {written} of {owed} total bytes \
         written; speed up the client or its network, or raise write_deadline"
    )]
    WriteDeadline { deadline: Duration, written: usize, owed: usize },
    #[error("Client Error {0}; the client gave up with this error, so see its own log")]
    Reported(Quoted),
    #[error("Invalid Subject {0}: a subscription needs tokens that are not empty, with '>' only as the last")]
    InvalidFilter(Quoted),
    #[error("Invalid Publish Subject {0}: publish to tokens that are neither empty nor wildcards")]
    InvalidSubject(Quoted),
    #[error(
        "Destination {0} is not valid, won't be able to trace events; give Nats-Trace-Dest a subject without wildcards"
    )]
    InvalidTraceDestination(Quoted),
    #[error("Publish Violation - Subject {0}; publish to another, or allow it in the user's permissions")]
    MayNotPublish(Quoted),
    #[error("Subscription Violation - {0}; subscribe to another, or allow it in the user's permissions")]
    MayNotSubscribe(Box<Unwanted>),
    #[error("Removed sub - not authorized: {0}; the user's permissions have changed")]
    SubscriptionRemoved(Box<Unwanted>),
    #[error("Publish Violation - Subject {0} is reserved for servers; publish to another")]
    ReservedSubject(Quoted),
    #[error("Publish Violation - Reply {0} is reserved for servers; use an inbox as the reply subject")]
    ReservedReply(Quoted),
    #[error("Subscription Violation - Subject {filter}, Queue: {queue} is reserved; rename the queue group")]
    ReservedQueue { filter: Quoted, queue: Quoted },
    #[error(
        "Subscription Violation Too Many Tokens - Subject {filter} has {tokens}, over the limit of {limit}; \
         shorten it, or raise max_sub_tokens"
    )]
    TooManyTokens { filter: Quoted, tokens: usize, limit: usize },
    #[error(
        "Client Accept Error: {0}; if the server is out of file descriptors, raise its limit (ulimit -n)"
    )]
    Accept(std::io::Error),
    /// In what carries the protocol: TLS, WebSocket or the PROXY header.
    #[error("{0}")]
    Transport(String),
}

impl Fault {
    /// The `-ERR` line, if the client is sent one.
    pub fn wire_line(&self) -> Option<String> {
        self.wire_text().map(|text| format!("-ERR '{text}'\r\n"))
    }

    pub fn wire_text(&self) -> Option<String> {
        let violation = "Permissions Violation for";
        let text = match self {
            Self::Unparsable(..) => "Unknown Protocol Operation",
            Self::MaxControlLine(_) => "maximum control line exceeded",
            Self::MaxPayload { .. } => "Maximum Payload Violation",
            Self::MaxConnections(_) => "maximum connections exceeded",
            Self::MaxAccountConnections { .. } | Self::MaxLeafnodes { .. } => {
                "maximum account active connections exceeded"
            }
            Self::MaxSubscriptions { .. } => "maximum subscriptions exceeded",
            Self::Withdrawn(Denial::Revoked) => "User Authentication Revoked",
            Self::Withdrawn(Denial::UserExpired) => "User Authentication Expired",
            Self::Withdrawn(Denial::AccountExpired) => "Account Authentication Expired",
            // As in nats-server, these clients learn of it when they connect again.
            Self::Withdrawn(Denial::UnknownUser(_) | Denial::UnknownNkey(_) | Denial::Unpinned) => {
                return None;
            }
            Self::Denied(_) | Self::Withdrawn(_) | Self::NotLoggedIn | Self::NamesAccount => {
                "Authorization Violation"
            }
            Self::LoginTimeout(_) | Self::LoginsBackedUp(_) | Self::NoVerdict(_) => "Authentication Timeout",
            Self::BadProtocol(_) => "invalid client protocol",
            Self::NoRespondersWithoutHeaders => "no responders requires headers support",
            Self::Stale { .. } => "Stale Connection",
            Self::InvalidFilter(_) => "Invalid Subject",
            Self::InvalidSubject(_) => "Invalid Publish Subject",
            Self::MayNotSubscribe(unwanted) => &unwanted.wire_text(),
            Self::SubscriptionRemoved(unwanted) => {
                &format!("{} (sid {})", unwanted.wire_text(), unwanted.sid)
            }
            Self::MayNotPublish(subject) | Self::ReservedSubject(subject) => {
                &format!("{violation} Publish to {subject}")
            }
            Self::ReservedReply(reply) => &format!("{violation} Publish with Reply of {reply}"),
            Self::ReservedQueue { filter, queue } => {
                &format!("{violation} Subscription to {filter} using queue {queue}")
            }
            Self::TooManyTokens { filter, .. } => {
                &format!("{violation} Subscription to {filter}, too many tokens")
            }
            Self::BadArguments(_)
            | Self::BadConnect(_)
            | Self::MaxPending(_)
            | Self::WriteDeadline { .. }
            | Self::Reported(_)
            | Self::LeftAccount(_)
            | Self::InvalidTraceDestination(_)
            | Self::Transport(_)
            | Self::Accept(_) => return None,
        };
        Some(text.to_owned())
    }

    pub fn is_slow_consumer(&self) -> bool {
        matches!(self, Self::MaxPending(_) | Self::WriteDeadline { .. })
    }

    fn level(&self) -> Level {
        match self {
            Self::MaxPending(_) | Self::WriteDeadline { .. } | Self::Stale { .. } | Self::LoginTimeout(_) => {
                Level::Info
            }
            Self::Withdrawn(_) | Self::LeftAccount(_) | Self::SubscriptionRemoved(_) => Level::Info,
            Self::InvalidFilter(_) | Self::InvalidSubject(_) => Level::Warn,
            _ => Level::Error,
        }
    }
}

struct Budget {
    kind: Discriminant<Fault>,
    period_start: Instant,
    logged: u32,
    left_out: u64,
}

/// Logs faults, a few each second for each kind, so that no client can flood the log.
#[derive(Default)]
pub(crate) struct FaultLog {
    budgets: Mutex<Vec<Budget>>,
    pub ledger: Ledger,
}

impl crate::Router {
    /// What this server has refused, and to whom.
    pub fn refusals(&self) -> &Ledger {
        &self.shared.faults.ledger
    }
}

impl FaultLog {
    pub fn report(&self, who: impl fmt::Display, fault: &Fault) {
        self.ledger.note_fault(Topic::Client, fault, &who);
        match self.admit(fault, Instant::now()) {
            None => log::debug!("{who} - {fault}"),
            Some(0) => log::log!(fault.level(), "{who} - {fault}"),
            Some(left_out) => {
                log::log!(fault.level(), "{who} - {fault} ({left_out} more like this not logged)")
            }
        }
    }

    /// If the fault may be logged, gives how many of its kind were left out before it.
    fn admit(&self, fault: &Fault, now: Instant) -> Option<u64> {
        let (mut budgets, kind) = (self.budgets.lock(), discriminant(fault));
        let position = budgets.iter().position(|budget| budget.kind == kind).unwrap_or_else(|| {
            budgets.push(Budget { kind, period_start: now, logged: 0, left_out: 0 });
            budgets.len() - 1
        });
        let budget = &mut budgets[position];
        if now.duration_since(budget.period_start) >= LOG_PERIOD {
            (budget.period_start, budget.logged) = (now, 0);
        }
        if budget.logged == LOG_BURST {
            budget.left_out += 1;
            return None;
        }
        budget.logged += 1;
        Some(std::mem::take(&mut budget.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_has_its_own_budget_and_the_rest_are_counted() {
        let (log, start) = (FaultLog::default(), Instant::now());
        let admitted = (0..100).filter_map(|_| log.admit(&Fault::NotLoggedIn, start)).count();
        assert_eq!(admitted, LOG_BURST as usize);
        assert_eq!(log.admit(&Fault::NamesAccount, start), Some(0));
        assert_eq!(log.admit(&Fault::NotLoggedIn, start + LOG_PERIOD), Some(95));
        assert_eq!(log.admit(&Fault::NotLoggedIn, start + LOG_PERIOD), Some(0));
    }

    #[test]
    fn quoted_bytes_stay_on_one_line() {
        let quoted = Quoted::from(&b"a\"b'\\\r\n\x1b\xff caf\xc3\xa9\xe2\x80\xa8"[..]);
        assert_eq!(quoted.to_string(), r#""a\"b'\\\r\n\x1b\xff café\u2028""#);
    }
}
