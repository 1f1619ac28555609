//! What the rest of the server relies on: inboxes, publishers and watches.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gannet_config::{Draft, Options};
use gannet_router::{Account, Batch, Delivery, Inbox, InboxHandle, Message, Publisher, Router};
use gannet_testkit::{RawClient, wait_until};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

struct Fixture {
    router: Arc<Router>,
    account: Arc<Account>,
    address: SocketAddr,
    events: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

/// Writes down what it is handed, and answers requests with its name.
struct Recorder {
    name: &'static str,
    account: Arc<Account>,
    events: Arc<Mutex<Vec<String>>>,
    is_congested: AtomicBool,
}

impl Inbox for Recorder {
    fn accept(&self, batch: Batch, replies: &mut Publisher) {
        assert_eq!(batch.iter().count(), batch.len());
        for (tag, Message { subject, reply, headers, payload }) in batch.iter() {
            let text = [subject, reply, headers, payload].join(&b'|');
            self.events.lock().push(format!("{} {tag} {}", self.name, text.escape_ascii()));
            if !reply.is_empty() {
                replies.publish(&self.account, reply, message(reply, self.name.as_bytes()));
            }
        }
    }

    fn is_congested(&self) -> bool {
        self.is_congested.load(Ordering::Relaxed)
    }

    fn interest_changed(&self, tag: u64) {
        self.events.lock().push(format!("interest {tag}"));
    }
}

fn message<'a>(subject: &'a [u8], payload: &'a [u8]) -> Message<'a> {
    Message { subject, payload, ..Message::default() }
}

impl Fixture {
    fn new() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let router = Router::new(&Options::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(router.clone().serve(listener));
        Self {
            account: router.account("$G").unwrap(),
            router,
            address,
            events: Arc::default(),
            _runtime: runtime,
        }
    }

    fn inbox(&self, name: &'static str) -> (Arc<Recorder>, InboxHandle) {
        let (account, events) = (self.account.clone(), self.events.clone());
        let recorder = Arc::new(Recorder { name, account, events, is_congested: false.into() });
        (recorder.clone(), self.router.register_inbox(recorder))
    }

    fn client(&self, subscriptions: &str) -> RawClient {
        let mut client = RawClient::connect(self.address);
        client.send(subscriptions);
        client.flush();
        client
    }

