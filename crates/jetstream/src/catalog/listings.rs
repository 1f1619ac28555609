//! The catalog's state: which servers and streams exist, and where each stream is to be.
//!
//! These types are a stored format. See "Changing a format" in `docs/storage.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use gannet_replica::{Assignment, MemberId, Node};
use gannet_schema::{Storage, StreamConfig};
use gannet_store::{GroupId, decode};
use gannet_stream::Definition;
use serde::{Deserialize, Serialize};

use super::Extent;
use super::index::{Index, Load, Tally};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    pub group: GroupId,
    pub definition: Definition,
    pub assignment: Assignment,
    /// Where it was before the move or the scaling that is under way.
    pub origin: Option<Box<Origin>>,
    /// The servers whose replicas an operator has given up, until the members fit again.
    pub written_off: Vec<Node>,
    /// The copy that it began with, if several servers had imported one.
    pub imported_through: Option<Extent>,
    /// The servers that held it once. One that has been down since still does, and must hear of its deletion.
    pub departed: BTreeSet<Node>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub nodes: Vec<Node>,
    pub definition: Definition,
}

impl Listing {
    pub fn new(group: GroupId, definition: Definition, assignment: Assignment) -> Self {
        let (origin, written_off, imported_through, departed) = Default::default();
        Self { group, definition, assignment, origin, written_off, imported_through, departed }
    }

    /// The change that deletes this stream.
    pub fn deletion(&self) -> Change {
        Change::Delete(self.group)
    }

    pub fn reserved(&self) -> u64 {
        reserved_by(&self.definition.config)
    }

    pub fn replicas(&self) -> usize {
        replicas_of(&self.definition.config)
    }

    /// `ACCOUNT > STREAM`, as log lines name it.
    pub fn label(&self) -> String {
        format!("{} > {}", self.definition.account, self.definition.config.name)
    }
}

/// The storage that each replica may come to use, if the stream says.
pub(super) fn reserved_by(config: &StreamConfig) -> u64 {
    config.max_bytes.max(0) as u64
}

pub(super) fn replicas_of(config: &StreamConfig) -> usize {
    config.num_replicas.max(1) as usize
}

/// What placement goes by.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Server {
    pub name: String,
    /// Empty if the servers agree on a name as they meet, which only those without gateways do.
    pub cluster: String,
    pub has_gateways: bool,
    pub tags: Vec<String>,
    pub max_file: u64,
    pub max_memory: u64,
    /// New at each start.
    pub boot: MemberId,
}

impl Server {
    pub fn limit(&self, storage: Storage) -> u64 {
        if storage == Storage::File { self.max_file } else { self.max_memory }
    }

