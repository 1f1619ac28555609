//! How other parts of the server reach streams.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use gannet_schema::StreamConfig;
use gannet_store::GroupId;
use gannet_stream::errand::{Epoch, Errand, Loss};
use tokio::sync::oneshot;

use crate::context::Context;
use crate::tenant::Tier;
use crate::{JetStream, catalog, worker};

/// What the names of the streams start with that are the server's own, and get only errands.
pub(crate) const OWN_STREAMS: &str = "$MQTT_";

/// The answer to another server's call.
pub type Reply = Pin<Box<dyn Future<Output = Vec<u8>> + Send>>;

/// The part of the server that sends errands. Neither method may block.
pub trait Insider: Send + Sync {
    /// A request has removed something from one of its streams. The server that leads the stream hears of it
    /// before the request is answered, and the others that are up soon.
    fn handle_loss(&self, account: &str, stream: &str, loss: Loss);
    /// Takes what another server has given to [`JetStream::call_others`].
    fn handle_call(&self, request: &[u8]) -> Option<Reply>;
}

/// One stream. It never comes to stand for a later stream of the same name.
#[derive(Clone)]
pub struct StreamHandle {
    context: Arc<Context>,
    group: GroupId,
    epoch: Epoch,
}

impl StreamHandle {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn is_led_here(&self) -> bool {
        let cluster = &self.context.cluster;
        !cluster.is_clustered() || cluster.leader_of(self.group) == Some(cluster.node())
    }

    /// Queues an errand behind all that were sent before, on whichever server leads. It does not block.
    /// With a `pass`, the errand is run only while the stream holds that claim.
    pub fn send(&self, errand: Errand, pass: Option<u64>) {
        self.context.send_errand(self.group, errand, pass);
    }
}

impl Context {
    pub(crate) fn insider(&self) -> Option<Arc<dyn Insider>> {
        self.insider.get()?.upgrade()
    }
}

impl JetStream {
    /// Whether the account may use JetStream.
    pub fn serves(&self, account: &str) -> bool {
        self.context.tenant(account).is_some()
    }

    /// The account's streams whose names start with `prefix`. There are none once JetStream has stopped.
    pub async fn streams(&self, account: &str, prefix: &'static str) -> Vec<(StreamConfig, StreamHandle)> {
        let (sender, found) = oneshot::channel();
        let (context, account) = (self.context.clone(), account.to_owned());
        let inspect = move |listings: &catalog::Listings| {
            let wanted = listings.starting_with(&account, prefix);
            let handles = wanted.map(|catalog::Listing { group, definition, .. }| {
                let handle =
                    StreamHandle { context: context.clone(), group: *group, epoch: definition.epoch() };
                (definition.config.clone(), handle)
            });
            _ = sender.send(handles.collect());
        };
        self.context.catalog.post(catalog::Mail::Inspect(Box::new(inspect)));
        found.await.unwrap_or_default()
    }

    /// How many servers belong to the cluster, whether or not they are up.
    pub async fn cluster_size(&self) -> usize {
        let (sender, size) = oneshot::channel();
        let context = self.context.clone();
        let inspect = move |listings: &catalog::Listings| {
            let cluster = &context.cluster;
            let near = listings.members().filter(|(_, server)| cluster.name_for(server) == cluster.name());
            _ = sender.send(near.count());
        };
        self.context.catalog.post(catalog::Mail::Inspect(Box::new(inspect)));
        // A server that is joining has yet to get the catalog.
        let cluster = &self.context.cluster;
        let linked = cluster.others().into_iter().filter(|&node| !cluster.is_remote(node)).count();
        size.await.unwrap_or(0).max(1 + linked)
    }

    /// The most bytes by which the account is past one of its limits on storage.
    pub fn overdraft(&self, account: &str) -> u64 {
        let Some(tenant) = self.context.tenant(account) else { return 0 };
        let shares = Tier::ALL.into_iter().map(|tier| tenant.share(tier));
        let quotas = shares.flat_map(|share| [&share.file, &share.memory]);
        quotas.map(|quota| quota.used().saturating_sub(quota.limit())).max().unwrap_or(0)
    }

    /// Ends when the account's streams that this server leads have on disk what they were sent, or have refused it.
    pub fn after_publishes(&self, account: &str) -> impl Future<Output = ()> + use<> {
        let (sender, all_dropped) = oneshot::channel::<()>();
        let waiter = Arc::new(sender);
        if let Some(tenant) = self.context.tenant(account) {
            for worker in &self.context.workers {
                worker.post(worker::Mail::AfterPublishes(tenant.index, waiter.clone()));
            }
        }
        async { _ = all_dropped.await }
    }

    /// Only the first call counts.
    pub fn admit(&self, insider: Weak<dyn Insider>) {
        self.context.insider.get_or_init(|| insider);
    }

    /// Calls the [`Insider`] of each other server that is up. A reply closes if there is none.
    pub fn call_others(&self, request: &[u8]) -> Vec<oneshot::Receiver<Vec<u8>>> {
        let cluster = &self.context.cluster;
        cluster.others().into_iter().map(|node| cluster.call(node, request.into())).collect()
    }

    /// Ends when the other servers know of the subscriptions here, and have had the messages that were sent to
    /// them. With an account, also when its streams there have those on disk or have refused them. It does not
    /// end if a route is lost meanwhile.
    pub fn trail_routes(&self, account: Option<&str>) -> impl Future<Output = ()> + use<> {
        self.context.trail(account)
    }
}
