//! Accounts stay apart on links, and imports and mappings work across them.

use gannet_testkit::links::{Kind, Plan, Site, supercluster};
use gannet_testkit::{Builder, RawClient, Server, wait_until};

use crate::support::{NOTHING, answered, login, pairings, seen, settle, shares, url_as};

/// The accounts A and B with more keys, and their users `a` and `b`.
pub fn accounts(of_a: &str, of_b: &str) -> String {
    format!(
        "accounts {{ SYS: {{}}
           A: {{ users: [{{ user: a, password: a }}]\n{of_a}\n}}
           B: {{ users: [{{ user: b, password: b }}]\n{of_b}\n}}
         }}
         system_account: SYS"
    )
}

fn hub(kind: &Kind, config: &str) -> Site {
    Plan::new("H", kind.server(config)).hub("").start()
}

/// A leaf that links these users' accounts to those of the same name.
fn leaf(name: &str, kind: &Kind, config: &str, hub: &Site, users: &[&str]) -> Site {
    let link = |plan: Plan, user: &&str| {
        plan.remote(url_as(user, hub.plan.leaf_addr(0)), &format!("account: {}", user.to_uppercase()))
    };
    users.iter().fold(Plan::new(name, kind.server(config)), link).start()
}

/// Flushes the clients, and waits until their subscriptions have spread: in each account to the servers given.
#[track_caller]
fn spread(clients: [&mut RawClient; 2], of_a: &[&Server], of_b: &[&Server]) {
    clients.into_iter().for_each(RawClient::flush);
    // Interest that an import derives from one account's goes on in the other.
    for (user, servers) in [("b", of_b), ("a", of_a), ("b", of_b)] {
        settle(&mut servers.iter().map(|server| login(server, user)).collect::<Vec<_>>());
    }
}

/// What has come, without markers, as `sid subject payload`.
fn taken(client: &mut RawClient) -> Vec<String> {
    let line = |each: gannet_testkit::Message| format!("{} {} {}", each.sid, each.subject, each.text());
    let mut lines: Vec<_> = client.drain().into_iter().map(line).collect();
    lines.sort();
    lines
}

fn expect_apart(one: &Server, other: &Server) {
    for (from, to) in [(one, other), (other, one)] {
        let mut pairs = ["a", "b"].map(|user| (user, login(from, user), login(to, user)));
        pairs[0].2.subscribe("only.a", "2");
        for (_, publisher, subscriber) in &mut pairs {
            subscriber.send("SUB both 1\r\nSUB both q q\r\n");
            settle([publisher, subscriber]);
        }
        pairs.iter_mut().for_each(|(user, publisher, _)| publisher.publish("both", user));
        assert_eq!(pairs[1].1.request("only.a", "").status(), Some("503"));
        for (user, publisher, subscriber) in &mut pairs {
            assert_eq!(seen(publisher, subscriber), [format!("1 both {user}"), format!("q both {user}")]);
            subscriber.send("UNSUB 1\r\nUNSUB 2\r\nUNSUB q\r\n");
            settle([publisher, subscriber]);
        }
    }
}

#[test]
fn two_accounts_stay_apart_on_two_leaf_links() {
    pairings(|a, b| {
        let hub = hub(a, &accounts("", ""));
        let leaf = leaf("L", b, &accounts("", ""), &hub, &["a", "b"]);
        expect_apart(&hub[0], &leaf[0]);
    });
}

#[test]
fn two_accounts_stay_apart_on_a_gateway() {
    pairings(|a, b| {
        let [east, west] = supercluster(
            [("E", a), ("W", b)].map(|(name, kind)| Plan::new(name, kind.server(&accounts("", "")))),
        );
        expect_apart(&east[0], &west[0]);
    });
}

#[test]
fn a_leaf_link_joins_the_two_accounts_it_names_and_no_others() {
    pairings(|a, b| {
        let hub = hub(a, &accounts("", ""));
        let leaf = Plan::new("L", b.server(&accounts("", "")));
        let leaf = leaf.remote(url_as("a", hub.plan.leaf_addr(0)), "account: B").start();
        let mut linked = [login(&hub[0], "a"), login(&leaf[0], "b")];
        let mut others = [login(&hub[0], "b"), login(&leaf[0], "a")];
        for client in linked.iter_mut().chain(&mut others) {
            client.subscribe("news", "1");
            client.flush();
        }
        settle(&mut linked);
        linked.iter_mut().for_each(|client| client.publish("news", "linked"));
        for client in &mut others {
            client.publish("news", "own");
            client.flush();
        }
        settle(&mut linked);
        assert_eq!(linked.each_mut().map(taken), [["1 news linked"; 2]; 2]);
        assert_eq!(others.each_mut().map(taken), [["1 news own"]; 2]);
    });
}

