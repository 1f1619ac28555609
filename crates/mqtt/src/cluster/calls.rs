//! What the servers ask each other about an account. The JSON is a wire format between releases.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, stream};
use gannet_jetstream::Reply;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::roster::Roster;
use crate::session::{Key, Seat};
use crate::stores::Store;
use crate::tenant::Tenant;

/// Far above any call, which is an account's name and a few numbers.
const LONGEST_CALL: usize = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Wish {
    Roll,
    /// Also list the sessions that are in use.
    Seated,
    /// The server with this tenure sends the session's client away, and answers when the session is free.
    Evict {
        key: String,
        tenure: u64,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Presence {
    pub tenure: Option<u64>,
    pub leads_sessions: bool,
    pub runs_migration: bool,
    /// It keeps its state here, and is never the steward.
    pub is_a_leaf: bool,
    pub seated: Vec<String>,
}

impl Presence {
    pub fn of_leaf(tenure: Option<u64>, seated: Vec<String>) -> Self {
        Self { tenure, seated, is_a_leaf: true, ..Self::default() }
    }
}

/// A leaf that does not answer in time is left out.
fn call_leaves(tenant: &Tenant, wish: &Wish) -> impl Stream<Item = Presence> + Unpin + use<> {
    let patience = 3 * tenant.broker.options.js_api_timeout;
    let answers = tenant.lender.iter().flat_map(|lender| lender.call(wish));
    let answers: FuturesUnordered<_> = answers.map(|answer| timeout(patience, answer)).collect();
    answers.filter_map(|answer| ready(answer.ok().and_then(Result::ok)))
}

/// The answers of the other servers that are up and serve the account, and of all leaves, as they come.
fn call(tenant: &Tenant, wish: Wish) -> impl Stream<Item = Presence> + Unpin + use<> {
    let request = serde_json::to_vec(&(tenant.name(), &wish)).expect("plain data");
    let jetstream = tenant.broker.jetstream.upgrade();
    let replies: FuturesUnordered<_> = jetstream.iter().flat_map(|own| own.call_others(&request)).collect();
    let read = |json: Vec<u8>| serde_json::from_slice::<Vec<Presence>>(&json).ok();
    let of_peers = replies.flat_map(move |reply| stream::iter(reply.ok().and_then(read).unwrap_or_default()));
    stream::select(of_peers, call_leaves(tenant, &wish))
}

pub(crate) async fn call_all(tenant: &Tenant, wish: Wish) -> Vec<Presence> {
    call(tenant, wish).collect().await
}

/// Whether the server or leaf with this tenure answers.
pub(crate) async fn has_answer_of(tenant: &Tenant, wish: Wish, tenure: u64) -> bool {
    call(tenant, wish).any(|presence| ready(presence.tenure == Some(tenure))).await
}

/// For this server and the leaves that it lends to.
pub(crate) fn answer(tenants: &Roster, request: &[u8]) -> Option<Reply> {
    let request = Some(request).filter(|request| request.len() <= LONGEST_CALL)?;
    let (account, wish): (String, Wish) = serde_json::from_slice(request).ok()?;
    let tenant = tenants.of_the_cluster(&account)?;
    tenant.activate();
    Some(Box::pin(async move {
        let mut all: Vec<_> = call_leaves(&tenant, &wish).collect().await;
        all.push(presence(tenant, wish).await);
        serde_json::to_vec(&all).expect("plain data")
    }))
}

/// This server's own answer.
pub(crate) async fn presence(tenant: Arc<Tenant>, wish: Wish) -> Presence {
    let mut presence = Presence {
        tenure: tenant.pass().ok().flatten(),
        leads_sessions: tenant.leads(Store::Sessions),
        runs_migration: tenant.runs_migration.load(Relaxed) && *tenant.is_migrating.borrow(),
        ..Presence::default()
    };
    match wish {
        Wish::Roll => {}
        Wish::Seated => presence.seated.extend(tenant.seats.records().keys().map(|key| key.as_str().into())),
        Wish::Evict { key, tenure } => {
            if let Some(key) = Key::parse(key.as_bytes()).filter(|_| presence.tenure == Some(tenure)) {
                drop(Seat::take(tenant.clone(), key, None).await);
                // If it has ended meanwhile, the session's last errands may still be on their way.
                presence.tenure = tenant.pass().ok().flatten();
            }
        }
    }
    presence
}
