//! What the server publishes unasked: its heartbeat, and who comes and goes. Nothing is written that nobody reads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gannet_config::GLOBAL_ACCOUNT;
use gannet_router::census::{AccountReport, ConnectionEvent, ConnectionReport, Protocol};
use gannet_router::{Account, Message, Publisher};
use gannet_subject::is_valid_subject;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};

use super::desk::Audience;
use crate::Monitor;
use crate::format::{flow, moment, nanos, now, object, set_fields};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(10);
/// Every server that joins is sent one, and many may join at once.
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(100);
/// How often an account's count of connections is repeated...
const RECOUNT: Duration = Duration::from_secs(30);
/// ...and the least time between two counts, each of which looks at every connection...
const COUNTING_PAUSE: Duration = Duration::from_millis(20);
/// ...and so the pause is also this many times as long as the count, up to the longest.
const PAUSE_PER_COUNTING: u32 = 50;
const LONGEST_COUNTING_PAUSE: Duration = Duration::from_millis(500);

/// Where an account's count goes. Servers listen on the second.
pub(super) fn count_subjects(account: &str) -> [String; 2] {
    [format!("$SYS.ACCOUNT.{account}.SERVER.CONNS"), format!("$SYS.SERVER.ACCOUNT.{account}.CONNS")]
}

struct Herald {
    system: Arc<Account>,
    publisher: Publisher,
}

impl Herald {
    /// An account's name need not make a valid subject.
    fn is_heard(&mut self, subject: &str) -> bool {
        is_valid_subject(subject.as_bytes())
            && self.publisher.interest(&self.system, subject.as_bytes()).any()
    }

    fn tell(&mut self, subject: &str, event: impl FnOnce() -> Value) {
        if self.is_heard(subject) {
            self.publish(&self.system.clone(), subject, &event());
        }
    }

    fn publish(&mut self, account: &Arc<Account>, subject: &str, event: &Value) {
        let (subject, payload) = (subject.as_bytes(), event.to_string().into_bytes());
        self.publisher.publish(
            account,
            subject,
            Message { subject, payload: &payload, ..Message::default() },
        );
        self.publisher.flush();
    }
}

impl Monitor {
    fn herald(&self, system: &Arc<Account>) -> Herald {
        Herald { system: system.clone(), publisher: self.router.publisher() }
    }

