//! Which server of a cluster has a session.
//!
//! Its record names the holder's tenure, and is swapped only if it has not changed since it was read. A holder
//! gives the session up when it is asked to. One that does not answer loses its tenure first.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use gannet_schema::SECOND;
use gannet_stream::errand::{CONFLICT, Edit, Edits, Errand, Returned};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Key, Record, Seat, Session, push_record};
use crate::cluster::{self, Wish};
use crate::fault::{Failure, Fault, Shown};
use crate::stores::Store;
use crate::tenant::Tenant;

/// How long a holder is looked for. Its link may only be being dialled again, and all its clients are at stake.
const SEARCH: Duration = Duration::from_secs(1);
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

impl Session {
    /// `None` if another server has it and it is not to be `evicted`.
    pub(super) async fn take_over(seat: Seat, id: &str, evicts: bool) -> Result<Option<Self>, Fault> {
        let (tenant, key) = (seat.tenant.clone(), seat.key);
        let patience = tenant.broker.options.js_api_timeout;
        // The sequence of a record whose holder is known to have no more to do with it.
        let (deadline, mut vacated) = (Instant::now() + 3 * patience, 0);
        while Instant::now() < deadline {
            let tenure = tenant.tenure.as_ref().expect("only a cluster has holders").wait();
            let tenure = timeout(patience, tenure).await.ok().flatten().ok_or(Failure::Deposed)?;
            let closings = tenant.closings(Store::Sessions);
            let (seq, old) = Self::read(&seat, id).await?;
            if let Some(holder) = old.holder.filter(|&holder| holder != tenure && seq != vacated) {
                if evicts {
                    let evicted = timeout_at(deadline, evict(&tenant, key, holder)).await;
                    evicted.or(Err(Fault::SessionBusy(3 * patience)))??;
                } else if is_in_office(&tenant, holder).await? {
                    return Ok(None);
                }
                vacated = seq;
                continue;
            }
            if !old.id.is_empty() && old.id != id && evicts {
                return Err(Fault::ClientIdClash(Shown::new(&old.id)));
            }
            let was_abandoned = old.holder.is_some();
            let (record, mut edits) = (Arc::new(inherit(old, id, tenure)), Edits::default());
            push_record(&mut edits, Edit::Swap(Some(seq)), &tenant, key, &record);
            match tenant.edit(Store::Sessions, edits).await {
                Ok(()) => seat.announce(record.clone()),
                Err(failure) if failure.is_refusal(CONFLICT) => continue,
                Err(failure) => {
                    // It may be stored all the same, and then nobody else would give it up.
                    tenant.deadlines.set(key, crate::now() + SECOND);
                    return Err(failure.into());
                }
            }
            // The supervisor may have written the seats' records again, or ended the tenure, without this one.
            if closings == tenant.closings(Store::Sessions) && tenant.pass().ok() == Some(Some(tenure)) {
                let session = Self { seat, record };
                session.refit(was_abandoned).await?;
                return Ok(Some(session));
            }
            seat.retract();
        }
        Err(Fault::SessionBusy(3 * patience))
    }

    /// Finishes what an earlier holder may have left half done.
    async fn refit(&self, was_abandoned: bool) -> Result<(), Failure> {
        if was_abandoned {
            self.rewind_shares().await?;
        }
        let shares = self.record.shares();
        if !self.record.is_stored() {
            return Ok(());
        }
        let joined = join_all(shares.iter().map(|(name, filters)| self.share(name, filters, true)));
        let (own, joined) = join(self.follow_own(&self.record.consumer_filters()), joined).await;
        // A limit on consumers must not keep the client out.
        joined
            .into_iter()
            .chain([own])
            .filter(|outcome| !matches!(outcome, Err(Failure::Refused(..))))
            .collect()
    }

    /// Has its groups' unacknowledged deliveries come again: all, since nobody knows which were this member's.
    pub async fn rewind_shares(&self) -> Result<(), Failure> {
        let rewind = |name: String| {
            let consumer = Arc::<str>::from(name);
            self.seat.tenant.ask(Store::Messages, move |_, done| Errand::Settle {
                consumer: consumer.clone(),
                acked: Vec::new(),
                returned: Returned::All,
                done,
            })
        };
        try_join_all(self.record.shares().into_keys().map(rewind)).await.map(drop)
    }

    /// Leaves those of these shared subscriptions that it is not in.
    pub(super) async fn leave_strays(&self, names: &[String]) -> Result<(), Failure> {
        let shares = self.record.shares();
        let strays = names.iter().filter(|name| !shares.contains_key(*name));
        try_join_all(strays.map(|name| self.share(name, &[], false))).await.map(drop)
    }

    pub(super) async fn release(&mut self, last: Record) -> Result<(), Failure> {
        if self.is_deposed() {
            return Err(Failure::Deposed);
        }
        let last = Record { holder: None, last_will: None, ..last };
        // A second try must not undo what another server has done since the first.
        let seq = match Self::read(&self.seat, "").await {
            Ok((seq, stored)) if stored.holder == self.record.holder && !self.is_deposed() => seq,
            Err(Fault::Store(failure)) => return Err(failure),
            _ => return Err(Failure::Deposed),
        };
        self.seat.retract();
        let mut edits = Edits::default();
        match last.is_stored() {
            true => push_record(&mut edits, Edit::Swap(Some(seq)), &self.seat.tenant, self.key(), &last),
            false => _ = edits.push(Edit::Remove(seq), &[], b"", b""),
        }
        match self.seat.tenant.edit(Store::Sessions, edits).await {
            Err(failure) if !failure.is_refusal(CONFLICT) => return Err(failure),
            _ => self.record = Arc::new(last),
        }
        Ok(())
    }
}

/// The record for its next holder. A will that is still in it has outlived its connection.
fn inherit(mut record: Record, id: &str, tenure: u64) -> Record {
    if let Some((will, delay)) = record.last_will.take() {
        record.will = Some((will, crate::now() + i64::from(delay) * SECOND));
    }
    // A sweep holds a session without knowing its id.
    if record.id.is_empty() {
        record.id = id.to_owned();
    }
    Record { holder: Some(tenure), ..record }
}

async fn is_in_office(tenant: &Tenant, tenure: u64) -> Result<bool, Failure> {
    Ok(tenant.ask(Store::Sessions, |_, done| Errand::Survey(done)).await?.claims.contains(&tenure))
}

/// Returns when the holder can no longer change the session.
async fn evict(tenant: &Tenant, key: Key, holder: u64) -> Result<(), Failure> {
    let until = Instant::now() + SEARCH;
    loop {
        let has_answered = match &tenant.hub {
            Some(hub) => hub.evict(key, holder).await,
            None => {
                let wish = Wish::Evict { key: key.as_str().into(), tenure: holder };
                cluster::has_answer_of(tenant, wish, holder).await
            }
        };
        if has_answered || !is_in_office(tenant, holder).await? {
            return Ok(());
        } else if Instant::now() >= until {
            return cluster::revoke(tenant, holder).await;
        }
        sleep(SEARCH_PAUSE).await;
    }
}
