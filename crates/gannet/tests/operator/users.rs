//! The chain from an operator to a user, and what the user's claims say.

use gannet_testkit::is_overridden;
use gannet_testkit::jwt::{now, preload};

use super::*;

#[tokio::test]
async fn a_real_client_logs_in_with_a_creds_file_and_stays_in_its_account() {
    use futures_util::StreamExt;
    let (operator, ours, theirs) = (Operator::new(), Key::account(), Key::account());
    let jwts = [&ours, &theirs].map(|account| operator.account(account, json!({})));
    let file = format!(
        "\u{feff}-----BEGIN NATS OPERATOR JWT-----\r\n{}\r\n------END NATS OPERATOR JWT------\r\n",
        operator.jwt(json!({}))
    );
    let system = operator.account(&operator.system, json!({}));
    let config = format!("operator: op.jwt\nresolver: MEMORY\n{}", preload(&[&system, &jwts[0], &jwts[1]]));
    let server = server(&config).file("op.jwt", file).start();
    let mut stranger = login(server.addr(), &theirs.user(json!({})));
    stranger.subscribe(">", "1");
    stranger.flush();
    let options = async_nats::ConnectOptions::with_credentials(&ours.user(json!({})).creds()).unwrap();
    let client = options.connect(server.url()).await.unwrap();
    let mut greetings = client.subscribe("greet").await.unwrap();
    client.publish("greet", "hi".into()).await.unwrap();
    assert_eq!(greetings.next().await.unwrap().payload, "hi");
    assert_eq!(stranger.drain(), []);
}

#[test]
fn each_link_of_the_chain_is_checked_and_no_secret_is_logged() {
    let mut realm = Realm::with(FULL, |config| server(&config).args(["-DV"]));
    let signer = Key::account();
    let (account, other) =
        (realm.account(nats(json!({"signing_keys": [signer.id]}))), realm.account(json!({})));
    let addr = realm.server.addr();
    let (user, for_account) = (account.user(json!({})), nats(json!({"issuer_account": account.id})));
    login(addr, &user);
    login(addr, &signer.user(for_account.clone()));

    assert_refused(addr, &signer.user(json!({})));
    assert_refused(addr, &other.user(for_account.clone()));
    assert_refused(addr, &Key::account().user(json!({})));
    assert_refused(addr, &realm.operator.key.user(for_account));
    assert_refused(addr, &Key::account().user(json!({"iss": account.id})));
    assert_refused(addr, &User { key: other.user(json!({})).key, ..user.clone() });
    assert_refused(addr, &User { jwt: realm.operator.account(&account, json!({})), key: account });
    let overheard = user.answer(RawClient::open(addr).info());
    for fields in [overheard, json!({"jwt": user.jwt}), json!({}), json!({"user": "a", "pass": "b"})] {
        assert_eq!(verdict(greet(addr, |_| fields)).err().as_deref(), Some(VIOLATION));
    }
    assert!(is_overridden() || !realm.server.log().contains(user.jwt.rsplit('.').next().unwrap()));
}

/// nats-server advisory CVE-2020-26521, and nats-server advisory 2026-23.
#[test]
fn malformed_claims_cost_only_their_client() {
    let mut realm = Realm::new();
    let account = realm.account(json!({}));
    let broken = [
        json!({"iss": "AAAAA"}),
        json!({"iss": &account.id[..40]}),
        json!({"iss": ""}),
        json!({"nats": 0}),
        json!({"nats": []}),
        json!({"sub": "nobody"}),
        json!({"exp": "never"}),
        nats(json!({"version": 3})),
        nats(json!({"issuer_account": "../../x"})),
        nats(json!({"pub": {"deny": [null]}})),
        nats(json!({"pub": {"allow": ["a b"]}})),
        nats(json!({"times": [null]})),
        nats(json!({"src": ["here"]})),
        nats(json!({"times_location": "Nowhere/Land"})),
    ];
    for claims in broken {
        assert_eq!(
            knock(realm.server.addr(), &account.user(claims.clone())).err().as_deref(),
            Some(VIOLATION),
            "{claims}"
        );
    }
    for claims in [json!({"imports": [null]}), json!({"exports": [null]}), json!({"exports": [{}]})] {
        realm.refused_push(&realm.operator.account(&account, nats(claims)));
    }
    realm.login(&account);
}