const EXPORTS: &str = "exports: [{ stream: 'news.>' }, { service: 'help.*' }]";
const IMPORTS: &str = "imports: [
    { stream: { account: A, subject: 'news.>' }, prefix: from }
    { service: { account: A, subject: 'help.*' }, to: 'ask.*' }
]";

/// A's client is on the first of `of_a`, B's on the first of `of_b`, and the import is on a server in both.
#[track_caller]
fn expect_sharing(of_a: &[&Server], of_b: &[&Server]) {
    let (mut exporter, mut importer) = (login(of_a[0], "a"), login(of_b[0], "b"));
    let sync = |exporter: &mut _, importer: &mut _| spread([exporter, importer], of_a, of_b);
    exporter.subscribe("help.*", "1");
    importer.send("SUB from.news.* 1\r\nSUB from.secret 2\r\nSUB secret 3\r\nSUB news.* 4\r\n");
    sync(&mut exporter, &mut importer);
    exporter.publish("news.today", "sun");
    exporter.publish("secret", "x");
    sync(&mut exporter, &mut importer);
    assert_eq!(taken(&mut importer), ["1 from.news.today sun"]);

    assert_eq!(answered(&mut importer, "ask.me", &mut exporter), "help.me");
    sync(&mut exporter, &mut importer);
    assert_eq!([taken(&mut exporter), taken(&mut importer)], [NOTHING; 2]);

    exporter.send("UNSUB 1\r\nSUB help.* q 2\r\nSUB help.* q 3\r\n");
    importer.send("UNSUB 1\r\nSUB from.news.* q q\r\n");
    sync(&mut exporter, &mut importer);
    exporter.publish("news.today", "rain");
    sync(&mut exporter, &mut importer);
    assert_eq!(taken(&mut importer), ["q from.news.today rain"]);
    assert_eq!(answered(&mut importer, "ask.me", &mut exporter), "help.me");

    exporter.send("UNSUB 2\r\nUNSUB 3\r\n");
    importer.send("UNSUB q\r\n");
    sync(&mut exporter, &mut importer);
    assert_eq!([taken(&mut exporter), taken(&mut importer)], [NOTHING; 2]);
}

#[test]
fn a_hubs_imports_serve_its_leaves() {
    pairings(|a, b| {
        let hub = hub(a, &accounts(EXPORTS, IMPORTS));
        let one = leaf("L", b, &accounts("", ""), &hub, &["a"]);
        let other = leaf("M", b, &accounts("", ""), &hub, &["b"]);
        expect_sharing(&[&one[0], &hub[0]], &[&hub[0]]);
        expect_sharing(&[&hub[0]], &[&other[0], &hub[0]]);
        expect_sharing(&[&one[0], &hub[0]], &[&other[0], &hub[0]]);
    });
}

#[test]
fn a_hubs_imports_serve_one_leaf_that_has_both_accounts() {
    pairings(|a, b| {
        let hub = hub(a, &accounts(EXPORTS, IMPORTS));
        let leaf = leaf("L", b, &accounts("", ""), &hub, &["a", "b"]);
        expect_sharing(&[&leaf[0], &hub[0]], &[&leaf[0], &hub[0]]);
    });
}

#[test]
fn a_leafs_imports_serve_its_hub() {
    pairings(|a, b| {
        let hub = hub(a, &accounts("", ""));
        let exporting = leaf("L", b, &accounts(EXPORTS, IMPORTS), &hub, &["b"]);
        expect_sharing(&[&exporting[0]], &[&hub[0], &exporting[0]]);
        drop(exporting);
        let importing = leaf("M", b, &accounts(EXPORTS, IMPORTS), &hub, &["a"]);
        expect_sharing(&[&hub[0], &importing[0]], &[&importing[0]]);
    });
}

