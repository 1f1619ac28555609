//! `/gatewayz`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use gannet_links::gateway::{GatewayReport, GatewaysReport};
use gannet_router::census::{ConnectionReport, Facts, Protocol, SubscriptionReport};
use serde_json::{Value, json};

use crate::Monitor;
use crate::format::{now, object, present_fields};
use crate::links::timed;
use crate::query::{Query, Refusal};
use crate::subsz::{Depth, Listing};

/// After so many refusals nats-server ceases to send an account's messages on the off chance. Here none ever is.
const INTEREST_ONLY_THRESHOLD: u32 = 1000;

pub(crate) struct Wish {
    cluster: Option<String>,
    lists_accounts: bool,
    account: Option<String>,
    depth: Depth,
}

impl Wish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let account = query.text(query.name("acc_name", "account_name"))?;
        Ok(Self {
            cluster: query.text(query.name("gw_name", "name"))?,
            lists_accounts: query.flag(query.name("accs", "accounts"))? || account.is_some(),
            account,
            depth: query.subscriptions()?,
        })
    }
}

impl Monitor {
    pub(crate) fn gatewayz(&self, wish: &Wish) -> Value {
        let (GatewaysReport { outbound, inbound, .. }, options) =
            (self.gateways_report(), self.router.options());
        let is_wanted =
            |link: &&GatewayReport| wish.cluster.as_ref().is_none_or(|name| *name == link.cluster);
        let describe = |link| self.gateway_link(link, link.is_configured, wish, || link.gauge.interest());
        let outbound: BTreeMap<_, _> =
            outbound.iter().filter(is_wanted).map(|link| (&link.cluster, describe(link))).collect();
        // The peer is told of every account here, and tells nothing on this link.
        let own_accounts =
            || self.router.accounts().iter().map(|each| (each.name().into(), Vec::new())).collect();
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for link in inbound.iter().filter(is_wanted) {
            by_cluster.entry(&link.cluster).or_default().push(self.gateway_link(
                link,
                false,
                wish,
                own_accounts,
            ));
        }
        let own = options.gateway.as_ref();
        object(
            json!({
                "server_id": self.router.server_id(),
                "now": now(),
                "outbound_gateways": outbound,
                "inbound_gateways": by_cluster,
            }),
            json!({ "name": own.map(|it| &it.name), "host": own.map(|it| &it.host), "port": own.map(|it| it.port) }),
        )
    }

    fn gateway_link(
        &self,
        link: &GatewayReport,
        is_configured: bool,
        wish: &Wish,
        interest: impl FnOnce() -> Vec<(String, Vec<SubscriptionReport>)>,
    ) -> Value {
        let (name, tls) = (link.server_id.as_str().into(), link.tls.clone().map(Box::new));
        let who = Facts { protocol: Protocol::Gateway, name, tls, ..Facts::default() };
        let report = ConnectionReport::of_caller(link.gauge.stats().rid, link.address, who);
        let report = timed(report.gauged_by(&link.gauge), &link.vitals);
        let mut accounts = wish.lists_accounts.then(interest).unwrap_or_default();
        accounts.retain(|(name, _)| wish.account.as_ref().is_none_or(|wanted| wanted == name));
        accounts.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let accounts = accounts.into_iter().map(|(name, list)| account(&name, list, wish.depth));
        let connection = self.connection(&report, false, Depth::Count, SystemTime::now());
        object(
            json!({ "configured": is_configured, "connection": connection }),
            json!({ "accounts": accounts.collect::<Vec<_>>() }),
        )
    }
}

fn account(name: &str, subscriptions: Vec<SubscriptionReport>, depth: Depth) -> Value {
    let queues = subscriptions.iter().filter(|each| !each.queue.is_empty()).count();
    let mut fields = present_fields(object(
        json!({ "name": name, "interest_mode": "Interest-Only", "interest_only_threshold": INTEREST_ONLY_THRESHOLD }),
        json!({ "num_subs": subscriptions.len(), "num_queue_subs": queues }),
    ));
    fields.extend(Listing::new(depth, || subscriptions).into_iter().flat_map(|it| present_fields(json!(it))));
    fields.into()
}
