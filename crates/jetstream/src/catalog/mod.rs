//! The thread that takes API requests, and sends each to the server that decides it. Where it leads, it
//! decides those that create, update, move and delete streams, one at a time.

mod adopting;
mod changes;
mod chores;
mod deciding;
mod following;
mod health;
mod inbox;
mod index;
mod joining;
mod listings;
mod lists;
mod merging;
mod operations;
mod placing;
mod requests;
mod reserving;
mod routing;
mod subjects;
mod tenancy;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use gannet_reason::{Code, Refusal};
use gannet_replica::{Letter, MemberId, Moment, Node, Peers, Replica, SavedReplica};
use gannet_router::{Batch, Publisher};
use gannet_schema::Reply;
use gannet_store::{GroupCheckpoint, GroupId, Ticket, encode};

use crate::cluster::Reign;
use crate::cluster::network::Unhandled;
use crate::context::Context;
use crate::keeper::Share;
use crate::mailbox::Shift;
use crate::tenant::Tenant;
use crate::{HAND_OVER_PATIENCE, instant_of, steady};
pub(crate) use adopting::{Extent, Offer};
pub(crate) use chores::Report;
use deciding::{Busy, Wish};
use following::Replicated;
use inbox::Door;
pub(crate) use inbox::Waiting;
pub(crate) use listings::{Listing, Listings, Server};
use tenancy::{Reception, Tenancy};

/// The catalog's group in every store. Which catalog that is, its state says.
pub(crate) const CATALOG: GroupId = GroupId(0);

pub(crate) enum Mail {
    Batch(Batch, Waiting),
    Letters(Vec<(GroupId, Letter)>, Unhandled),
    /// Something has changed about the other servers.
    Peers(Arc<Peers>),
    /// A group's leader has changed.
    Leads,
    /// A server has said which accounts it serves, or what its tags and limits are.
    Accounts,
    /// The roster has news.
    Tenants,
    Report(Node, Report, Option<Unhandled>),
    /// A stream has checked the update with this number.
    Vetted(u64, Result<(), Refusal>),
    /// A stream has taken up the definition that it was given.
    Followed(GroupId),
    /// A stream has been filled from a backup, and wants to be listed.
    Restored(Asker, Box<Listing>),
    /// A worker has shelved a group that is not listed, and may have something to offer.
    Orphan(GroupId, Option<Box<Offer>>),
    /// Another catalog has yielded to this one.
    Bequest(Box<Listings>, Unhandled),
    /// An answer that other threads have put together.
    Answer(Asker, Result<Vec<u8>, Refusal>),
    Inspect(Box<dyn FnOnce(&Listings) + Send>),
    Examine(Box<dyn FnOnce(&Catalog) + Send>),
    /// A start from the checkpoint passes over the items through the ticket.
    Checkpoint(Ticket, mpsc::Sender<Share>),
    CheckpointIsOnDisk,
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
    /// The server that has taken the request from its client.
    pub origin: Node,
}

impl Asker {
    pub fn answer(&self, publisher: &mut Publisher, answer: Result<Vec<u8>, Refusal>) {
        self.tenant.answer(publisher, &self.reply, self.kind, answer);
    }
}

/// The catalog's share of a checkpoint. `founder` is the id under which this server founds groups on disk.
pub(crate) fn checkpoint(replica: &SavedReplica, founder: MemberId, listings: &Listings) -> GroupCheckpoint {
    let (head, (parts, files)) = (encode(&(replica, founder, listings)), Default::default());
    GroupCheckpoint { group: CATALOG, head, parts, replaces_parts: false, files }
}

fn lost_the_lead() -> Refusal {
    Refusal::new(Code::ClusterNotAvail)
        .cause("the catalog's leader has changed or has no majority, and the request may or may not have taken effect")
        .fix("try again; if it lasts, bring back most of the cluster's servers")
}

pub(crate) struct Catalog {
    context: Arc<Context>,
    replica: Replica,
    listings: Listings,
    peers: Arc<Peers>,
    /// On the steady clock.
    now: i64,
    /// What the other servers have been told of its lead.
    reign: Option<Reign>,
    joining: joining::Joining,
    /// Whether its workers may serve streams. See [`Catalog::mind_admission`].
    is_admitted: bool,

