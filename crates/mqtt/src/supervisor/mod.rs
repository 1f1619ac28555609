//! Keeps an account's five streams as MQTT needs them: at the start, after each loss, and on a slow timer.

mod api;
mod migration;
mod reconcile;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use gannet_stream::errand::{Epoch, Errand};
use tokio::task::JoinSet;

use crate::fault::Failure;
use crate::session::{self, KEEPER};
use crate::stores::Store;
use crate::tenant::Tenant;
use api::{Stream, look_up};

const LOOK_EVERY: Duration = Duration::from_secs(5);
/// While a stream cannot be made or mended.
const RETRY_EVERY: Duration = Duration::from_secs(1);

struct Supervisor {
    tenant: Arc<Tenant>,
    /// Ends the migration when it is dropped.
    migration: JoinSet<()>,
    migrating: Option<Epoch>,
    has_reconciled: bool,
    /// For each stream, why it was last impossible to update it.
    complaints: [String; Store::ALL.len()],
}

pub(crate) async fn run(tenant: Arc<Tenant>) {
    let mut supervisor = Supervisor {
        tenant: tenant.clone(),
        migration: JoinSet::new(),
        migrating: None,
        has_reconciled: false,
        complaints: Default::default(),
    };
    loop {
        supervisor.pass().await;
        let pause = if tenant.troubles().is_empty() { LOOK_EVERY } else { RETRY_EVERY };
        _ = tokio::time::timeout(pause, tenant.alarm.notified()).await;
    }
}

impl Supervisor {
    async fn pass(&mut self) {
        let tenant = self.tenant.clone();
        // Read before the look-up, so that no gate opens to a stream that is deleted in between.
        let closings = Store::ALL.map(|store| tenant.closings(store));
        let mut streams = look_up(&tenant).await;
        if self.put_streams(&streams).await {
            streams = look_up(&tenant).await;
        }
        let is_closed = |stream: &&Stream| !tenant.is_open_to(stream.store, &stream.handle);
        let conclude = |stream: &Stream, outcome: Result<(), Failure>| match outcome {
            Ok(()) => tenant.open(stream.store, &stream.handle, closings[stream.store as usize]),
            Err(Failure::Missing(..)) => tenant.alarm.notify_one(),
            Err(failure) => complain(&tenant, stream.store, format!("cannot be put in order: {failure}")),
        };
        let [retained, messages, held, releases, sessions] = streams.each_ref().map(Option::as_ref);
        if let Some(retained) = retained {
            let is_new = is_closed(&retained);
            let outcome = self.mind_migration(retained, is_new).await;
            if is_new {
                conclude(retained, outcome);
            }
        } else {
            tenant.is_migrating.send_replace(false);
        }
        if let Some(held) = held.filter(is_closed) {
            conclude(held, Ok(()));
        }
        if let Some(releases) = releases.filter(is_closed) {
            conclude(releases, keep_releases(&tenant, releases).await);
        }
        if let Some((sessions, messages)) =
            sessions.zip(messages).filter(|(a, b)| is_closed(a) || is_closed(b))
        {
            [Store::Sessions, Store::Messages].into_iter().for_each(|store| tenant.hold_back(store));
            let streams = reconcile::Streams { sessions, messages, held, releases };
            let outcome = reconcile::run(&tenant, streams, !self.has_reconciled).await;
            self.has_reconciled |= outcome.is_ok();
            conclude(messages, outcome.clone());
            conclude(sessions, outcome);
        }
    }

    /// Makes the streams that are missing, and sets again what was changed. True if any was asked for.
    async fn put_streams(&mut self, streams: &[Option<Stream>]) -> bool {
        let (tenant, mut wishes) = (&*self.tenant, Vec::new());
        for (store, found) in Store::ALL.into_iter().zip(streams) {
            let subject = format!("{}>", tenant.prefix(store));
            match found {
                None => wishes.push((store, "CREATE", store.new_config(&subject))),
                // The limit would remove all old retained messages but one, so only their migration sets it.
                Some(Stream { config, .. })
                    if store == Store::Retained && config.max_msgs_per_subject != 1 => {}
                Some(Stream { config, .. }) => {
                    let mut settled = config.clone();
                    store.settle(&mut settled, &subject);
                    wishes.extend((settled != *config).then_some((store, "UPDATE", settled)));
                }
            }
        }
        let requests: Vec<_> =
            wishes.iter().map(|(_, operation, config)| api::put_stream(tenant, operation, config)).collect();
        for (outcome, &(store, operation, _)) in join_all(requests).await.into_iter().zip(&wishes) {
            match outcome {
                Ok(()) => {}
                Err(why) if operation == "CREATE" => {
                    complain(tenant, store, format!("is missing, and cannot be made: {why}"))
                }
                Err(why) if why == self.complaints[store as usize] => {}
                Err(why) => {
                    log::warn!(
                        "MQTT stream '{} > {store}' is used as it is, since it cannot be updated: {why}",
                        tenant.name()
                    );
                    self.complaints[store as usize] = why;
                }
            }
        }
        !wishes.is_empty()
    }

    /// Starts the migration of old retained messages, if the stream needs it.
    async fn mind_migration(&mut self, retained: &Stream, is_new: bool) -> Result<(), Failure> {
        while self.migration.try_join_next().is_some() {}
        if self.migrating == Some(retained.handle.epoch()) && !self.migration.is_empty() {
            return Ok(());
        }
        self.migration.shutdown().await;
        let is_needed =
            retained.config.max_msgs_per_subject != 1 || (is_new && migration::has_work(retained).await?);
        self.tenant.is_migrating.send_replace(is_needed);
        if is_needed {
            self.migrating = Some(retained.handle.epoch());
            self.migration.spawn(migration::run(self.tenant.clone(), retained.clone()));
        }
        Ok(())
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
    let consumers = releases.ask(Errand::Survey).await?.consumers.into_iter().map(|(name, _)| name);
    let theirs: Vec<String> = consumers.filter(|name| name.starts_with("$MQTT_PUBREL_")).collect();
    let everything = [format!("{}>", Store::Releases.prefix())];
    releases.ask(|done| session::follow(tenant, KEEPER, &everything, &theirs, done)).await
}
