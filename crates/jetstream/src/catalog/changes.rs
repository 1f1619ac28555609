//! The rules for creating, restoring and updating streams.

use gannet_reason::{Code, Refusal};
use gannet_replica::{Assignment, Node};
use gannet_schema::{StreamConfig, StreamContext, StreamRequest};
use gannet_store::{Fault, GroupId, encode};
use gannet_stream::{Definition, disk_refusal};
use gannet_subject::Trie;

use super::deciding::{Decision, Then, configured, put};
use super::listings::{Change, Listing, replicas_of};
use super::requests::stream_not_found;
use super::routing::Configure;
use super::{Asker, Catalog};
use crate::Trouble;
use crate::context::Context;
use crate::tenant::{Tenant, or_unlimited};
use crate::worker::Order;

const SMALL_DEFINITION: usize = 4096;

impl Catalog {
    pub(super) fn listing(&self, tenant: &Tenant, name: &str) -> Result<&Listing, Refusal> {
        self.listings.get(tenant.name(), name).ok_or_else(|| stream_not_found(tenant.name(), name))
    }

    fn checked(
        &self,
        tenant: &Tenant,
        StreamRequest { config, pedantic }: StreamRequest,
    ) -> Result<StreamConfig, Refusal> {
        let (tier, window) = (
            tenant.require_terms()?.limits_for(replicas_of(&config)),
            self.context.tenants.server_limits().duplicate_window,
        );
        // What is wrong with the configuration itself is told first.
        let limits = tier.as_ref().copied().unwrap_or_default();
        let mut config = config.checked(&StreamContext {
            pedantic,
            is_clustered: self.is_clustered(),
            max_duplicate_window: or_unlimited(window.map(|window| window.as_nanos() as u64)),
            max_bytes_required: limits.max_bytes_required,
            max_stream_bytes: or_unlimited(limits.disk_max_stream_bytes),
            memory_max_stream_bytes: or_unlimited(limits.mem_max_stream_bytes),
        })?;
        config.check_among(pedantic, |name| {
            self.listings.get(tenant.name(), name).map(|other| &other.definition.config)
        })?;
        tier.map(|_| config)
    }

    pub(super) fn create(
        &self,
        Asker { tenant, origin, .. }: &Asker,
        request: StreamRequest,
    ) -> Result<Decision, Refusal> {
        let config = self.checked(tenant, request)?;
        match self.listings.get(tenant.name(), &config.name) {
            Some(old) if config.same_as(&old.definition.config) => {
                Ok(Decision::Do(Then::Configure(configured(old, false))))
            }
            Some(_) => Err(Code::StreamNameExist.into()),
            None => {
                let mut listing = self.new_listing(tenant, config)?;
                if self.is_clustered() {
                    listing.assignment =
                        self.placer_for(tenant.name()).place_new(&listing.definition.config, *origin)?;
                }
                Ok(put(Box::new(listing), false))
            }
        }
    }

    fn check_room_for(&self, tenant: &Tenant, config: &StreamConfig) -> Result<(), Refusal> {
        self.check_room_for_new(&*tenant.require_terms()?, config)?;
        self.check_overlap(tenant.name(), config)
    }

    /// The definition is in the catalog's entry and the stream's, and in both their checkpoints.
    fn make_room(&self, definition: &Definition) -> Result<(), Refusal> {
        let (len, Context { disk, journal, .. }) = (encode(definition).len(), &*self.context);
        let made = journal.check_room(2 * len).and_then(|()| disk.reserve_state(2 * len as u64));
        let fault =
            disk.fault().or_else(|| made.err().map(|error| Fault::new("take space for the stream", &error)));
        fault.map_or(Ok(()), |fault| Err(disk_refusal(&fault)))
    }

    /// It is on this server alone.
    fn new_listing(&self, tenant: &Tenant, config: StreamConfig) -> Result<Listing, Refusal> {
        self.check_room_for(tenant, &config)?;
        let group =
            self.context.disk.random().map_err(|error| disk_refusal(&Fault::new("choose an id", &error)))?;
        let definition =
            Definition { account: tenant.name().to_owned(), created: crate::now(), revision: 1, config };
        self.make_room(&definition)?;
        let assignment =
            Assignment::founded_by(vec![self.context.cluster.own.founder(definition.config.storage)]);
        Ok(Listing::new(GroupId(group.max(1)), definition, assignment))
    }

