//! What is noted about one connection. Traffic is added once for each read or flush, never for a message.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use gannet_auth::{Applicant, Arrival, Identity, Introduction};
use gannet_config::ConnectionType;
use parking_lot::Mutex;

use super::CloseReason;
use crate::shared::{Counter, Tally, Traffic};
use crate::subscription::Subscription;

/// What a stranger says of itself is cut here, since closed connections are remembered.
const LONGEST_TEXT: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Nats,
    WebSocket,
    /// Over WebSocket or not.
    Mqtt,
    Leaf,
    Gateway,
}

impl Protocol {
    /// What nats-server calls such a connection.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Nats | Self::WebSocket | Self::Mqtt => "Client",
            Self::Leaf => "Leafnode",
            Self::Gateway => "Gateway",
        }
    }

    /// Empty unless it is a client's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nats => "nats",
            Self::WebSocket => "websocket",
            Self::Mqtt => "mqtt",
            Self::Leaf | Self::Gateway => "",
        }
    }
}

/// Who is on a connection. Any text may be empty, and none is a secret.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub protocol: Protocol,
    pub tls: Option<Box<gannet_tls::Peer>>,
    pub is_tls_first: bool,
    pub name: Box<str>,
    pub lang: Box<str>,
    pub version: Box<str>,
    pub mqtt_client: Box<str>,
    /// Until it has logged in, the name that it claims.
    pub user: Box<str>,
    /// `None` until it has logged in.
    pub account: Option<Box<str>>,
    /// From its JWT.
    pub issuer_key: Box<str>,
    pub tags: Box<[String]>,
}

impl Facts {
    pub fn take_identity(&mut self, identity: &Identity) {
        (self.user, self.account) =
            (identity.principal.name().into(), Some(identity.account.as_str().into()));
        let jwt = identity.jwt.as_ref();
        self.issuer_key = jwt.map(|jwt| jwt.issuer_key.as_str().into()).unwrap_or_default();
        self.tags = jwt.map(|jwt| jwt.tags.clone().into()).unwrap_or_default();
    }
}

#[derive(Default)]
pub(super) struct Notes {
    pub facts: Arc<Facts>,
    pub round_trip: Option<Duration>,
    pinged_at: Option<SystemTime>,
    /// A visitor's subscriptions. Those that have ended are cleared out when it is full.
    roll: Vec<Weak<Subscription>>,
    reason: Option<CloseReason>,
    pub is_closed: bool,
}

impl Notes {
    pub fn roll(&self) -> impl Iterator<Item = Arc<Subscription>> {
        self.roll.iter().filter_map(Weak::upgrade).filter(|subscription| subscription.is_open())
    }
}

pub(crate) struct Ledger {
    pub start: SystemTime,
    /// Nanoseconds from the start to its last message or subscription.
    active_after: AtomicU64,
    pub(super) received: Traffic,
    pub sent: Traffic,
    /// How often it has held up a publisher.
    pub stalls: Counter,
    /// It understands a fresh `INFO`, and has been sent its first.
    pub takes_news: AtomicBool,
    /// It alone is told of lame duck mode.
    pub is_asked_to_move: AtomicBool,
    pub(super) notes: Mutex<Notes>,
}

impl Default for Ledger {
    fn default() -> Self {
        let (active_after, received, sent, stalls, takes_news, is_asked_to_move, notes) = Default::default();
        Self {
            start: SystemTime::now(),
            active_after,
            received,
            sent,
            stalls,
            takes_news,
            is_asked_to_move,
            notes,
        }
    }
}

fn clip(text: &str) -> Box<str> {
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}

impl Ledger {
    pub fn note_arrival(&self, arrival: &Arrival) {
        let protocol = match arrival.connection_type {
            ConnectionType::Mqtt | ConnectionType::MqttWs => Protocol::Mqtt,
            ConnectionType::Websocket => Protocol::WebSocket,
            _ => Protocol::Nats,
        };
        self.change(|facts| (facts.protocol, facts.tls) = (protocol, arrival.tls.clone()));
    }

    pub fn note_tls_first(&self) {
        self.change(|facts| facts.is_tls_first = true);
    }

    /// The time that it took to answer `INFO` stands for its round trip until it has answered a `PING`.
    pub fn note_applicant(&self, applicant: &Applicant, said: &Introduction) {
        let offered = &applicant.offered;
        self.change(|facts| {
            [facts.name, facts.lang, facts.version] =
                [&said.name, &said.lang, &said.version].map(|text| clip(text));
            facts.mqtt_client = clip(&said.mqtt_client_id);
            facts.user = clip(if offered.nkey.is_empty() {
                &offered.user
            } else {
                gannet_auth::shown_nkey(&offered.nkey)
            });
        });
        let mut notes = self.notes.lock();
        if notes.facts.protocol != Protocol::Mqtt {
            notes.round_trip = notes.round_trip.or(self.start.elapsed().ok());
        }
        self.note_activity(SystemTime::now());
    }

    pub(super) fn note_identity(&self, identity: &Identity) {
        self.change(|facts| facts.take_identity(identity));
    }

    pub(super) fn note_subscription(&self, subscription: &Arc<Subscription>) {
        self.note_activity(SystemTime::now());
        let roll = &mut self.notes.lock().roll;
        if roll.len() == roll.capacity() {
            roll.retain(|each| each.strong_count() > 0);
            roll.reserve_exact(roll.len() + 1);
        }
        roll.push(Arc::downgrade(subscription));
    }

    pub fn facts(&self) -> Arc<Facts> {
        self.notes.lock().facts.clone()
    }

    fn change(&self, edit: impl FnOnce(&mut Facts)) {
        edit(Arc::make_mut(&mut self.notes.lock().facts));
    }

    pub fn note_received(&self, mut tally: Tally) {
        if !tally.is_empty() {
            self.received.absorb(&mut tally);
            self.note_activity(SystemTime::now());
        }
    }

    /// `now` is asked only if there is something to note.
    pub fn note_sent(&self, mut tally: Tally, now: impl FnOnce() -> SystemTime) {
        if !tally.is_empty() {
            self.sent.absorb(&mut tally);
            self.note_activity(now());
        }
    }

    pub fn note_activity(&self, now: SystemTime) {
        self.active_after
            .store(now.duration_since(self.start).unwrap_or_default().as_nanos() as u64, Relaxed);
    }

    pub(super) fn last_activity(&self) -> SystemTime {
        self.start + Duration::from_nanos(self.active_after.load(Relaxed))
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.notes.lock().round_trip
    }

    pub fn note_ping(&self) {
        self.notes.lock().pinged_at = Some(SystemTime::now());
    }

    pub fn note_pong(&self) {
        let mut notes = self.notes.lock();
        notes.round_trip = notes.pinged_at.take().and_then(|time| time.elapsed().ok()).or(notes.round_trip);
    }

    /// Gives the one that stands, which is the first.
    pub fn note_reason(&self, reason: CloseReason) -> CloseReason {
        *self.notes.lock().reason.get_or_insert(reason)
    }
}
