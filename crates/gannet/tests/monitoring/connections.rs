//! `/connz` and `/subsz`.

use gannet_testkit::{RawClient, Server, is_overridden, wait_until};
use serde_json::{Value, json};

use crate::{ACCOUNTS, assert_has, cid, each, get, get_when, log_in, server};

fn names(server: &Server, query: &str) -> Value {
    each(&get(server, &format!("/connz?{query}"))["connections"], "name")
}

/// Ada has sent one long message and Bob three short ones. Amy has Ada's twice, and Bob his own.
fn three() -> (Server, [RawClient; 3]) {
    let server = server(ACCOUNTS).start();
    let [mut ada, mut amy, mut bob] = ["ada", "amy", "bob"].map(|user| log_in(&server, user));
    amy.send("SUB orders.* 1\r\nSUB orders.new workers 2\r\nUNSUB 2 5\r\nSUB idle 3\r\n");
    amy.flush();
    ada.publish("orders.new", "0123456789");
    ada.flush();
    assert_eq!(amy.drain().len(), 2);
    bob.send("SUB b 1\r\nPUB b 1\r\nx\r\nPUB b 1\r\ny\r\nPUB b 1\r\nz\r\n");
    assert_eq!(bob.drain().len(), 3);
    get_when(&server, "/connz", |connz| each(&connz["connections"], "in_msgs") == json!([1, 0, 3]));
    (server, [ada, amy, bob])
}

#[test]
fn a_connection_shows_who_it_is_and_its_traffic() {
    let (server, [_ada, amy, _bob]) = three();
    let connz = get(&server, &format!("/connz?cid={}&auth=1&subs=detail", cid(&amy)));
    assert_has(&connz, json!({ "num_connections": 1, "total": 1, "offset": 0, "limit": 1 }));
    let connection = &connz["connections"][0];
    assert_has(
        connection,
        json!({
            "kind": "Client", "type": "nats", "ip": "127.0.0.1", "port": amy.socket().local_addr().unwrap().port(),
            "name": "amy", "authorized_user": "amy", "account": "A", "name_tag": "A", "subscriptions": 3,
            "in_msgs": 0, "out_msgs": 2, "out_bytes": 20, "pending_bytes": 0, "stop": null, "reason": null,
        }),
    );
    assert!(connection["rtt"].as_str().unwrap().ends_with('s'));
    let details = connection["subscriptions_list_detail"].as_array().unwrap();
    let queued = json!({ "subject": "orders.new", "qgroup": "workers", "sid": "2", "msgs": 1, "max": 5, "cid": cid(&amy) });
    assert!(details.len() == 3 && details.contains(&queued), "{details:?}");

    let plain = &get(&server, "/connz?user=bob&subs=1")["connections"][0];
    assert_has(plain, json!({ "subscriptions_list": ["b"], "authorized_user": null, "account": null }));
}

#[test]
fn connections_are_filtered_sorted_and_paged() {
    let (server, _clients) = three();
    for (query, expected) in [
        ("", &["ada", "amy", "bob"][..]),
        ("acc=A", &["ada", "amy"]),
        ("acc=C", &[]),
        ("user=amy", &["amy"]),
        ("user=amy&acc=B", &[]),
        ("cid=99999", &[]),
        ("mqtt_client=ada", &[]),
        ("sort=subs", &["amy", "bob", "ada"]),
        ("sort=msgs_to", &["bob", "amy", "ada"]),
        ("sort=bytes_to", &["amy", "bob", "ada"]),
        ("sort=msgs_from", &["bob", "ada", "amy"]),
        ("sort=bytes_from", &["ada", "bob", "amy"]),
        ("sort=uptime", &["bob", "amy", "ada"]),
        ("sort=last&limit=1", &["bob"]),
        ("sort=idle&offset=2", &["bob"]),
        ("sort=subs&offset=1&limit=1", &["bob"]),
        ("offset=-1&limit=-1", &["ada", "amy", "bob"]),
        ("offset=3", &[]),
        ("state=closed", &[]),
    ] {
        assert_eq!(names(&server, query), json!(expected), "{query}");
    }
    assert_has(&get(&server, "/connz?offset=1&limit=1"), json!({ "num_connections": 1, "total": 3 }));
}

