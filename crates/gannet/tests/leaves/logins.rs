//! Logins that the configuration judges.

use gannet_testkit::jwt::{Key, claims};

use super::*;

fn with_password(name: &'static str, password: &'static str) -> impl Fn(&Value) -> Value {
    move |_| json!({"user": name, "pass": password})
}

fn signed_by(key: &Key) -> impl Fn(&Value) -> Value {
    |info| json!({"nkey": key.id, "sig": key.signature(info["nonce"].as_str().unwrap())})
}

fn user_key() -> Key {
    Key::account().user(json!({})).key
}

#[test]
fn the_blocks_own_user_is_the_only_one() {
    pairings(|a, b| {
        let hub = hub(a.server(ACCOUNTS), "authorization { user: edge, password: hunter2, account: B }");
        for (name, password) in [("edge", "swordfish"), ("a", "a"), ("", "")] {
            assert_eq!(account_for(&hub, with_password(name, password)).unwrap_err(), VIOLATION);
        }
        let leaf = leaf("L", b.server(""), url_as(&hub, "edge:hunter2"), "");
        wait_for_link(&mut user(&hub[0], "b"), &mut leaf[0].client());
        if a.is_gannet() {
            hub[0].wait_for_log(r#"User "edge" gave the wrong password; correct it"#);
        }
        let logs = hub[0].log() + &leaf[0].log();
        assert!(!logs.contains("hunter2") && !logs.contains("swordfish"));
    });
}

#[test]
fn each_of_the_blocks_users_has_its_account() {
    pairings(|kind, _| {
        let hash = "$2a$04$6a1/K/dNoj9BRRuWYHJ8xOYXoqwCOpMt/WpR9YzRmM7tmDST3fM82";
        let users = format!(
            "[{{ user: x, password: x, account: A }}, {{ user: y, password: '{hash}', account: B }},
              {{ user: z, password: z }}, {{ user: p, password: p, proxy_required: true }}]"
        );
        let hub = hub(kind.server(ACCOUNTS), &format!("authorization {{ users: {users} }}"));
        let outcomes =
            [("x", "x"), ("y", "a-long-enough-secret-word"), ("z", "z"), ("y", "x"), ("a", "a"), ("p", "p")]
                .map(|(name, password)| {
                    account_for(&hub, with_password(name, password)).unwrap_or_else(|line| line)
                });
        assert_eq!(outcomes, ["A", "B", "$G", VIOLATION, VIOLATION, VIOLATION]);
    });
}

#[test]
fn a_seed_signs_for_the_blocks_nkey_or_for_a_users() {
    pairings(|a, b| {
        let (key, other) = (user_key(), user_key());
        for (config, keys) in [
            (ACCOUNTS.to_owned(), format!("authorization {{ nkey: {}, account: A }}", key.id)),
            (format!("accounts {{ A {{ users: [{{ nkey: {} }}] }} }}", key.id), String::new()),
        ] {
            let hub = hub(a.server(&config), &keys);
            let stolen = signed_by(&key)(RawClient::open(hub.plan.leaf_addr(0)).info());
            assert_eq!(account_for(&hub, |_| stolen).unwrap_err(), VIOLATION);
            assert_eq!(account_for(&hub, |_| json!({"nkey": key.id})).unwrap_err(), VIOLATION);
            assert_eq!(account_for(&hub, signed_by(&other)).unwrap_err(), VIOLATION);
            let _leaf =
                leaf("L", b.server(""), hub.leaf_url(0), &format!("nkey: {}", key.pair.seed().unwrap()));
            assert_eq!(link_to(&hub[0], "L0")["account"], "A");
        }
    });
}

#[test]
fn without_the_blocks_logins_a_leaf_logs_in_as_a_client_does() {
    pairings(|a, b| {
        let config = "no_auth_user: guest, accounts {
            A { users: [{ user: a, password: a, allowed_connection_types: [LEAFNODE] }
                        { user: web, password: web, allowed_connection_types: [LEAFNODE_WS, STANDARD] }] }
            B { users: [{ user: guest }] }
        }";
        let with_users = hub(a.server(config), "");
        let outcomes = [("a", "a"), ("", ""), ("a", "b"), ("web", "web")].map(|(name, password)| {
            account_for(&with_users, with_password(name, password)).unwrap_or_else(|line| line)
        });
        assert_eq!(outcomes, ["A", "B", VIOLATION, VIOLATION]);

        let open = hub(a.server("accounts { A {}, B {} }"), "authorization { account: B }");
        assert_eq!(account_for(&open, |_| json!({})).unwrap(), "B");

        let with_token = hub(a.server("authorization { token: hunter2 }"), "");
        let refused = leaf("R", b.server(""), url_as(&with_token, "swordfish"), "");
        refused[0].wait_for_log("Authorization Violation");
        let _leaf = leaf("L", b.server(""), url_as(&with_token, "hunter2"), "");
        link_to(&with_token[0], "L0");
        assert_eq!(links(&with_token[0]).len(), 1);
    });
}

#[test]
fn a_token_stays_out_of_the_log_of_a_hub_that_wants_a_user() {
    let hub = hub(gannet(ACCOUNTS), "");
    let leaf = leaf("L", gannet(""), url_as(&hub, "hunter2"), "");
    hub[0].wait_for_log("is not configured");
    leaf[0].wait_for_log("Authorization Violation");
    assert!(!(hub[0].log() + &leaf[0].log()).contains("hunter2"));
}

