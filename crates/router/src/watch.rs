//! Tells inboxes when interest in a subject may have changed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::inbox::{InboxHandle, Registration};

/// The subject, and a number that tells watches of one subject apart.
type Key = (Box<[u8]>, u64);

/// One account's watches, sorted by subject so that a filter's literal start picks out a range.
#[derive(Default)]
pub(crate) struct Watches {
    by_subject: RwLock<BTreeMap<Key, (Weak<Registration>, u64)>>,
    added: AtomicU64,
}

impl Watches {
    pub fn add(self: &Arc<Self>, subject: &[u8], inbox: &InboxHandle, tag: u64) -> InterestWatch {
        let key = (subject.into(), self.added.fetch_add(1, Ordering::Relaxed));
        self.by_subject.write().insert(key.clone(), (inbox.downgrade(), tag));
        InterestWatch { watches: self.clone(), key, _inbox: inbox.clone() }
    }

    /// Calls the watchers of the subjects that `filter` matches, with no lock held.
    pub fn notify(&self, filter: &[u8]) {
        let by_subject = self.by_subject.read();
        if by_subject.is_empty() {
            return;
        }
        let wildcard = filter.iter().position(|byte| matches!(byte, b'*' | b'>'));
        let start = &filter[..wildcard.unwrap_or(filter.len())];
        let watchers: SmallVec<[_; 4]> = by_subject
            .range((Bound::Included((Box::from(start), 0)), Bound::Unbounded))
            .take_while(|((subject, _), _)| match wildcard {
                Some(_) => subject.starts_with(start),
                None => **subject == *filter,
            })
            .filter(|((subject, _), _)| gannet_subject::matches(filter, subject))
            .filter_map(|(_, (inbox, tag))| Some((inbox.upgrade()?, *tag)))
            .collect();
        drop(by_subject);
        for (registration, tag) in watchers {
            registration.inbox.interest_changed(tag);
        }
    }
}

/// A watch on the interest in one subject. Dropping it ends the watch.
#[must_use = "dropping it ends the watch"]
pub struct InterestWatch {
    watches: Arc<Watches>,
    key: Key,
    _inbox: InboxHandle,
}

impl Drop for InterestWatch {
    fn drop(&mut self) {
        self.watches.by_subject.write().remove(&self.key);
    }
}