/// nats-server advisory CVE-2020-26892.
#[test]
fn a_user_is_valid_only_between_its_times_and_is_closed_at_the_end() {
    let mut realm = Realm::with_listeners();
    let (account, addr) = (realm.account(with_jetstream()), realm.server.addr());
    assert_refused(addr, &account.user(json!({"exp": now() - 2})));
    assert_refused(addr, &account.user(json!({"nbf": now() + 600})));
    login(addr, &account.user(json!({"nbf": now() - 1, "exp": i64::MAX / 1_000_000_000})));
    let brief = account.user(json!({"exp": now() + 4, "nats": {"bearer_token": true}}));
    let mut clients = [login(addr, &brief), login(realm.server.websocket(), &brief)];
    let device = knock_mqtt(realm.server.mqtt_addr(), "any", &brief.jwt).unwrap();
    clients.iter_mut().for_each(|client| expect_closed_with(client, "User Authentication Expired"));
    device.rest();
}

#[test]
fn a_revocation_closes_what_was_issued_until_then() {
    let mut realm = Realm::with_listeners();
    let (account, addr) = (realm.account(with_jetstream()), realm.server.addr());
    let issued = |ago: i64| account.user(json!({"iat": now() - ago, "nats": {"bearer_token": true}}));
    let (revoked, spared) = (issued(100), issued(100));
    let mut clients = [login(addr, &revoked), login(realm.server.websocket(), &revoked)];
    let device = knock_mqtt(realm.server.mqtt_addr(), "any", &revoked.jwt).unwrap();
    let mut bystander = login(addr, &spared);
    let revoking = |key: &str| merged(with_jetstream(), nats(json!({"revocations": {key: now() - 50}})));

    realm.push(&account, revoking(&revoked.key.id));
    clients.iter_mut().for_each(|client| expect_closed_with(client, "User Authentication Revoked"));
    device.rest();
    assert_refused(addr, &revoked);
    assert!(knock_mqtt(realm.server.mqtt_addr(), "any", &revoked.jwt).is_none());
    bystander.flush();
    let mut renewed = login(addr, &User { jwt: account.sign_user(&revoked.key.id, json!({})), ..revoked });

    realm.push(&account, revoking("*"));
    expect_closed_with(&mut bystander, "User Authentication Revoked");
    renewed.flush();
}

#[test]
fn only_a_bearer_token_gets_in_unsigned_and_only_while_its_account_allows() {
    let mut realm = Realm::with_listeners();
    let account = realm.account(with_jetstream());
    let (bearer, plain) = (account.user(nats(json!({"bearer_token": true}))), account.user(json!({})));
    let ways = |server: &Server, user: &User| {
        let cookie = server.websocket().header("Cookie", &format!("jwt={}", user.jwt));
        [
            verdict(greet(server.addr(), |_| json!({"jwt": user.jwt}))).is_ok(),
            verdict(greet(cookie, |_| json!({}))).is_ok(),
            knock_mqtt(server.mqtt_addr(), "any", &user.jwt).is_some(),
            knock_mqtt(server.websocket(), "any", &user.jwt).is_some(),
        ]
    };
    assert_eq!(ways(&realm.server, &bearer), [true; 4]);
    assert_eq!(ways(&realm.server, &plain), [false; 4]);

    let mut client = login(realm.server.addr(), &bearer);
    realm.push(&account, merged(with_jetstream(), nats(json!({"limits": {"disallow_bearer": true}}))));
    expect_closed_with(&mut client, "Authorization Violation");
    assert_eq!(ways(&realm.server, &bearer), [false; 4]);
    login(realm.server.addr(), &plain);
}

#[test]
fn a_user_connects_only_in_the_ways_and_from_the_places_allowed() {
    let mut realm = Realm::with_listeners();
    let account = realm.account(with_jetstream());
    let ways = |claims: Value| {
        let (user, server) =
            (account.user(nats(merged(claims, json!({"bearer_token": true})))), &realm.server);
        [
            knock(server.addr(), &user).is_ok(),
            knock(server.websocket(), &user).is_ok(),
            knock_mqtt(server.mqtt_addr(), "any", &user.jwt).is_some(),
            knock_mqtt(server.websocket(), "any", &user.jwt).is_some(),
        ]
    };
    for (place, name) in ["STANDARD", "websocket", "MQTT", "MQTT_WS"].into_iter().enumerate() {
        assert_eq!(
            ways(json!({"allowed_connection_types": [name, "PIGEON"]})),
            std::array::from_fn(|way| way == place)
        );
    }
    assert_eq!(ways(json!({"allowed_connection_types": ["PIGEON"]})), [false; 4]);
    assert_eq!(ways(json!({"src": ["192.0.2.0/24", "127.0.0.9/8"]})), [true; 4]);
    assert_eq!(ways(json!({"src": ["192.0.2.0/24", "::1/128"]})), [false; 4]);
    assert_eq!(ways(json!({"proxy_required": true})), [false; 4]);
}

