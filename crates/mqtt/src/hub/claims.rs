//! Bounds the claims that leaves make the hub's streams hold, which no limit on storage counts.
//!
//! The streams cannot do this themselves: one that refused a server its tenure could never be swept.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gannet_reason::{Code, Refusal};
use gannet_stream::errand::{Edit, Edits};

use crate::stores::Store;

/// For each stream. In the ordinary course it holds one for each leaf, and one for each PUBREL under way.
const MOST_CLAIMS: usize = 1 << 20;
/// Counting takes a survey, so it waits until there may be so many.
const COUNT_FROM: usize = MOST_CLAIMS / 8;

/// For each stream, those that it held when they were last counted, and all that leaves have asked for since.
#[derive(Default)]
pub(crate) struct Claims([AtomicUsize; Store::ALL.len()]);

impl Claims {
    pub(super) fn admit(&self, store: Store, edits: &Edits) -> Result<(), Refusal> {
        let more = edits.iter().filter(|(edit, _)| matches!(edit, Edit::Claim(_) | Edit::PutOnce(_))).count();
        let add = |held: usize| Some(held + more).filter(|&sum| more == 0 || sum <= MOST_CLAIMS);
        self.0[store as usize].fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|held| {
            Refusal::new(Code::AccountResourcesExceeded)
                .cause("the hub holds too many marks of leaves and of their messages at QoS 2")
                .limit("marks", MOST_CLAIMS as u64, (held + more) as u64)
                .fix("wait for the hub's sweep, and check the account's leaves")
        })
    }

    /// Forgets those that have been given up, if it is time to. `count` asks the stream. Calls must not overlap.
    pub async fn recount(&self, store: Store, count: impl Future<Output = Option<usize>>) {
        let held = &self.0[store as usize];
        let before = held.load(Relaxed);
        if before >= COUNT_FROM
            && let Some(counted) = count.await
        {
            held.fetch_add(counted.wrapping_sub(before), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn edits(edit: Edit, count: usize) -> Edits {
        let mut edits = Edits::default();
        (0..count).for_each(|_| _ = edits.push(edit, &[], b"", b""));
        edits
    }

    #[test]
    fn claims_past_the_bound_are_refused_until_the_stream_has_fewer() {
        let (claims, store) = (Claims::default(), Store::Messages);
        let admits = |edit, count| claims.admit(store, &edits(edit, count)).is_ok();
        claims.0[store as usize].store(MOST_CLAIMS - 2, Relaxed);
        assert!(admits(Edit::PutOnce(1), 2));
        assert!(!admits(Edit::PutOnce(1), 1) && !admits(Edit::Claim(1), 1));
        assert!(admits(Edit::Put, 1) && admits(Edit::Unclaim(1), 1));
        assert!(claims.admit(Store::Sessions, &edits(Edit::Claim(1), 1)).is_ok());

        claims.recount(store, async { None }).now_or_never().unwrap();
        assert!(!admits(Edit::Claim(1), 1));
        claims.recount(store, async { Some(MOST_CLAIMS - 3) }).now_or_never().unwrap();
        // What is admitted while the stream is asked still counts.
        claims
            .recount(store, async { admits(Edit::Claim(1), 2).then_some(MOST_CLAIMS - 5) })
            .now_or_never()
            .unwrap();
        assert!(admits(Edit::Claim(1), 3) && !admits(Edit::Claim(1), 1));
    }
}
