//! A stream's consumers, for `/jsz`. Only the stream's leader knows their state, so it is asked through the API.

use std::sync::Arc;

use gannet_router::{Batch, Inbox, Message, Publisher, Router};
use serde_json::{Value, json};
use tokio::sync::mpsc;

struct Replies(mpsc::Sender<Value>);

impl Inbox for Replies {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        for (_, reply) in batch.iter() {
            _ = self.0.try_send(serde_json::from_slice(reply.payload).unwrap_or_default());
        }
    }

    fn is_congested(&self) -> bool {
        false
    }

    /// It watches no subject.
    fn interest_changed(&self, _tag: u64) {}
}

/// Their infos, or as many as came before a refusal. The caller bounds the wait.
pub(crate) async fn list(router: &Router, account: &str, stream: &str) -> Vec<Value> {
    let Some(account) = router.account(account) else { return Vec::new() };
    let (sender, mut replies) = mpsc::channel(1);
    let inbox = router.register_inbox(Arc::new(Replies(sender)));
    let (subject, reply) =
        (format!("$JS.API.CONSUMER.LIST.{stream}"), format!("_INBOX.{:032x}", fastrand::u128(..)));
    let _subscription = account.subscribe(reply.as_bytes(), &[], &inbox, 0);
    let mut consumers = Vec::new();
    loop {
        let body = json!({ "offset": consumers.len() }).to_string();
        let (subject, reply, mut relay) = (subject.as_bytes(), reply.as_bytes(), router.relay());
        relay.publish(&account, Message { subject, reply, headers: b"", payload: body.as_bytes() });
        drop(relay.finish());
        let page = replies.recv().await.unwrap_or_default();
        let Some(more) = page["consumers"].as_array().filter(|more| !more.is_empty()) else {
            return consumers;
        };
        consumers.extend_from_slice(more);
        if page["total"].as_u64().is_none_or(|total| consumers.len() as u64 >= total) {
            return consumers;
        }
    }
}
