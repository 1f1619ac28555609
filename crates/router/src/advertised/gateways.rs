//! Gateways are told of the whole cluster's interest and of its leaves', without weights.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hashbrown::HashMap;

use super::{Change, Key, Source, count, interest_key, interest_of, introduce, tell};
use crate::client::Client;
use crate::link::Customs;

/// The values of `gateway_cmd` around an account's first interest. Without them nats-server ignores it.
const ALL_INTEREST_FOLLOWS: u8 = 2;
const ALL_INTEREST_IS_TOLD: u8 = 3;

/// An inbound gateway.
#[derive(Clone)]
pub(crate) struct GatewayListener {
    pub link: Arc<Client>,
    pub own_cluster: Arc<str>,
    pub customs: Option<Customs>,
}

impl GatewayListener {
    fn is_told(&self, filter: &[u8]) -> bool {
        self.customs.as_ref().is_none_or(|customs| customs.invites(filter))
    }

    fn write_command(&self, command: u8, account: &[u8], out: &mut Vec<u8>) {
        let info = serde_json::json!({
            "gateway": *self.own_cluster,
            "gateway_cmd": command,
            "gateway_cmd_payload": BASE64_STANDARD.encode(account),
        });
        out.extend_from_slice(format!("INFO {info}\r\n").as_bytes());
    }
}

#[derive(Default)]
pub(super) struct ToGateways {
    counts: HashMap<Key, u64>,
    pub listeners: Vec<GatewayListener>,
}

impl ToGateways {
    pub fn apply(&mut self, account: &[u8], change: Change<'_>) {
        if !matches!(change.source, Source::Here | Source::Route | Source::Leaf(_) | Source::LeafElsewhere(_))
        {
            return;
        }
        let key = interest_key(change.filter, change.queue, b"");
        let count = count(&mut self.counts, &key, change.by);
        if change.is_first_or_last(count) {
            let mut line = Vec::with_capacity(64);
            interest_of(account, &key, count.min(1)).write(&mut line);
            let told = self.listeners.iter().filter(|listener| listener.is_told(change.filter));
            told.for_each(|listener| tell(&listener.link, &line));
        }
    }

    pub fn attach(&mut self, account: &[u8], listener: GatewayListener) {
        let mut lines = Vec::new();
        listener.write_command(ALL_INTEREST_FOLLOWS, account, &mut lines);
        let all = self.counts.keys().map(|key| interest_of(account, key, 1));
        all.filter(|interest| listener.is_told(interest.filter))
            .for_each(|interest| interest.write(&mut lines));
        listener.write_command(ALL_INTEREST_IS_TOLD, account, &mut lines);
        introduce(&listener.link, &lines);
        self.listeners.push(listener);
    }
}
