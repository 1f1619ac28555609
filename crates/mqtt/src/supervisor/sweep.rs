//! Removes from a cluster's streams what belongs to no session, and takes up the sessions of servers that
//! have gone. Clients are served meanwhile.
//!
//! The streams are surveyed before the sessions are read, so nothing that is newer than its record is judged.
//! A consumer is removed only by whoever holds its session.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gannet_stream::errand::{Edit, Edits, Errand};

use super::api::Stream;
use super::reconcile::{self, Plan};
use crate::cluster::{self, Wish};
use crate::fault::Failure;
use crate::session::{self, Key, Record};
use crate::stores::Store;
use crate::tenant::Tenant;

/// False if it has to be tried again.
pub(super) async fn run(tenant: Arc<Tenant>, streams: [Stream; Store::ALL.len()]) -> Result<bool, Failure> {
    let ([retained, messages, held, releases, sessions], closings) =
        (&streams, tenant.closings(Store::Sessions));
    let survey = messages.ask(Errand::Survey).await?;
    let of_held = held.ask(Errand::Survey).await?;
    let of_releases = releases.ask(Errand::Survey).await?;
    let of_retained = retained.ask(Errand::Survey).await?;
    let in_office = sessions.ask(Errand::Survey).await?.claims;

    // After a loss, a server may not have written its sessions' records again yet.
    let others = cluster::call_all(&tenant, Wish::Seated).await;
    let mut seated: HashSet<Key> = tenant.seats.records().into_keys().collect();
    seated.extend(others.iter().flat_map(|other| &other.seated).filter_map(|key| Key::parse(key.as_bytes())));
    let present: HashSet<u64> = others.iter().filter_map(|other| other.tenure).chain(sessions.pass).collect();
    let is_there = |tenure| present.contains(&tenure);
    // A tenure whose link failed while it was being claimed may be in any of them.
    let claims = [&survey, &of_held, &of_releases, &of_retained].into_iter().flat_map(|each| &each.claims);
    let absent: HashSet<u64> =
        claims.copied().filter(|&claim| cluster::is_a_tenure(claim) && !is_there(claim)).collect();
    for tenure in absent {
        if in_office.contains(&tenure) {
            return Ok(false);
        }
        cluster::revoke(&tenant, tenure).await?;
    }

    // Each with the shared subscriptions that count it in wrongly.
    let mut untidy = HashMap::<Key, Vec<String>>::default();
    let visit = |plan: &mut Plan, key, _, record: Record, _| {
        match record.holder {
            Some(holder) if is_there(holder) => {}
            Some(_) => _ = untidy.entry(key).or_default(),
            None => session::set_deadline(&tenant, key, &record),
        }
        plan.add(key, &record, Vec::new());
    };
    let plan = reconcile::for_each_record(&tenant, sessions, None, visit).await?;
    if closings != tenant.closings(Store::Sessions) {
        return Ok(false);
    }
    for found in survey.consumers.into_iter().filter(|_| !plan.has_unknown_sessions) {
        let members = plan.shares.get(&found.name);
        match Key::of_consumer(&found.name) {
            Some(key) if !plan.consumers.contains_key(&found.name) => _ = untidy.entry(key).or_default(),
            None if session::is_our_consumer(&found.name)
                && members.is_none()
                && found.members.is_empty() =>
            {
                messages.ask(|done| Errand::Leave { consumer: found.name, members: Vec::new(), done }).await?
            }
            _ => {
                let listed = found.members.iter().filter_map(|key| Key::parse(key.as_bytes()));
                for key in listed.filter(|key| members.is_none_or(|members| !members.contains(key))) {
                    untidy.entry(key).or_default().push(found.name.clone());
                }
            }
        }
    }
    untidy.retain(|key, _| !seated.contains(key));
    session::tend_all(&tenant, untidy).await;

    let is_alive = |key| plan.sessions.contains(&key) || seated.contains(&key);
    reconcile::tidy_releases(releases, |key, seq| seq > of_releases.last_seq || is_alive(key)).await?;
    let tokens = reconcile::tidy_held(held, |key, seq| seq > of_held.last_seq || is_alive(key)).await?;
    let spent =
        survey.claims.into_iter().filter(|&claim| !cluster::is_a_tenure(claim) && !tokens.contains(&claim));
    let mut unclaims = Edits::default();
    if spent.clone().any(cluster::is_passing) {
        // Its errand may still be being tried.
        tokio::time::sleep(tenant.broker.options.js_api_timeout).await;
    }
    spent.for_each(|claim| _ = unclaims.push(Edit::Unclaim(claim), &[], b"", b""));
    messages.edit(unclaims).await.map(|()| true)
}
