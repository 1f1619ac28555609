//! What the system account, and every other, may ask.

use std::io::Read;

use gannet_testkit::{RawClient, is_overridden};
use serde_json::{Value, json};

use crate::accounts::SHARING;
use crate::{ACCOUNTS, ask, assert_has, cid, each, get, get_when, log_in, server};

#[test]
fn requests_take_the_routes_options_under_their_own_names() {
    let server = server(ACCOUNTS).start();
    let [mut admin, mut ada, _amy, bob] = ["admin", "ada", "amy", "bob"].map(|user| log_in(&server, user));
    ada.subscribe("orders.*", "1");
    ada.flush();
    drop(bob);
    get_when(&server, "/connz?state=closed", |connz| connz["total"] == 1);
    for (body, names) in [
        (json!({}), json!(["admin", "ada", "amy"])),
        (json!({ "state": 1 }), json!(["bob"])),
        (json!({ "state": 2, "offset": 2, "sort": "", "cid": 0 }), json!(["amy", "bob"])),
        (json!({ "acc": "A", "filter_subject": "*.new" }), json!(["ada"])),
    ] {
        assert_eq!(each(&ask(&mut admin, "CONNZ", body)["data"]["connections"], "name"), names);
    }
    let subsz =
        ask(&mut admin, "SUBSZ", json!({ "account": "A", "subscriptions": true, "test": "orders.new" }));
    assert_eq!(each(&subsz["data"]["subscriptions_list"], "subject"), json!(["orders.*"]));
    assert_eq!(
        ask(&mut admin, "ACCOUNTZ", json!({ "account": "B" }))["data"]["account_detail"]["account_name"],
        "B"
    );
    for kind in ["LEAFZ", "GATEWAYZ", "RAFTZ", "IPQUEUESZ"] {
        assert!(ask(&mut admin, kind, json!({}))["data"].is_object(), "{kind}");
    }
    for body in [json!({ "filter_subject": "a" }), json!({ "sort": "size" }), json!({ "state": "open" })] {
        assert!(ask(&mut admin, "CONNZ", body)["error"]["description"].is_string());
    }
}