    pub fn has_tags(&self, tags: &[String]) -> bool {
        tags.iter().all(|wanted| self.tags.iter().any(|own| own.eq_ignore_ascii_case(wanted)))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub server: Server,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Status {
    Active,
    /// It belongs to the cluster and gets no streams, until it is restarted.
    Evacuated,
    /// An operator has taken it out, and given up what it holds. It may join again once it is restarted.
    Removed,
    /// Another store has come under its name.
    Replaced,
    /// It was up when an operator took it out. It follows the catalog until its streams have moved.
    Leaving,
}

impl Status {
    pub fn belongs(self) -> bool {
        matches!(self, Self::Active | Self::Evacuated | Self::Leaving)
    }
}

/// An entry of the catalog's log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    Put(Box<Listing>),
    Delete(GroupId),
    Assign(Vec<(GroupId, Assignment)>),
    /// Enrols a server, in place of any other of its name. The first names the catalog.
    Admit {
        catalog: u64,
        time: i64,
        node: Node,
        server: Server,
    },
    Mark(Node, Status),
    /// The server has these deletions on disk.
    Forget(Node, Vec<GroupId>),
    /// The catalog's own members fit.
    Settle(u64),
    /// Sets [`Listings::heir`].
    Yield(Option<u64>),
    /// Takes over the last state of another catalog, and sets these of its streams aside.
    Absorb(Box<Listings>, BTreeSet<GroupId>),
}

/// What an entry may have changed.
#[derive(Debug, PartialEq)]
pub(crate) enum Affected {
    Groups(Vec<GroupId>),
    Servers,
    Everything,
}

/// The servers that have gone and are remembered. Beyond it, those that hold nothing are forgotten.
const GONE_REMEMBERED: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Listings {
    by_account: BTreeMap<String, BTreeMap<String, Listing>>,
    /// `None` until it has been part of a cluster.
    pub id: Option<u64>,
    /// When it got its id.
    pub founded: i64,
    /// The catalog that is to absorb this one, whose streams no longer change.
    pub heir: Option<u64>,
    /// The catalogs that have become part of this one.
    pub absorbed: BTreeSet<u64>,
    /// Their streams that clash with a listed one. They are kept, and not served.
    pub set_aside: BTreeMap<GroupId, Listing>,
    pub servers: BTreeMap<Node, Enrolment>,
    /// Of the catalog itself, which is on every server.
    pub assignment: Assignment,
    /// Deleted groups, each with the servers that have yet to confirm that. Only these may lose their
    /// files: a group is never deleted just because it is not listed.
    tombstones: BTreeMap<GroupId, Vec<Node>>,
    /// Deleted since the checkpoint, which records the earlier ones itself.
    #[serde(skip)]
    deleted: BTreeSet<GroupId>,
    /// Empty in one that has come within a frame or an entry.
    #[serde(skip)]
    index: Index,
}

impl Listings {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let mut listings: Self = decode(bytes)?;
        listings.index_anew();
        Ok(listings)
    }

    fn index_anew(&mut self) {
        let mut index = Index::default();
        self.iter().for_each(|listing| index.add(listing));
        self.index = index;
    }

    /// Applies one entry. Raft's own are empty.
    pub fn apply(&mut self, control: &[u8]) -> io::Result<Affected> {
        if control.is_empty() {
            return Ok(Affected::Servers);
        }
        match decode(control)? {
            Change::Put(listing) => return Ok(Affected::Groups(vec![self.insert(*listing)])),
            Change::Delete(group) => {
                self.delete(group);
                return Ok(Affected::Groups(vec![group]));
            }
            Change::Assign(assignments) => {
                let groups =
                    assignments.into_iter().map(|(group, assignment)| self.assign(group, assignment));
                return Ok(Affected::Groups(groups.collect()));
            }
            Change::Admit { catalog, time, node, server } => {
                if self.id.replace(catalog).is_none() {
                    self.founded = time;
                }
                let namesakes = self.servers.values_mut().filter(|other| other.server.name == server.name);
                namesakes
                    .filter(|other| other.status.belongs())
                    .for_each(|other| other.status = Status::Replaced);
                self.servers.insert(node, Enrolment { server, status: Status::Active });
                self.follow_servers();
            }
            Change::Mark(node, status) => {
                self.servers.entry(node).and_modify(|enrolment| enrolment.status = status);
                self.follow_servers();
            }
            Change::Forget(node, groups) => {
                for group in groups {
                    self.tombstones.entry(group).and_modify(|nodes| nodes.retain(|&other| other != node));
                }
                self.tombstones.retain(|_, nodes| !nodes.is_empty());
            }
            Change::Settle(revision) => _ = self.assignment.settle(revision),
            Change::Yield(heir) => self.heir = heir,
            // A server of the other catalog may have joined this one already, and wait for word of its streams.
            Change::Absorb(other, clashing) => {
                self.absorb(*other, &clashing);
                return Ok(Affected::Everything);
            }
        }
        Ok(Affected::Servers)
    }

