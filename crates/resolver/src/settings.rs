//! Claims as the settings that the rest of the server knows.

use std::time::Duration;

use gannet_config::{
    Account, AccountJetStreamLimits, AccountLimits, Audience, Export, Import, ImportKind, Latency, LocalName,
    Mapping, MsgTrace, Permissions, ResponseRule, Responses, Service, SubjectRule, TierLimits, Tiers,
};
use gannet_jwt::{self as jwt, Claims, ResponseType, ShareKind};

/// A limit that a negative number lifts.
pub(crate) fn limit<T: TryFrom<i64>>(number: i64) -> Option<T> {
    number.try_into().ok()
}

/// A share in which 0 stands for all.
fn percent(share: u8) -> u8 {
    if share == 0 { 100 } else { share }
}

/// Each mapping, or why it is not valid.
pub(crate) fn mappings(claims: &Claims<jwt::Account>) -> impl Iterator<Item = Result<Mapping, String>> {
    claims.nats.mappings.iter().map(|(source, shares)| {
        let shares: Vec<_> =
            shares.iter().map(|to| (&*to.subject, percent(to.weight), &*to.cluster)).collect();
        Mapping::new(&claims.subject, source, &shares).map_err(|why| format!("mapping {source:?}: {why}"))
    })
}

/// The tools sign some mappings, exports and imports that cannot work, and such a one must not cost the
/// account its users. The last two are taken out of the claims, whose lists then run parallel to the result's.
pub(crate) fn account(claims: &mut Claims<jwt::Account>) -> Account {
    let name = &claims.subject;
    let warn = |why: String| log::warn!("Account {name} is served without its {why}");
    let mappings = mappings(claims).filter_map(|mapping| mapping.map_err(warn).ok()).collect();
    let (mut exports, mut imports) = (Vec::new(), Vec::new());
    let account = &mut claims.nats;
    account.exports.retain(|claim| export(name, claim).map(|it| exports.push(it)).map_err(warn).is_ok());
    account.imports.retain(|claim| import(name, claim).map(|it| imports.push(it)).map_err(warn).is_ok());
    let jwt::Limits { conn, leaf, subs, payload, .. } = account.limits;
    let trace =
        |trace: &jwt::Trace| MsgTrace { destination: trace.dest.clone(), sampling: percent(trace.sampling) };
    Account {
        name: name.clone(),
        name_tag: claims.name.clone(),
        tags: account.tags.clone(),
        issuer: claims.issuer.clone(),
        limits: AccountLimits {
            max_connections: limit(conn),
            max_subscriptions: limit(subs),
            max_payload: limit(payload),
            max_leafnodes: limit(leaf),
        },
        jetstream: tiers(&account.limits).map(|tiers| AccountJetStreamLimits {
            tiers,
            owns_cluster_traffic: account.cluster_traffic == "owner",
        }),
        mappings,
        msg_trace: account.trace.as_ref().map(trace),
        exports,
        imports,
        default_permissions: permissions(&account.default_permissions),
        ..Account::default()
    }
}

/// `None` if they say nothing.
pub(crate) fn permissions(claim: &jwt::Permissions) -> Option<Permissions> {
    let rule = |rule: &jwt::Permission| SubjectRule { allow: rule.allow.clone(), deny: rule.deny.clone() };
    (*claim != jwt::Permissions::default()).then(|| Permissions {
        publish: rule(&claim.publish),
        subscribe: rule(&claim.subscribe),
        responses: claim.responses.map(|responses| ResponseRule::new(responses.max, responses.ttl)),
    })
}

/// `None` if no storage is allowed, which switches JetStream off.
fn tiers(limits: &jwt::Limits) -> Option<Tiers> {
    let has_storage = |tier: &jwt::JetStreamLimits| tier.mem_storage != 0 || tier.disk_storage != 0;
    let named = &limits.tiered_limits;
    if named.is_empty() {
        return has_storage(&limits.jetstream).then(|| Tiers::Flat(tier(&limits.jetstream)));
    }
    let all = named.iter().map(|(name, limits)| (name.clone(), tier(limits)));
    named.values().any(has_storage).then(|| Tiers::ByName(all.collect()))
}

fn tier(claim: &jwt::JetStreamLimits) -> TierLimits {
    let positive = |number: i64| limit(number).filter(|number| *number > 0);
    TierLimits {
        max_memory: limit(claim.mem_storage),
        max_store: limit(claim.disk_storage),
        max_streams: positive(claim.streams),
        max_consumers: positive(claim.consumer),
        max_ack_pending: positive(claim.max_ack_pending),
        max_bytes_required: claim.max_bytes_required,
        mem_max_stream_bytes: positive(claim.mem_max_stream_bytes),
        disk_max_stream_bytes: positive(claim.disk_max_stream_bytes),
    }
}

fn export(owner: &str, claim: &jwt::Export) -> Result<Export, String> {
    let audience = match claim.account_token_position {
        0 if claim.token_req => Audience::Activated,
        0 => Audience::Public,
        position => Audience::TokenPosition(position),
    };
    let responses = match claim.response_type {
        None | Some(ResponseType::Singleton) => Responses::Singleton,
        Some(ResponseType::Stream) => Responses::Stream,
        Some(ResponseType::Chunked) => Responses::Chunked,
    };
    let latency = |claim: &jwt::Latency| Latency { subject: claim.results.clone(), sampling: claim.sampling };
    let service = Service {
        responses,
        response_threshold: match claim.response_threshold {
            0 => Service::default().response_threshold,
            nanos => Duration::from_nanos(nanos),
        },
        latency: claim.service_latency.as_ref().map(latency),
        allow_trace: claim.allow_trace,
    };
    let service = (claim.kind == ShareKind::Service).then_some(service);
    let is_timed = claim.service_latency.is_some();
    // The tools let such a latency be signed, and nats-server serves the export without it.
    Export::new(owner, &claim.subject, audience.clone(), service.clone())
        .or_else(|why| {
            let untimed = service.map(|service| Service { latency: None, ..service });
            let export = Export::new(owner, &claim.subject, audience, untimed);
            if is_timed && export.is_ok() {
                log::warn!(
                    "Export {:?} of account {owner} is served without latency tracking: {why}",
                    claim.subject
                );
            }
            export
        })
        .map_err(|why| format!("export {:?}: {why}", claim.subject))
}

fn import(importer: &str, claim: &jwt::Import) -> Result<Import, String> {
    let kind = match claim.kind {
        ShareKind::Stream => ImportKind::Stream { allow_trace: claim.allow_trace },
        ShareKind::Service => ImportKind::Service { share: claim.share },
    };
    Import::new(importer, &claim.account, kind, claim.remote(), LocalName::Subject(&claim.local()))
        .map_err(|why| format!("import {:?}: {why}", claim.remote()))
}