#[test]
fn the_system_account_asks_about_any_account() {
    let server = server(SHARING).jetstream().start();
    let [mut admin, mut ada] = ["admin", "ada"].map(|user| log_in(&server, user));
    ada.request("$JS.API.STREAM.CREATE.S", r#"{"name":"S"}"#);
    ada.subscribe("mine", "1");
    ada.flush();
    let mut about =
        |what: &str, body: Value| admin.request(&format!("$SYS.REQ.ACCOUNT.{what}"), body.to_string()).json();
    assert_eq!(each(&about("A.CONNZ", json!({}))["data"]["connections"], "name"), json!(["ada"]));
    assert_eq!(
        each(&about("A.SUBSZ", json!({ "test": "mine" }))["data"]["subscriptions_list"], "sid"),
        json!(["1"])
    );
    assert_eq!(about("A.INFO", json!({}))["data"]["client_connections"], 1);
    assert_eq!(about("A.LEAFZ", json!({}))["data"]["leafnodes"], 0);
    assert_eq!(
        each(&about("A.JSZ", json!({ "streams": true }))["data"]["stream_detail"], "name"),
        json!(["S"])
    );
    assert_eq!(about("B.JSZ", json!({}))["error"]["description"], "account \"B\" not jetstream enabled");
    assert!(
        about("C.INFO", json!({}))["error"]["description"]
            .as_str()
            .unwrap()
            .starts_with("Account C does not exist")
    );
    assert_has(&about("A.CONNS", json!({})), json!({ "acc": "A", "conns": 1 }));
    assert_eq!(
        each(&about("B.STATZ", json!({ "include_unused": true }))["data"]["account_statz"], "acc"),
        json!(["B"])
    );
    assert_eq!(about("PING.STATZ", json!({}))["data"]["account_statz"].as_array().unwrap().len(), 2);
}

#[test]
fn an_account_learns_of_itself_only() {
    // This name would make its own request the system account's one about all.
    let server = server(&ACCOUNTS.replace("B {", "PING {")).start();
    let [mut ada, _amy, mut bob] = ["ada", "amy", "bob"].map(|user| log_in(&server, user));
    for subject in ["$SYS.REQ.ACCOUNT.PING.CONNZ", "$SYS.REQ.SERVER.PING.CONNZ"] {
        let connz = ada.request(subject, r#"{"acc":"PING"}"#).json();
        assert_eq!(each(&connz["data"]["connections"], "name"), json!(["ada", "amy"]));
    }
    let by_number =
        ada.request("$SYS.REQ.ACCOUNT.PING.CONNZ", json!({ "cid": cid(&bob), "state": 2 }).to_string());
    assert_eq!(by_number.json()["data"]["connections"], json!([]));
    let accounts = |client: &mut RawClient| {
        let statz = client.request("$SYS.REQ.ACCOUNT.PING.STATZ", r#"{"accounts":["A","PING"]}"#).json();
        each(&statz["data"]["account_statz"], "acc")
    };
    assert_eq!(accounts(&mut ada), json!(["A"]));
    assert!(is_overridden() || bob.request("$SYS.REQ.ACCOUNT.PING.STATZ", "").status() == Some("503"));
    for subject in ["$SYS.REQ.ACCOUNT.PING.INFO", "$SYS.REQ.ACCOUNT.A.CONNZ", "$SYS.REQ.SERVER.PING.VARZ"] {
        assert_eq!(ada.request(subject, "").status(), Some("503"), "{subject}");
    }
}

/// nats-server advisory 2026-28: an offset and a limit whose sum overflows ended the server.
#[test]
fn no_page_is_too_far_out() {
    let server = server("").start();
    let mut client = server.client();
    for (offset, limit, count) in
        [(i64::MAX, i64::MAX, 0), (1, i64::MAX, 0), (0, i64::MAX, 1), (i64::MIN, i64::MIN, 1)]
    {
        let body = json!({ "offset": offset, "limit": limit }).to_string();
        assert_eq!(
            client.request("$SYS.REQ.ACCOUNT.PING.CONNZ", body).json()["data"]["num_connections"],
            count
        );
        for route in ["connz", "subsz", "jsz"] {
            get(&server, &format!("/{route}?subs=1&accounts=1&offset={offset}&limit={limit}"));
        }
    }
}

#[test]
fn an_answer_is_compressed_for_whoever_accepts_that() {
    let server = server(ACCOUNTS).start();
    let mut admin = log_in(&server, "admin");
    for encoding in ["gzip", "snappy"] {
        let answer = admin.request_with("$SYS.REQ.SERVER.PING.CONNZ", &[("Accept-Encoding", encoding)], "");
        assert_eq!(answer.header("Content-Encoding"), Some(encoding));
        let reader: Box<dyn Read> = match encoding {
            "gzip" => Box::new(flate2::read::GzDecoder::new(&answer.payload[..])),
            _ => Box::new(snap::read::FrameDecoder::new(&answer.payload[..])),
        };
        assert_eq!(serde_json::from_reader::<_, Value>(reader).unwrap()["data"]["total"], 1);
    }
}

#[test]
fn a_kicked_client_is_closed_and_no_other() {
    let server = server(ACCOUNTS).start();
    let [mut admin, mut ada, mut amy] = ["admin", "ada", "amy"].map(|user| log_in(&server, user));
    let body = json!({ "cid": cid(&ada) });
    assert_has(&ask(&mut admin, "KICK", body.clone()), json!({ "error": null, "data": null }));
    while ada.try_read_line().is_some() {}
    amy.flush();
    let closed = get_when(&server, "/connz?state=closed", |connz| connz["total"] == 1);
    assert_has(&closed["connections"][0], json!({ "name": "ada", "reason": "Kicked" }));
    let error = json!({ "code": 500, "description": "no such client or leafnode id" });
    assert_eq!(ask(&mut admin, "KICK", json!({ "cid": 99999 }))["error"], error);

    let to_all = admin.request("$SYS.REQ.SERVER.PING.KICK", json!({ "cid": cid(&amy) }).to_string());
    assert!(to_all.status() == Some("503") || to_all.json()["error"]["code"] == 404);
    amy.flush();
}

#[test]
fn one_client_is_told_of_lame_duck_mode() {
    let server = server(ACCOUNTS).start();
    let [mut admin, mut ada] = ["admin", "ada"].map(|user| log_in(&server, user));
    assert_eq!(ask(&mut admin, "LDM", json!({ "cid": cid(&ada) }))["error"], json!(null));
    while !ada.read_line().contains(r#""ldm":true"#) {}
    ada.flush();
    assert_eq!(log_in(&server, "amy").info()["ldm"], json!(null));

    let old = RawClient::connect_with(server.addr(), json!({ "user": "bob", "pass": "pw-bob" }));
    let refusal = ask(&mut admin, "LDM", json!({ "cid": cid(&old) }));
    assert!(refusal["error"]["description"].as_str().unwrap().starts_with("client does not support"));
    assert_eq!(ask(&mut admin, "LDM", json!({ "cid": 99999 }))["error"]["description"], "no such client id");
}

#[test]
fn a_reload_is_answered_when_it_has_taken_effect() {
    let mut server = server(ACCOUNTS).start();
    server.wait_for_log("Server is ready");
    let mut admin = log_in(&server, "admin");
    server.set_config(&format!("{ACCOUNTS} max_connections: 77"));
    assert_eq!(ask(&mut admin, "RELOAD", json!({}))["error"], json!(null));
    assert_eq!(get(&server, "/varz")["max_connections"], 77);

    server.set_config(&format!("{ACCOUNTS} max_connections: 88, no_such_key: 1"));
    let error = &ask(&mut admin, "RELOAD", json!({}))["error"];
    assert!(
        error["code"] == 500 && error["description"].as_str().unwrap().contains("no_such_key"),
        "{error}"
    );
    assert_eq!(get(&server, "/varz")["max_connections"], 77);
}

#[test]
fn an_options_name_has_any_case_and_idz_takes_none() {
    let server = server(ACCOUNTS).start();
    let mut admin = log_in(&server, "admin");
    assert_eq!(ask(&mut admin, "CONNZ", json!({ "Limit": 7 }))["data"]["limit"], 7);
    assert_eq!(ask(&mut admin, "IDZ", json!({ "server_name": "another" }))["id"], admin.info()["server_id"]);
}
