//! Creating, updating and deleting streams: decided here, logged, and then told to the stream.

use gannet_reason::{Code, Refusal};
use gannet_schema::{Initiated, Reply, Storage, StreamConfig, StreamContext, StreamRequest};
use gannet_store::{Fault, GroupId, encode};
use gannet_stream::{Call, Definition, Request, Stream, disk_refusal};

use gannet_subject::Trie;

use super::listings::{Change, Listing};
use super::requests::stream_not_found;
use super::{Asker, Catalog, Mail};
use crate::context::{Context, limit_keys};
use crate::tenant::{Tenant, or_unlimited};
use crate::worker;

const SMALL_DEFINITION: usize = 4096;

/// A request that changes the catalog.
pub(super) enum Wish {
    Create(Box<StreamRequest>),
    Update(Box<StreamRequest>),
    Delete(String),
    /// Deletes each stream of the account with this name.
    PurgeAccount(String),
    /// A stream that has been restored.
    List(Box<Listing>),
}

impl Catalog {
    pub(super) fn decide(&mut self, asker: Asker, wish: Wish) {
        let tenant = asker.tenant.clone();
        self.busy_with = Some(asker);
        let verdict = match wish {
            Wish::Create(request) => self.create(&tenant, *request),
            Wish::Update(request) => self.update(&tenant, *request),
            Wish::List(listing) => self.list_restored(&tenant, listing).map(Some),
            Wish::PurgeAccount(account) => Ok(self.purge_next(account)),
            Wish::Delete(name) => self.listing(&tenant, &name).map(Listing::deletion).map(Some),
        };
        if let Some(verdict) = verdict.transpose() {
            self.propose(verdict);
        }
    }

    /// Whether the next wish must wait. A deletion must not cut off the answer to its stream's creation.
    pub(super) fn must_wait(&self) -> bool {
        let doomed = match self.wishes.front() {
            Some((asker, Wish::Delete(name), _)) => self.listings.get(asker.tenant.name(), name),
            Some((_, Wish::PurgeAccount(account), _)) => self.listings.of(account).next(),
            _ => None,
        };
        doomed.is_some_and(|listing| self.following.contains(&listing.group))
    }

    /// Deletes one stream, and keeps the wish first in line until none is left.
    fn purge_next(&mut self, account: String) -> Option<Change> {
        let asker = self.busy_with.take()?;
        let Some(change) = self.listings.of(&account).next().map(Listing::deletion) else {
            log::info!("Purged the streams of account {account:?}");
            self.answer(&asker, Ok(asker.kind.ok(&Initiated::TRUE)));
            return None;
        };

        self.busy_with = Some(Asker { reply: Box::default(), ..asker.clone() });
        self.wishes.push_front((asker, Wish::PurgeAccount(account), self.door.admit(1, 0)));
        Some(change)
    }

    /// Logs the change that the catalog is busy with, or refuses it.
    pub(super) fn propose(&mut self, verdict: Result<Change, Refusal>) {
        let proposed = verdict.and_then(|change| {
            self.replica
                .propose(encode(&change).into(), Default::default())
                .map_err(|_| Code::ClusterNotAvail.into())
        });
        if let Err(refusal) = proposed
            && let Some(asker) = self.busy_with.take()
        {
            self.answer(&asker, Err(refusal));
        }
    }

    /// The stream answers the client, once it has followed.
    pub(super) fn carry_out(&mut self, change: Change) {
        let Some(Asker { tenant, reply, kind }) = self.busy_with.take() else { return };
        match change {
            Change::Put(listing) => {
                let worker = self.context.worker_of(listing.group);
                if listing.definition.revision == 1 {
                    worker.post(worker::Mail::Adopt(worker::Newcomer::founded(&listing, tenant)));
                }
                let Listing { group, definition } = *listing;
                worker.post(worker::Mail::Request(
                    group,
                    Request { reply, kind, call: Call::Configure(definition.into()) },
                ));
                let catalog = self.context.catalog.clone();
                self.following.push(group);
                self.context.inspect(group, move |_| catalog.post(Mail::Followed(group)));
            }
            Change::Delete { group, .. } => {
                self.context.worker_of(group).post(worker::Mail::Delete { group, reply })
            }
        }
    }

    pub(super) fn listing(&self, tenant: &Tenant, name: &str) -> Result<&Listing, Refusal> {
        self.listings.get(tenant.name(), name).ok_or_else(|| stream_not_found(tenant.name(), name))
    }

