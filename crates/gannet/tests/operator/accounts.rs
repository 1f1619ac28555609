//! What an account's claims say, and how a change reaches its clients.

use gannet_testkit::jwt::now;
use gannet_testkit::wait_until;

use super::*;

/// nats-server advisory CVE-2020-26892, for accounts.
#[test]
fn an_expired_account_closes_its_clients_until_it_is_renewed() {
    let mut realm = Realm::new();
    let (account, extended) = (realm.account(json!({})), realm.account(json!({})));
    let (mut client, mut bystander) = (realm.login(&account), realm.login(&extended));
    let ending = json!({"exp": now() + 4});
    realm.push(&extended, ending.clone());
    realm.push(&extended, json!({}));
    realm.push(&account, ending);
    expect_closed_with(&mut client, "Account Authentication Expired");
    assert!(knock(realm.server.addr(), &account.user(json!({}))).is_err());
    bystander.flush();
    realm.push(&account, json!({}));
    realm.login(&account);
    let early = realm.account(json!({"nbf": now() + 600}));
    assert_refused(realm.server.addr(), &early.user(json!({})));
}

#[test]
fn an_accounts_limits_hold_and_a_lower_one_closes_the_newest_clients() {
    let mut realm = Realm::new();
    let account = realm.account(nats(json!({"limits": {"conn": 2, "subs": 1, "payload": 4}})));
    let (mut first, mut second) = (realm.login(&account), realm.login(&account));
    let too_many = "maximum account active connections exceeded";
    assert_eq!(
        knock(realm.server.addr(), &account.user(json!({}))).err(),
        Some(format!("-ERR '{too_many}'"))
    );
    first.send("SUB a 1\r\nSUB b 2\r\n");
    assert_eq!(next_line(&mut first).unwrap(), "-ERR 'maximum subscriptions exceeded'");
    realm.push(&account, nats(json!({"limits": {"conn": 1, "payload": 2}})));
    expect_closed_with(&mut second, too_many);
    first.flush();
    first.publish("c", "123");
    expect_closed_with(&mut first, "Maximum Payload Violation");

    let closed = realm.account(nats(json!({"limits": {"conn": null}})));
    assert!(knock(realm.server.addr(), &closed.user(json!({}))).is_err());
}

#[test]
fn default_permissions_follow_the_account_for_users_without_their_own() {
    let mut realm = Realm::new();
    let allowing = |subject: &str| nats(json!({"default_permissions": {"pub": {"allow": [subject]}}}));
    let account = realm.account(allowing("old"));
    let mut plain = realm.login(&account);
    let mut own = login(realm.server.addr(), &account.user(nats(json!({"sub": {"deny": ["x"]}}))));
    assert!(
        may_publish(&mut plain, "old") && !may_publish(&mut plain, "new") && may_publish(&mut own, "new")
    );
    realm.push(&account, allowing("new"));
    wait_until("the new permissions", || may_publish(&mut plain, "new"));
    assert!(!may_publish(&mut plain, "old") && may_publish(&mut own, "old"));
}

#[test]
fn mappings_come_and_go_under_live_subscriptions() {
    let mut realm = Realm::new();
    let account = realm.account(json!({}));
    let mut client = realm.login(&account);
    client.subscribe(">", "1");
    let mut arrival = |realm: &mut Realm, mappings: Value| {
        realm.push(&account, nats(json!({"mappings": mappings})));
        client.publish("Old.a", "");
        client.next_message().subject
    };
    assert_eq!(arrival(&mut realm, json!({"Old.*": [{"subject": "new.{{wildcard(1)}}"}]})), "new.a");
    assert_eq!(arrival(&mut realm, json!({})), "Old.a");
    let heavy = json!({"mappings": {"a": [{"subject": "b", "weight": 60}, {"subject": "c", "weight": 60}]}});
    assert!(realm.refused_push(&realm.operator.account(&account, nats(heavy))).contains("validation failed"));
}

#[test]
fn a_stored_mapping_or_import_that_cannot_work_costs_only_itself() {
    let (operator, account) = (Operator::new(), Key::account());
    let mappings = json!({"a.*": [{"subject": "b.{{wildcard(2)}}"}], "c": [{"subject": "d"}]});
    let import = json!({"account": operator.system.id, "type": "stream", "subject": "e", "to": "*"});
    let jwt = operator.account(&account, nats(json!({"mappings": mappings, "imports": [import]})));
    let server = server(&operator.memory_config(&[&jwt])).start();
    let mut client = login(server.addr(), &account.user(json!({})));
    client.subscribe("d", "1");
    client.publish("c", "");
    client.next_message();
    server.wait_for_log("mapping \"a.*\"");
}

/// The error's code, if there is one.
pub fn create_stream(client: &mut RawClient, name: &str, settings: Value) -> Option<u64> {
    let config = merged(json!({"name": name, "subjects": [name]}), settings);
    client.request(&format!("$JS.API.STREAM.CREATE.{name}"), config.to_string()).json()["error"]["err_code"]
        .as_u64()
}

#[test]
fn jetstream_follows_the_accounts_limits() {
    let mut realm = Realm::with(FULL, |config| server(&config).jetstream());
    let account = realm.account(json!({}));
    let mut client = realm.login(&account);
    assert_eq!(client.request("$JS.API.INFO", "").json()["error"]["err_code"], 10039);

    realm.push(&account, nats(json!({"limits": {"disk_storage": 4096, "streams": 1}})));
    assert_eq!(create_stream(&mut client, "M", json!({"storage": "memory", "max_bytes": 10})), Some(10028));
    assert_eq!(create_stream(&mut client, "A", json!({"max_bytes": 5000})), Some(10047));
    assert_eq!(create_stream(&mut client, "A", json!({})), None);
    assert_eq!(create_stream(&mut client, "B", json!({})), Some(10027));

    for (name, outcome) in [("R1", None), ("R3", Some(10120))] {
        let tiered =
            realm.account(nats(json!({"limits": {"tiered_limits": {name: {"disk_storage": 4096}}}})));
        assert_eq!(create_stream(&mut realm.login(&tiered), "A", json!({})), outcome);
    }
}

#[test]
fn after_a_restart_a_stream_takes_messages_before_its_account_has_a_client() {
    let mut realm = Realm::with(FULL, |config| server(&config).jetstream());
    let export = nats(json!({"exports": [{"subject": "LOG", "type": "service"}]}));
    let keeper = realm.account(merged(with_jetstream(), export));
    let writer = realm
        .account(nats(json!({"imports": [{"account": keeper.id, "subject": "LOG", "type": "service"}]})));
    assert_eq!(create_stream(&mut realm.login(&keeper), "LOG", json!({})), None);
    assert_eq!(realm.login(&writer).request("LOG", "one").json()["seq"], 1);
    realm.restart();
    assert_eq!(realm.login(&writer).request("LOG", "two").json()["seq"], 2);
}