    busy: Option<Busy>,
    wishes: VecDeque<(Asker, Wish, Waiting)>,
    last_vetting: u64,
    chores: chores::Chores,
    sequels: following::Sequels,
    /// The streams that have yet to take up a definition.
    following: Vec<GroupId>,
    /// The groups that this server's workers have.
    hosted: BTreeSet<GroupId>,
    adoptions: adopting::Adoptions,
    merger: merging::Merger,
    parked: routing::Parked,
    tenancy: Tenancy,

    publisher: Publisher,
    door: Arc<Door>,
    waker: Waker,
    /// `None` once it takes no more requests.
    reception: Option<Arc<Reception>>,
    /// With the time until which it tries to hand over.
    until_drained: Option<(mpsc::Sender<()>, i64)>,
}

impl Catalog {
    /// The workers have been given the groups that are `hosted`, and are now told what to do with them.
    pub fn new(
        context: Arc<Context>,
        mut replica: Replica,
        listings: Listings,
        hosted: BTreeSet<GroupId>,
    ) -> Self {
        let door = Arc::new(Door::new(context.clone()));
        replica.share_commits_at_once();
        let mut catalog = Self {
            replica,
            listings,
            peers: Arc::default(),
            now: steady(),
            reign: None,
            joining: Default::default(),
            is_admitted: !context.cluster.is_clustered(),
            busy: None,
            wishes: VecDeque::new(),
            last_vetting: 0,
            chores: Default::default(),
            sequels: Default::default(),
            following: Vec::new(),
            hosted,
            adoptions: Default::default(),
            merger: Default::default(),
            parked: Default::default(),
            tenancy: Default::default(),
            publisher: context.router.publisher(),
            waker: Waker::from(context.catalog.clone()),
            reception: Some(Reception::open(&context, &door)),
            door,
            until_drained: None,
            context,
        };
        // The orders take up the terms as they are by now.
        catalog.context.tenants.take_news();
        catalog.give_all_orders();
        catalog
    }

    pub fn listings(&self) -> &Listings {
        &self.listings
    }

    pub fn run(mut self) {
        let mailbox = self.context.catalog.clone();
        loop {
            mailbox.set_due(self.finish_turn().and_then(instant_of));
            let Some(mail) = mailbox.next_turn(Shift::First) else { return };
            self.now = steady();
            self.advance();
            for mail in mail {
                if matches!(mail, Mail::Exit) {
                    return;
                }
                self.handle(mail);
            }
        }
    }

    fn handle(&mut self, mail: Mail) {
        match mail {
            Mail::Batch(batch, _waiting) => self.handle_batch(&batch),
            Mail::Letters(letters, _unhandled) => {
                letters.into_iter().for_each(|(_, letter)| self.receive(letter))
            }
            Mail::Peers(peers) => {
                self.peers = peers;
                self.joining.has_news = true;
                self.chores.look_at_servers();
                self.parked.retry_soon();
            }
            Mail::Leads => self.parked.retry_soon(),
            Mail::Accounts => {
                self.chores.look_at_servers();
                self.parked.retry_soon();
            }
            Mail::Tenants => self.follow_tenants(),
            Mail::Report(node, report, _unhandled) => self.take_report(node, report),
            Mail::Vetted(number, verdict) => self.take_verdict(number, verdict),
            Mail::Restored(asker, listing) => self.queue(asker, Wish::List(listing), 0),
            Mail::Orphan(group, offer) => self.keep_orphan(group, offer),
            Mail::Bequest(listings, _unhandled) => self.merger.bequest = Some(listings),
            Mail::Followed(group) => {
                let place = self.following.iter().position(|&other| other == group);
                place.into_iter().for_each(|place| _ = self.following.swap_remove(place));
            }
            Mail::Answer(asker, answer) => self.answer(&asker, answer),
            Mail::Inspect(inspect) => inspect(&self.listings),
            Mail::Examine(examine) => examine(self),
            Mail::Checkpoint(covered, keeper) => _ = keeper.send(self.save(covered)),
            Mail::CheckpointIsOnDisk => {
                self.joining.has_news |= self.replica.finish_checkpoint();
                self.chores.confirm_deletions();
            }
            Mail::Drain(sender) => {
                (self.reception, self.until_drained) = (None, Some((sender, self.now + HAND_OVER_PATIENCE)))
            }
            Mail::Exit => {}
        }
    }