/// Each side's import makes a copy of its own, in nats-server too. Neither copy is imported again.
#[test]
fn the_same_import_on_both_sides_delivers_twice_and_no_more() {
    pairings(|a, b| {
        let hub = hub(a, &accounts(EXPORTS, IMPORTS));
        let leaf = leaf("L", b, &accounts(EXPORTS, IMPORTS), &hub, &["a", "b"]);
        let both = [&hub[0], &leaf[0]];
        for (from, to) in [(&hub[0], &leaf[0]), (&leaf[0], &hub[0])] {
            let (mut exporter, mut importer) = (login(from, "a"), login(to, "b"));
            exporter.subscribe("help.*", "1");
            importer.subscribe("from.news.*", "1");
            spread([&mut exporter, &mut importer], &both, &both);
            exporter.publish("news.today", "sun");
            importer.publish_with("ask.me", Some("back"), &[], "how");
            spread([&mut exporter, &mut importer], &both, &both);
            assert_eq!(taken(&mut importer), ["1 from.news.today sun"; 2]);
            assert_eq!(taken(&mut exporter), ["1 help.me how"; 2]);
            [&mut exporter, &mut importer].into_iter().for_each(|client| client.send("UNSUB 1\r\n"));
            spread([&mut exporter, &mut importer], &both, &both);
        }
    });
}

#[test]
fn imports_cross_routes_and_gateways_to_leaves() {
    pairings(|a, b| {
        let site = |name, kind: &Kind| Plan::new(name, kind.server(&accounts(EXPORTS, IMPORTS))).hub("");
        let [east, west] = supercluster([site("E", a).servers(2), site("W", b)]);
        let one = leaf("L", b, &accounts("", ""), &east, &["a"]);
        let other = leaf("M", a, &accounts("", ""), &west, &["b"]);
        let (e0, e1, w0) = (&east[0], &east[1], &west[0]);
        expect_sharing(&[e0, e1, w0], &[w0, e0, e1]);
        expect_sharing(&[w0, e0, e1], &[e1, e0, w0]);
        expect_sharing(&[&one[0], e0, e1, w0], &[e1, e0, w0]);
        expect_sharing(&[&one[0], e0, e1, w0], &[&other[0], e0, e1, w0]);
    });
}

#[test]
fn a_request_across_links_is_timed_once() {
    pairings(|a, b| {
        // nats-server misses a result here, even with a leaf of its own kind.
        if !a.is_gannet() {
            return;
        }
        let config = accounts(
            "exports: [{ service: timed, latency: { subject: results, sampling: 100% } }]",
            "imports: [{ service: { account: A, subject: timed } }]",
        );
        let site = |name| Plan::new(name, a.server(&config)).hub("");
        let [east, west] = supercluster([site("E").servers(2), site("W")]);
        let edge = leaf("L", b, &accounts("", ""), &east, &["a", "b"]);
        let servers = [&edge[0], &east[0], &east[1], &west[0]];
        let mut watcher = login(&east[0], "a");
        watcher.subscribe("results", "1");
        for (at, server) in servers.iter().enumerate() {
            let mut responder = login(server, "a");
            responder.subscribe("timed", "1");
            spread([&mut responder, &mut watcher], &servers, &servers);
            for (from, origin) in servers.iter().enumerate() {
                answered(&mut login(origin, "b"), "timed", &mut responder);
                let result = watcher.next_message().json();
                let parties = [&result["requestor"]["acc"], &result["responder"]["acc"]];
                assert!(result["status"] == 200 && parties == ["B", "A"], "from {from} to {at}: {result}");
            }
            responder.send("UNSUB 1\r\n");
            spread([&mut responder, &mut watcher], &servers, &servers);
            assert_eq!(taken(&mut watcher), NOTHING);
        }
    });
}

const MAPPINGS: &str = "mappings: { 'old.*': 'new.{{wildcard(1)}}', 'new.*': 'newer.{{wildcard(1)}}' }";

