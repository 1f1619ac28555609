//! Other domains that have MQTT streams of their own in the same account, across leaf connections.
//!
//! Their sessions get a message above QoS 0 only from their own streams. So, as with nats-server, what is stored
//! here is also published on the streams' subjects, with a header that has this domain's stream pass it over.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_router::{Batch, Inbox, InterestWatch, Message, Publisher};
use gannet_stream::errand::{Edit, Edited, Edits, KEPT_IN};

use crate::headers::Block;
use crate::packet::Qos;
use crate::retained;
use crate::stores::Store;
use crate::tenant::Tenant;

/// Streams for MQTT's messages listen on the first, and whoever only listens to everything on both.
const PROBES: [&[u8]; 2] = [b"$MQTT.msgs.probe", b"$MQTT.none.probe"];

/// Has the supervisor woken whenever a neighbour may have come or gone, as long as the result is kept.
pub(crate) fn watch(tenant: &Arc<Tenant>) -> (InterestWatch, gannet_router::InboxHandle) {
    let inbox = tenant.broker.router.register_inbox(Arc::new(Lookout(tenant.clone())));
    (tenant.account.watch_interest(PROBES[0], &inbox, 0), inbox)
}

pub(crate) fn count(tenant: &Tenant) {
    let mut publisher = tenant.broker.router.publisher();
    let [streams, watchers] = PROBES.map(|subject| publisher.interest(&tenant.account, subject).count());
    tenant.has_neighbours.store(streams > watchers + 1, Relaxed);
}

struct Lookout(Arc<Tenant>);

impl Inbox for Lookout {
    /// It subscribes to nothing.
    fn accept(&self, _: Batch, _: &mut Publisher) {}

    fn is_congested(&self) -> bool {
        false
    }

    fn interest_changed(&self, _tag: u64) {
        self.0.alarm.notify_one();
    }
}

/// Publishes the queued and retained messages that these edits have stored.
pub(crate) fn pass_on(tenant: &Tenant, store: Store, edits: &Edits, edited: &Edited) {
    if !tenant.has_neighbours.load(Relaxed) || !matches!(store, Store::Messages | Store::Retained) {
        return;
    }
    let (mut relay, mut headers) = (tenant.broker.router.relay(), Vec::new());
    for ((edit, stored), _) in edits.iter().zip(&edited.outcomes).filter(|(_, outcome)| outcome.is_ok()) {
        match edit {
            Edit::Clear => {
                let topic = Message { subject: &stored.subject[store.prefix().len()..], ..stored };
                retained::start_headers(&mut headers, topic, Qos::AtMostOnce).finish();
            }
            _ if stored.headers.is_empty() => Block::new(&mut headers).finish(),
            _ => stored.headers.clone_into(&mut headers),
        }
        // As the first of its name, since only that counts.
        let rest = headers.split_off(headers.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        _ = write!(headers, "{KEPT_IN}:{}\r\n", edited.epoch.token(0));
        headers.extend(rest);
        if headers.len() + stored.payload.len() <= tenant.broker.server.max_payload {
            relay.publish(&tenant.account, Message { headers: &headers, ..stored });
        }
    }
    drop(relay.finish());
}
