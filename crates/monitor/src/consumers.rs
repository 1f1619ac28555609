//! Streams' consumers, for `/jsz`. Only a stream's leader knows their state, so another server asks through the API.

use std::collections::HashMap;
use std::sync::Arc;

use gannet_jetstream::JetStream;
use gannet_router::{Batch, Inbox, Message, Publisher, Router};
use gannet_schema::ConsumerInfo;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

const REQUESTS_AT_ONCE: usize = 32;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Consumer {
    Own(Box<ConsumerInfo>),
    Json(Value),
}

impl Consumer {
    pub fn name(&self) -> &str {
        match self {
            Self::Own(info) => &info.name,
            Self::Json(info) => info["name"].as_str().unwrap_or(""),
        }
    }

    pub fn without_config(self) -> Self {
        let mut info = match self {
            Self::Own(info) => json!(info),
            Self::Json(info) => info,
        };
        info.as_object_mut().map(|fields| fields.remove("config"));
        Self::Json(info)
    }
}

/// By the streams' names. The caller bounds the wait.
pub(crate) async fn of_streams(
    router: &Arc<Router>,
    jetstream: &JetStream,
    account: &str,
    streams: Vec<&str>,
) -> HashMap<String, Vec<Consumer>> {
    let (sender, led) = oneshot::channel();
    jetstream.led_consumers(account.into(), |lists| _ = sender.send(lists));
    let own = |infos: Vec<ConsumerInfo>| {
        Some((
            infos.first()?.stream_name.clone(),
            infos.into_iter().map(|info| Consumer::Own(info.into())).collect(),
        ))
    };
    let mut found: HashMap<_, _> = led.await.unwrap_or_default().into_iter().filter_map(own).collect();
    let mut asking = JoinSet::new();
    for stream in streams {
        if asking.len() == REQUESTS_AT_ONCE {
            found.extend(asking.join_next().await.and_then(Result::ok));
        }
        if !found.contains_key(stream) {
            let (router, account, stream) = (router.clone(), account.to_owned(), stream.to_owned());
            asking.spawn(async move {
                let infos = list(&router, &account, &stream).await;
                (stream, infos.into_iter().map(Consumer::Json).collect())
            });
        }
    }
    found.extend(asking.join_all().await);
    found
}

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
}

/// Their infos, or as many as came before a refusal.
async fn list(router: &Router, account: &str, stream: &str) -> Vec<Value> {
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