#[test]
fn a_user_connects_only_in_its_hours_and_is_closed_when_they_end() {
    let mut realm = Realm::new();
    let (account, addr) = (realm.account(json!({})), realm.server.addr());
    let hours = |from: i64, to: i64| {
        let time = |offset: i64| {
            let second = now() + offset;
            format!("{:02}:{:02}:{:02}", second / 3600 % 24, second / 60 % 60, second % 60)
        };
        account
            .user(nats(json!({"times": [{"start": time(from), "end": time(to)}], "times_location": "UTC"})))
    };
    assert_refused(addr, &hours(600, 1200));
    assert_refused(addr, &hours(600, -600));
    login(addr, &hours(1200, 600));
    expect_closed_with(&mut login(addr, &hours(-600, 4)), "User Authentication Expired");
}

/// nats-server advisory CVE-2022-29946, for permissions from a JWT.
#[test]
fn a_users_denials_hold_for_wildcards_and_queues() {
    let mut realm = Realm::new();
    let account = realm.account(json!({}));
    let rules = json!({"allow": ["open.>"], "deny": ["open.secret"]});
    let mut client = login(realm.server.addr(), &account.user(nats(json!({"pub": rules, "sub": rules}))));
    for (subject, is_allowed) in [("open.a", true), ("open.secret", false), ("other", false)] {
        assert_eq!(
            (may_publish(&mut client, subject), may_subscribe(&mut client, subject)),
            (is_allowed, is_allowed)
        );
    }
    client.send("SUB open.* workers 1\r\n");
    client.flush();
    let mut sender = realm.login(&account);
    sender.publish("open.secret", "");
    sender.publish("open.b", "");
    assert_eq!(client.next_message().subject, "open.b");
}

#[test]
fn a_users_own_limits_and_leave_to_respond_hold() {
    let mut realm = Realm::new();
    let account = realm.account(json!({}));
    let mut client =
        login(realm.server.addr(), &account.user(nats(json!({"subs": 1, "payload": 4, "resp": {}}))));
    client.subscribe("help", "1");
    client.flush();
    let mut asker = realm.login(&account);
    asker.publish_with("help", Some("answer"), &[], "");
    client.next_message();
    assert_eq!(
        ["other", "answer", "answer"].map(|subject| may_publish(&mut client, subject)),
        [false, true, false]
    );
    client.subscribe("more", "2");
    assert_eq!(next_line(&mut client).unwrap(), "-ERR 'maximum subscriptions exceeded'");
    client.publish("answer", "12345");
    expect_closed_with(&mut client, "Maximum Payload Violation");
}

fn scoped(signer: &Key, account: &Key, claims: Value) -> User {
    let empty = json!({"issuer_account": account.id, "subs": null, "data": null, "payload": null});
    signer.user(merged(nats(empty), claims))
}

fn scope(signer: &Key, template: Value) -> Value {
    let keys = json!([{"kind": "user_scope", "key": signer.id, "role": "staff", "template": template}]);
    json!({"name": "acme", "nats": {"signing_keys": keys, "tags": ["region:eu"]}})
}

#[test]
fn a_scope_fills_its_templates_in() {
    let (mut realm, signer) = (Realm::new(), Key::account());
    let allow = [
        "n.{{name()}}.>",
        "s.{{ subject() }}",
        "a.{{account-name()}}.{{account-subject()}}",
        "t.{{tag(team)}}.{{account-tag(region)}}",
        "m.{{tag(missing)}}",
    ];
    let account =
        realm.account(scope(&signer, json!({"pub": {"allow": allow, "deny": ["n.{{name()}}.locked"]}})));
    let addr = realm.server.addr();
    let user = scoped(&signer, &account, json!({"name": "ann", "nats": {"tags": ["team:red", "team:blue"]}}));
    let mut client = login(addr, &user);
    for subject in
        ["n.ann.x", &format!("s.{}", user.key.id), &format!("a.acme.{}", account.id), "t.red.eu", "t.blue.eu"]
    {
        assert!(may_publish(&mut client, subject), "{subject}");
    }
    for subject in ["n.bob.x", "n.ann.locked", "t.green.eu", "m.x"] {
        assert!(!may_publish(&mut client, subject), "{subject}");
    }
    assert_refused(
        addr,
        &scoped(&signer, &account, json!({"name": "ann", "nats": {"pub": {"allow": [">"]}}})),
    );

    realm.push(&account, scope(&signer, json!({"pub": {"allow": ["m.{{tag(missing)}}"]}})));
    assert!(!may_publish(&mut login(addr, &user), "m.x"));
    realm.push(&account, scope(&signer, json!({"pub": {"deny": ["m.{{tag(missing)}}"]}})));
    assert_refused(addr, &user);
}

