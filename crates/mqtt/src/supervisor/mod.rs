//! Keeps an account's five streams as MQTT needs them: at the start, after each loss, and on a slow timer.
//!
//! In a cluster every server has a supervisor. Each makes the streams that are missing, all with the same
//! configuration, and `restore`s what its gates wait for. The rest is for one of them, the `steward`.

mod api;
mod borrowed;
mod migration;
mod reconcile;
mod restore;
mod steward;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use gannet_stream::errand::{Epoch, Errand};
use tokio::task::JoinSet;

use crate::fault::Failure;
use crate::neighbours;
use crate::session::{self, KEEPER};
use crate::stores::Store;
use crate::tenant::Tenant;
use api::{Stream, Unput, look_up};
use steward::Steward;

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// While a stream cannot be made or mended, and always in a cluster.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// While a gate waits for its stream to have a leader, or a new tenure for the connections of the last to end.
const WAIT_EVERY: Duration = Duration::from_millis(50);
/// Without `stream_replicas`, a larger cluster has no more.
const DEFAULT_REPLICAS: usize = 3;

type Found = [Option<Stream>; Store::ALL.len()];

struct Supervisor {
    tenant: Arc<Tenant>,
    /// Ends the migration when it is dropped.
    migration: JoinSet<()>,
    migrating: Option<Epoch>,
    has_reconciled: bool,
    /// For each stream, why it was last impossible to update it.
    complaints: [String; Store::ALL.len()],
    /// For each stream, which of its name holds which of this server's tenures.
    claimed: [Option<(Epoch, Option<u64>)>; Store::ALL.len()],
    steward: Steward,
    /// The next pass is due after [`WAIT_EVERY`].
    is_waiting: bool,
}

pub(crate) async fn run(tenant: Arc<Tenant>) {
    let mut supervisor = Supervisor {
        tenant: tenant.clone(),
        migration: JoinSet::new(),
        migrating: None,
        has_reconciled: false,
        complaints: Default::default(),
        claimed: Default::default(),
        steward: Steward::default(),
        is_waiting: false,
    };
    let _lookout = tenant.hub.is_none().then(|| neighbours::watch(&tenant));
    loop {
        supervisor.pass().await;
        let pause = match () {
            () if std::mem::take(&mut supervisor.is_waiting) => WAIT_EVERY,
            () if tenant.hub.is_some() => LOOK_EVERY,
            () if tenant.is_clustered() || !tenant.troubles().is_empty() => RETRY_EVERY,
            () => LOOK_EVERY,
        };
        _ = tokio::time::timeout(pause, tenant.alarm.notified()).await;
    }
}

impl Supervisor {
    async fn pass(&mut self) {
        let tenant = self.tenant.clone();
        if let Some(tenure) = tenant.tenure.as_ref().filter(|tenure| tenure.get().is_none()) {
            // Their errands would pass under the new one.
            self.is_waiting = tenant.seats.is_any_in_use();
            if self.is_waiting {
                return;
            }
            self.migration.shutdown().await;
            self.steward = Steward::default();
            tenure.renew();
        }
        // Read before the look-up, so that no gate opens to a stream that is deleted in between.
        let closings = Store::ALL.map(|store| tenant.closings(store));
        if let Some(hub) = &tenant.hub {
            return self.pass_at_a_leaf(hub, closings).await;
        }
        let mut streams = self.put_streams(look_up(&tenant).await).await;
        neighbours::count(&tenant);
        match tenant.is_clustered() {
            true => self.claim(&mut streams).await,
            false if streams[Store::Retained as usize].is_none() => {
                _ = tenant.is_migrating.send_replace(false)
            }
            false => {}
        }
        self.mend(&streams, closings).await;
        recount_claims(&tenant, &streams).await;
        if tenant.is_clustered()
            && let Err(Failure::Deposed) = self.mind_cluster(&streams).await
        {
            tenant.end_tenure(streams.iter().flatten().find_map(|stream| stream.pass));
        }
    }

    fn is_closed(&self, stream: &Stream) -> bool {
        !self.tenant.is_open_to(stream.store, &stream.handle)
    }

