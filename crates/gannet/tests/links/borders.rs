//! Where gannet is stricter than nats-server about what a leaf link brings.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use gannet_testkit::links::{Plan, wait_for_interest};
use gannet_testkit::{PATIENCE, wait_for};
use serde_json::json;

use crate::accounts::accounts;
use crate::mocks::{lines, mock_leaf};
use crate::permissions::limiting;
use crate::support::{among_gannets, cluster, login, plan, settle, url_as};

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
        let subjects: Vec<_> = watcher.drain().into_iter().map(|message| message.subject).collect();
        assert_eq!(subjects, ["open", "open", "reports"]);
    });
}

/// Each server takes one wrapping off a reply subject, and only the first judges what it finds.
#[test]
fn a_leaf_hides_no_subject_in_a_reply_that_is_wrapped_twice() {
    const ORDER: &str = "$JS.API.STREAM.DELETE.S";
    among_gannets(|kind| {
        let hub = cluster("H", &[kind, kind]).hub("").start();
        let (mut service, mut leaf) = (hub[1].client(), mock_leaf(&hub, "M", None));
        service.subscribe("open", "1");
        settle([&mut hub[0].client(), &mut service]);
        let prefixed = |reply: &str| format!("_GR_.cccccc.ssssss.{reply}");
        let showing = |reply: &str| format!("$JS.SHOWN.{}.{reply}open", reply.len());
        for inner in [prefixed(ORDER), showing(ORDER), format!("$JS.ACK.S.C.1.1.1.1.0@{ORDER}")] {
            leaf.send(format!("LMSG open {} 0\r\n\r\n", showing(&inner)));
        }
        for reply in [prefixed(&prefixed(ORDER)), prefixed("back")] {
            leaf.send(format!("LMSG open {reply} 0\r\n\r\n"));
        }
        let request = service.next_message();
        assert_eq!((&*request.subject, request.reply.as_deref()), ("open", Some("back")));
    });
}

#[test]
fn a_hubs_new_permissions_hold_for_the_interest_that_both_sides_have() {
    among_gannets(|kind| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let leaf = plan("L", kind).remote([url], "compression: off, first_info_timeout: '20s'").start();
        let mut client = leaf[0].client();
        client.send("SUB down.a 1\r\nSUB down.b 2\r\n");
        client.flush();

        let (hub, _) = wait_for("the leaf to dial", || listener.accept().ok());
        hub.set_nonblocking(false).and_then(|()| hub.set_read_timeout(Some(PATIENCE))).unwrap();
        let mut input = BufReader::new(&hub).lines().map(Result::unwrap);
        let send = |text: &str| (&hub).write_all(text.as_bytes()).unwrap();
        let info = |denied: [&str; 2]| {
            let [import, export] = denied.map(|subject| json!({"deny": [subject]}));
            let info = json!({"server_id": "H", "server_name": "H", "headers": true, "client_id": 1,
                "info_on_connect": true, "connect_info": true, "remote_account": "$G", "import": import, "export": export});
            format!("INFO {info}\r\n")
        };
        send("INFO {\"server_id\":\"H\",\"server_name\":\"H\",\"client_id\":1,\"info_on_connect\":true}\r\n");
        assert!(input.next().unwrap().starts_with("CONNECT"));
        let mut exchange = |text: &str| {
            send(&format!("{text}PING\r\n"));
            let lines = input.by_ref().take_while(|line| line != "PONG");
            let mut lines: Vec<_> =
                lines.filter(|line| line.contains(" up.") || line.contains(" down.")).collect();
            lines.sort();
            lines
        };
        let first = format!("{}LS+ up.a\r\nLS+ up.* q 2\r\n", info(["down.a", "up.a"]));
        assert_eq!(exchange(&first), ["LS+ down.b"]);

        let mut crossing = |exchange: &mut dyn FnMut(&str) -> Vec<String>| {
            ["up.a", "up.b"].iter().for_each(|subject| client.publish(subject, ""));
            client.flush();
            let up = exchange("LMSG down.a 0\r\n\r\nLMSG down.b 0\r\n\r\n");
            // Messages are written when the whole read has been handled.
            exchange("");
            [up, client.drain().into_iter().map(|message| message.subject).collect()].concat()
        };
        assert_eq!(crossing(&mut exchange), ["LMSG up.b | q 0", "down.b"]);
        assert_eq!(exchange(&info(["down.b", "up.b"])), ["LS+ down.a", "LS- down.b"]);
        assert_eq!(crossing(&mut exchange), ["LMSG up.a | q 0", "down.a"]);
        exchange("LS- up.* q\r\n");
        assert_eq!(crossing(&mut exchange), ["LMSG up.a 0", "down.a"]);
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
