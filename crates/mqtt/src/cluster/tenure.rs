//! A server's right to change an account's streams.
//!
//! A tenure is a random number that each of the five streams holds as a claim, and that every errand carries as
//! its pass. Whoever wants the sessions of a server that does not answer removes those claims first. So a server
//! that was only paused or cut off can change nothing more, and no clock is trusted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::try_join_all;
use gannet_stream::errand::{Edit, Edits};
use tokio::sync::watch;

use crate::fault::Failure;
use crate::stores::Store;
use crate::tenant::Tenant;

/// Claims below both are the tokens of held messages, which count nanoseconds since 1970.
const TENURES: u64 = 1 << 63;
const PASSING: u64 = 1 << 62;

pub(crate) fn is_a_tenure(claim: u64) -> bool {
    claim >= TENURES
}

/// A claim for a message at QoS 2 that is not held, and that only the retries of one errand must not repeat.
pub(crate) fn passing_claim() -> u64 {
    fastrand::u64(PASSING..TENURES)
}

pub(crate) fn is_passing(claim: u64) -> bool {
    (PASSING..TENURES).contains(&claim)
}

/// It has none from the end of one until the connections of that have gone.
pub(crate) struct Tenure {
    own: watch::Sender<Option<u64>>,
    /// All the clients of a server that has gone may come at once, and one line in the log is enough.
    last_revoked: AtomicU64,
}

impl Tenure {
    pub fn new() -> Self {
        let tenure = Self { own: watch::Sender::new(None), last_revoked: AtomicU64::new(0) };
        tenure.renew();
        tenure
    }

    pub fn get(&self) -> Option<u64> {
        *self.own.borrow()
    }

    pub async fn wait(&self) -> Option<u64> {
        *self.own.subscribe().wait_for(Option::is_some).await.ok()?
    }

    /// False if that one has ended before.
    pub fn end(&self, pass: Option<u64>) -> bool {
        self.own.send_if_modified(|own| own.take_if(|own| Some(*own) == pass).is_some())
    }

    pub fn renew(&self) {
        self.own.send_replace(Some(fastrand::u64(TENURES..)));
    }
}

/// Ends another tenure. The sessions' stream is last, so one that it does not list has ended everywhere.
pub(crate) async fn revoke(tenant: &Tenant, tenure: u64) -> Result<(), Failure> {
    if tenant.tenure.as_ref().is_some_and(|own| own.last_revoked.swap(tenure, Relaxed) != tenure) {
        log::info!(
            "MQTT frees the sessions in account '{}' of a server that has gone or does not answer",
            tenant.name()
        );
    }
    let unclaim = |store| async move {
        let mut edits = Edits::default();
        edits.push(Edit::Unclaim(tenure), &[], b"", b"");
        match tenant.edit(store, edits).await {
            Err(Failure::Missing(..)) if store != Store::Sessions => Ok(()),
            outcome => outcome,
        }
    };
    try_join_all(Store::ALL.into_iter().filter(|&store| store != Store::Sessions).map(unclaim)).await?;
    unclaim(Store::Sessions).await
}
