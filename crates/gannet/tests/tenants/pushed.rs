//! Accounts that have JWTs, which a resolver loads on demand and a push changes.

use std::fs;

use crate::support::*;

#[test]
fn a_pushed_account_gains_changes_and_loses_jetstream() {
    let site = Site::new();
    let servers = [builder(&site.config()).start()];
    site.push(&servers, json!({}));
    let mut js = site.session(&servers[0]);
    assert_refused(&js.call("INFO", Value::Null), NOT_FOR_ACCOUNT, &["JWT"]);

    site.push(&servers, on_disk(25_000, json!({})));
    js.create("S", json!({}));
    assert_eq!(js.fill("s.a").0, 2);
    assert_eq!(code(&js.try_create("M", json!({"storage": "memory"})).json()), 10028);
    site.push(&servers, on_disk(45_000, json!({})));
    assert_eq!(js.fill("s.a").0, 2);

    site.push(&servers, json!({}));
    assert_refused(&js.call("INFO", Value::Null), NOT_FOR_ACCOUNT, &[]);
    assert!(!js.is_heard_on("s.a"));
    site.push(&servers, on_disk(-1, json!({})));
    assert_eq!(js.put("s.a", "x"), 5);
}

#[test]
fn after_a_start_the_accounts_with_streams_are_loaded_unasked() {
    let site = Site::new();
    let mut server = builder(&site.operator.memory_config(&[&site.jwt(on_disk(-1, json!({})))])).start();
    let mut js = site.session(&server);
    js.create("S", json!({}));
    js.put("s.a", "x");
    server.restart_on_new_port();
    wait_until("the stream", || server.get("/jsz").json()["messages"] == 1);
    assert!(!server.log().contains("cannot serve"), "{}", server.log());
    for seq in 2..6 {
        server.restart_on_new_port();
        assert_eq!(site.session(&server).put("s.a", "x"), seq);
    }
}

#[test]
fn streams_wait_for_an_account_that_the_resolver_lacks() {
    let site = Site::new();
    let mut servers = [builder(&site.config()).start()];
    site.push(&servers, on_disk(-1, json!({})));
    let mut js = site.session(&servers[0]);
    js.create("S", json!({}));
    js.put("s.a", "x");
    servers[0].stop();
    fs::remove_dir_all(servers[0].dir().join("jwts")).unwrap();
    servers[0].restart_on_new_port();
    servers[0].wait_for_log("but cannot serve it: the resolver has not given the account's JWT");

    site.push(&servers, on_disk(-1, json!({})));
    assert_eq!(site.session(&servers[0]).put("s.a", "x"), 2);
}

#[test]
fn a_deleted_accounts_streams_come_back_with_its_next_jwt() {
    let site = Site::new();
    let servers = [builder(&site.config()).start()];
    site.push(&servers, on_disk(-1, json!({})));
    let mut js = site.session(&servers[0]);
    js.create("S", json!({}));
    js.put("s.a", "x");
    let operator = &site.operator.key;
    let order = operator.sign("generic", &operator.id, json!({"nats": {"accounts": [site.account.id]}}));
    succeeded(
        Session::of(&servers[0], &site.operator.system).request("$SYS.REQ.CLAIMS.DELETE", order).json(),
    );
    wait_until("the stream to be put away", || servers[0].get("/jsz").json()["streams"] == 0);

    site.push(&servers, on_disk(-1, json!({})));
    assert_eq!(site.session(&servers[0]).put("s.a", "x"), 2);
}

#[test]
fn the_system_account_gets_no_jetstream_from_its_jwt() {
    let Site { operator, .. } = Site::new();
    let site = Site { account: operator.system.clone(), operator };
    let servers = [builder(&site.config()).start()];
    site.push(&servers, on_disk(-1, json!({})));
    assert_refused(&site.session(&servers[0]).try_create("S", json!({})), NOT_FOR_ACCOUNT, &[]);
}

#[test]
fn an_account_with_a_jwt_reaches_jetstream_by_the_domain() {
    let site = Site::new();
    let config =
        site.operator.memory_config(&[&site.jwt(on_disk(-1, json!({})))]) + "jetstream { domain: hub }";
    let server = builder(&config).start();
    assert_eq!(site.session(&server).request("$JS.hub.API.INFO", "").json()["domain"], "hub");
}

/// A store that is not encrypted names its accounts only by their folders.
#[test]
fn a_store_of_nats_server_moves_in_under_an_operator() {
    let (site, store) = (Site::new(), tempfile::tempdir().unwrap());
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../formats/tests/fixtures/stores");
    let archive = minlz::s2::Reader::new(fs::File::open(format!("{fixtures}/2.15-plain.tar.s2")).unwrap());
    let theirs = store.path().join("jetstream");
    tar::Archive::new(archive).unpack(&theirs).unwrap();
    fs::rename(theirs.join("$G"), theirs.join(&site.account.id)).unwrap();
    let folders = fs::read_dir(theirs.join(&site.account.id).join("streams")).unwrap();
    let mut names: Vec<_> =
        folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();

    let limits = json!({"tiered_limits": {"R1": on_disk(-1, json!({}))}});
    let config = site.operator.memory_config(&[&site.jwt(limits)]);
    let server = builder(&config).jetstream_in(store.path()).start();
    let mut js = site.session(&server);
    assert_eq!(js.ok("STREAM.NAMES", Value::Null)["streams"], json!(names));
    let bytes = |name: &String| js.ok(&format!("STREAM.INFO.{name}"), Value::Null)["state"]["bytes"].as_u64();
    let stored: u64 = names.iter().filter_map(bytes).sum();
    assert!(stored > 0);
    assert_eq!(js.account_info()["tiers"]["R1"]["storage"], stored);
}
