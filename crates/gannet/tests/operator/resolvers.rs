//! The memory and full resolvers on one server.

use std::fs;

use gannet_testkit::is_overridden;
use gannet_testkit::jwt::{now, preload};
use sha2::{Digest, Sha256};

use super::*;

fn file(server: &Server, account: &Key, ending: &str) -> Option<String> {
    fs::read_to_string(server.dir().join(format!("jwt/{}.{ending}", account.id))).ok()
}

pub fn look_up(admin: &mut RawClient, account: &Key) -> String {
    admin.request(&format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.LOOKUP", account.id), "").text().into()
}

/// The answer to `signer`'s order to delete these accounts.
pub fn delete(admin: &mut RawClient, signer: &Key, accounts: Value) -> Value {
    let order = signer.sign("generic", &signer.id, nats(json!({"accounts": accounts})));
    admin.request("$SYS.REQ.CLAIMS.DELETE", order).json()
}

#[test]
fn a_pushed_account_is_a_file_that_is_listed_looked_up_and_packed() {
    let (mut realm, account) = (Realm::new(), Key::account());
    assert_refused(realm.server.addr(), &account.user(json!({})));
    assert_eq!(look_up(&mut realm.admin, &account), "");
    let id = &account.id;
    let mut jwt = String::new();
    for subject in [
        "$SYS.REQ.CLAIMS.UPDATE",
        &format!("$SYS.REQ.ACCOUNT.{id}.CLAIMS.UPDATE"),
        &format!("$SYS.ACCOUNT.{id}.CLAIMS.UPDATE"),
    ] {
        jwt = realm.operator.account(&account, json!({}));
        let answer = realm.admin.request(subject, &jwt).json();
        assert_eq!(answer["data"], json!({"account": id, "code": 200, "message": "jwt updated"}));
        assert_eq!(answer["server"]["id"], realm.admin.info()["server_id"]);
        assert_eq!(file(&realm.server, &account, "jwt").as_ref(), Some(&jwt));
    }
    realm.restart();
    realm.login(&account);
    assert_eq!(look_up(&mut realm.admin, &account), jwt);
    let mut names = [id, &realm.operator.system.id];
    names.sort();
    assert_eq!(realm.admin.request("$SYS.REQ.CLAIMS.LIST", "").json()["data"], json!(names));

    let mut pack = |hash: &[u8]| {
        let inbox = realm.admin.new_inbox();
        realm.admin.publish_with("$SYS.REQ.CLAIMS.PACK", Some(&inbox), &[], hash);
        let lines = std::iter::repeat_with(|| realm.admin.next_message().text().to_owned());
        lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>()
    };
    let lines = pack(b"");
    assert!(lines.len() == 2 && lines.contains(&format!("{id}|{jwt}")));
    let [a, b] = [0, 1].map(|index| Sha256::digest(&lines[index][57..]));
    assert!(pack(&std::iter::zip(a, b).map(|(a, b)| a ^ b).collect::<Vec<_>>()).is_empty());
}

#[test]
fn a_bad_push_or_one_from_another_account_changes_nothing() {
    let (mut realm, account) =
        (Realm::with("{ type: full, dir: jwt, limit: 2 }", |config| server(&config)), Key::account());
    let jwt = realm.push(&account, json!({}));
    let closing = nats(json!({"limits": {"conn": 0}}));
    let (newer, mut client) = (realm.operator.account(&account, closing.clone()), realm.login(&account));
    assert_eq!(client.request("$SYS.REQ.CLAIMS.UPDATE", &newer).status(), Some("503"));
    let misaddressed =
        realm.admin.request(&format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", Key::account().id), &newer);
    assert!(misaddressed.text().contains("subject does not match jwt content"));
    assert!(
        realm.refused_push(&realm.operator.account(&Key::account(), json!({}))).contains("jwt store is full")
    );
    for bad in ["", "a.b.c", &newer[..newer.len() - 4], &account.user(json!({})).jwt] {
        realm.refused_push(bad);
    }
    if !is_overridden() {
        for signer in [&account, &Key::operator()] {
            assert!(
                realm.refused_push(&signer.sign_account(&account, closing.clone())).contains("not trusted")
            );
        }
        assert!(
            realm
                .refused_push(&realm.operator.account(&account, json!({"nbf": now() + 600})))
                .contains("not yet")
        );
    }
    let refusal = delete(&mut realm.admin, &realm.operator.key, json!([account.id]));
    assert!(refusal["error"]["description"].as_str().unwrap().contains("delete must be enabled"));
    assert_eq!(file(&realm.server, &account, "jwt"), Some(jwt));
    client.flush();
}

/// nats-server advisory CVE-2022-28357.
#[test]
fn no_name_from_the_system_account_leads_out_of_the_folder() {
    let operator = Operator::new();
    let server = server(&operator.config(r#"{ type: full, dir: jwt, interval: "50ms" }"#, &[])).start();
    let mut admin = login(server.addr(), &operator.system.user(json!({})));
    admin.subscribe("$SYS.REQ.CLAIMS.PACK", "1");
    let reply = admin.next_message().reply.unwrap();
    admin.send("UNSUB 1\r\n");
    let (good, escape) = (Key::account(), "../escaped");
    let named = |name: &str| operator.account(&good, json!({"sub": name}));
    for line in [format!("{escape}|{}", named(escape)), format!("{escape}|{}", named(&good.id))] {
        admin.publish(&reply, line);
    }
    assert!(admin.request("$SYS.REQ.CLAIMS.UPDATE", named(escape)).json()["error"].is_object());
    admin.publish(&reply, format!("{}|{}", good.id, named(&good.id)));
    gannet_testkit::wait_until("the good one", || file(&server, &good, "jwt").is_some());
    assert!(!server.dir().join("escaped.jwt").exists());
    assert_eq!(fs::read_dir(server.dir().join("jwt")).unwrap().count(), 2);
}

#[test]
fn only_the_operator_deletes_an_account_whose_streams_wait_for_its_return() {
    let mut realm = Realm::with(FULL, |config| server(&config).jetstream());
    let (account, operator) = (realm.account(with_jetstream()), realm.operator.key.clone());
    let mut client = realm.login(&account);
    assert_eq!(accounts::create_stream(&mut client, "LOG", json!({})), None);
    client.request("LOG", "kept");
    for (signer, accounts) in [
        (&Key::operator(), json!([account.id])),
        (&account, json!([account.id])),
        (&operator, json!([account.id, realm.operator.system.id])),
        (&operator, json!([account.id, "../x"])),
        (&operator, json!(null)),
    ] {
        assert_eq!(delete(&mut realm.admin, signer, accounts)["error"]["code"], 500);
    }
    client.flush();

    assert_eq!(
        delete(&mut realm.admin, &operator, json!([account.id]))["data"]["message"],
        "deleted 1 accounts"
    );
    expect_closed_with(&mut client, "Account Authentication Expired");
    assert!(knock(realm.server.addr(), &account.user(json!({}))).is_err());
    assert!(
        file(&realm.server, &account, "jwt").is_none()
            && file(&realm.server, &account, "jwt.deleted").is_some()
    );
    realm.push(&account, with_jetstream());
    assert_eq!(realm.login(&account).request("LOG", "next").json()["seq"], 2);
}

#[test]
fn a_hard_delete_leaves_no_file() {
    let mut realm =
        Realm::with("{ type: full, dir: jwt, allow_delete: true, hard_delete: true }", |it| server(&it));
    let account = realm.account(json!({}));
    assert_eq!(delete(&mut realm.admin, &realm.operator.key, json!([account.id]))["data"]["code"], 200);
    assert_eq!(fs::read_dir(realm.server.dir().join("jwt")).unwrap().count(), 1);
}

#[test]
fn a_folder_is_read_as_people_save_it_and_again_at_a_reload() {
    if is_overridden() {
        return;
    }
    let (operator, [saved, broken, later]) = (Operator::new(), [(); 3].map(|()| Key::account()));
    let config = operator.config("{ type: full, dir: \".\" }", &[]);
    let name = |account: &Key| format!("{}.jwt", account.id);
    let mut server = server(&config)
        .file(&name(&saved), format!("\u{feff}{} \r\n\r\n", operator.account(&saved, json!({}))))
        .file(&name(&broken), operator.account(&saved, json!({})))
        .start();
    let mut client = login(server.addr(), &saved.user(json!({})));
    assert_refused(server.addr(), &broken.user(json!({})));
    server.wait_for_log(&format!("The JWT of account {} is passed over", broken.id));

    fs::write(server.dir().join(name(&later)), operator.account(&later, json!({}))).unwrap();
    fs::remove_file(server.dir().join(name(&saved))).unwrap();
    server.reload(&config);
    expect_closed_with(&mut client, "Account Authentication Expired");
    login(server.addr(), &later.user(json!({})));
}

#[test]
fn a_preload_does_not_undo_a_newer_push() {
    let (operator, account) = (Operator::new(), Key::account());
    let mut server =
        server(&operator.config(FULL, &[&operator.account(&account, json!({"iat": now() - 9}))])).start();
    let revoking = operator.account(&account, nats(json!({"revocations": {"*": now() + 600}})));
    push(&mut login(server.addr(), &operator.system.user(json!({}))), &revoking);
    server.stop();
    server.restart_on_new_port();
    assert_refused(server.addr(), &account.user(json!({})));
}

#[test]
fn a_system_account_without_a_jwt_can_push_its_own() {
    let operator = Operator::new();
    let server = server(&format!("operator: {}\nresolver: {FULL}", operator.jwt(json!({})))).start();
    let (mut admin, signer) = (login(server.addr(), &operator.system.user(json!({}))), Key::account());
    push(&mut admin, &operator.account(&operator.system, nats(json!({"signing_keys": [signer.id]}))));
    login(server.addr(), &signer.user(nats(json!({"issuer_account": operator.system.id}))));
}

#[test]
fn a_reload_follows_the_preload_and_keeps_the_operator() {
    let (operator, [kept, dropped, added]) = (Operator::new(), [(); 3].map(|()| Key::account()));
    let plain = |account: &Key| operator.account(account, json!({}));
    let (own, system) = (operator.jwt(json!({})), plain(&operator.system));
    let config = |one: &str, other: &str| {
        format!("operator: {own}\nresolver: MEMORY\n{}", preload(&[&system, one, other]))
    };
    let mut server = server(&config(&plain(&kept), &plain(&dropped))).start();
    let [mut stays, mut goes] =
        [&kept, &dropped].map(|account| login(server.addr(), &account.user(json!({}))));
    assert_refused(server.addr(), &added.user(json!({})));

    let mapped = operator.account(&kept, nats(json!({"mappings": {"a": [{"subject": "b"}]}})));
    server.reload(&config(&mapped, &plain(&added)));
    while next_line(&mut goes).is_some() {}
    assert_refused(server.addr(), &dropped.user(json!({})));
    login(server.addr(), &added.user(json!({})));
    stays.subscribe("b", "1");
    stays.publish("a", "");
    stays.next_message();

    if !is_overridden() {
        let other = Operator { key: Key::operator(), system: operator.system.clone() };
        assert!(server.refused_reload(&other.memory_config(&[])).contains("not supported for operator"));
        let foreign = Key::operator().sign_account(&kept, json!({}));
        assert!(server.refused_reload(&operator.memory_config(&[&foreign])).contains("not trusted"));
    }
    let mut admin = login(server.addr(), &operator.system.user(json!({})));
    let mut update = |account: &Key, claims| {
        let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", account.id);
        admin.request(&subject, operator.account(account, claims)).json()["data"]["message"].clone()
    };
    assert_eq!(update(&Key::account(), json!({})), "jwt update skipped");
    stays.flush();
    assert_eq!(update(&kept, nats(json!({"revocations": {"*": now()}}))), "jwt updated");
    expect_closed_with(&mut stays, "User Authentication Revoked");
}

#[test]
fn a_strict_operators_system_account_admits_nobody_without_its_jwt() {
    if is_overridden() {
        return;
    }
    let (operator, deputy) = (Operator::new(), Key::operator());
    let strict = operator.jwt(nats(json!({"signing_keys": [deputy.id], "strict_signing_key_usage": true})));
    let server = server(&format!("operator: {strict}\nresolver: {FULL}")).start();
    assert_refused(server.addr(), &operator.system.user(json!({})));
}

#[test]
fn a_push_that_is_cut_short_or_cannot_be_written_leaves_the_jwt_before_it() {
    if is_overridden() {
        return;
    }
    let (mut realm, account) = (Realm::new(), Key::account());
    let (jwt, user) = (realm.push(&account, json!({})), account.user(json!({})));
    let revoking = realm.operator.account(&account, nats(json!({"revocations": {"*": now()}})));
    let draft = realm.server.dir().join(format!("jwt/{}.jwt.new", account.id));
    fs::create_dir(&draft).unwrap();
    assert!(realm.refused_push(&revoking).contains("cannot be written"));
    login(realm.server.addr(), &user);

    fs::remove_dir(&draft).unwrap();
    fs::write(&draft, &revoking.repeat(2)[1..]).unwrap();
    realm.restart();
    assert_eq!(look_up(&mut realm.admin, &account), jwt);
    push(&mut realm.admin, &revoking);
    realm.restart();
    assert_eq!(look_up(&mut realm.admin, &account), revoking);
}

#[test]
fn a_reload_that_cannot_take_every_jwt_up_changes_nothing() {
    if is_overridden() {
        return;
    }
    let (operator, account) = (Operator::new(), Key::account());
    let system = operator.account(&operator.system, json!({}));
    let config = |own: Value, claims: Value| {
        let preload = preload(&[&system, &operator.account(&account, claims)]);
        format!("operator: {}\nresolver: MEMORY\n{preload}", operator.jwt(own))
    };
    let mut server = server(&config(json!({}), json!({}))).start();
    let mut client = login(server.addr(), &account.user(json!({})));
    let revoking = nats(json!({"revocations": {"*": now()}}));
    for (own, claims, why) in [
        (json!({}), json!({"nbf": now() + 600}), "not yet valid"),
        (nats(json!({"assert_server_version": "2.99.0"})), json!({}), "expected version"),
    ] {
        assert!(server.refused_reload(&config(own, merged(revoking.clone(), claims))).contains(why));
        client.flush();
    }
}

#[test]
fn a_reload_takes_a_revocation_up_beside_a_mapping_that_cannot_work() {
    let (operator, account) = (Operator::new(), Key::account());
    let (own, system) = (operator.jwt(json!({})), operator.account(&operator.system, json!({})));
    let config = |claims: Value| {
        format!(
            "operator: {own}\nresolver: MEMORY\n{}",
            preload(&[&system, &operator.account(&account, claims)])
        )
    };
    let mut server = server(&config(json!({}))).start();
    let user = account.user(json!({}));
    let mappings = json!({"a.*": [{"subject": "b.{{wildcard(2)}}"}]});
    login(server.addr(), &user);
    server.reload(&config(nats(json!({"revocations": {"*": now()}, "mappings": mappings}))));
    assert_refused(server.addr(), &user);
}
