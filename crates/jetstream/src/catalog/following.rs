//! Applies the catalog's log, tells the workers what it means for them, and answers once every server that
//! is up has it. A client's next request then finds the change wherever it goes.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use gannet_replica::{Machine, Node};
use gannet_schema::{Event, SECOND};
use gannet_store::{Entry, GroupId, decode, encode};

use super::deciding::{Busy, Then};
use super::listings::{Affected, Change};
use super::{Asker, CATALOG, Catalog, Listings, Mail, Report, Waiting, lost_the_lead};
use crate::cluster::{Answer, Asking, Question};
use crate::worker::{self, Order};

/// How long an answer waits for a server that is up and slow.
const PATIENCE: i64 = SECOND;

/// The catalog's state, as its replica copies it.
pub(super) struct Replicated<'a> {
    pub listings: &'a mut Listings,
    pub was_replaced: bool,
}

impl Machine for Replicated<'_> {
    fn label(&self) -> String {
        "the catalog".to_owned()
    }

    fn give_copy(&mut self, _seq: u64) -> io::Result<(Vec<u8>, Option<Vec<u8>>)> {
        Ok((Vec::new(), Some(encode(self.listings))))
    }

    fn adopt(&mut self, summary: &[u8]) -> io::Result<bool> {
        (*self.listings, self.was_replaced) = (Listings::decode(summary)?, true);
        Ok(true)
    }

    fn understands(&self, entry: &Entry) -> bool {
        entry.control.is_empty() || decode::<Change>(&entry.control).is_ok()
    }

    /// The copy replaces everything, and until then the old state serves.
    fn start_over(&mut self) {}
}

/// The answers that wait for other servers.
#[derive(Default)]
pub(super) struct Sequels {
    waiting: VecDeque<Sequel>,
    /// The index that each server has said it has applied.
    pub applied: BTreeMap<Node, u64>,
}

struct Sequel {
    index: u64,
    until: i64,
    asker: Asker,
    then: Then,
    _waiting: Waiting,
}

impl Sequels {
    pub fn due(&self) -> Option<i64> {
        self.waiting.front().map(|sequel| sequel.until)
    }
}

impl Catalog {
    /// True if there was anything.
    pub(super) fn apply_committed(&mut self) -> bool {
        let before = self.replica.applied();
        while let Some(entry) = self.replica.next_committed().cloned() {
            let affected = self.listings.apply(&entry.control).unwrap_or_else(|error| {
                log::error!(
                    "JetStream passes over entry {} of its catalog, which it cannot read: {error}",
                    entry.index
                );
                Affected::Servers
            });
            self.replica.mark_applied();
            match affected {
                Affected::Groups(groups) => groups.into_iter().for_each(|group| self.give_order(group)),
                Affected::Servers => self.follow_servers(),
                Affected::Everything => self.give_all_orders(),
            }
            let is_ours = |busy: &mut Busy| matches!(*busy, Busy::Logging { at, .. } if at == (entry.term, entry.index));
            if let Some(Busy::Logging { sequel: Some((asker, then)), .. }) = self.busy.take_if(is_ours) {
                self.add_sequel(asker, then);
            }
        }
        let has_applied = self.replica.applied() > before;
        if has_applied && self.is_clustered() {
            self.parked.retry_soon();
            let leader = self.replica.leader().filter(|&node| node != self.context.cluster.node());
            leader.inspect(|&node| {
                self.context.cluster.send_report(node, Report::Applied(self.replica.applied()))
            });
        }
        has_applied
    }

    pub(super) fn add_sequel(&mut self, asker: Asker, then: Then) {
        let (index, until, _waiting) = (self.replica.applied(), self.now + PATIENCE, self.door.admit(1, 0));
        self.sequels.waiting.push_back(Sequel { index, until, asker, then, _waiting });
    }

    fn follow_servers(&mut self) {
        let names = self.listings.servers.iter().map(|(&node, enrolment)| (node, &enrolment.server.name));
        self.context.cluster.learn_names(names);
        self.joining.has_news = true;
        self.merger.may_list = true;
        self.chores.look_at_servers();
    }

    pub(super) fn give_all_orders(&mut self) {
        self.follow_servers();
        let listed = self.listings.iter().map(|listing| listing.group);
        let mut groups: Vec<_> = listed.chain(self.hosted.iter().copied()).collect();
        groups.sort_unstable();
        groups.dedup();
        groups.into_iter().for_each(|group| self.give_order(group));
        if self.listings.unconfirmed_by(self.context.cluster.node()).next().is_some() {
            self.context.disk.request_checkpoint();
        }
    }

