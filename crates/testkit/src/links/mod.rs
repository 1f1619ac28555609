//! Leaf nodes and gateways: sites, the pairings of gannet and nats-server, and cables between them.
//!
//! ```no_run
//! use gannet_testkit::links::{Plan, delivered, pairings, wait_for_link};
//!
//! pairings("target/debug/gannet", |a, b| {
//!     let hub = Plan::new("H", a.server("")).servers(2).hub("").start();
//!     let leaf = Plan::new("L", b.server("")).remote([hub.leaf_url(0)], "").start();
//!     let (mut publisher, mut subscriber) = (leaf[0].client(), hub[1].client());
//!     subscriber.subscribe("greet", "1");
//!     wait_for_link(&mut publisher, &mut subscriber);
//!     publisher.publish("greet", "hi");
//!     assert_eq!(delivered(&mut publisher, &mut subscriber).len(), 1);
//! });
//! ```

mod cable;
mod pairings;
mod sites;

pub use cable::{Cable, Way};
pub use pairings::{Kind, pairings};
pub use sites::{Plan, Site, supercluster};

use crate::{Message, RawClient, wait_for_route, wait_until};

/// Waits until messages pass both ways, and each one's server knows what the other has subscribed to. The
/// two must be in linked accounts, and be allowed `_INBOX.>`.
#[track_caller]
pub fn wait_for_link(one: &mut RawClient, other: &mut RawClient) {
    wait_for_interest(one, other);
    wait_for_interest(other, one);
}

/// Waits until the server of `publisher` knows of all that `subscriber` has subscribed to or given up.
#[track_caller]
pub fn wait_for_interest(publisher: &mut RawClient, subscriber: &mut RawClient) {
    // A new link tells of its interest in any order, so only a second probe is sure to come behind all of it.
    wait_for_route(publisher, subscriber);
    wait_for_route(publisher, subscriber);
}

/// Waits until a request gets "no responders". A subscriber that is still there must not answer.
#[track_caller]
pub fn wait_for_no_interest(publisher: &mut RawClient, subject: &str) {
    let inbox = publisher.new_inbox();
    wait_until("interest to end", || {
        publisher.publish_with(subject, Some(&inbox), &[], "");
        publisher.discard(&inbox) > 0
    });
    publisher.send(format!("UNSUB {inbox}\r\n"));
}

/// All that `subscriber` has got and not taken, once a marker from `publisher` has shown that nothing more
/// is on its way. Markers that a wildcard has caught are left out.
#[track_caller]
pub fn delivered(publisher: &mut RawClient, subscriber: &mut RawClient) -> Vec<Message> {
    wait_for_route(publisher, subscriber);
    let is_marker = |message: &Message| {
        message.subject.starts_with("_INBOX.") && message.payload.is_empty() && message.headers.is_empty()
    };
    subscriber.drain().into_iter().filter(|message| !is_marker(message)).collect()
}
