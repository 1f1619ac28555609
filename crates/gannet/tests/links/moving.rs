//! The steps of docs/moving-sites.md, while a publisher runs.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use gannet_testkit::links::{Kind, Plan, Site, wait_for_link};
use gannet_testkit::{RawClient, wait_until};
use serde_json::{Value, json};

use crate::support::{pairings, plan};

const TWO_MINUTES: u64 = 120_000_000_000;

fn site(domain: &str, kind: &Kind) -> Plan {
    Plan::new(domain, kind.server(&format!("jetstream {{ domain: {domain} }}")).jetstream())
}

#[track_caller]
fn api(client: &mut RawClient, domain: &str, call: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let answer = client.request(&format!("$JS.{domain}.API.{call}"), body).json();
    assert!(answer["error"].is_null(), "{call}: {answer}");
    answer
}

fn last_sequence(client: &mut RawClient, domain: &str) -> Value {
    api(client, domain, "STREAM.INFO.ORDERS", Value::Null)["state"]["last_seq"].take()
}

/// Takes one message and acknowledges it.
fn work(client: &mut RawClient, domain: &str) -> u64 {
    let message = client.request(&format!("$JS.{domain}.API.CONSUMER.MSG.NEXT.ORDERS.billing"), "1");
    assert_eq!(client.request(message.reply.as_ref().unwrap(), "+ACK").status(), None);
    message.text().parse().unwrap()
}

/// Publishes 1, 2, 3... to whichever server it is told to use, and tries again what nobody takes.
struct Publisher {
    server: Mutex<Option<SocketAddr>>,
    acknowledged: AtomicU64,
}

impl Publisher {
    fn run(&self) {
        while let Some(address) = self.server() {
            let mut client = RawClient::connect(address);
            while self.server() == Some(address) {
                let number = self.acknowledged.load(SeqCst) + 1;
                let text = number.to_string();
                // One that is crossing the link when the old stream gives up its subjects gets no answer.
                let answer = client.try_request("orders.new", &[("Nats-Msg-Id", &text)], &text);
                if let Some(answer) = answer.filter(|answer| answer.status() != Some("503")) {
                    assert_eq!(answer.json()["seq"], number, "{answer:?}");
                    self.acknowledged.store(number, SeqCst);
                }
            }
        }
    }

    fn server(&self) -> Option<SocketAddr> {
        *self.server.lock().unwrap()
    }

    fn use_server(&self, server: Option<SocketAddr>) {
        *self.server.lock().unwrap() = server;
    }

    #[track_caller]
    fn expect_progress(&self) {
        let before = self.acknowledged.load(SeqCst);
        wait_until("publishes to be acknowledged", || self.acknowledged.load(SeqCst) > before + 20);
    }
}

/// Ends the publisher also when the test fails.
struct Running<'a>(&'a Publisher);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.use_server(None);
    }
}

fn expect_move(mut old: Site, new: Site) {
    let (mut before, mut after) = (old[0].client(), new[0].client());
    let consumer = |start: u64| {
        let config = json!({"durable_name": "billing", "ack_policy": "explicit",
                            "deliver_policy": "by_start_sequence", "opt_start_seq": start});
        json!({"stream_name": "ORDERS", "config": config})
    };
    api(&mut before, "old", "STREAM.CREATE.ORDERS", json!({"name": "ORDERS", "subjects": ["orders.>"]}));
    api(&mut before, "old", "CONSUMER.CREATE.ORDERS.billing", consumer(1));
    let (publisher, mut worked) =
        (Publisher { server: Mutex::new(Some(old[0].addr())), acknowledged: 0.into() }, Vec::new());
    std::thread::scope(|scope| {
        let _running = Running(&publisher);
        scope.spawn(|| publisher.run());
        publisher.expect_progress();
        worked.extend((0..5).map(|_| work(&mut before, "old")));

        wait_for_link(&mut before, &mut after);
        let mirror = json!({"name": "ORDERS", "external": {"api": "$JS.old.API"}});
        api(
            &mut after,
            "new",
            "STREAM.CREATE.ORDERS",
            json!({"name": "ORDERS", "mirror": mirror, "duplicate_window": TWO_MINUTES}),
        );
        publisher.use_server(Some(new[0].addr()));
        publisher.expect_progress();
        worked.extend((0..5).map(|_| work(&mut after, "old")));

        let floor =
            &api(&mut after, "old", "CONSUMER.INFO.ORDERS.billing", Value::Null)["ack_floor"]["stream_seq"];
        wait_until("the mirror to pass the consumer", || {
            last_sequence(&mut after, "new").as_u64() >= floor.as_u64()
        });
        api(&mut after, "old", "CONSUMER.DELETE.ORDERS.billing", Value::Null);
        api(&mut after, "new", "CONSUMER.CREATE.ORDERS.billing", consumer(floor.as_u64().unwrap() + 1));
        worked.extend((0..5).map(|_| work(&mut after, "new")));

        api(
            &mut after,
            "old",
            "STREAM.UPDATE.ORDERS",
            json!({"name": "ORDERS", "subjects": ["retired.ORDERS"]}),
        );
        wait_until("the mirror to catch up", || {
            last_sequence(&mut after, "new") == last_sequence(&mut after, "old")
        });
        api(&mut after, "new", "STREAM.UPDATE.ORDERS", json!({"name": "ORDERS", "subjects": ["orders.>"]}));
        publisher.expect_progress();

        old[0].stop();
        publisher.expect_progress();
    });
    let total = publisher.acknowledged.into_inner();
    let repeated = after.request_with("orders.new", &[("Nats-Msg-Id", "1")], "1").json();
    assert_eq!((&repeated["seq"], &repeated["duplicate"]), (&json!(1), &json!(true)));
    assert_eq!(last_sequence(&mut after, "new"), total);
    worked.extend((worked.len() as u64..total).map(|_| work(&mut after, "new")));
    assert!(worked.iter().copied().eq(1..=total), "{worked:?}");
}

#[test]
fn a_site_moves_to_its_own_leaf() {
    pairings(|a, b| {
        let old = site("old", a).hub("").start();
        let new = site("new", b).remote([old.leaf_url(0)], "").start();
        expect_move(old, new);
    });
}

#[test]
fn a_leaf_moves_to_another_leaf_of_its_hub() {
    pairings(|a, b| {
        let hub = plan("H", a).hub("").start();
        let [old, new] = [("old", a), ("new", b)]
            .map(|(domain, kind)| site(domain, kind).remote([hub.leaf_url(0)], "").start());
        expect_move(old, new);
    });
}