    pub(super) fn give_order(&mut self, group: GroupId) {
        if let Some(account) = self.listings.of_group(group).map(|listing| listing.definition.account.clone())
        {
            self.expect_account(&account);
        }
        self.chores.forget_group(group);
        self.merger.may_list = true;
        let (listing, own) = (self.listings.of_group(group), self.context.cluster.node());
        if listing.is_some() || self.listings.was_deleted(group) {
            self.adoptions.orphans.remove(&group);
        }
        let order = match listing {
            Some(_) if !self.is_admitted && self.hosted.contains(&group) => Order::Withhold,
            Some(_) if !self.is_admitted => return,
            Some(listing) if listing.assignment.holders().any(|node| node == own) => {
                self.hosted.insert(group);
                Order::Hold(Arc::new(listing.clone()))
            }
            // It stays among the hosted, since its worker may know better.
            Some(listing) if self.hosted.contains(&group) => Order::Release(listing.assignment.clone()),
            None if self.listings.was_deleted(group) => {
                // The catalog forgets the deletion once a checkpoint has it.
                if self.listings.id.is_some() {
                    self.context.note_deletion();
                }
                self.hosted.remove(&group);
                Order::Delete
            }
            None if self.hosted.contains(&group) && self.listings.set_aside.contains_key(&group) => {
                self.adoptions.orphans.remove(&group);
                Order::Withhold
            }
            None if self.hosted.contains(&group) => {
                self.adoptions.unsorted.insert(group);
                Order::Shelve
            }
            _ => return,
        };
        self.context.order(group, order);
    }

    /// A catalog that is out of date may list a stream that has been deleted or moved, and what that acknowledged
    /// would be lost. The leader enrols a server anew after each of its starts, which ends the doubt.
    pub(super) fn mind_admission(&mut self) {
        let own = &self.context.cluster.own;
        let is_enrolled = || {
            let enrolment = self.listings.servers.get(&own.node());
            enrolment.is_some_and(|known| known.server.boot == own.server.boot && known.status.belongs())
        };
        let is_admitted = !self.is_clustered() || (is_enrolled() && !self.replica.is_outside());
        if std::mem::replace(&mut self.is_admitted, is_admitted) != is_admitted {
            self.announce_accounts();
            self.give_all_orders();
        }
    }

    /// Follows the replica into and out of the lead.
    pub(super) fn mind_lead(&mut self) {
        if !self.is_clustered() {
            return;
        }
        let reign = (self.replica.is_leading() && self.catalog_id().is_some()).then(|| self.replica.reign());
        if std::mem::replace(&mut self.reign, reign) != reign {
            self.context.cluster.announce_leads(vec![(CATALOG, reign)]);
            self.chores.start_afresh();
            // Either may be out of date by the time that this server leads.
            (self.merger.bequest, self.merger.must_retract) = (None, false);
            self.joining.has_news = true;
            self.adoptions.expect_offers(self.now);
            self.sequels.applied.clear();
            self.parked.retry_soon();
            if let Some(asker) = self.busy.take().and_then(Busy::into_asker) {
                self.answer(&asker, Err(lost_the_lead()));
            }
            if reign.is_some() {
                self.announce_lead();
            }
        }
        if reign.is_none() || self.listings.heir.is_some() {
            for (asker, wish, _) in std::mem::take(&mut self.wishes) {
                self.abandon(wish);
                self.answer(&asker, Err(lost_the_lead()));
            }
        }
    }

    fn announce_lead(&mut self) {
        log::info!("Self is new JetStream cluster metadata leader");
        if let Some((system, info)) = self.context.system.as_ref().zip(self.describe()) {
            let (leader, replicas, cluster) =
                (&*info.cluster.leader, &*info.cluster.replicas, &*info.cluster.name);
            system.announce(
                &mut self.publisher,
                Event::CatalogLeaderElected { leader, replicas, cluster },
                crate::now(),
            );
        }
    }

    pub(super) fn run_sequels(&mut self) {
        while let Some(&Sequel { index, until, .. }) = self.sequels.waiting.front() {
            // A server that is still joining gets the change with its copy.
            let lacks_it = |node| self.sequels.applied.get(&node).is_none_or(|&applied| applied < index);
            let seats = self.replica.seats(&self.peers);
            if self.now < until
                && self.reign.is_some()
                && seats.iter().any(|seat| seat.is_current && lacks_it(seat.node))
            {
                return;
            }
            let Some(Sequel { asker, then, .. }) = self.sequels.waiting.pop_front() else { return };
            self.conclude(asker, then);
        }
    }

    fn conclude(&mut self, asker: Asker, then: Then) {
        match then {
            Then::Answer(payload) => self.answer(&asker, Ok(payload)),
            Then::AnswerBehind(group, payload) => {
                self.context.worker_of(group).post(worker::Mail::Answer(asker, payload))
            }
            Then::Configure(configure) => self.route_configure(asker, configure),
            Then::Describe(group) => {
                let catalog = self.context.catalog.clone();
                let asking = Asking::new(move |answer| {
                    let info = match answer {
                        Some(Answer::Info(info)) => serde_json::from_str(&info).unwrap_or_default(),
                        _ => serde_json::Map::new(),
                    };
                    let answer = asker.kind.ok(&info);
                    catalog.post(Mail::Answer(asker, Ok(answer)));
                });
                self.context.ask(group, Question::Describe, asking);
            }
        }
    }
}