    /// Has each stream whose gate is closed hold the server's tenure, and leaves out those that do not.
    async fn claim(&mut self, streams: &mut Found) {
        let closed: Vec<_> =
            streams.iter().flatten().filter(|stream| self.is_closed(stream)).cloned().collect();
        let state = |stream: &Stream| Some((stream.handle.epoch(), stream.pass));
        let claims =
            closed.iter().map(|stream| stream.claim(self.claimed[stream.store as usize] == state(stream)));
        for (outcome, stream) in join_all(claims).await.into_iter().zip(&closed) {
            match outcome {
                Ok(()) => self.claimed[stream.store as usize] = state(stream),
                Err(failure) => {
                    self.fail(stream, failure);
                    streams[stream.store as usize] = None;
                }
            }
        }
    }

    /// Opens the gates that are closed, once their streams are in order.
    async fn mend(&mut self, streams: &Found, closings: [u64; Store::ALL.len()]) {
        let tenant = self.tenant.clone();
        let conclude = |own: &mut Self, stream: &Stream, outcome: Result<(), Failure>| match outcome {
            Ok(()) => tenant.open(stream.store, &stream.handle, closings[stream.store as usize]),
            Err(failure) => own.fail(stream, failure),
        };
        let [retained, messages, held, releases, sessions] = streams.each_ref().map(Option::as_ref);
        if let Some(retained) = retained {
            let is_new = self.is_closed(retained);
            let outcome = self.mind_migration(retained, is_new).await;
            if is_new {
                conclude(self, retained, outcome);
            }
        }
        if let Some(held) = held.filter(|held| self.is_closed(held)) {
            conclude(self, held, Ok(()));
        }
        if let Some(releases) = releases.filter(|releases| self.is_closed(releases)) {
            conclude(self, releases, keep_releases(&tenant, releases).await);
        }
        if let Some((sessions, messages)) =
            sessions.zip(messages).filter(|(a, b)| self.is_closed(a) || self.is_closed(b))
        {
            [Store::Sessions, Store::Messages].into_iter().for_each(|store| tenant.hold_back(store));
            let streams = reconcile::Streams { sessions, messages, held, releases };
            let outcome = match tenant.is_clustered() {
                true => restore::run(&tenant, sessions, messages).await,
                false => reconcile::run(&tenant, streams, !self.has_reconciled).await,
            };
            self.has_reconciled |= outcome.is_ok();
            conclude(self, messages, outcome.clone());
            conclude(self, sessions, outcome);
        }
    }

    fn fail(&mut self, stream: &Stream, failure: Failure) {
        match failure {
            Failure::Missing(..) => self.tenant.alarm.notify_one(),
            Failure::Leaderless(_) => {
                self.tenant.report_leaderless(stream.store);
                self.is_waiting = true;
            }
            Failure::Deposed => self.tenant.end_tenure(stream.pass),
            failure => complain(&self.tenant, stream.store, format!("cannot be put in order: {failure}")),
        }
    }

    async fn mind_cluster(&mut self, streams: &Found) -> Result<(), Failure> {
        let was_in_office = self.steward.is_in_office;
        self.steward.call_the_roll(&self.tenant, streams[Store::Sessions as usize].as_ref()).await?;
        self.is_waiting |= self.steward.is_in_office && !was_in_office;
        let open: Vec<_> =
            streams.iter().flatten().filter(|stream| !self.is_closed(stream)).cloned().collect();
        match open.try_into() {
            Ok(all) => self.steward.act(&self.tenant, all).await,
            Err(_) => Ok(()),
        }
    }

    fn is_steward(&self) -> bool {
        !self.tenant.is_clustered() || self.steward.is_in_office
    }

    /// How many replicas each stream should have at least.
    async fn replicas(&self) -> usize {
        let broker = &self.tenant.broker;
        match (broker.current().stream_replicas, broker.jetstream.upgrade()) {
            (Some(count), _) => count.into(),
            (None, Some(jetstream)) if self.tenant.is_clustered() => {
                jetstream.cluster_size().await.min(DEFAULT_REPLICAS)
            }
            (None, _) => 1,
        }
    }