#[test]
fn an_account_has_no_more_leaves_than_it_may_in_either_role() {
    pairings(|a, b| {
        let config = "accounts { A { users: [{ user: a, password: a }], limits { max_leafnodes: 1, max_connections: 1 } } }";
        let limited = hub(a.server(config), "");
        let _client = user(&limited[0], "a");
        let mut first = knock(&limited, with_password("a", "a"));
        answer(&mut first).unwrap();
        let refusal = account_for(&limited, with_password("a", "a")).unwrap_err();
        assert_eq!(refusal, "-ERR 'maximum account active connections exceeded'");
        drop(first);
        wait_until("the place to be free", || account_for(&limited, with_password("a", "a")).is_ok());

        let open = hub(b.server(""), "");
        let config = config.replace("max_leafnodes: 1", "max_leafnodes: 0");
        let dialler = leaf("L", a.server(&config), open.leaf_url(0), "account: A");
        dialler[0].wait_for_log("maximum account active connections exceeded");
        assert!(links(&dialler[0]).is_empty());
    });
}

#[test]
fn the_limit_counts_the_leaves_of_the_whole_cluster() {
    pairings(|kind, _| {
        let config = "system_account: S, accounts {
            A { users: [{ user: a, password: a }], limits { max_leafnodes: 1 } }
            S {}
        }";
        let hub = Plan::new("H", kind.server(config).monitoring()).servers(2).hub("").start();
        wait_for_link(&mut user(&hub[0], "a"), &mut user(&hub[1], "a"));
        let _elsewhere = leaf(
            "L",
            kind.server(""),
            format!("nats://a:a@{}", hub.plan.leaf_addr(1)),
            "ignore_discovered_servers: true",
        );
        wait_until("a refusal", || {
            links(&hub[1]).len() == 1 && account_for(&hub, with_password("a", "a")).is_err()
        });
    });
}

#[test]
fn a_callout_judges_a_leaf_unless_the_block_has_logins() {
    pairings(|a, b| {
        let issuer = Key::account();
        let config = format!(
            "{ACCOUNTS}\nauthorization {{ timeout: 20, auth_callout {{ issuer: {}, account: A, auth_users: [a] }} }}",
            issuer.id
        );
        let asking = hub(a.server(&config), "authorization { timeout: 20 }");
        let mut service = user(&asking[0], "a");
        service.subscribe("$SYS.REQ.USER.AUTH", "1");
        service.flush();
        let mut judge = |account: Option<&str>| {
            let message = service.next_message();
            let request = claims(message.text());
            let key = request["nats"]["user_nkey"].as_str().unwrap();
            let verdict = match account {
                Some(account) => json!({"jwt": issuer.sign_user(key, json!({"aud": account}))}),
                None => json!({"error": "no"}),
            };
            let response =
                issuer.sign("authorization_response", key, json!({"aud": request["iss"], "nats": verdict}));
            service.publish(&message.reply.unwrap(), response);
            request["nats"].clone()
        };
        let mut mock = knock(&asking, with_password("b", "b"));
        judge(None);
        assert_eq!(answer(&mut mock).unwrap_err(), VIOLATION);
        let _leaf = leaf("L", b.server(""), url_as(&asking, "edge:pw"), "");
        let request = judge(Some("B"));
        assert_has(&request["client_info"], json!({"kind": "Leafnode", "type": null, "name": "L0"}));
        assert_has(&request["connect_opts"], json!({"user": "edge", "pass": "pw", "protocol": 3}));
        assert_eq!(link_to(&asking[0], "L0")["account"], "B");

        let _mock = knock(&asking, |_| json!({"user": "hunter2", "auth_token": "hunter2"}));
        let request = judge(None);
        assert!(!a.is_gannet() || !request["client_info"].to_string().contains("hunter2"), "{request}");

        let own = hub(a.server(&config), "authorization { user: edge, password: pw, account: B }");
        assert_eq!(account_for(&own, with_password("edge", "pw")).unwrap(), "B");
    });
}

#[test]
fn a_callout_that_a_reload_brings_spares_no_leaf() {
    let mut hub = hub(gannet(ACCOUNTS), "");
    let (mut client, mut mock) = (user(&hub[0], "b"), knock(&hub, with_password("b", "b")));
    answer(&mut mock).unwrap();
    let keys = format!("issuer: {}, account: A, auth_users: [a], allowed_accounts: [A]", Key::account().id);
    let config = format!("{ACCOUNTS}\nauthorization {{ auth_callout {{ {keys} }} }}");
    hub.reload(|plan| plan.each(|_, builder| builder.config(&config)));
    wait_for_links(&hub[0], 0);
    client.flush();
}

#[test]
fn a_trusted_proxy_vouches_for_a_leaf() {
    pairings(|kind, _| {
        let (proxy, other) = (user_key(), user_key());
        let config = format!("{ACCOUNTS}\nproxies {{ trusted: [{{ key: {} }}] }}", proxy.id);
        let hub = hub(
            kind.server(&config),
            "authorization { user: e, password: p, account: A, proxy_required: true }",
        );
        let through = |key: &Key, password: &str| {
            let signature = |info: &Value| key.signature(info["nonce"].as_str().unwrap());
            account_for(&hub, |info| json!({"user": "e", "pass": password, "proxy_sig": signature(info)}))
        };
        let refused =
            [through(&other, "p"), through(&proxy, "q"), account_for(&hub, with_password("e", "p"))];
        assert_eq!(refused.map(Result::unwrap_err), [VIOLATION; 3]);
        assert_eq!(through(&proxy, "p").unwrap(), "A");
    });
}