#[test]
fn closed_connections_keep_their_reason_and_figures() {
    let server = server(&format!("{ACCOUNTS} max_payload: 10")).start();
    let mut ada = log_in(&server, "ada");
    ada.send("SUB a 1\r\nPUB a 2\r\nhi\r\n");
    ada.drain();
    drop(ada);
    get_when(&server, "/connz?state=closed", |connz| connz["total"] == 1);
    for (count, (user, input)) in (2..).zip([("amy", "PUB a 11\r\n"), ("bob", "NONSENSE\r\n")]) {
        let mut client = log_in(&server, user);
        client.send(input);
        get_when(&server, "/connz?state=closed", |connz| connz["total"] == count);
    }
    let mut stranger = RawClient::open(server.addr());
    stranger.send("CONNECT {\"user\":\"eve\",\"pass\":\"guess\",\"name\":\"eve\"}\r\n");
    let closed = get_when(&server, "/connz?state=closed&subs=1&auth=1", |connz| connz["total"] == 4);
    let reasons =
        ["Client Closed", "Maximum Message Payload Exceeded", "Protocol Violation", "Authentication Failure"];
    assert_eq!(each(&closed["connections"], "reason"), json!(reasons));
    let expected = json!({ "in_msgs": 1, "out_bytes": 2, "subscriptions_list": ["a"], "account": "A" });
    assert_has(&closed["connections"][0], expected);
    assert_has(&closed["connections"][3], json!({ "authorized_user": "eve", "account": null }));

    let _open = log_in(&server, "admin");
    assert_eq!(names(&server, "state=closed&sort=stop"), json!(["eve", "bob", "amy", "ada"]));
    assert_eq!(names(&server, "state=closed&sort=reason"), json!(["eve", "ada", "amy", "bob"]));
    assert_eq!(names(&server, "state=closed&acc=A"), json!(["ada", "amy"]));
    assert_eq!(names(&server, "state=ANY&offset=3"), json!(["eve", "admin"]));
    assert_eq!(names(&server, ""), json!(["admin"]));
}

#[test]
fn only_the_last_closed_connections_are_kept() {
    let server = server(&format!("{ACCOUNTS} max_closed_clients: 2")).start();
    for user in ["ada", "amy", "bob"] {
        drop(log_in(&server, user));
        wait_until("its closing", || names(&server, "state=closed&sort=stop")[0] == user);
    }
    assert_eq!(names(&server, "state=closed"), json!(["amy", "bob"]));
}

#[test]
fn a_closed_connection_keeps_a_bounded_part_of_its_subscriptions() {
    if is_overridden() {
        return;
    }
    let server = server("").start();
    let mut client = RawClient::connect_with(server.addr(), json!({ "name": "é".repeat(1000) }));
    (0..5000).for_each(|number| client.send(format!("SUB subject.{number} {number}\r\n")));
    client.flush();
    drop(client);
    let closed =
        &get_when(&server, "/connz?state=closed&subs=1", |connz| connz["total"] == 1)["connections"][0];
    assert_has(closed, json!({ "subscriptions": 5000, "name": "é".repeat(256) }));
    assert!((50..200).contains(&closed["subscriptions_list"].as_array().unwrap().len()));
}

#[test]
fn a_slow_consumer_is_counted_for_its_account() {
    let server = server(&format!("{ACCOUNTS} max_pending: 1MB, write_deadline: '200ms'")).start();
    let (mut ada, mut amy) = (log_in(&server, "ada"), log_in(&server, "amy"));
    amy.subscribe("a", "1");
    wait_until("its end", || {
        (0..16).for_each(|_| ada.publish("a", [0; 1 << 16]));
        ada.flush();
        get(&server, "/connz?state=closed")["total"] == 1
    });
    let closed = &get(&server, "/connz?state=closed")["connections"][0];
    assert!(closed["reason"].as_str().unwrap().starts_with("Slow Consumer ("), "{closed}");
    assert_has(&get(&server, "/accstatz")["account_statz"][0], json!({ "acc": "A", "slow_consumers": 1 }));
}

