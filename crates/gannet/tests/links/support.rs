use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use gannet_testkit::links::{Cable, Kind, Plan, Site, delivered};
use gannet_testkit::{RawClient, Server, wait_until};
use serde_json::json;

/// nats-server wants one wherever leaves and gateways meet.
pub const SYSTEM: &str = "accounts: { SYS: {} }\nsystem_account: SYS";

/// For a cluster of both kinds that has gateways. A nats-server that pools its routes does not find the one to a
/// peer that does not, nats-server or gannet, when it has an answer from a gateway to pass on.
pub const UNPOOLED: &str = "pool_size: -1";

pub const NOTHING: [&str; 0] = [];

#[track_caller]
pub fn pairings(body: impl Fn(&Kind, &Kind) + Sync) {
    gannet_testkit::links::pairings(env!("CARGO_BIN_EXE_gannet"), body);
}

/// For what nats-server does otherwise.
pub fn among_gannets(body: impl Fn(&Kind) + Sync) {
    pairings(|a, b| {
        if a.is_gannet() && b.is_gannet() {
            body(a);
        }
    });
}

/// One server, whose clients need no credentials.
pub fn plan(name: &str, kind: &Kind) -> Plan {
    Plan::new(name, kind.server(SYSTEM))
}

/// A cluster with a server of each kind given.
pub fn cluster(name: &str, kinds: &[&Kind]) -> Plan {
    plan(name, kinds[0]).servers(kinds.len()).each(|index, _| kinds[index].server(SYSTEM))
}

/// One server that is a leaf of one server of `hub`.
#[track_caller]
pub fn leaf(name: &str, kind: &Kind, hub: &Site, index: usize) -> Site {
    plan(name, kind).remote([hub.leaf_url(index)], "").start()
}

/// A cable to the one server's gateway port, which that advertises in place of its own.
pub fn behind_cable(plan: Plan) -> (Plan, Cable) {
    let cable = Cable::to(plan.gateway_addr(0));
    (plan.gateway(&format!("advertise: '{}'", cable.addr())), cable)
}

/// Logs in as a user whose password is its name.
#[track_caller]
pub fn login(server: &Server, user: &str) -> RawClient {
    RawClient::connect_with(server.addr(), json!({"user": user, "pass": user}))
}

/// The URL for a remote that logs in like [`login`].
pub fn url_as(user: &str, addr: SocketAddr) -> [String; 1] {
    [format!("nats://{user}:{user}@{addr}")]
}

/// Waits until every client's server knows of all the others' subscriptions, and every client has been sent
/// what the others have published.
#[track_caller]
pub fn settle<'a>(clients: impl IntoIterator<Item = &'a mut RawClient>) {
    let mut clients: Vec<_> = clients.into_iter().collect();
    let count = clients.len();
    // A new link tells of its interest in any order, so only a second probe is sure to come behind all of it.
    for _ in 0..2 {
        let probe = unique("_INBOX.probe");
        for (to, client) in clients.iter_mut().enumerate() {
            client.subscribe(&format!("{probe}.{to}.*"), &probe);
        }
        let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
        let mut awaited: BTreeMap<_, _> =
            pairs.map(|(from, to)| (format!("{probe}.{to}.{from}"), from)).collect();
        wait_until("messages to pass between all clients", || {
            awaited.iter().for_each(|(subject, from)| clients[*from].publish(subject, ""));
            for message in clients.iter_mut().flat_map(|client| client.drain_on(&probe)) {
                awaited.remove(&message.subject);
            }
            awaited.is_empty()
        });
        for client in &mut clients {
            client.send(format!("UNSUB {probe}\r\n"));
            client.discard(&probe);
        }
    }
}

/// A subject that nothing has left interest in.
pub fn unique(start: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{start}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// All that has come from `publisher`, as `sid subject payload`, sorted.
#[track_caller]
pub fn seen(publisher: &mut RawClient, subscriber: &mut RawClient) -> Vec<String> {
    let messages = delivered(publisher, subscriber);
    let lines = messages.iter().map(|each| format!("{} {} {}", each.sid, each.subject, each.text()));
    let mut lines: Vec<String> = lines.map(|line| line.trim_end().into()).collect();
    lines.sort();
    lines
}

/// Publishes `count` messages, asserts that `members` get each exactly once between them, and gives how many
/// each has got.
#[track_caller]
pub fn shares<const N: usize>(
    publisher: &mut RawClient,
    subject: &str,
    count: usize,
    mut members: [&mut RawClient; N],
) -> [usize; N] {
    (0..count).for_each(|number| publisher.publish(subject, number.to_string()));
    let got = members.each_mut().map(|member| delivered(publisher, member));
    let mut numbers: Vec<usize> = got.iter().flatten().map(|each| each.text().parse().unwrap()).collect();
    numbers.sort();
    let shares = got.map(|messages| messages.len());
    assert!(numbers.into_iter().eq(0..count), "{count} messages were not delivered once each: {shares:?}");
    shares
}

/// Has `responder` answer one request of `requester`, and gives the subject on which that came.
#[track_caller]
pub fn answered(requester: &mut RawClient, subject: &str, responder: &mut RawClient) -> String {
    let inbox = requester.new_inbox();
    requester.publish_with(subject, Some(&inbox), &[], "question");
    let request = responder.next_message();
    assert_eq!(request.text(), "question");
    responder.publish(request.reply.as_ref().expect("a reply subject"), "answer");
    assert_eq!(requester.next_message_on(&inbox).text(), "answer");
    requester.send(format!("UNSUB {inbox}\r\n"));
    request.subject
}