    fn checked(
        &self,
        tenant: &Tenant,
        StreamRequest { config, pedantic }: StreamRequest,
    ) -> Result<StreamConfig, Refusal> {
        let (limits, window) =
            (tenant.limits.unwrap_or_default(), self.context.options.limits.duplicate_window);
        let mut config = config.checked(&StreamContext {
            pedantic,
            max_duplicate_window: or_unlimited(window.map(|window| window.as_nanos() as u64)),
            max_bytes_required: limits.max_bytes_required,
            max_stream_bytes: or_unlimited(limits.disk_max_stream_bytes),
            memory_max_stream_bytes: or_unlimited(limits.mem_max_stream_bytes),
        })?;
        config.check_among(pedantic, |name| {
            self.listings.get(tenant.name(), name).map(|other| &other.definition.config)
        })?;
        Ok(config)
    }

    /// `None` if there is nothing to log.
    fn create(&mut self, tenant: &Tenant, request: StreamRequest) -> Result<Option<Change>, Refusal> {
        let config = self.checked(tenant, request)?;
        if let Some(Listing { group, definition }) = self.listings.get(tenant.name(), &config.name) {
            if !config.same_as(&definition.config) {
                return Err(Code::StreamNameExist.into());
            }
            let (reply, call) =
                (self.busy_with.take().map(|asker| asker.reply), Call::Configure(definition.clone().into()));
            let request = Request { reply: reply.unwrap_or_default(), kind: Reply::StreamCreate, call };
            self.context.worker_of(*group).post(worker::Mail::Request(*group, request));
            return Ok(None);
        }
        Ok(Some(Change::Put(Box::new(self.new_listing(tenant, config)?))))
    }

    fn check_room_for(&self, tenant: &Tenant, config: &StreamConfig) -> Result<(), Refusal> {
        let count = self.listings.of(tenant.name()).count() as u64;
        if let Some(most) =
            tenant.limits.and_then(|limits| limits.max_streams).filter(|&most| most > 0 && count >= most)
        {
            return Err(Refusal::new(Code::MaximumStreamsLimit).limit("max_streams", most, count));
        }
        // A stream without max_bytes still needs room for something.
        self.check_reservation(tenant, config.storage, config.max_bytes.max(1) as u64)?;
        self.check_overlap(tenant, config)
    }

    /// The definition is in the catalog's entry and the stream's, and in both their checkpoints.
    fn make_room(&self, definition: &Definition) -> Result<(), Refusal> {
        let (len, Context { disk, journal, .. }) = (encode(definition).len(), &*self.context);
        let made = journal.check_room(2 * len).and_then(|()| disk.reserve_state(2 * len as u64));
        let fault =
            disk.fault().or_else(|| made.err().map(|error| Fault::new("take space for the stream", &error)));
        fault.map_or(Ok(()), |fault| Err(disk_refusal(&fault)))
    }

    fn new_listing(&self, tenant: &Tenant, config: StreamConfig) -> Result<Listing, Refusal> {
        self.check_room_for(tenant, &config)?;
        let group =
            self.context.disk.random().map_err(|error| disk_refusal(&Fault::new("choose an id", &error)))?;
        let definition =
            Definition { account: tenant.name().to_owned(), created: crate::now(), revision: 1, config };
        self.make_room(&definition)?;
        Ok(Listing { group: GroupId(group), definition })
    }

    fn check_name_is_free(&self, tenant: &Tenant, name: &str) -> Result<(), Refusal> {
        self.listings
            .get(tenant.name(), name)
            .map_or(Ok(()), |_| Err(Code::StreamNameExistRestoreFailed.into()))
    }

    /// Checks a stream before its backup is uploaded.
    pub(super) fn plan_restore(&self, tenant: &Tenant, config: StreamConfig) -> Result<Listing, Refusal> {
        let config = self.checked(tenant, StreamRequest { config, pedantic: false })?;
        self.check_name_is_free(tenant, &config.name)?;
        self.new_listing(tenant, config)
    }

