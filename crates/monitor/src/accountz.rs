//! `/accountz` and `/accstatz`: what accounts are, and their traffic.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gannet_config::{Audience, Destination, Export, Import, ImportKind, Mapping, Responses};
use gannet_router::Account;
use gannet_router::census::{AccountReport, Flow};
use serde_json::{Map, Value, json};

use crate::Monitor;
use crate::format::{flow, moment, now, object, set_fields};
use crate::query::{Query, Refusal};
use crate::reports::Layout;
use crate::subsz::Totals;

pub(crate) struct TrafficWish {
    /// All, if empty.
    accounts: BTreeSet<String>,
    includes_unused: bool,
    /// Among a cluster's servers, those with nothing to show keep quiet.
    may_be_silent: bool,
}

impl TrafficWish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let is_request = matches!(query, Query::Json(_));
        let includes_unused = query.flag(query.name("unused", "include_unused"))?;
        let accounts = if is_request { query.texts("accounts")? } else { Vec::new() };
        Ok(Self {
            accounts: accounts.into_iter().collect(),
            includes_unused,
            may_be_silent: is_request && !includes_unused,
        })
    }
}

/// What people call an account.
pub(crate) fn name_tag(account: &Account) -> String {
    Some(account.settings().name_tag.clone())
        .filter(|tag| !tag.is_empty())
        .unwrap_or_else(|| account.name().into())
}

impl Monitor {
    /// Empty if there is no such account.
    pub(crate) fn name_tag(&self, account: &str) -> String {
        self.router.account(account).map(|account| name_tag(&account)).unwrap_or_default()
    }

    pub(crate) fn accstatz(&self, wish: &TrafficWish, layout: Layout) -> Option<String> {
        let named = wish.accounts.iter().filter_map(|name| self.router.account(name));
        let mut reports = self.account_reports(&if wish.accounts.is_empty() {
            self.router.accounts()
        } else {
            named.collect()
        });
        reports.retain(|report| wish.includes_unused || report.connections + report.leaves > 0);
        if reports.is_empty() && wish.may_be_silent {
            return None;
        }
        let accounts: Vec<_> = reports.iter().map(|report| self.account_traffic(report)).collect();
        Some(
            layout.write(
                &json!({ "server_id": self.router.server_id(), "now": now(), "account_statz": accounts }),
            ),
        )
    }

    /// Those with a client or a leaf node here.
    pub(crate) fn accounts_in_use(&self) -> BTreeSet<String> {
        let of_clients = self.router.accounts().into_iter().filter(|account| account.connection_count() > 0);
        let of_leaves = self.leaves_report().links.into_iter().map(|link| link.facts.account.clone());
        of_clients.map(|account| account.name().to_owned()).chain(of_leaves).collect()
    }

    pub(crate) fn account_reports(&self, accounts: &[Arc<Account>]) -> Vec<AccountReport> {
        let mut reports = self.router.reports_of(accounts);
        let places: HashMap<_, _> =
            accounts.iter().enumerate().map(|(place, each)| (each.name(), place)).collect();
        for leaf in self.leaf_connections() {
            if let Some(&place) = leaf.facts.account.as_deref().and_then(|name| places.get(name)) {
                reports[place].add(&leaf);
            }
        }
        reports
    }

    pub(crate) fn account_traffic(&self, report: &AccountReport) -> Value {
        // What crosses a route or a gateway is counted for that link, and not by account.
        let [routes, gateways] = [self.mesh.get().is_none(), self.gateways.get().is_none()]
            .map(|has_none| has_none.then(|| flow(Flow::default())));
        let split = |all, of_leaves| {
            object(flow(all), json!({ "gateways": gateways, "leafs": flow(of_leaves), "routes": routes }))
        };
        json!({
            "acc": report.name,
            "name": self.name_tag(&report.name),
            "conns": report.connections,
            "leafnodes": report.leaves,
            "total_conns": report.connections + report.leaves,
            "num_subscriptions": report.subscriptions,
            "sent": split(report.sent, report.sent_to_leaves),
            "received": split(report.received, report.received_from_leaves),
            "slow_consumers": report.slow_consumers,
        })
    }

