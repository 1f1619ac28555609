//! Who has a session now, and which sessions are in a shared subscription.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{Key, Record};
use crate::connection::Mailbox;
use crate::tenant::Tenant;

/// The sessions that a connection or a deadline is busy with.
#[derive(Default)]
pub(crate) struct Seats(Mutex<HashMap<Key, Place>>);

#[derive(Default)]
struct Place {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Its holder and those who wait.
    claimants: usize,
    latest: Option<Arc<Mailbox>>,
    has_missed_deadline: bool,
    /// What its holder has asked the streams to hold, or is about to.
    record: Option<Arc<Record>>,
}

/// The right to change a session.
pub(crate) struct Seat {
    pub tenant: Arc<Tenant>,
    pub key: Key,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Seat {
    /// Sends away the connection that has the session, and waits until that has put it in order.
    pub async fn take(tenant: Arc<Tenant>, key: Key, mailbox: Arc<Mailbox>) -> Self {
        let turn = {
            let mut places = tenant.seats.0.lock();
            let place = places.entry(key).or_default();
            place.claimants += 1;
            place.latest.replace(mailbox).iter().for_each(|earlier| earlier.evict());
            place.turn.clone()
        };
        let mut seat = Self { tenant, key, turn: None };
        seat.turn = Some(turn.lock_owned().await);
        seat
    }

    /// For a deadline. If the seat is taken, the deadline is due again once it is left.
    pub fn take_if_free(tenant: Arc<Tenant>, key: Key) -> Option<Self> {
        let mut places = tenant.seats.0.lock();
        let place = places.entry(key).or_default();
        if place.claimants > 0 {
            place.has_missed_deadline = true;
            return None;
        }
        place.claimants += 1;
        let turn = place.turn.clone().try_lock_owned().ok();
        drop(places);
        Some(Self { tenant, key, turn })
    }

    /// Must come before the streams are asked, so that the supervisor never undoes a change.
    pub fn announce(&self, record: Arc<Record>) {
        self.tenant.seats.0.lock().entry(self.key).or_default().record = Some(record);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut places = self.tenant.seats.0.lock();
        let Some(place) = places.get_mut(&self.key) else { return };
        place.claimants -= 1;
        if self.turn.take().is_some() {
            place.record = None;
        }
        if place.claimants == 0 && places.remove(&self.key).is_some_and(|place| place.has_missed_deadline) {
            self.tenant.deadlines.set(self.key, 0);
        }
    }
}

impl Seats {
    pub fn records(&self) -> HashMap<Key, Arc<Record>> {
        self.0.lock().iter().filter_map(|(&key, place)| Some((key, place.record.clone()?))).collect()
    }

    /// Whether the session's holder has loaded it, and so may have stored something for it.
    pub fn is_in_use(&self, key: Key) -> bool {
        self.0.lock().get(&key).is_some_and(|place| place.record.is_some())
    }
}

/// The members of each shared subscription, connected or not, by its consumer's name.
#[derive(Default)]
pub(crate) struct Shares(Mutex<HashMap<String, BTreeSet<Key>>>);

impl Shares {
    /// Gives whether any member is left.
    pub fn set(&self, name: &str, key: Key, is_member: bool) -> bool {
        let mut shares = self.0.lock();
        let members = shares.entry(name.to_owned()).or_default();
        _ = if is_member { members.insert(key) } else { members.remove(&key) };
        let is_used = !members.is_empty();
        if !is_used {
            shares.remove(name);
        }
        is_used
    }

    pub fn replace(&self, all: HashMap<String, BTreeSet<Key>>) {
        *self.0.lock() = all;
    }
}