    fn check_name_is_free(&self, tenant: &Tenant, name: &str) -> Result<(), Refusal> {
        self.listings
            .get(tenant.name(), name)
            .map_or(Ok(()), |_| Err(Code::StreamNameExistRestoreFailed.into()))
    }

    /// Checks a stream before its backup is uploaded.
    pub(super) fn plan_restore(
        &self,
        Asker { tenant, origin, .. }: &Asker,
        config: StreamConfig,
    ) -> Result<Listing, Refusal> {
        let config = self.checked(tenant, StreamRequest { config, pedantic: false })?;
        self.check_name_is_free(tenant, &config.name)?;
        let listing = self.new_listing(tenant, config)?;
        self.servers_for_restored(&listing, *origin).map(|_| listing)
    }

    fn servers_for_restored(&self, listing: &Listing, origin: Node) -> Result<Vec<Node>, Refusal> {
        let (config, own) = (&listing.definition.config, self.context.cluster.node());
        if !self.is_clustered() {
            return Ok(vec![own]);
        }
        let mut placer = self.placer_for(&listing.definition.account);
        let clusters = placer.clusters_for(config, &[origin]);
        placer.find_within(&clusters, config, |placer, nodes| placer.fill(config, nodes, |_, _| true))
    }

    /// Checks it again, since other streams may have come meanwhile.
    pub(super) fn list_restored(
        &self,
        Asker { tenant, origin, .. }: &Asker,
        mut listing: Box<Listing>,
    ) -> Result<Decision, Refusal> {
        let config = &listing.definition.config;
        let checked =
            self.check_name_is_free(tenant, &config.name).and_then(|()| self.check_room_for(tenant, config));
        let nodes = checked.and_then(|()| self.servers_for_restored(&listing, *origin));
        let nodes = nodes.inspect_err(|_| self.context.order(listing.group, Order::Delete))?;
        log::info!("Completed restore for stream '{}'", listing.label());
        listing.definition.revision += 1;
        listing.assignment.want(nodes);
        let then = Then::Configure(Configure { once_settled: true, ..configured(&listing, false) });
        Ok(Decision::Log(Change::Put(listing), then))
    }

    /// Limits do not count for a stream that exists already: refusing it would not make room.
    pub(super) fn check_no_clash(
        &self,
        Definition { account, config, .. }: &Definition,
    ) -> Result<(), Refusal> {
        if self.listings.get(account, &config.name).is_some() {
            return Err(Refusal::new(Code::StreamNameExist)
                .cause("the cluster has another stream of that name")
                .fix("back the cluster's stream up and delete it, and this one takes its place"));
        }
        self.check_overlap(account, config)
    }

    pub(super) fn update(
        &self,
        Asker { tenant, origin, .. }: &Asker,
        request: StreamRequest,
    ) -> Result<Decision, Refusal> {
        let mut config = self.checked(tenant, request)?;
        let old = self.listing(tenant, &config.name)?;
        config.check_update(&old.definition.config)?;
        self.check_room_for_update(&*tenant.require_terms()?, old, &config)?;
        self.check_overlap(tenant.name(), &config)?;
        let concerns_consumers = config.consumer_limits != old.definition.config.consumer_limits;
        let definition =
            Definition { config, revision: old.definition.revision + 1, ..old.definition.clone() };
        // A small one needs no room of its own, so that a limit can still be lowered on a full disk.
        if encode(&definition).len() > SMALL_DEFINITION {
            self.make_room(&definition)?;
        }
        let listing = Box::new(self.relocated(old, definition, *origin)?);
        if !concerns_consumers {
            return Ok(put(listing, true));
        }
        if let Some(Trouble::Stream { error, .. }) = self.context.troubles.lock().get(&old.group) {
            let refusal = Refusal::new(Code::StreamOffline);
            return Err(refusal
                .cause(format_args!("the stream {error}, so its consumers cannot be checked"))
                .fix("see /healthz, and try again once the stream goes on"));
        }
        Ok(Decision::Vet(listing))
    }

    fn check_overlap(&self, account: &str, config: &StreamConfig) -> Result<(), Refusal> {
        // The index finds the streams, and the rest only the two subjects to name.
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
            .overlapping(account, &config.subjects)
            .into_iter()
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