/// The message is mapped exactly once on its way.
#[track_caller]
fn expect_mapping(from: &Server, to: &Server) {
    let (mut publisher, mut subscriber) = (login(from, "a"), login(to, "a"));
    subscriber.send("SUB new.* 1\r\nSUB newer.* 2\r\n");
    settle([&mut publisher, &mut subscriber]);
    publisher.publish("old.x", "text");
    assert_eq!(seen(&mut publisher, &mut subscriber), ["1 new.x text"]);
    assert_eq!(answered(&mut publisher, "old.y", &mut subscriber), "new.y");

    subscriber.send("UNSUB 1\r\nUNSUB 2\r\nSUB new.* q 3\r\n");
    settle([&mut publisher, &mut subscriber]);
    assert_eq!(shares(&mut publisher, "old.z", 10, [&mut subscriber]), [10]);
    subscriber.send("UNSUB 3\r\n");
    settle([&mut publisher, &mut subscriber]);
}

#[test]
fn a_mapping_at_either_end_of_a_leaf_link_applies_to_both_directions() {
    pairings(|a, b| {
        for [at_hub, at_leaf] in [[MAPPINGS, ""], ["", MAPPINGS]] {
            let hub = hub(a, &accounts(at_hub, ""));
            let leaf = leaf("L", b, &accounts(at_leaf, ""), &hub, &["a"]);
            expect_mapping(&hub[0], &leaf[0]);
            expect_mapping(&leaf[0], &hub[0]);
        }
    });
}

#[test]
fn a_message_is_not_mapped_again_behind_a_gateway() {
    pairings(|a, b| {
        let site = |name, kind: &Kind| Plan::new(name, kind.server(&accounts(MAPPINGS, "")));
        let [east, west] = supercluster([site("E", a), site("W", b)]);
        expect_mapping(&east[0], &west[0]);
    });
}

#[test]
fn an_import_and_a_mapping_that_a_reload_adds_reach_the_leaves() {
    pairings(|a, b| {
        let mut hub = hub(a, &accounts("", ""));
        let leaf = leaf("L", b, &accounts("", ""), &hub, &["a", "b"]);
        for user in ["a", "b"] {
            settle([&mut login(&hub[0], user), &mut login(&leaf[0], user)]);
        }
        let config = accounts(&format!("{EXPORTS}\n{MAPPINGS}"), IMPORTS);
        hub.reload(|plan| plan.each(|_, builder| builder.config(&config)));
        expect_sharing(&[&hub[0], &leaf[0]], &[&leaf[0], &hub[0]]);
        // nats-server tells a leaf of a mapping only when that connects.
        if a.is_gannet() {
            expect_mapping(&leaf[0], &hub[0]);
        }
    });
}

/// Each of two servers is the other's hub in one account, and the two import `round` in opposite directions.
fn expect_a_ring_to_end(kind: &str) {
    let gannet = |config: String| Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(&config);
    let export = format!("exports: [{{ {kind}: round }}]");
    let import = |from| format!("imports: [{{ {kind}: {{ account: {from}, subject: round }} }}]");
    let one = Plan::new("X", gannet(accounts(&export, &import("A")))).hub("");
    let other = Plan::new("Y", gannet(accounts(&import("B"), &export))).hub("");
    let (to_one, to_other) = (url_as("a", one.leaf_addr(0)), url_as("b", other.leaf_addr(0)));
    let [one, other] =
        [one.remote(to_other, "account: B"), other.remote(to_one, "account: A")].map(Plan::start);
    let (servers, mut clients) = ([&one[0], &other[0]], [login(&one[0], "a"), login(&other[0], "b")]);
    clients.iter_mut().for_each(|client| client.subscribe("round", "1"));
    spread(clients.each_mut(), &servers, &servers);
    clients[0].publish("round", "first");
    let has_found = |server: &&Server| server.log().contains("through a ring of imports");
    wait_until("a server to find the ring", || servers.iter().any(has_found));

    spread(clients.each_mut(), &servers, &servers);
    taken(&mut clients[0]);
    clients[0].publish("round", "second");
    (0..10).for_each(|_| spread(clients.each_mut(), &servers, &servers));
    let copies = taken(&mut clients[0]);
    assert!(
        (1..=4).contains(&copies.len()) && copies.iter().all(|copy| copy == "1 round second"),
        "{copies:?}"
    );
}

#[test]
fn a_ring_of_service_imports_and_links_ends() {
    expect_a_ring_to_end("service");
}

#[test]
fn a_ring_of_stream_imports_and_links_ends() {
    expect_a_ring_to_end("stream");
}