    fn absorb(&mut self, mut other: Self, clashing: &BTreeSet<GroupId>) {
        self.absorbed.extend(other.absorbed.into_iter().chain(other.id));
        self.tombstones.append(&mut other.tombstones);
        self.set_aside.append(&mut other.set_aside);
        for listing in other.by_account.into_values().flat_map(BTreeMap::into_values) {
            match clashing.contains(&listing.group) {
                true => _ = self.set_aside.insert(listing.group, listing),
                false => _ = self.insert(listing),
            }
        }
        for (node, enrolment) in other.servers {
            if !self.status_of(node).is_some_and(Status::belongs) {
                self.servers.insert(node, enrolment);
            }
        }
        self.follow_servers();
    }

    /// Whether it has ever had a second server.
    pub fn is_established(&self) -> bool {
        self.servers.len() > 1
    }

    pub fn insert(&mut self, listing: Listing) -> GroupId {
        let (group, Definition { account, config, .. }) = (listing.group, &listing.definition);
        self.set_aside.remove(&group);
        let streams = self.by_account.entry(account.clone()).or_default();
        streams.get(&config.name).inspect(|old| self.index.remove(old));
        self.index.add(&listing);
        streams.insert(config.name.clone(), listing);
        group
    }

    fn delete(&mut self, group: GroupId) {
        let Some((account, name)) = self.index.names.get(&group) else { return };
        let listing = self.by_account.get_mut(account).and_then(|streams| streams.remove(name));
        listing.iter().for_each(|listing| self.index.remove(listing));
        self.deleted.insert(group);
        if let Some(listing) = listing.filter(|_| self.id.is_some()) {
            let mut nodes = listing.departed;
            nodes.retain(|node| self.servers.contains_key(node));
            nodes.extend(listing.assignment.holders());
            self.tombstones.insert(group, nodes.into_iter().collect());
        }
    }

    fn assign(&mut self, group: GroupId, assignment: Assignment) -> GroupId {
        let names = self.index.names.get(&group);
        if let Some(listing) =
            names.and_then(|(account, name)| self.by_account.get_mut(account)?.get_mut(name))
        {
            if !assignment.is_moving() {
                (listing.origin, listing.written_off) = Default::default();
            }
            listing.departed.retain(|node| self.servers.contains_key(node));
            listing.departed.extend(listing.assignment.former());
            self.index.remove_replicas(listing);
            listing.assignment = assignment;
            self.index.add_replicas(listing);
        }
        group
    }

    fn follow_servers(&mut self) {
        self.assignment.want(self.members().map(|(node, _)| node).collect());
        if self.servers.len() > self.members().count() + GONE_REMEMBERED {
            let holders: BTreeSet<_> = self.holders().collect();
            self.servers.retain(|node, enrolment| enrolment.status.belongs() || holders.contains(node));
            self.tombstones.retain(|_, nodes| nodes.iter().any(|node| self.servers.contains_key(node)));
        }
    }

    /// The servers that belong to the cluster.
    pub fn members(&self) -> impl Iterator<Item = (Node, &Server)> {
        let belonging = self.servers.iter().filter(|(_, enrolment)| enrolment.status.belongs());
        belonging.map(|(&node, enrolment)| (node, &enrolment.server))
    }

    fn holders(&self) -> impl Iterator<Item = Node> {
        self.iter().chain(self.set_aside.values()).flat_map(|listing| listing.assignment.holders())
    }

    pub fn holds_something(&self, node: Node) -> bool {
        self.holders().any(|holder| holder == node)
    }

    pub fn status_of(&self, node: Node) -> Option<Status> {
        self.servers.get(&node).map(|enrolment| enrolment.status)
    }

    /// A lone server's memory streams end with it, as in nats-server.
    pub fn forget_memory_streams(&mut self) {
        self.forget(|listing| listing.definition.config.storage != Storage::File);
    }

    /// Only an import gives a catalog outside a cluster replicated streams. They are copies, of which the
    /// cluster takes the most advanced.
    pub fn forget_imported_copies(&mut self) {
        self.forget(|listing| listing.replicas() > 1);
    }

