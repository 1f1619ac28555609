//! A session in the streams: its record, its consumer, its shares and its unfinished QoS 2 exchanges.

mod deadlines;
mod names;
mod record;
mod seats;

use std::sync::Arc;

use futures_util::future::{OptionFuture, join, join_all};
use gannet_schema::{AckPolicy, ConsumerConfig, DeliverPolicy, SECOND};
use gannet_stream::errand::{Done, Edit, Edits, Errand, Selection};

pub(crate) use deadlines::{Deadlines, end_from_now, set_deadline, watch_deadlines};
pub(crate) use names::{KEEPER, Key, held_subject, is_our_consumer};
pub(crate) use record::{Found, NEVER, Owed, Record};
pub(crate) use seats::{Seat, Seats, Shares};

use crate::fault::{Failure, Fault};
use crate::stores::Store;
use crate::tenant::Tenant;

/// A connection decides when a message is sent again, so a consumer never does.
const NO_ACK_WAIT: i64 = 100 * 365 * 24 * 3600 * SECOND;

/// Gives a consumer these filters, or deletes it if there are none.
pub(crate) fn follow(
    tenant: &Tenant,
    name: &str,
    filters: &[String],
    absorbed: &[String],
    done: Done<()>,
) -> Errand {
    if filters.is_empty() {
        return Errand::Unfollow { consumer: name.to_owned(), done };
    }
    let config = ConsumerConfig {
        name: name.to_owned(),
        durable_name: name.to_owned(),
        deliver_policy: DeliverPolicy::New,
        ack_policy: AckPolicy::Explicit,
        ack_wait: NO_ACK_WAIT,
        max_deliver: -1,
        max_waiting: 512,
        filter_subjects: filters.to_vec(),
        mem_storage: tenant.broker.options.consumer_memory_storage,
        ..ConsumerConfig::default()
    };
    Errand::Follow { config: Box::new(config), absorbed: absorbed.to_vec(), done }
}

/// The edit that makes the stream hold this record.
pub(crate) fn push_record(edits: &mut Edits, tenant: &Tenant, key: Key, record: &Record) {
    let (edit, json) =
        if record.is_stored() { (Edit::Put, record.encode()) } else { (Edit::Clear, Vec::new()) };
    edits.push(edit, &[key.subject(tenant).as_bytes()], b"", &json);
}

/// A session whose seat is taken.
pub(crate) struct Session {
    seat: Seat,
    /// What the streams hold.
    record: Arc<Record>,
}

impl Session {
    /// `id` names it if none is stored.
    pub async fn load(seat: Seat, id: &str) -> Result<Self, Fault> {
        loop {
            let closings = seat.tenant.closings(Store::Sessions);
            let record = Arc::new(Self::read(&seat, id).await?);
            seat.announce(record.clone());
            // After a loss in between, the supervisor may have found neither the stored record nor this one,
            // and removed the consumer.
            if closings == seat.tenant.closings(Store::Sessions) {
                return Ok(Self { seat, record });
            }
        }
    }

    async fn read(seat: &Seat, id: &str) -> Result<Record, Fault> {
        let newest = Selection::Newest { filter: seat.key.subject(&seat.tenant), through: u64::MAX };
        let page = seat.tenant.scan(Store::Sessions, newest).await?;
        // The supervisor has taken over nats-server's records, and has warned of those that are none.
        match page.messages.iter().next_back().map(|(_, message)| Record::decode(message.payload)) {
            Some(Ok(Found::Ours(record) | Found::Theirs(record, _))) => Ok(record),
            Some(Ok(Found::Newer(version))) => Err(Fault::NewerSession(version)),
            Some(Err(_)) | None => Ok(Record::none(id)),
        }
    }

    pub fn key(&self) -> Key {
        self.seat.key
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Brings the streams in line with `next`. After a refusal they may hold any part of it.
    pub async fn change(&mut self, next: Record) -> Result<(), Failure> {
        let before = std::mem::replace(&mut self.record, Arc::new(next));
        self.seat.announce(self.record.clone());
        let (tenant, next) = (&self.seat.tenant, &*self.record);
        let is_written = (before.is_stored() || next.is_stored()) && *before != *next;
        let written = OptionFuture::from(is_written.then(|| self.write()));
        let followed =
            OptionFuture::from((before.filters != next.filters).then(|| self.follow_changes(&before)));
        let (followed, written) = join(followed, written).await;
        let outcome = followed.into_iter().chain(written).collect::<Result<(), _>>();
        // What has not been asked, or has had no answer, is left to the supervisor.
        if outcome.as_ref().is_err_and(|failure| !matches!(failure, Failure::Refused(..))) {
            tenant.close(Store::Sessions);
            tenant.alarm.notify_one();
        }
        outcome
    }

    async fn write(&self) -> Result<(), Failure> {
        let mut edits = Edits::default();
        push_record(&mut edits, &self.seat.tenant, self.key(), &self.record);
        self.edit(Store::Sessions, edits).await
    }

    async fn edit(&self, store: Store, edits: Edits) -> Result<(), Failure> {
        let edits = Arc::new(edits);
        let edited = self.seat.tenant.ask(store, |_, done| Errand::Edit(edits.clone(), done)).await?;
        edited.first_refusal().map_or(Ok(()), |refusal| Err(Failure::Refused(store, refusal)))
    }

    async fn follow_changes(&self, before: &Record) -> Result<(), Failure> {
        let (tenant, key) = (&*self.seat.tenant, self.key());
        let (name, filters) = (key.consumer(), self.record.consumer_filters());
        let own = (filters != before.consumer_filters())
            .then(|| tenant.ask(Store::Messages, |_, done| follow(tenant, &name, &filters, &[], done)));
        let (was_in, is_in, mut shared) = (before.shares(), self.record.shares(), Vec::new());
        for (name, filters) in was_in.iter().chain(&is_in) {
            let is_member = is_in.contains_key(name);
            if is_member != was_in.contains_key(name) {
                // Under the gate's lock, so that the stream hears of members in the order in which they count.
                shared.push(tenant.ask(Store::Messages, move |_, done| {
                    let is_used = tenant.shares.set(name, key, is_member);
                    follow(tenant, name, if is_used { filters } else { &[] }, &[], done)
                }));
            }
        }
        let (own, shared) = join(OptionFuture::from(own), join_all(shared)).await;
        own.into_iter().chain(shared).collect()
    }

    /// Removes all that the streams hold of it.
    pub async fn end(&mut self) -> Result<(), Failure> {
        let id = self.record.id.clone();
        let clear = |filter: String| {
            let mut edits = Edits::default();
            edits.push(Edit::Clear, &[filter.as_bytes()], b"", b"");
            edits
        };
        self.change(Record::none(&id)).await?;
        let held = self.edit(Store::Held, clear(held_subject(&id, '*')));
        let (held, released) =
            join(held, self.edit(Store::Releases, clear(self.key().release_subject('*')))).await;
        held.and(released)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        set_deadline(&self.seat.tenant, self.key(), &self.record);
    }
}
