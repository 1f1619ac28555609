//! The thread that takes API requests. It decides those that create, update and delete streams, one at
//! a time, and passes the others to their streams.

mod changes;
mod health;
mod inbox;
mod listings;
mod lists;
mod requests;

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use gannet_reason::Refusal;
use gannet_replica::Replica;
use gannet_router::{Batch, InboxHandle, InternalSubscription, Publisher};
use gannet_schema::Reply;
use gannet_store::{GroupCheckpoint, GroupId, encode, encode_onto};

use crate::context::Context;
use crate::keeper::Share;
use crate::tenant::Tenant;
use changes::Wish;
pub(crate) use health::check_health;
use inbox::Door;
pub(crate) use inbox::Waiting;
use listings::Change;
pub(crate) use listings::{Listing, Listings};

pub(crate) enum Mail {
    Batch(Batch, Waiting),
    /// A stream has checked the update that the catalog is busy with.
    Vetted(Result<Change, Refusal>),
    /// A stream has taken up the definition that it was given.
    Followed(GroupId),
    /// A stream has been filled from a backup, and wants to be listed.
    Restored(Asker, Box<Listing>),
    /// An answer that other threads have put together.
    Answer(Asker, Vec<u8>),
    Inspect(Box<dyn FnOnce(&Listings) + Send>),
    Checkpoint(mpsc::Sender<Share>),
    /// Take nothing more, finish what was taken, then drop the sender.
    Drain(mpsc::Sender<()>),
    Exit,
}

/// Who waits for which kind of reply.
#[derive(Clone)]
pub(crate) struct Asker {
    pub tenant: Arc<Tenant>,
    pub reply: Box<[u8]>,
    pub kind: Reply,
}

impl Asker {
    pub fn answer(&self, publisher: &mut Publisher, answer: Result<Vec<u8>, Refusal>) {
        self.tenant.answer(publisher, &self.reply, self.kind, answer);
    }
}

pub(crate) struct Catalog {
    context: Arc<Context>,
    group: GroupId,
    replica: Replica,
    listings: Listings,
    is_changed: bool,
    /// Whose change is being checked or logged.
    busy_with: Option<Asker>,
    wishes: VecDeque<(Asker, Wish, Waiting)>,
    /// The streams that have yet to take up a definition.
    following: Vec<GroupId>,
    publisher: Publisher,
    door: Arc<Door>,
    waker: Waker,
    /// `None` once it takes no more requests.
    subscriptions: Option<(InboxHandle, Vec<InternalSubscription>)>,
    until_drained: Option<mpsc::Sender<()>>,
}

impl Catalog {
    pub fn new(context: Arc<Context>, group: GroupId, replica: Replica, listings: Listings) -> Self {
        let door = Arc::new(Door::new(context.clone()));
        Self {
            group,
            replica,
            listings,
            is_changed: true,
            busy_with: None,
            wishes: VecDeque::new(),
            following: Vec::new(),
            publisher: context.router.publisher(),
            waker: Waker::from(context.catalog.clone()),
            subscriptions: Some(door.open()),
            door,
            until_drained: None,
            context,
        }
    }

    pub fn run(mut self) {
        loop {
            self.advance();
            self.publisher.flush();
            if self.busy_with.is_none() && self.wishes.is_empty() {
                self.until_drained = None;
            }
            let mail = self.context.catalog.wait(None);
            self.advance();
            for mail in mail {
                match mail {
                    Mail::Batch(batch, _waiting) => self.handle_batch(&batch),
                    Mail::Vetted(verdict) => self.propose(verdict),
                    Mail::Restored(asker, listing) => self.queue(asker, Wish::List(listing)),
                    Mail::Followed(group) => {
                        let place = self.following.iter().position(|&other| other == group);
                        if let Some(place) = place {
                            self.following.swap_remove(place);
                        }
                    }
                    Mail::Answer(asker, payload) => self.answer(&asker, Ok(payload)),
                    Mail::Inspect(inspect) => inspect(&self.listings),
                    Mail::Checkpoint(keeper) => _ = keeper.send(self.save()),
                    Mail::Drain(sender) => (self.subscriptions, self.until_drained) = (None, Some(sender)),
                    Mail::Exit => return,
                }
            }
        }
    }

    fn answer(&mut self, asker: &Asker, answer: Result<Vec<u8>, Refusal>) {
        asker.answer(&mut self.publisher, answer);
    }

    fn queue(&mut self, asker: Asker, wish: Wish) {
        self.wishes.push_back((asker, wish, self.door.admit(1, 0)));
    }

    /// Carries out the change that has reached the disk, and starts on the next.
    fn advance(&mut self) {
        loop {
            self.replica.advance(&self.context.journal, &self.waker);
            if let Some(entry) = self.replica.next_committed() {
                let change = self.listings.apply(&entry.control).expect("this thread encoded the entry");
                self.replica.mark_applied();
                self.is_changed = true;
                if let Some(change) = change {
                    self.carry_out(change);
                }
            } else if self.busy_with.is_none()
                && self.replica.is_leading()
                && !self.must_wait()
                && let Some((asker, wish, _)) = self.wishes.pop_front()
            {
                self.decide(asker, wish);
            } else {
                break;
            }
        }
        if !self.replica.is_settled() {
            self.context.journal.wake();
        }
    }

    fn save(&mut self) -> Share {
        self.advance();
        self.listings.forget_deletions();
        if !std::mem::take(&mut self.is_changed) && self.replica.is_settled() {
            return Share::default();
        }
        let (replica, ticket) = self.replica.save(&self.context.journal, &self.waker);
        let head = encode_onto(&self.listings, encode(&replica));
        let checkpoint = GroupCheckpoint {
            group: self.group,
            head,
            parts: Vec::new(),
            replaces_parts: false,
            files: Default::default(),
        };
        Share { groups: vec![checkpoint], ticket, ..Share::default() }
    }
}