    pub(super) fn send_heartbeats(
        self: Arc<Self>,
        system: &Arc<Account>,
    ) -> impl Future<Output = ()> + use<> {
        let (subject, mut herald) = (self.event_subject("STATSZ"), self.herald(system));
        // nats-server counts a peer among its active servers from that peer's first heartbeat.
        let audience = Audience::of(&self.router, system, &subject, self.peers.heartbeat_due.clone());
        async move {
            let mut beats = interval(HEARTBEAT);
            beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = beats.tick() => {}
                    () = audience.changed() => {}
                }
                if herald.is_heard(&subject) {
                    let statsz = self.statsz().await;
                    herald.tell(&subject, || statsz);
                    sleep(HEARTBEAT_PAUSE).await;
                }
            }
        }
    }

    pub(super) fn send_events(self: Arc<Self>, system: &Arc<Account>) -> impl Future<Output = ()> + use<> {
        let (mut events, mut herald) = (self.router.take_connection_events(), self.herald(system));
        let peers = Audience::of(
            &self.router,
            system,
            &count_subjects(GLOBAL_ACCOUNT)[1],
            self.peers.counts_due.clone(),
        );
        async move {
            let (mut changed, mut next_count, mut recounts) =
                (BTreeSet::new(), Instant::now(), interval(RECOUNT));
            recounts.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    Some(event) = events.recv() => changed.extend(self.tell_of(&event, &mut herald)),
                    _ = recounts.tick() => changed.extend(self.accounts_in_use()),
                    () = peers.changed() => changed.extend(self.accounts_in_use()),
                    () = sleep_until(next_count), if !changed.is_empty() => {
                        let began = Instant::now();
                        self.tell_counts(std::mem::take(&mut changed), &mut herald);
                        let pause = began.elapsed() * PAUSE_PER_COUNTING;
                        next_count = Instant::now() + pause.clamp(COUNTING_PAUSE, LONGEST_COUNTING_PAUSE);
                    }
                }
            }
        }
    }

    /// Gives the account whose number of connections has changed.
    fn tell_of(&self, event: &ConnectionEvent, herald: &mut Herald) -> Option<String> {
        let about = |report: &ConnectionReport, what| {
            format!("$SYS.ACCOUNT.{}.{what}", report.facts.account.as_deref().unwrap_or(GLOBAL_ACCOUNT))
        };
        let (report, subject) = match event {
            ConnectionEvent::Connected(report) => (report, about(report, "CONNECT")),
            ConnectionEvent::Disconnected(report) => (report, about(report, "DISCONNECT")),
            ConnectionEvent::Refused(report) => (report, self.event_subject("CLIENT.AUTH.ERR")),
            ConnectionEvent::RefusedByCallout(report, account, reason) => {
                let mut event = self.client_event(report);
                (event["reason"], event["client"]["acc"]) = (json!(reason), json!(account.name()));
                herald.publish(account, "$SYS.ACCOUNT.CLIENT.AUTH.ERR", &event);
                return None;
            }
            ConnectionEvent::Moved(account) => return Some(account.to_string()),
        };
        herald.tell(&subject, || self.client_event(report));
        // With this, older nats-servers in other clusters tell of all the account's interest, which a leaf needs.
        if report.facts.protocol == Protocol::Leaf && report.closed.is_none() && self.gateways.get().is_some()
        {
            let event = || json!({ "server": self.router.describe(), "acc": report.facts.account });
            herald.tell(&about(report, "LEAFNODE.CONNECT"), event);
        }
        report.facts.account.as_deref().map(str::to_owned)
    }

    fn tell_counts(&self, mut accounts: BTreeSet<String>, herald: &mut Herald) {
        accounts.retain(|name| {
            name != GLOBAL_ACCOUNT && count_subjects(name).iter().any(|each| herald.is_heard(each))
        });
        if accounts.is_empty() {
            return;
        }
        let accounts: Vec<_> = accounts.iter().filter_map(|name| self.router.account(name)).collect();
        for report in &self.account_reports(&accounts) {
            for subject in count_subjects(&report.name) {
                herald.tell(&subject, || self.connections_event(report));
            }
        }
    }

    /// `None` unless the account has clients or leaf nodes here.
    pub(super) fn connections_event_of(&self, account: &str) -> Option<Value> {
        let report = self.account_reports(&[self.router.account(account)?]).pop()?;
        (report.connections + report.leaves > 0).then(|| self.connections_event(&report))
    }

    fn connections_event(&self, report: &AccountReport) -> Value {
        self.event("account_connections", self.account_traffic(report))
    }

    fn client_event(&self, report: &ConnectionReport) -> Value {
        let (facts, account) = (&report.facts, report.facts.account.as_deref().unwrap_or(GLOBAL_ACCOUNT));
        let client = set_fields(json!({
            "start": moment(report.start),
            "stop": report.closed.map(|closed| moment(closed.at)),
            "host": report.address.ip(),
            "id": report.id,
            "acc": account,
            "user": facts.user,
            "name": facts.name,
            "lang": facts.lang,
            "ver": facts.version,
            "rtt": report.closed.and(report.round_trip).map(nanos),
            "issuer_key": facts.issuer_key,
            "name_tag": self.name_tag(account),
            "tags": facts.tags,
            "kind": facts.protocol.kind(),
            "client_type": facts.protocol.name(),
            "client_id": facts.mqtt_client,
        }));
        let Some(closed) = report.closed else {
            return self.event("client_connect", json!({ "client": client }));
        };
        // Here the directions are the client's.
        let (sent, received, reason) = (flow(report.received), flow(report.sent), closed.reason.text());
        self.event(
            "client_disconnect",
            json!({ "client": client, "sent": sent, "received": received, "reason": reason }),
        )
    }

    pub(super) fn event(&self, kind: &str, fields: Value) -> Value {
        let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(22).collect();
        let kind = format!("io.nats.server.advisory.v1.{kind}");
        object(
            fields,
            json!({ "type": kind, "id": id, "timestamp": now(), "server": self.router.describe() }),
        )
    }
}
