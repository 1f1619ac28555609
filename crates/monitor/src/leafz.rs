//! `/leafz`, and leaf nodes among the connections.

use std::sync::Arc;

use gannet_links::leaf::{LeafEvent, LeafReport};
use gannet_router::Router;
use gannet_router::census::{ConnectionReport, Facts, Protocol};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::Monitor;
use crate::format::{now, object, round_trip};
use crate::links::timed;
use crate::query::{Query, Refusal};

pub(crate) struct Wish {
    account: Option<String>,
    lists_subscriptions: bool,
}

impl Wish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            account: query.text(query.name("acc", "account"))?,
            lists_subscriptions: query.flag(query.name("subs", "subscriptions"))?,
        })
    }
}

impl Monitor {
    pub(crate) fn leafz(&self, wish: &Wish) -> Value {
        let mut links = self.leaves_report().links;
        links.retain(|link| wish.account.as_ref().is_none_or(|account| *account == link.facts.account));
        let leafs: Vec<_> = links.iter().map(|link| describe(link, wish)).collect();
        json!({ "server_id": self.router.server_id(), "now": now(), "leafnodes": leafs.len(), "leafs": leafs })
    }

    pub(crate) fn leaf_connections(&self) -> Vec<ConnectionReport> {
        self.leaves_report().links.iter().map(as_connection).collect()
    }
}

fn describe(link @ LeafReport { facts, vitals, .. }: &LeafReport, wish: &Wish) -> Value {
    let figures = as_connection(link);
    let subjects = || figures.subscription_list().into_iter().map(|each| each.subject).collect::<Vec<_>>();
    object(
        json!({
            "id": facts.id,
            "name": facts.name,
            "is_spoke": facts.is_spoke,
            "account": facts.account,
            "ip": facts.address.ip(),
            "port": facts.address.port(),
            "rtt": round_trip(vitals.round_trip),
            "in_msgs": figures.received.messages,
            "out_msgs": figures.sent.messages,
            "in_bytes": figures.received.bytes,
            "out_bytes": figures.sent.bytes,
            "subscriptions": figures.subscriptions,
            "compression": vitals.compression,
        }),
        json!({
            "is_isolated": facts.is_isolated,
            "websocket": facts.is_websocket,
            "subscriptions_list": wish.lists_subscriptions.then(subjects),
        }),
    )
}

fn as_connection(LeafReport { facts, vitals, gauge }: &LeafReport) -> ConnectionReport {
    let mut who = Facts {
        protocol: Protocol::Leaf,
        tls: facts.tls.clone().map(Box::new),
        name: facts.name.as_str().into(),
        version: facts.version.as_str().into(),
        account: Some(facts.account.as_str().into()),
        ..Facts::default()
    };
    facts.identity.iter().for_each(|identity| who.take_identity(identity));
    timed(ConnectionReport::of_caller(facts.id, facts.address, who).gauged_by(gauge), vitals)
}

/// Has the router remember and announce leaf nodes as it does clients.
pub(crate) async fn pass_on(mut events: mpsc::Receiver<LeafEvent>, router: Arc<Router>) {
    while let Some(event) = events.recv().await {
        match event {
            LeafEvent::Connected(link) => router.note_leaf_connected(as_connection(&link)),
            LeafEvent::Disconnected(link, reason) => router.note_leaf_closed(as_connection(&link), reason),
            LeafEvent::Refused { id, address, name, user, reason } => {
                let who = Facts {
                    protocol: Protocol::Leaf,
                    name: name.into(),
                    user: user.into(),
                    ..Facts::default()
                };
                router.note_leaf_closed(ConnectionReport::of_caller(id, address, who), reason);
            }
        }
    }
}