    fn take_events(&self) -> Vec<String> {
        std::mem::take(&mut self.events.lock())
    }
}

#[test]
fn inboxes_have_their_batches_in_order_of_registration_before_the_pong() {
    let fixture = Fixture::new();
    let ((_, first), (_, second)) = (fixture.inbox("first"), fixture.inbox("second"));
    let _guards =
        (fixture.account.subscribe(b"b.*", &[], &second, 2), fixture.account.subscribe(b"a", &[], &first, 1));
    let mut client = fixture.client("");
    client.send("PUB b.1 1\r\nx\r\nHPUB a 2 3\r\nhhy\r\nPUB b.2 0\r\n\r\nPING\r\n");
    client.expect_line("PONG");
    assert_eq!(fixture.take_events(), ["first 1 a||hh|y", "second 2 b.1|||x", "second 2 b.2|||"]);
}

#[test]
fn an_inbox_is_a_responder_except_for_its_excluded_prefixes_and_until_its_guard_drops() {
    let fixture = Fixture::new();
    let guard = fixture.account.subscribe(b">", &["$JS.", "_INBOX."], &fixture.inbox("all").1, 0);
    let mut client = fixture.client("");
    assert_eq!(client.request("$KV.a", "").text(), "all");
    assert_eq!(client.request("$JS.a", "").status(), Some("503"));
    assert!(!fixture.router.publisher().interest(&fixture.account, b"$JS.a").any());
    drop(guard);
    assert_eq!(client.request("$KV.a", "").status(), Some("503"));
}

#[test]
fn match_caches_do_not_keep_an_inbox_alive() {
    let fixture = Fixture::new();
    let (recorder, handle) = fixture.inbox("gone");
    let guard = fixture.account.subscribe(b"a", &[], &handle, 0);
    let mut publisher = fixture.router.publisher();
    assert_eq!(publisher.publish(&fixture.account, b"a", message(b"a", b"")), Delivery::Sent);
    publisher.flush();
    drop((guard, handle));
    assert_eq!(Arc::strong_count(&recorder), 1);
}

#[test]
fn an_inbox_that_stays_congested_only_delays_its_publishers() {
    let fixture = Fixture::new();
    let (recorder, handle) = fixture.inbox("busy");
    recorder.is_congested.store(true, Ordering::Relaxed);
    let _guard = fixture.account.subscribe(b"a", &[], &handle, 0);
    let mut client = fixture.client("");
    assert_eq!(client.request("a", "1").text(), "busy");
    assert_eq!(client.request("a", "2").text(), "busy");
    assert!(fixture.router.publisher().interest(&fixture.account, b"a").is_congested());
}

#[test]
fn a_watch_hears_of_matching_subscriptions_only() {
    let fixture = Fixture::new();
    let (_, handle) = fixture.inbox("watcher");
    let watches = [(1, "push.a"), (2, "push.ab"), (3, "other.a")]
        .map(|(tag, subject)| fixture.account.watch_interest(subject.as_bytes(), &handle, tag));
    let mut client = fixture.client("SUB push.a 1\r\nSUB push 2\r\n");
    assert_eq!(fixture.take_events(), ["interest 1"]);
    client.send("SUB *.a q 3\r\nUNSUB 3\r\nUNSUB 1 1\r\nPUB push.a 0\r\n\r\n");
    client.flush();
    assert_eq!(fixture.take_events(), [3, 1, 3, 1, 1].map(|tag| format!("interest {tag}")));
    let leaver = fixture.client("SUB push.ab 1\r\n");
    drop(leaver);
    wait_until("both changes", || *fixture.events.lock() == ["interest 2", "interest 2"]);
    fixture.take_events();
    drop(watches);
    fixture.client("SUB > 1\r\n");
    assert_eq!(fixture.take_events(), [""; 0]);
}

#[test]
fn a_delivery_to_a_group_shows_its_own_subject_and_skips_other_groups() {
    let fixture = Fixture::new();
    let mut client = fixture.client("SUB to plain\r\nSUB to mine m\r\nSUB * mine m2\r\nSUB to theirs t\r\n");
    let mut publisher = fixture.router.publisher();
    let interest = publisher.interest(&fixture.account, b"to");
    assert!(interest.by_name(b"") && interest.by_name(b"theirs") && !interest.by_name(b"none"));

    let stored = message(b"stored.subject", b"x");
    assert_eq!(publisher.publish_to_group(&fixture.account, b"to", b"mine", stored), Delivery::Sent);
    assert_eq!(publisher.publish_to_group(&fixture.account, b"a", b"theirs", stored), Delivery::Nobody);
    publisher.flush();
    let received = client.drain();
    assert_eq!(received.iter().map(|message| &message.sid[..1]).collect::<Vec<_>>(), ["p", "m"]);
    assert!(received.iter().all(|message| message.subject == "stored.subject"));
}

#[test]
fn a_publisher_is_told_of_congestion_until_the_receiver_has_caught_up() {
    let fixture = Fixture::new();
    let mut client = fixture.client("SUB to 1\r\n");
    let (mut publisher, over_max_payload) = (fixture.router.publisher(), vec![b'x'; 3 << 20]);
    let mut publish = || publisher.publish(&fixture.account, b"to", message(b"to", &over_max_payload));
    assert_eq!([publish(), publish()], [Delivery::Sent, Delivery::Congested]);
    assert!(publisher.interest(&fixture.account, b"to").is_congested());
    publisher.flush();
    assert!(client.drain().iter().map(|message| &message.payload).eq([&over_max_payload; 2]));
    wait_until("the congestion to end", || !publisher.interest(&fixture.account, b"to").is_congested());
}

#[test]
fn the_pong_after_an_unsub_follows_what_another_thread_had_staged() {
    let fixture = Fixture::new();
    let mut client = fixture.client("SUB to 1\r\n");
    let mut publisher = fixture.router.publisher();
    publisher.publish(&fixture.account, b"to", message(b"to", b"x"));
    client.send("UNSUB 1\r\nPING\r\n");
    wait_until("the UNSUB", || fixture.account.subscription_count() == 0);
    publisher.flush();
    client.expect_bytes("MSG to 1 1\r\nx\r\nPONG\r\n");
}

#[test]
fn cached_matches_follow_every_change_of_the_subscriptions() {
    let fixture = Fixture::new();
    let (_, handle) = fixture.inbox("model");
    let (mut publisher, mut random) = (fixture.router.publisher(), fastrand::Rng::with_seed(1));
    let mut pick = |tokens: &[&str]| {
        let count = random.usize(1..5);
        (0..count).map(|_| tokens[random.usize(..tokens.len())]).collect::<Vec<_>>().join(".")
    };
    let mut live = std::collections::VecDeque::new();
    for tag in 0..300 {
        let filter = pick(&["a", "bbbbbbbbb", "*", "*"]) + if tag % 3 == 0 { ".>" } else { "" };
        live.push_back((tag, fixture.account.subscribe(filter.as_bytes(), &[], &handle, tag), filter));
        if live.len() > 4 {
            live.pop_front();
        }
        let mut expected = Vec::new();
        for _ in 0..50 {
            let subject = pick(&["a", "bbbbbbbbb", "c", "d"]);
            publisher.publish(&fixture.account, subject.as_bytes(), message(subject.as_bytes(), b""));
            let matching = live
                .iter()
                .filter(|(.., filter)| gannet_subject::matches(filter.as_bytes(), subject.as_bytes()));
            expected.extend(matching.map(|(tag, ..)| format!("model {tag} {subject}|||")));
        }
        publisher.flush();
        let mut found = fixture.take_events();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn mappings_follow_a_reload_that_only_renames_the_cluster() {
    let options = |name: &str| {
        let mapping = "a: [{ dest: w, weight: 100, cluster: west }, { dest: e, weight: 100, cluster: east }]";
        let text = format!("cluster {{ name: {name}, port: -1 }}\nmappings {{ {mapping} }}");
        Draft::from_text(&text).unwrap().finish().unwrap()
    };
    let router = Router::new(&options("west"));
    let account = router.account("$G").unwrap();
    assert_eq!(account.map_subject(b"a", &mut Vec::new()), Some(&b"w"[..]));

    router.reload_accounts(&options("east"));
    assert_eq!(account.map_subject(b"a", &mut Vec::new()), Some(&b"e"[..]));
}