#[test]
fn subscriptions_are_listed_by_account_and_by_what_they_match() {
    let (server, [_ada, amy, _bob]) = three();
    let listed = |query: &str| {
        let mut all = get(&server, &format!("/subsz?subs=1&{query}"))["subscriptions_list"].take();
        all.as_array_mut().into_iter().for_each(|all| all.retain(|each| each["cid"] == cid(&amy)));
        each(&all, "subject")
    };
    assert_eq!(listed("acc=A"), json!(["orders.*", "orders.new", "idle"]));
    assert_eq!(listed("test=orders.old"), json!(["orders.*"]));
    assert_eq!(listed("test=orders.new&offset=1"), json!(["orders.new"]));
    assert_eq!(listed("test=orders.new&acc=B"), json!([]));
    let page = get(&server, "/subscriptionsz?subs=1&test=orders.new&limit=1");
    assert_has(&page, json!({ "total": 2, "limit": 1 }));
    assert_has(&page["subscriptions_list"][0], json!({ "account": "A", "sid": "1", "msgs": 1 }));

    let figures = || {
        ["num_subscriptions", "num_inserts", "num_removes"]
            .map(|name| get(&server, "/subsz?acc=A")[name].as_i64().unwrap())
    };
    let before = figures();
    drop(amy);
    wait_until("fewer subscriptions", || figures() == [before[0] - 3, before[1], before[2] + 3]);
}

#[test]
fn a_bad_query_is_refused_with_the_name_of_its_parameter() {
    let server = server("").start();
    for (path, name) in [
        ("/connz?sort=size", "sort"),
        ("/connz?sort=stop", "sort"),
        ("/connz?sort=reason&state=all", "sort"),
        ("/connz?state=half", "state"),
        ("/connz?auth=yes", "auth"),
        ("/connz?subs=all", "subs"),
        ("/connz?cid=-1", "cid"),
        ("/connz?offset=1.5", "offset"),
        ("/connz?limit=99999999999999999999", "limit"),
        ("/subsz?test=a.*", "test"),
        ("/subsz?subs=2", "subs"),
        ("/accountz?acc=%3Cb%3E", "acc"),
        ("/accstatz?unused=x", "unused"),
        ("/routez?subs=x", "subs"),
        ("/leafz?subs=x", "subs"),
        ("/gatewayz?accs=x", "accs"),
        ("/ipqueuesz?all=x", "all"),
        ("/jsz?direct-consumers=x", "direct-consumers"),
    ] {
        let response = server.get(path);
        assert_eq!(response.status, 400, "{path}");
        assert!(is_overridden() || response.body.contains(&format!("'{name}'")), "{path}: {}", response.body);
        assert_eq!(response.header("content-type"), Some("text/plain; charset=utf-8"));
    }
}

#[test]
fn every_link_of_the_first_page_leads_to_json_that_any_origin_may_read() {
    if is_overridden() {
        return;
    }
    let server = server("").start();
    server.wait_for_log("Server is ready");
    let page = server.get("/").body;
    let paths: Vec<_> = page.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(paths.len() >= 12, "{paths:?}");
    for path in paths.into_iter().filter(|path| path.ends_with('z') && *path != "/raftz") {
        let response = server.get(&format!("{path}?callback=steal"));
        assert!(response.status == 200 && response.json().is_object(), "{path}");
        assert_eq!(response.header("access-control-allow-origin"), Some("*"));
    }
    assert_has(&get(&server, "/leafz"), json!({ "leafnodes": 0, "leafs": [] }));
    assert_has(&get(&server, "/gatewayz"), json!({ "outbound_gateways": {}, "inbound_gateways": {} }));
}

#[test]
fn a_closed_connections_subscriptions_name_their_account() {
    let server = server(&format!("{ACCOUNTS} no_auth_user: bob")).start();
    let mut ada = log_in(&server, "ada");
    ada.subscribe("a", "1");
    ada.flush();
    drop(ada);
    let connz = get_when(&server, "/connz?state=closed&user=ada&subs=detail", |connz| connz["total"] == 1);
    let detail = &connz["connections"][0]["subscriptions_list_detail"][0];
    assert_has(detail, json!({ "subject": "a", "account": "A", "account_tag": "A" }));
    assert_eq!((&get(&server, "/varz")["auth_required"], server.get("/raftz").status), (&json!(true), 404));
}
