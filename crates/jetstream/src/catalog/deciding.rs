//! Takes the changes of the catalog one at a time: each is decided, logged, and then answered.

use gannet_reason::{Code, Refusal};
use gannet_schema::{Initiated, StreamRequest, Success};
use gannet_store::{GroupId, encode};

use super::listings::{Change, Listing};
use super::operations::Operation;
use super::routing::Configure;
use super::{Asker, Catalog, Mail, lost_the_lead};
use crate::cluster::{Answer, Asking, Question};
use crate::worker::Order;

/// A request that changes the catalog.
pub(super) enum Wish {
    Create(Box<StreamRequest>),
    Update(Box<StreamRequest>),
    Delete(String),
    /// Deletes each stream of the account with this name.
    PurgeAccount(String),
    /// A stream that has been restored.
    List(Box<Listing>),
    Operate(Box<Operation>),
}

pub(super) enum Decision {
    Log(Change, Then),
    /// Nothing is to change.
    Do(Then),
    /// The stream's leader is asked first whether its consumers fit.
    Vet(Box<Listing>),
}

/// How a wish is answered.
pub(super) enum Then {
    Answer(Vec<u8>),
    /// Once the group's worker on this server has done what it was told.
    AnswerBehind(GroupId, Vec<u8>),
    Configure(Configure),
    /// With the stream's info.
    Describe(GroupId),
}

/// The change that is being checked or logged.
pub(super) enum Busy {
    Vetting {
        asker: Asker,
        listing: Box<Listing>,
    },
    /// `at` is the entry's term and index.
    Logging {
        at: (u64, u64),
        sequel: Option<(Asker, Then)>,
    },
}

impl Busy {
    pub fn into_asker(self) -> Option<Asker> {
        match self {
            Self::Vetting { asker, .. } => Some(asker),
            Self::Logging { sequel, .. } => sequel.map(|(asker, _)| asker),
        }
    }
}

/// The stream answers the client, once it has followed.
pub(super) fn configured(listing: &Listing, is_update: bool) -> Configure {
    Configure { group: listing.group, revision: listing.definition.revision, is_update, once_settled: false }
}

pub(super) fn put(listing: Box<Listing>, is_update: bool) -> Decision {
    let then = Then::Configure(configured(&listing, is_update));
    Decision::Log(Change::Put(listing), then)
}

impl Catalog {
    /// False if there is nothing to decide now.
    pub(super) fn decide_next(&mut self) -> bool {
        if self.busy.is_some() || !self.replica.is_leading() || (self.is_clustered() && self.reign.is_none())
        {
            return false;
        }
        if let Some(change) = self.is_clustered().then(|| self.next_chore()).flatten() {
            self.propose(&change, None);
            return true;
        }
        let Some((asker, wish, _)) = (!self.must_wait()).then(|| self.wishes.pop_front()).flatten() else {
            return false;
        };
        let decision = match wish {
            Wish::Create(request) => self.create(&asker, *request),
            Wish::Update(request) => self.update(&asker, *request),
            Wish::List(listing) => self.list_restored(&asker, listing),
            Wish::Operate(operation) => self.operate(&asker, *operation),
            Wish::PurgeAccount(account) => match self.first_deletion_in(&account) {
                // The wish stays first in line until no stream is left.
                Some(change) => {
                    self.wishes.push_front((asker, Wish::PurgeAccount(account), self.door.admit(1, 0)));
                    self.propose(&change, None);
                    return true;
                }
                None => {
                    log::info!("Purged the streams of account {account:?}");
                    Ok(Decision::Do(Then::Answer(asker.kind.ok(&Initiated::TRUE))))
                }
            },
            Wish::Delete(name) => self.listing(&asker.tenant, &name).map(|listing| {
                Decision::Log(
                    listing.deletion(),
                    Then::AnswerBehind(listing.group, asker.kind.ok(&Success::TRUE)),
                )
            }),
        };
        self.carry_out(asker, decision);
        true
    }

    fn first_deletion_in(&self, account: &str) -> Option<Change> {
        self.listings.of(account).next().map(Listing::deletion)
    }

    fn carry_out(&mut self, asker: Asker, decision: Result<Decision, Refusal>) {
        match decision {
            Ok(Decision::Log(change, then)) => self.propose(&change, Some((asker, then))),
            Ok(Decision::Do(then)) => self.add_sequel(asker, then),
            Ok(Decision::Vet(listing)) => self.vet(asker, listing),
            Err(refusal) => self.answer(&asker, Err(refusal)),
        }
    }

    /// Undoes what was done for a wish that will not be decided.
    pub(super) fn abandon(&self, wish: Wish) {
        if let Wish::List(listing) = wish {
            self.context.order(listing.group, Order::Delete);
        }
    }

    /// Whether the next wish must wait. A deletion must not cut off the answer to its stream's creation.
    fn must_wait(&self) -> bool {
        let doomed = match self.wishes.front() {
            Some((asker, Wish::Delete(name), _)) => self.listings.get(asker.tenant.name(), name),
            Some((_, Wish::PurgeAccount(account), _)) => self.listings.of(account).next(),
            _ => None,
        };
        doomed.is_some_and(|listing| self.following.contains(&listing.group))
    }

    fn propose(&mut self, change: &Change, sequel: Option<(Asker, Then)>) {
        if self.replica.propose(encode(change).into(), Default::default()).is_ok() {
            self.busy =
                Some(Busy::Logging { at: (self.replica.reign().1, self.replica.last_index()), sequel });
        } else if let Some((asker, _)) = sequel {
            self.answer(&asker, Err(lost_the_lead()));
        }
    }

    fn vet(&mut self, asker: Asker, listing: Box<Listing>) {
        self.last_vetting += 1;
        let (catalog, number) = (self.context.catalog.clone(), self.last_vetting);
        let asking = Asking::new(move |answer| {
            let verdict = match answer {
                Some(Answer::Verdict(refusal)) => refusal.map(Refusal::unpack).map_or(Ok(()), Err),
                _ => Err(Refusal::new(Code::ClusterNotAvail)
                    .cause("the stream has no leader, so its consumers cannot be checked")),
            };
            catalog.post(Mail::Vetted(number, verdict));
        });
        let config =
            serde_json::to_string(&listing.definition.config).expect("a configuration is a JSON object");
        self.context.ask(listing.group, Question::Vet(config), asking);
        self.busy = Some(Busy::Vetting { asker, listing });
    }

    pub(super) fn take_verdict(&mut self, number: u64, verdict: Result<(), Refusal>) {
        let is_awaited =
            |busy: &mut Busy| number == self.last_vetting && matches!(busy, Busy::Vetting { .. });
        if let Some(Busy::Vetting { asker, listing }) = self.busy.take_if(is_awaited) {
            self.carry_out(asker, verdict.map(|()| put(listing, true)));
        }
    }
}
