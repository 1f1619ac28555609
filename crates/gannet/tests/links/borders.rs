//! Where gannet is stricter than nats-server about what a leaf link brings.

use gannet_testkit::links::{Kind, Plan, wait_for_interest};

use crate::accounts::accounts;
use crate::mocks::{lines, mock_leaf};
use crate::permissions::limiting;
use crate::support::{login, pairings, settle, url_as};

fn among_gannets(body: impl Fn(&Kind) + Sync) {
    pairings(|a, b| {
        if a.is_gannet() && b.is_gannet() {
            body(a);
        }
    });
}

/// `address` is the subject and perhaps a reply subject.
fn with_headers(address: &str, headers: &str) -> String {
    let block = format!("NATS/1.0\r\n{headers}\r\n\r\n");
    format!("HMSG {address} {0} {0}\r\n{block}\r\n", block.len())
}

#[test]
fn a_leaf_names_no_caller_of_another_account() {
    among_gannets(|kind| {
        let hub = Plan::new("H", kind.server(&accounts("exports: [{ service: help }]", ""))).hub("").start();
        let (mut service, mut leaf) = (login(&hub[0], "a"), mock_leaf(&hub, "M", Some("a")));
        service.subscribe("help", "1");
        service.flush();
        for (claim, shown) in [
            (r#"Nats-Request-Info: {"acc":"B","svc":"SYS"}"#, Some(r#"{"acc":"A"}"#)),
            ("nats-request-info: {}\r\nNats-Request-Info: {\"acc\":\"B\"}", Some(r#"{"acc":"A"}"#)),
            (r#"Nats-Request-Info: {"acc":"B","id":"x"}"#, None),
        ] {
            leaf.send(with_headers("help", claim));
            let request = service.next_message();
            assert_eq!(request.header("Nats-Request-Info"), shown, "{claim}");
            assert!(!request.headers.contains("\"B\""), "{claim}");
        }
    });
}

#[test]
fn a_leaf_reaches_no_forbidden_subject_by_a_trace_or_a_reply() {
    among_gannets(|kind| {
        let hub = limiting(kind, "publish: { deny: 'secret.>' }").start();
        let (mut watcher, mut leaf) = (hub[0].client(), mock_leaf(&hub, "M", Some("limited")));
        watcher.send("SUB open 1\r\nSUB reports 2\r\nSUB secret.> 3\r\nSUB $JS.API.> 4\r\n");
        watcher.flush();
        for destination in ["secret.reports", "reports"] {
            leaf.send(with_headers("open", &format!("Nats-Trace-Dest: {destination}\r\nNats-Trace-Hop: 1")));
        }
        leaf.send("LMSG open $JS.API.STREAM.DELETE.S 0\r\n\r\nLMSG $JS.API.STREAM.DELETE.S 0\r\n\r\n");
        lines(&mut leaf);
        // Messages are written when the whole read has been handled.
        lines(&mut leaf);
        let subjects: Vec<_> = watcher.drain().into_iter().map(|message| message.subject).collect();
        assert_eq!(subjects, ["open", "open", "reports"]);
    });
}

#[test]
fn one_server_of_a_leaf_cluster_takes_a_request_to_jetstream() {
    among_gannets(|kind| {
        let config = accounts(
            "exports: [{ service: '$JS.own' }]",
            "imports: [{ service: { account: A, subject: '$JS.own' }, to: ask }]",
        );
        let hub = Plan::new("H", kind.server(&accounts("", ""))).hub("").start();
        let leaves = Plan::new("L", kind.server(&config)).servers(2);
        let leaves = leaves.remote(url_as("b", hub.plan.leaf_addr(0)), "account: B").start();
        let mut members = [0, 1].map(|index| login(&leaves[index], "a"));
        members[0].subscribe("$JS.own", "plain");
        members.iter_mut().for_each(|member| member.send("SUB $JS.own q member\r\n"));
        settle(&mut members);
        // Its wildcard brings each server a copy of every request.
        let (mut requester, mut others) =
            (login(&hub[0], "b"), [0, 1].map(|index| login(&leaves[index], "b")));
        for other in &mut others {
            other.subscribe("*", "1");
            wait_for_interest(&mut requester, other);
        }
        (0..40).for_each(|_| requester.publish("ask", ""));
        others.iter_mut().for_each(|other| wait_for_interest(&mut requester, other));
        settle(&mut members);
        let got: Vec<_> = members.iter_mut().flat_map(|member| member.drain()).collect();
        let count = |sid| got.iter().filter(|message| message.sid == sid).count();
        assert_eq!((count("plain"), count("member")), (40, 40));
    });
}
