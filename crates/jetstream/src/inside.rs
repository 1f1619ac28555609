//! How other parts of the server reach streams.

use std::sync::Arc;

use gannet_schema::StreamConfig;
use gannet_store::GroupId;
use gannet_stream::errand::{Epoch, Errand, Loss};
use tokio::sync::oneshot;

use crate::context::Context;
use crate::{JetStream, catalog, worker};

/// Hears of an account, a stream and its loss, on that stream's thread.
pub(crate) type LossWatcher = Box<dyn Fn(&str, &str, Loss) + Send + Sync>;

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

    /// Queues an errand behind all that were sent before. It does not block.
    pub fn send(&self, errand: Errand) {
        self.context.worker_of(self.group).post(worker::Mail::Request(self.group, errand.into()));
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
            let wanted =
                listings.of(&account).filter(|listing| listing.definition.config.name.starts_with(prefix));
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

    /// Has `watcher` told of what requests remove from any stream, before they are answered. It must not
    /// block. Only the first call counts.
    pub fn watch_losses(&self, watcher: impl Fn(&str, &str, Loss) + Send + Sync + 'static) {
        self.context.loss_watcher.get_or_init(|| Box::new(watcher));
    }
}