    /// Makes the streams that are missing, and sets again what was changed. Gives them as they are then.
    async fn put_streams(&mut self, streams: Found) -> Found {
        let (tenant, replicas, mut wishes) = (&*self.tenant, self.replicas().await, Vec::new());
        for (store, found) in Store::ALL.into_iter().zip(&streams) {
            let subject = format!("{}>", tenant.prefix(store));
            match found {
                None => wishes.push((store, "CREATE", store.new_config(&subject, replicas))),
                Some(_) if !self.is_steward() => {}
                // The limit would remove all old retained messages but one, so only their migration sets it.
                Some(Stream { config, .. })
                    if store == Store::Retained && config.max_msgs_per_subject != 1 => {}
                Some(Stream { config, .. }) => {
                    let mut settled = config.clone();
                    store.settle(&mut settled, &subject);
                    // Never fewer, or servers with different settings would undo each other's work.
                    if settled == *config {
                        settled.num_replicas = settled.num_replicas.max(replicas as _);
                    }
                    wishes.extend((settled != *config).then_some((store, "UPDATE", settled)));
                }
            }
        }
        if wishes.is_empty() {
            return streams;
        }
        let requests: Vec<_> =
            wishes.iter().map(|(_, operation, config)| api::put_stream(tenant, operation, config)).collect();
        let (outcomes, streams) = (join_all(requests).await, look_up(tenant).await);
        for (outcome, &(store, operation, _)) in outcomes.into_iter().zip(&wishes) {
            match outcome {
                Ok(()) => self.is_waiting |= tenant.is_clustered() && streams[store as usize].is_none(),
                // Another server has been quicker.
                Err(_) if operation == "CREATE" && streams[store as usize].is_some() => {}
                Err(Unput { is_undecided: true, .. }) if operation == "CREATE" => {
                    tenant.report_leaderless(store)
                }
                Err(Unput { is_undecided: true, .. }) => {}
                Err(Unput { why, .. }) if operation == "CREATE" => {
                    complain(tenant, store, format!("is missing, and cannot be made: {why}"))
                }
                Err(Unput { why, .. }) if why == self.complaints[store as usize] => {}
                Err(Unput { why, .. }) => {
                    log::warn!(
                        "MQTT stream '{} > {store}' is used as it is, since it cannot be updated: {why}",
                        tenant.name()
                    );
                    self.complaints[store as usize] = why;
                }
            }
        }
        streams
    }

    /// Starts the migration of old retained messages, if the stream needs it and this server is the steward.
    async fn mind_migration(&mut self, retained: &Stream, is_new: bool) -> Result<(), Failure> {
        while self.migration.try_join_next().is_some() {}
        let (is_steward, tenant) = (self.is_steward(), &self.tenant);
        if is_steward && self.migrating == Some(retained.handle.epoch()) && !self.migration.is_empty() {
            return Ok(());
        }
        self.migration.shutdown().await;
        let is_unlimited = retained.config.max_msgs_per_subject != 1;
        let may_have_work = is_new || is_unlimited || *tenant.is_migrating.borrow();
        let is_needed = (is_unlimited && (is_steward || self.steward.sees_migration))
            || (may_have_work && migration::has_work(retained).await?);
        tenant.is_migrating.send_replace(is_needed);
        tenant.runs_migration.store(is_needed && is_steward, Relaxed);
        if is_needed && is_steward {
            self.migrating = Some(retained.handle.epoch());
            self.migration.spawn(migration::run(tenant.clone(), retained.clone()));
        }
        Ok(())
    }
}

async fn recount_claims(tenant: &Tenant, streams: &Found) {
    let Some(lender) = &tenant.lender else { return };
    for stream in streams.iter().flatten() {
        let count = async { Some(stream.ask(Errand::Survey).await.ok()?.claims.len()) };
        lender.claims.recount(stream.store, count).await;
    }
}

fn complain(tenant: &Tenant, store: Store, trouble: String) {
    let line = format!("MQTT stream '{} > {store}' {trouble}", tenant.name());
    if tenant.report(store, trouble) {
        log::error!("{line}");
    }
}

/// nats-server has a consumer for each session's PUBRELs. One that keeps them all takes over from those.
async fn keep_releases(tenant: &Tenant, releases: &Stream) -> Result<(), Failure> {
    let consumers = releases.ask(Errand::Survey).await?.consumers.into_iter().map(|each| each.name);
    let theirs: Vec<String> = consumers.filter(|name| name.starts_with("$MQTT_PUBREL_")).collect();
    let everything = [format!("{}>", Store::Releases.prefix())];
    releases.ask(|done| session::follow(tenant, KEEPER, &everything, &theirs, done)).await?;
    match tenant.is_clustered() {
        // This stream may come later than the sessions', and each PUBREL needs its subject before it is read.
        true => reconcile::tidy_releases(releases, |_, _| true).await,
        false => Ok(()),
    }
}