    /// Checks it again, since other streams may have come meanwhile.
    fn list_restored(&self, tenant: &Tenant, mut listing: Box<Listing>) -> Result<Change, Refusal> {
        let config = &listing.definition.config;
        if let Err(refusal) =
            self.check_name_is_free(tenant, &config.name).and_then(|()| self.check_room_for(tenant, config))
        {
            self.context
                .worker_of(listing.group)
                .post(worker::Mail::Delete { group: listing.group, reply: Box::default() });
            return Err(refusal);
        }
        log::info!("Completed restore for stream '{} > {}'", tenant.name(), config.name);
        listing.definition.revision += 1;
        Ok(Change::Put(listing))
    }

    /// `None` if the stream is asked first.
    fn update(&self, tenant: &Tenant, request: StreamRequest) -> Result<Option<Change>, Refusal> {
        let mut config = self.checked(tenant, request)?;
        let old = self.listing(tenant, &config.name)?;
        config.check_update(&old.definition.config)?;
        if let Some(more) =
            (config.max_bytes.max(0) as u64).checked_sub(old.reserved()).filter(|&more| more > 0)
        {
            self.check_reservation(tenant, config.storage, more)?;
        }
        self.check_overlap(tenant, &config)?;
        let concerns_consumers = config.consumer_limits != old.definition.config.consumer_limits;
        let definition =
            Definition { config, revision: old.definition.revision + 1, ..old.definition.clone() };
        // A small one needs no room of its own, so that a limit can still be lowered on a full disk.
        if encode(&definition).len() > SMALL_DEFINITION {
            self.make_room(&definition)?;
        }
        let listing = Box::new(Listing { group: old.group, definition });
        if !concerns_consumers {
            return Ok(Some(Change::Put(listing)));
        }
        if self.context.troubles.lock().contains_key(&old.group) {
            let refusal = Refusal::new(Code::StreamOffline)
                .cause("its disk has paused the stream, so its consumers cannot be checked");
            return Err(refusal.fix("see /healthz, and try again once the stream goes on"));
        }
        let catalog = self.context.catalog.clone();
        let vet = move |stream: &mut Stream| {
            let verdict = listing
                .definition
                .config
                .check_consumer_limits(&stream.definition().config, stream.consumer_configs());
            catalog.post(Mail::Vetted(verdict.map(|()| Change::Put(listing))));
        };
        self.context.inspect(old.group, vet);
        Ok(None)
    }

    fn check_reservation(&self, tenant: &Tenant, storage: Storage, more: u64) -> Result<(), Refusal> {
        let [account_key, server_key] = limit_keys(storage);
        let scopes = [
            (account_key, tenant.quota(storage), Some(tenant.name())),
            (server_key, self.context.quota(storage), None),
        ];
        let code = if storage == Storage::File {
            Code::StorageResourcesExceeded
        } else {
            Code::MemoryResourcesExceeded
        };
        for (name, quota, account) in scopes {
            let reserved = self.listings.reserved(storage, account);
            if let Some(limit) = quota.limit.filter(|&limit| reserved.saturating_add(more) > limit) {
                return Err(Refusal::new(code)
                    .cause(format_args!(
                        "the streams' max_bytes add up to {reserved}, and this one needs {more} more"
                    ))
                    .limit(name, limit, reserved.saturating_add(more))
                    .fix(format_args!("lower a stream's max_bytes, or raise {name}")));
            }
        }
        Ok(())
    }

    fn check_overlap(&self, tenant: &Tenant, config: &StreamConfig) -> Result<(), Refusal> {
        let mut own_subjects = Trie::default();
        for (place, own) in config.subjects.iter().enumerate() {
            own_subjects.update(own.as_bytes(), |value| *value = Some(place));
        }
        let overlapping = |theirs: &[u8]| {
            if gannet_subject::has_wildcards(theirs) {
                return config.subjects.iter().find(|own| gannet_subject::overlap(own.as_bytes(), theirs));
            }
            let mut found = None;
            own_subjects.visit_matches(theirs, |&place| found = config.subjects.get(place));
            found
        };
        let others = self
            .listings
            .of(tenant.name())
            .map(|listing| &listing.definition.config)
            .filter(|other| other.name != config.name);
        for (other, theirs) in
            others.flat_map(|other| other.subjects.iter().map(move |theirs| (other, theirs)))
        {
            if let Some(own) = overlapping(theirs.as_bytes()) {
                let cause = format!("subject '{own}' overlaps with '{theirs}' of stream '{}'", other.name);
                return Err(Refusal::new(Code::StreamSubjectOverlap).cause(cause));
            }
        }
        Ok(())
    }
}
