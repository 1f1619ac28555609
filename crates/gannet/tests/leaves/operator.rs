//! Creds files, and hubs and leaves in operator mode.

use gannet_testkit::jwt::{Key, Operator, User, now};

use super::*;

const FULL: &str = "{ type: full, dir: jwt }";

fn client(server: &Server, account: &Key) -> RawClient {
    let (mut client, user) = (RawClient::open(server.addr()), account.user(json!({})));
    let usual = json!({"verbose": false, "headers": true, "no_responders": true});
    client.send(format!("CONNECT {}\r\n", merged(usual, user.answer(client.info()))));
    client.flush();
    client
}

fn push(server: &Server, operator: &Operator, account: &Key, claims: Value) {
    let jwt = operator.account(account, claims);
    let answer = client(server, &operator.system).request("$SYS.REQ.CLAIMS.UPDATE", jwt).json();
    assert_eq!(answer["data"]["code"], 200, "{answer}");
}

#[track_caller]
fn join(hub: &Site, user: &User) -> RawClient {
    let mut mock = knock(hub, |info| user.answer(info));
    answer(&mut mock).unwrap();
    mock
}

#[test]
fn a_creds_file_joins_two_operators_accounts_with_the_users_permissions() {
    pairings(|a, b| {
        let [(ours, here), (theirs, there)] = [(); 2].map(|()| (Operator::new(), Key::account()));
        let hub = hub(a.server(&theirs.memory_config(&[&theirs.account(&there, json!({}))])), "");
        let creds = there.user(json!({"nats": {"pub": {"deny": ["mine"]}}})).creds();
        let builder =
            b.server(&ours.memory_config(&[&ours.account(&here, json!({}))])).file("hub.creds", creds);
        let leaf =
            leaf("L", builder, hub.leaf_url(0), &format!("credentials: hub.creds, account: {}", here.id));
        let (mut publisher, mut subscriber) = (client(&leaf[0], &here), client(&hub[0], &there));
        subscriber.subscribe("*", "1");
        wait_for_link(&mut publisher, &mut subscriber);
        ["mine", "yours"].into_iter().for_each(|subject| publisher.publish(subject, ""));
        let subjects: Vec<_> =
            delivered(&mut publisher, &mut subscriber).into_iter().map(|it| it.subject).collect();
        assert_eq!(subjects, ["yours"]);
    });
}

#[test]
fn a_leaf_is_refused_as_its_jwts_say() {
    pairings(|kind, _| {
        let (operator, account, barred) = (Operator::new(), Key::account(), Key::account());
        let accounts = [(&account, -1), (&barred, 0)]
            .map(|(key, leaf)| operator.account(key, json!({"nats": {"limits": {"leaf": leaf}}})));
        let hub = hub(kind.server(&operator.memory_config(&[&accounts[0], &accounts[1]])), "");
        let outcome = |user: User| account_for(&hub, |info| user.answer(info)).unwrap_or_else(|line| line);
        let only = |way: &str| account.user(json!({"nats": {"allowed_connection_types": [way]}}));
        assert_eq!(outcome(only("LEAFNODE")), account.id);
        let forged = User { key: only("LEAFNODE").key, ..only("LEAFNODE") };
        for user in [only("STANDARD"), only("LEAFNODE_WS"), forged, Key::account().user(json!({}))] {
            assert_eq!(outcome(user), VIOLATION);
        }
        assert_eq!(outcome(barred.user(json!({}))), "-ERR 'maximum account active connections exceeded'");
        assert_eq!(account_for(&hub, |_| json!({})).unwrap_err(), VIOLATION);
    });
}

#[test]
fn expiry_revocation_and_a_lowered_limit_close_the_link() {
    pairings(|kind, _| {
        let (operator, account, other) = (Operator::new(), Key::account(), Key::account());
        let jwts = [&account, &other].map(|key| operator.account(key, json!({"iat": now() - 60})));
        let hub = hub(kind.server(&operator.config(FULL, &[&jwts[0], &jwts[1]])), "");
        let mut expiring = join(&hub, &other.user(json!({"exp": now() + 3})));
        let [revoked, stays, newest] = [(); 3].map(|()| account.user(json!({})));
        let [mut first, _second, mut third] = [&revoked, &stays, &newest].map(|user| join(&hub, user));
        let revocations = json!({"revocations": {&revoked.key.id: now() + 1}});
        push(&hub[0], &operator, &account, json!({"iat": now() - 30, "nats": revocations}));
        assert_eq!(last_words(&mut first), ["-ERR 'User Authentication Revoked'"]);
        assert_eq!(last_words(&mut expiring), ["-ERR 'User Authentication Expired'"]);
        wait_for_links(&hub[0], 2);
        if kind.is_gannet() {
            push(&hub[0], &operator, &account, json!({"nats": {"limits": {"leaf": 1}}}));
            assert_eq!(last_words(&mut third), ["-ERR 'maximum account active connections exceeded'"]);
            wait_for_links(&hub[0], 1);
        }
    });
}

#[test]
fn a_remote_waits_for_its_account_to_be_pushed() {
    pairings(|a, b| {
        let (operator, account, hub) = (Operator::new(), Key::account(), hub(a.server(""), ""));
        let keys = format!("account: {}", account.id);
        let leaf = leaf("L", b.server(&operator.config(FULL, &[])), hub.leaf_url(0), &keys);
        leaf[0].wait_for_log(&format!("account {}", account.id));
        push(&leaf[0], &operator, &account, json!({}));
        wait_for_link(&mut client(&leaf[0], &account), &mut hub[0].client());
    });
}

#[test]
fn creds_files_are_read_as_people_save_them_and_again_for_each_attempt() {
    let (user, port) = (Key::account().user(json!({})), MockPort::new());
    let (clean, seed) = (user.creds(), user.key.pair.seed().unwrap());
    let builder = gannet("").file("u.creds", clean.clone());
    let leaf = leaf("L", builder, port.url(), "creds: u.creds, first_info_timeout: '20s'");
    let save = |bytes: &[u8]| std::fs::write(leaf[0].dir().join("u.creds"), bytes).unwrap();
    let warning = "\n\n************************* IMPORTANT *************************\n\
                   NKEY Seed printed below can be used to sign and prove identity.\n\n";
    for text in [
        clean.replace("\n\n", warning).into_bytes(),
        format!("\u{feff}\r\n{}\r\n\r\n", clean.replace('\n', "  \r\n")).into_bytes(),
        format!("  {}", clean.trim().replace('\n', "\n\t")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        save(&text);
        assert_has(&port.greet().1, json!({"jwt": user.jwt, "sig": user.key.signature("abc")}));
    }
    for (text, complaint) in [
        (user.jwt.clone(), "holds no seed"),
        (seed.clone(), "holds no user JWT"),
        (clean.replace(&seed, &seed[..57]), "malformed seed"),
    ] {
        save(text.as_bytes());
        let mut end = port.accept();
        end.send_info(json!({}));
        assert_eq!(end.read_line(), "");
        leaf[0].wait_for_log(complaint);
    }
    assert!(!leaf[0].log().contains(&seed[..20]) && !leaf[0].log().contains(&user.jwt));
    let missing = super::leaf("M", gannet(""), port.url(), "creds: nowhere.creds");
    missing[0].wait_for_log(r#"Error reading LeafNode Remote Credentials file "nowhere.creds""#);
}
