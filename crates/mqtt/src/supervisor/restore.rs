//! What a server of a cluster does before it opens its gates to the sessions and their messages: it sees to it
//! that each session has its record and its consumers.
//!
//! Other servers do the same, and change their sessions meanwhile. So this only adds what is missing, and each
//! step is void if somebody has been there first. What is left over goes in a sweep.

use std::sync::Arc;

use foldhash::HashSet;
use gannet_stream::errand::{CONFLICT, Edit, Errand, Returned};

use super::api::Stream;
use super::reconcile::{self, Plan, Wanted};
use crate::fault::Failure;
use crate::session::{self, Key, Record};
use crate::tenant::Tenant;

pub(super) async fn run(tenant: &Tenant, sessions: &Stream, messages: &Stream) -> Result<(), Failure> {
    let (mut seated, mut lost) = (tenant.seats.records(), HashSet::default());
    // A hub sees to all other sessions, and may have very many.
    let only = tenant.hub.as_ref().map(|_| seated.keys().map(|key| key.subject(tenant)).collect());
    let visit = |plan: &mut Plan, key, seq, record: Record, theirs: Option<Vec<String>>| {
        match seated.remove(&key) {
            Some(seat) if seat.holder == record.holder => return plan.add(key, &seat, Vec::new()),
            // Its client has connected elsewhere while there was no record.
            Some(_) => _ = lost.insert(key),
            None => {}
        }
        match theirs {
            Some(_) if !record.is_stored() => _ = plan.records.push(Edit::Remove(seq), &[], b"", b""),
            Some(_) => session::push_record(&mut plan.records, Edit::Swap(Some(seq)), tenant, key, &record),
            None => {}
        }
        plan.add(key, &record, theirs.unwrap_or_default());
    };
    let mut plan = reconcile::for_each_record(tenant, sessions, only, visit).await?;
    let (first_seated, mut keys) = (plan.records.len(), Vec::new());
    for (key, record) in seated {
        plan.add(key, &record, Vec::new());
        session::push_record(&mut plan.records, Edit::Swap(Some(0)), tenant, key, &record);
        keys.push(key);
    }

    let Plan { mut consumers, mut shares, records, .. } = plan;
    for found in messages.ask(Errand::Survey).await?.consumers {
        let lacks_members = shares.get_mut(&found.name).is_some_and(|members| {
            found
                .members
                .iter()
                .filter_map(|key| Key::parse(key.as_bytes()))
                .for_each(|key| _ = members.remove(&key));
            !members.is_empty()
        });
        if lacks_members && found.members.is_empty() {
            // It is a lone server's, whose members with these deliveries are gone.
            let (consumer, acked) = (Arc::from(&*found.name), Vec::new());
            messages.ask(|done| Errand::Settle { consumer, acked, returned: Returned::All, done }).await?;
        }
        let is_whole = |wanted: &Wanted| !wanted.filters.is_empty() && wanted.theirs.is_empty();
        if !lacks_members && consumers.get(&found.name).is_some_and(is_whole) {
            consumers.remove(&found.name);
        }
    }
    let join = |name: &str, Wanted { filters, theirs }: &Wanted, done| match &filters[..] {
        [] => Errand::Unfollow { consumer: name.to_owned(), done },
        _ => Errand::Join {
            following: session::following(tenant, name, filters, theirs),
            members: shares.get(name).into_iter().flatten().map(|key| key.as_str().to_owned()).collect(),
            done,
        },
    };
    reconcile::put_consumers(tenant, messages, consumers, join).await?;

    // Only now, since nats-server's records name the consumers that had to be taken over.
    let outcomes = sessions.ask(|done| Errand::Edit(Arc::new(records), done)).await?.outcomes;
    for (place, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Err(why) if why.code() != CONFLICT => return Err(Failure::Refused(sessions.store, why)),
            Err(_) => lost.extend(place.checked_sub(first_seated).map(|place| keys[place])),
            Ok(_) => {}
        }
    }
    tenant.seats.depose(|key| lost.contains(&key));
    Ok(())
}