    pub fn forget(&mut self, is_gone: impl Fn(&Listing) -> bool) {
        self.by_account.values_mut().for_each(|streams| streams.retain(|_, listing| !is_gone(listing)));
        self.index_anew();
    }

    /// Whether the group is listed, set aside or deleted.
    pub fn knows(&self, group: GroupId) -> bool {
        self.index.names.contains_key(&group)
            || self.set_aside.contains_key(&group)
            || self.was_deleted(group)
    }

    pub fn was_deleted(&self, group: GroupId) -> bool {
        self.deleted.contains(&group) || self.tombstones.contains_key(&group)
    }

    /// The deletions that wait for this server's word.
    pub fn unconfirmed_by(&self, node: Node) -> impl Iterator<Item = GroupId> {
        self.tombstones.iter().filter(move |(_, nodes)| nodes.contains(&node)).map(|(&group, _)| group)
    }

    /// The workers have been told of every deletion so far.
    pub fn forget_deletions(&mut self) {
        self.deleted.clear();
    }

    pub fn get(&self, account: &str, name: &str) -> Option<&Listing> {
        self.by_account.get(account)?.get(name)
    }

    pub fn of_group(&self, group: GroupId) -> Option<&Listing> {
        self.index.names.get(&group).and_then(|(account, name)| self.get(account, name))
    }

    /// An account's streams, in the order of their names.
    pub fn of(&self, account: &str) -> impl Iterator<Item = &Listing> {
        self.by_account.get(account).into_iter().flat_map(BTreeMap::values)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listing> {
        self.by_account.values().flat_map(BTreeMap::values)
    }

    /// The account's streams whose names start with `prefix`.
    pub fn starting_with(&self, account: &str, prefix: &str) -> impl Iterator<Item = &Listing> {
        let streams = self.by_account.get(account).map(|streams| streams.range(prefix.to_owned()..));
        streams
            .into_iter()
            .flatten()
            .take_while(move |(name, _)| name.starts_with(prefix))
            .map(|(_, listing)| listing)
    }

    /// The account's streams with a subject that overlaps with any of the filters, in the order of their names.
    pub(super) fn overlapping(&self, account: &str, filters: &[String]) -> Vec<&Listing> {
        let index = self.index.accounts.get(account);
        self.by_name(index.into_iter().flat_map(|index| index.subjects.overlapping(filters)))
    }

    /// A stream and its mirrors within the account, in the order of their names.
    pub(super) fn with_mirrors(&self, account: &str, name: &str) -> Vec<&Listing> {
        let mirrors = self.index.accounts.get(account).and_then(|index| index.mirrors.get(name));
        let mut groups = mirrors.cloned().unwrap_or_default();
        groups.extend(self.get(account, name).map(|listing| listing.group));
        self.by_name(groups.into_iter())
    }

    fn by_name(&self, groups: impl Iterator<Item = GroupId>) -> Vec<&Listing> {
        let mut listings: Vec<_> = groups.filter_map(|group| self.of_group(group)).collect();
        listings.sort_unstable_by_key(|&listing| &listing.definition.config.name);
        listings
    }

    /// The account's streams, added up for each number of replicas.
    pub(super) fn tallies(&self, account: &str) -> impl Iterator<Item = (usize, Tally)> {
        let index = self.index.accounts.get(account);
        index.into_iter().flat_map(|index| &index.tallies).map(|(&replicas, &tally)| (replicas, tally))
    }

    pub fn load(&self, node: Node) -> Load {
        self.index.loads.get(&node).copied().unwrap_or_default()
    }

    /// The sum of `max_bytes` over the replicas on one server.
    pub fn reserved_on(&self, node: Node, storage: Storage) -> u64 {
        self.load(node).replicas.reserved(storage)
    }
}

#[cfg(test)]
mod tests;