    pub(crate) fn accountz(&self, query: &Query<'_>) -> Result<Value, Refusal> {
        let detail =
            query.text(query.name("acc", "account"))?.map(|name| self.account_info(&name)).transpose()?;
        let names =
            || self.router.accounts().iter().map(|account| account.name().to_owned()).collect::<Vec<_>>();
        Ok(object(
            json!({ "server_id": self.router.server_id(), "now": now() }),
            json!({
                "system_account": self.router.options().system_account_name(),
                "accounts": detail.is_none().then(names),
                "account_detail": detail,
            }),
        ))
    }

    pub(crate) fn account_info(&self, name: &str) -> Result<Value, Refusal> {
        let missing = || Refusal::bad_request(format!("Account {name} does not exist; correct 'acc'"));
        let (account, options) = (self.router.account(name).ok_or_else(missing)?, self.router.options());
        let settings = account.settings();
        let exporter =
            |import: &Import| self.router.account(&import.account).map(|exporter| exporter.settings());
        let imports = settings.imports.iter().map(|each| import(each, name, exporter(each)));
        Ok(object(
            json!({
                "account_name": name,
                "update_time": moment(account.updated_at()),
                "expired": settings.is_expired,
                "complete": settings.imports.iter().all(|import| exporter(import).is_some()),
                "jetstream_enabled": options.jetstream.is_some() && settings.jetstream.is_some(),
                "leafnode_connections": self.leaves_report().links.iter().filter(|link| link.facts.account == name).count(),
                "client_connections": account.connection_count(),
                "subscriptions": account.subscription_count(),
                "sublist_stats": Totals::of(std::slice::from_ref(&account)),
            }),
            json!({
                "is_system": options.system_account_name() == Some(name),
                "mappings": settings.mappings.iter().map(mapping).collect::<Map<_, _>>(),
                "exports": settings.exports.iter().map(export).collect::<Vec<_>>(),
                "imports": imports.collect::<Vec<_>>(),
                "issuer_key": settings.issuer,
                "name_tag": name_tag(&account),
                "tags": settings.tags,
            }),
        ))
    }
}

fn mapping(mapping: &Mapping) -> (String, Value) {
    let describe = |cluster: &str, Destination { transform, weight }: &Destination| {
        object(json!({ "subject": transform.destination(), "weight": weight }), json!({ "cluster": cluster }))
    };
    let in_clusters =
        mapping.in_cluster.iter().flat_map(|(name, all)| all.iter().map(|each| describe(name, each)));
    (
        mapping.source.clone(),
        mapping.destinations.iter().map(|each| describe("", each)).chain(in_clusters).collect(),
    )
}

fn kind(is_service: bool) -> &'static str {
    if is_service { "service" } else { "stream" }
}

fn latency(export: &Export) -> Option<Value> {
    let latency = export.service.as_ref()?.latency.as_ref()?;
    let sampling = if latency.sampling == 0 { json!("headers") } else { json!(latency.sampling) };
    Some(json!({ "sampling": sampling, "results": latency.subject }))
}

fn export(export: &Export) -> Value {
    let responses = export.service.as_ref().map(|service| match service.responses {
        Responses::Singleton => "Singleton",
        Responses::Stream => "Stream",
        Responses::Chunked => "Chunked",
    });
    let all = json!({
        "subject": export.subject,
        "type": kind(export.service.is_some()),
        "token_req": export.audience == Audience::Activated,
        "response_type": responses,
        "service_latency": latency(export),
        "approved_accounts": if let Audience::Accounts(names) = &export.audience { Some(names) } else { None },
    });
    set_fields(all).into()
}

fn import(import: &Import, importer: &str, exporter: Option<Arc<gannet_config::Account>>) -> Value {
    let export = exporter.as_ref().and_then(|exporter| exporter.export_for(importer, import));
    let latency = export.and_then(latency);
    let (remote, local) = (import.subjects.remote(), import.subjects.local());
    object(
        json!({
            "subject": remote,
            "account": import.account,
            "local_subject": local,
            "type": kind(import.is_service()),
            "invalid": export.is_none(),
            "share": import.kind == ImportKind::Service { share: true },
            // Only responses under way are tracked, and those are not listed.
        "tracking": false,
        }),
        json!({ "latency": latency, "to": import.is_service().then_some(local) }),
    )
}
