//! Messages for the server itself, queued for one of its tasks.

use std::sync::Arc;

use gannet_router::{
    Account, Batch, Inbox, InboxHandle, InterestWatch, InternalSubscription, Publisher, Router,
};
use tokio::sync::{Notify, mpsc};

use crate::links::is_linked;

/// More than this are dropped.
const WAITING_LETTERS: usize = 256;
pub(super) const LARGEST_BODY: usize = 64 << 10;

pub(super) struct Letter {
    pub subject: String,
    pub reply: Vec<u8>,
    /// What the sender can decompress.
    pub accepted_encodings: String,
    /// `None` if it is too large.
    pub body: Option<Vec<u8>>,
}

struct Tray(mpsc::Sender<Letter>);

impl Inbox for Tray {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        for (_, message) in batch.iter() {
            let Ok(place) = self.0.try_reserve() else { return };
            let headers =
                String::from_utf8_lossy(&message.headers[..message.headers.len().min(LARGEST_BODY)]);
            let accepted = headers.lines().find_map(|line| line.strip_prefix("Accept-Encoding:"));
            place.send(Letter {
                subject: String::from_utf8_lossy(message.subject).into(),
                reply: message.reply.into(),
                accepted_encodings: accepted.unwrap_or("").trim().into(),
                body: (message.payload.len() <= LARGEST_BODY).then(|| message.payload.into()),
            });
        }
    }

    fn is_congested(&self) -> bool {
        false
    }
}

pub(super) struct Desk {
    pub letters: mpsc::Receiver<Letter>,
    _subscriptions: Vec<InternalSubscription>,
}

impl Desk {
    pub fn open(router: &Router, account: &Account, filters: impl IntoIterator<Item = String>) -> Self {
        let (sender, letters) = mpsc::channel(WAITING_LETTERS);
        let inbox = router.register_inbox(Arc::new(Tray(sender)));
        let subscribe = |filter: String| account.subscribe(filter.as_bytes(), &[], &inbox, 0);
        Self { letters, _subscriptions: filters.into_iter().map(subscribe).collect() }
    }
}

#[derive(Default)]
pub(super) struct Bell(Notify);

impl Bell {
    pub fn ring(&self) {
        self.0.notify_one();
    }
}

impl Inbox for Bell {
    /// It has no subscription.
    fn accept(&self, _: Batch, _: &mut Publisher) {}

    fn is_congested(&self) -> bool {
        false
    }

    fn interest_changed(&self, _tag: u64) {
        self.ring();
    }
}

/// Tells a server that has links when someone, such as a new peer, starts or ceases to listen on a subject.
pub(super) struct Audience {
    bell: Arc<Bell>,
    _watch: Option<(InterestWatch, InboxHandle)>,
}

impl Audience {
    pub fn of(router: &Router, account: &Account, subject: &str, bell: Arc<Bell>) -> Self {
        let inbox = is_linked(&router.options()).then(|| router.register_inbox(bell.clone()));
        Self {
            bell,
            _watch: inbox.map(|inbox| (account.watch_interest(subject.as_bytes(), &inbox, 0), inbox)),
        }
    }

    pub async fn changed(&self) {
        self.bell.0.notified().await;
    }
}