    fn is_clustered(&self) -> bool {
        self.context.cluster.is_clustered()
    }

    fn answer(&mut self, asker: &Asker, answer: Result<Vec<u8>, Refusal>) {
        asker.answer(&mut self.publisher, answer);
    }

    /// `bytes` is the length of the request, which goes on counting against the bound.
    fn queue(&mut self, asker: Asker, wish: Wish, bytes: usize) {
        self.wishes.push_back((asker, wish, self.door.admit(1, bytes)));
    }

    /// Lets the replica act, and follows if that has replaced the whole state.
    fn with_replica<T>(
        &mut self,
        act: impl FnOnce(&mut Replica, &Moment<'_>, &mut Replicated<'_>) -> T,
    ) -> T {
        let at =
            Moment { now: self.now, peers: &self.peers, random: fastrand::u64(..), is_short_of_memory: true };
        let mut machine = Replicated { listings: &mut self.listings, was_replaced: false };
        let outcome = act(&mut self.replica, &at, &mut machine);
        if machine.was_replaced {
            self.give_all_orders();
        }
        outcome
    }

    fn receive(&mut self, letter: Letter) {
        self.with_replica(|replica, at, machine| replica.receive(letter, at, machine));
    }

    /// Carries out the changes that are committed, and starts on the next.
    fn advance(&mut self) {
        loop {
            self.replica.advance(&self.context.journal, &self.waker);
            let has_applied = self.apply_committed();
            self.mind_admission();
            self.mind_lead();
            self.run_sequels();
            if !has_applied && !self.decide_next() {
                break;
            }
        }
        if self.replica.is_busy() {
            self.context.journal.wake();
        }
    }

    /// Returns when the next turn is due at the latest.
    fn finish_turn(&mut self) -> Option<i64> {
        self.advance();
        let mut due = self.mind_tenants();
        if self.is_clustered() {
            let joins = self.join_or_found();
            self.advance();
            self.hand_over_if_draining();
            let tends = self.with_replica(|replica, at, machine| replica.tend(at, machine));
            self.advance();
            self.share_status();
            if self.replica.needs_a_checkpoint() {
                self.context.disk.request_checkpoint();
            }
            let mut letters = self.replica.take_letters().map(|letter| (CATALOG, letter)).collect();
            self.context.cluster.send_letters(&mut letters);
            let (reports, parked, bequeaths) = (self.send_reports(), self.retry_parked(), self.bequeath());
            self.advance();
            let drains = self.until_drained.as_ref().map(|&(_, end)| end).filter(|&end| end > self.now);
            let letters = self.replica.has_letters().then_some(self.now);
            due = [due, joins, tends, reports, parked, bequeaths, self.sequels.due(), drains, letters]
                .into_iter()
                .flatten()
                .min();
        }
        self.publisher.flush();
        let is_idle = self.busy.is_none() && self.wishes.is_empty();
        let has_handed_over =
            self.replica.is_sole_voter() || self.replica.leader() != Some(self.context.cluster.node());
        let is_late = |end| self.now >= end && !self.replica.is_sole_voter();
        self.until_drained.take_if(|&mut (_, end)| (is_idle && has_handed_over) || is_late(end));
        due
    }

    fn hand_over_if_draining(&mut self) {
        if self.until_drained.is_some()
            && self.busy.is_none()
            && self.wishes.is_empty()
            && self.replica.is_leading()
        {
            self.with_replica(|replica, at, _| replica.hand_over(at, |_| true));
        }
    }

    fn save(&mut self, covered: Ticket) -> Share {
        self.advance();
        self.listings.forget_deletions();
        self.chores.note_saved_deletions(self.listings.unconfirmed_by(self.context.cluster.node()).collect());
        self.replica.prepare_checkpoint(covered);
        if !self.replica.is_unsaved() {
            return Share::default();
        }
        let (replica, ticket) = self.replica.save(&self.context.journal, &self.waker);
        let groups = vec![checkpoint(&replica, self.context.cluster.own.file_founder, &self.listings)];
        Share { groups, ticket, ..Share::default() }
    }
}