#[test]
fn a_name_widens_no_scope_and_a_changed_scope_applies_at_once() {
    if is_overridden() {
        return;
    }
    let (mut realm, signer) = (Realm::new(), Key::account());
    let account = realm.account(scope(&signer, json!({"sub": {"allow": ["own.{{name()}}"]}})));
    let addr = realm.server.addr();
    for name in ["*", ">", "bob workers", "{{account-name()}}"] {
        let mut client = login(addr, &scoped(&signer, &account, json!({"name": name})));
        assert!(
            ["own.bob", "own.bob workers", "own.acme"].iter().all(|it| !may_subscribe(&mut client, it)),
            "{name}"
        );
    }
    let mut client = login(addr, &scoped(&signer, &account, json!({"name": "bob"})));
    realm.push(&account, scope(&signer, json!({"sub": {"allow": ["new.{{name()}}"]}})));
    gannet_testkit::wait_until("the new scope", || may_subscribe(&mut client, "new.bob"));
    assert!(!may_subscribe(&mut client, "own.bob"));
}

#[test]
fn a_removed_signing_key_takes_its_users_along() {
    let (mut realm, signer) = (Realm::new(), Key::account());
    let account = realm.account(nats(json!({"signing_keys": [signer.id]})));
    let user = signer.user(nats(json!({"issuer_account": account.id})));
    let (mut client, mut bystander) = (login(realm.server.addr(), &user), realm.login(&account));
    realm.push(&account, json!({}));
    while let Some(line) = next_line(&mut client) {
        assert_eq!(line, VIOLATION);
    }
    assert_refused(realm.server.addr(), &user);
    bystander.flush();
}

#[test]
fn a_strict_operator_and_its_accounts_sign_only_with_signing_keys() {
    let (operator, deputy, signer) = (Operator::new(), Key::operator(), Key::account());
    let (account, unsigned, keys) =
        (Key::account(), Key::account(), nats(json!({"signing_keys": [signer.id]})));
    let jwts = [
        deputy.sign_account(&operator.system, json!({})),
        deputy.sign_account(&account, keys.clone()),
        operator.account(&unsigned, keys),
    ];
    let strict = operator.jwt(nats(json!({"signing_keys": [deputy.id], "strict_signing_key_usage": true})));
    let server =
        server(&format!("operator: {strict}\nresolver: MEM\n{}", preload(&jwts.each_ref().map(|it| &**it))))
            .start();
    login(server.addr(), &signer.user(nats(json!({"issuer_account": account.id}))));
    assert_refused(server.addr(), &account.user(json!({})));
    assert_refused(server.addr(), &signer.user(nats(json!({"issuer_account": unsigned.id}))));
}

#[test]
fn trusted_keys_pins_and_a_sentinel_decide_who_gets_in() {
    let (operator, pinned, loose, foreign) =
        (Key::operator(), Key::account(), Key::account(), Key::account());
    let jwts = [(&operator, &pinned), (&operator, &loose), (&Key::operator(), &foreign)]
        .map(|(signer, account)| signer.sign_account(account, json!({})));
    let base = format!(
        "trusted_keys: [{}]\nresolver: MEMORY\n{}",
        operator.id,
        preload(&jwts.each_ref().map(|it| &**it))
    );
    let mut server = server(&base).start();
    let mut client = login(server.addr(), &loose.user(json!({})));
    assert_refused(server.addr(), &foreign.user(json!({})));
    if is_overridden() {
        return;
    }
    let guest = pinned.user(nats(json!({"bearer_token": true, "pub": {"allow": ["lobby"]}})));
    server.reload(&format!("{base}resolver_pinned_accounts: {}\ndefault_sentinel: {}", pinned.id, guest.jwt));
    expect_closed_with(&mut client, "Authorization Violation");
    assert_refused(server.addr(), &loose.user(json!({})));
    let mut client = verdict(greet(server.addr(), |_| json!({}))).unwrap();
    assert!(may_publish(&mut client, "lobby") && !may_publish(&mut client, "office"));
}

#[test]
fn an_operator_that_wants_a_newer_server_or_lacks_its_system_account_stops_the_start() {
    let operator = Operator::new();
    let system = preload(&[&operator.account(&operator.system, json!({}))]);
    let config = |version: &str, preload: &str| {
        server(&format!(
            "operator: {}\nresolver: MEMORY\n{preload}",
            operator.jwt(nats(json!({"assert_server_version": version})))
        ))
    };
    config("2.9.99", &system).start();
    for (server, why) in
        [(config("2.99.0", &system), "expected"), (config("", ""), "error resolving system account")]
    {
        let (status, log) = server.run_to_exit();
        assert!(!status.success() && log.contains(why), "{log}");
    }
}
