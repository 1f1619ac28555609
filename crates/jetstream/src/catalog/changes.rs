//! Creating, updating and deleting streams: decided here, logged, and then told to the stream.

use gannet_reason::{Code, Refusal};
use gannet_schema::{Reply, StreamConfig, StreamContext, StreamRequest};
use gannet_store::{Fault, GroupId, encode};
use gannet_stream::{Call, Definition, Request, Stream, disk_refusal};

use super::listings::{Change, Listing};
use super::requests::stream_not_found;
use super::{Asker, Catalog, Mail};
use crate::tenant::{Tenant, or_unlimited};
use crate::worker;

/// A request that changes the catalog.
pub(super) enum Wish {
    Create(Box<StreamRequest>),
    Update(Box<StreamRequest>),
    Delete(String),
}

impl Catalog {
    pub(super) fn decide(&mut self, asker: Asker, wish: Wish) {
        let tenant = asker.tenant.clone();
        self.busy_with = Some(asker);
        let verdict = match wish {
            Wish::Create(request) => self.create(&tenant, *request),
            Wish::Update(request) => self.update(&tenant, *request),
            Wish::Delete(name) => self.listing(&tenant, &name).map(|listing| {
                Some(Change::Delete { group: listing.group, account: tenant.name().to_owned(), name })
            }),
        };
        verdict.transpose().into_iter().for_each(|verdict| self.propose(verdict));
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
                let Listing { group, definition } = *listing;
                let worker = self.context.worker_of(group);
                if definition.revision == 1 {
                    worker.post(worker::Mail::Adopt { group, tenant: Some(tenant), restored: None });
                }
                worker.post(worker::Mail::Request(
                    group,
                    Request { reply, kind, call: Call::Configure(definition.into()) },
                ));
            }
            Change::Delete { group, .. } => {
                self.context.worker_of(group).post(worker::Mail::Delete { group, reply })
            }
        }
    }

    fn listing(&self, tenant: &Tenant, name: &str) -> Result<&Listing, Refusal> {
        self.listings.get(tenant.name(), name).ok_or_else(|| stream_not_found(tenant.name(), name))
    }

    fn checked(
        &self,
        tenant: &Tenant,
        StreamRequest { config, pedantic }: StreamRequest,
    ) -> Result<StreamConfig, Refusal> {
        let (limits, window) =
            (tenant.limits.unwrap_or_default(), self.context.options.limits.duplicate_window);
        config.checked(&StreamContext {
            pedantic,
            max_duplicate_window: or_unlimited(window.map(|window| window.as_nanos() as u64)),
            max_bytes_required: limits.max_bytes_required,
            max_stream_bytes: or_unlimited(limits.disk_max_stream_bytes),
            memory_max_stream_bytes: or_unlimited(limits.mem_max_stream_bytes),
        })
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
        let count = self.listings.of(tenant.name()).count() as u64;
        if let Some(most) =
            tenant.limits.and_then(|limits| limits.max_streams).filter(|&most| most > 0 && count >= most)
        {
            return Err(Refusal::new(Code::MaximumStreamsLimit).limit("max_streams", most, count));
        }
        // A stream without max_bytes still needs room for something.
        self.check_reservation(tenant, config.max_bytes.max(1) as u64)?;
        self.check_overlap(tenant, &config)?;
        if let Some(fault) = self.context.disk.fault() {
            return Err(disk_refusal(&fault));
        }
        let group =
            self.context.disk.random().map_err(|error| disk_refusal(&Fault::new("choose an id", &error)))?;
        let definition =
            Definition { account: tenant.name().to_owned(), created: crate::now(), revision: 1, config };
        Ok(Some(Change::Put(Box::new(Listing { group: GroupId(group), definition }))))
    }

    /// `None` if the stream is asked first.
    fn update(&self, tenant: &Tenant, request: StreamRequest) -> Result<Option<Change>, Refusal> {
        let mut config = self.checked(tenant, request)?;
        let old = self.listing(tenant, &config.name)?;
        config.check_update(&old.definition.config)?;
        if let Some(more) =
            (config.max_bytes.max(0) as u64).checked_sub(old.reserved()).filter(|&more| more > 0)
        {
            self.check_reservation(tenant, more)?;
        }
        self.check_overlap(tenant, &config)?;
        let concerns_consumers = config.consumer_limits != old.definition.config.consumer_limits;
        let definition =
            Definition { config, revision: old.definition.revision + 1, ..old.definition.clone() };
        let listing = Box::new(Listing { group: old.group, definition });
        if !concerns_consumers {
            return Ok(Some(Change::Put(listing)));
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

    fn check_reservation(&self, tenant: &Tenant, more: u64) -> Result<(), Refusal> {
        let scopes = [
            ("max_file", tenant.storage.limit, Some(tenant.name())),
            ("max_file_store", self.context.storage.limit, None),
        ];
        for (name, limit, account) in scopes {
            let reserved = self.listings.reserved(account);
            if let Some(limit) = limit.filter(|&limit| reserved.saturating_add(more) > limit) {
                return Err(Refusal::new(Code::StorageResourcesExceeded)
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
        let others = self
            .listings
            .of(tenant.name())
            .map(|listing| &listing.definition.config)
            .filter(|other| other.name != config.name);
        for (other, theirs) in
            others.flat_map(|other| other.subjects.iter().map(move |theirs| (other, theirs)))
        {
            if let Some(own) =
                config.subjects.iter().find(|own| gannet_subject::overlap(own.as_bytes(), theirs.as_bytes()))
            {
                let cause = format!("subject '{own}' overlaps with '{theirs}' of stream '{}'", other.name);
                return Err(Refusal::new(Code::StreamSubjectOverlap).cause(cause));
            }
        }
        Ok(())
    }
}
