//! The supervisor of a leaf whose streams are in a hub. The hub makes and mends them, so it only sees to its own
//! tenure and its own sessions.

use std::sync::Arc;

use gannet_schema::StreamConfig;
use gannet_stream::errand::{Errand, Selection};

use super::api::Stream;
use super::{Found, Supervisor, restore};
use crate::fault::Failure;
use crate::hub::Borrower;
use crate::stores::Store;
use crate::tenant::Way;

impl Supervisor {
    pub(super) async fn pass_at_a_leaf(&mut self, hub: &Arc<Borrower>, closings: [u64; Store::ALL.len()]) {
        let (tenant, pass) = (self.tenant.clone(), self.tenant.pass().ok().flatten());
        let Some(epochs) = pass.and_then(|tenure| hub.report_in(tenure)) else { return };
        let mut streams: Found = Store::ALL.map(|store| {
            let handle = Way::Hub(hub.clone(), store, epochs[store as usize]?);
            Some(Stream { store, config: StreamConfig::default(), handle, pass })
        });
        self.claim(&mut streams).await;
        let [retained, messages, held, releases, sessions] = streams.each_ref().map(Option::as_ref);
        let open =
            |stream: &Stream| tenant.open(stream.store, &stream.handle, closings[stream.store as usize]);
        [retained, held, releases]
            .into_iter()
            .flatten()
            .filter(|stream| self.is_closed(stream))
            .for_each(open);
        let Some((sessions, messages)) = sessions.zip(messages) else { return };
        if self.is_closed(sessions) || self.is_closed(messages) {
            [Store::Sessions, Store::Messages].into_iter().for_each(|store| tenant.hold_back(store));
            match restore::run(&tenant, sessions, messages).await {
                Ok(()) => [messages, sessions].into_iter().for_each(open),
                Err(failure) => self.fail(sessions, failure),
            }
        } else if let Err(Failure::Deposed) =
            // Clients that need no stream would not find that out.
            sessions.ask(|done| Errand::Scan(Selection::These(Vec::new()), done)).await
        {
            tenant.end_tenure(pass);
        }
    }
}
