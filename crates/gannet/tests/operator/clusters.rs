//! Resolvers on several servers.

use gannet_testkit::jwt::now;
use gannet_testkit::{Cluster, is_overridden, wait_for_route, wait_until};

use super::resolvers::{delete, look_up};
use super::*;

/// With a user of the system account on each server.
fn cluster(
    operator: &Operator,
    resolvers: &[&str],
    describe: fn(Builder) -> Builder,
) -> (Cluster, Vec<RawClient>) {
    let cluster =
        Cluster::start(resolvers.len(), |index| describe(server(&operator.config(resolvers[index], &[]))));
    let admin = |server: &Server| login(server.addr(), &operator.system.user(json!({})));
    for from in cluster.iter() {
        cluster.iter().for_each(|to| wait_for_route(&mut admin(from), &mut admin(to)));
    }
    let admins = cluster.iter().map(admin).collect();
    (cluster, admins)
}

fn has_file(server: &Server, account: &Key) -> bool {
    server.dir().join(format!("jwt/{}.jwt", account.id)).exists()
}

#[test]
fn a_push_reaches_every_server_and_one_that_was_away_catches_up() {
    // nats-server compares only at the interval.
    let resolver = if is_overridden() {
        r#"{ type: full, dir: jwt, allow_delete: true, interval: "1s" }"#
    } else {
        FULL
    };
    let (operator, account, missed) = (Operator::new(), Key::account(), Key::account());
    let (mut cluster, mut admins) = cluster(&operator, &[resolver; 3], |server| server);
    push(&mut admins[0], &operator.account(&account, json!({"iat": now() - 9})));
    let user = account.user(json!({}));
    let (mut here, mut there) = (login(cluster[0].addr(), &user), login(cluster[1].addr(), &user));
    wait_for_route(&mut here, &mut there);
    assert_refused(cluster[2].addr(), &Key::account().user(json!({})));
    wait_until("the third copy", || has_file(&cluster[2], &account));

    cluster[2].kill();
    let revoking = operator.account(&account, nats(json!({"revocations": {&user.key.id: now()}})));
    push(&mut admins[0], &revoking);
    push(&mut admins[0], &operator.account(&missed, json!({})));
    expect_closed_with(&mut there, "User Authentication Revoked");
    cluster[2].restart();
    wait_until("the missed account", || has_file(&cluster[2], &missed));
    wait_until("the missed revocation", || knock(cluster[2].addr(), &user).is_err());
    assert_eq!(look_up(&mut admins[0], &account), revoking);

    let mut client = login(cluster[2].addr(), &missed.user(json!({})));
    assert_eq!(delete(&mut admins[0], &operator.key, json!([missed.id]))["data"]["code"], 200);
    expect_closed_with(&mut client, "Account Authentication Expired");
}

#[test]
fn a_cache_fetches_what_its_clients_need_and_follows_pushes_of_that() {
    let (operator, accounts) = (Operator::new(), [(); 3].map(|()| Key::account()));
    let (cluster, mut admins) =
        cluster(&operator, &[FULL, "{ type: cache, dir: jwt, limit: 2 }"], |server| server);
    for account in &accounts {
        push(&mut admins[0], &operator.account(account, json!({})));
        wait_until("the full resolver's file", || has_file(&cluster[0], account));
    }
    let (cache, files) = (&cluster[1], || std::fs::read_dir(cluster[1].dir().join("jwt")).unwrap().count());
    assert_eq!(files(), 1);
    let mut clients = accounts.each_ref().map(|account| login(cache.addr(), &account.user(json!({}))));
    assert!(has_file(cache, &accounts[2]) && files() == 2);
    assert_refused(cache.addr(), &Key::account().user(json!({})));

    clients[0].flush();
    push(&mut admins[0], &operator.account(&accounts[0], nats(json!({"revocations": {"*": now()}}))));
    expect_closed_with(&mut clients[0], "User Authentication Revoked");
}

#[test]
fn a_cache_drops_a_file_after_its_ttl_and_still_serves_the_account() {
    let (operator, account) = (Operator::new(), Key::account());
    let resolver = r#"{ type: cache, dir: jwt, ttl: "100ms" }"#;
    let server = server(&operator.config(resolver, &[&operator.account(&account, json!({}))])).start();
    if is_overridden() {
        return;
    }
    wait_until("the file's end", || !has_file(&server, &account));
    login(server.addr(), &account.user(json!({})));
}

#[test]
fn replicas_lie_on_servers_that_no_client_of_the_account_has_used() {
    let (operator, account) = (Operator::new(), Key::account());
    let resolvers = [FULL, FULL, "{ type: cache, dir: jwt }"];
    let (mut cluster, mut admins) = cluster(&operator, &resolvers, Builder::jetstream);
    let tiers = json!({"tiered_limits": {"R3": {"disk_storage": 1 << 20}}});
    push(&mut admins[0], &operator.account(&account, nats(json!({"limits": tiers}))));
    let user = account.user(json!({}));
    let answers = |client: &mut RawClient, subject: &str, body: Value, field: &str| {
        let answer =
            client.try_request(subject, &[], body.to_string()).filter(|answer| answer.status().is_none());
        answer.is_some_and(|answer| !answer.json()[field].is_null())
    };
    let mut client = login(cluster[0].addr(), &user);
    let config = json!({"name": "LOG", "subjects": ["LOG"], "num_replicas": 3});
    wait_until("the stream", || answers(&mut client, "$JS.API.STREAM.CREATE.LOG", config.clone(), "config"));
    wait_until("a stored message", || answers(&mut client, "LOG", json!(1), "seq"));

    cluster[1].kill();
    cluster[2].kill();
    std::fs::remove_dir_all(cluster[2].dir().join("jwt")).unwrap();
    cluster[2].restart();
    wait_until("a majority with the cache", || answers(&mut client, "LOG", json!(2), "seq"));
}

#[test]
fn a_server_that_was_away_learns_that_an_account_was_made_to_expire() {
    if is_overridden() {
        return;
    }
    let (operator, account) = (Operator::new(), Key::account());
    let (mut cluster, mut admins) = cluster(&operator, &[FULL; 2], |server| server);
    push(&mut admins[0], &operator.account(&account, json!({"iat": now() - 9})));
    wait_until("the second copy", || has_file(&cluster[1], &account));
    cluster[1].kill();
    push(&mut admins[0], &operator.account(&account, json!({"exp": now() - 1})));
    cluster[1].restart();
    wait_until("the account's end", || knock(cluster[1].addr(), &account.user(json!({}))).is_err());
}
