//! The `cluster` block.

use std::time::Duration;

use gannet_config::{Address, ClusterOptions, Compression, RoutePool, RouteUrl, Upkeep, User, WriteTimeout};

use crate::{assert_refused, options, refusal};

fn url(host: &str, port: u16, name: &str, password: &str) -> RouteUrl {
    RouteUrl { address: Address { host: host.into(), port }, login: User::new(name, password) }
}

#[test]
fn every_key_is_read() {
    let read = options(
        "cluster {
          name: C, listen: '[::1]:7', advertise: front, no_advertise: true
          routes: [nats://a, 'nats-route://u:p%40:@x@[::2]:8/']
          authorization { user: u, password: p, timeout: 0.5 }
          connect_retries: 3, connect_backoff: true, ping_interval: '1s', ping_max: 4, write_deadline: '2s'
          accounts: [A, B], pool_size: 5, compression: off, write_timeout: retry
        }",
    );
    let expected = ClusterOptions {
        name: Some("C".into()),
        host: "::1".into(),
        port: 7,
        advertise: Some(Address { host: "front".into(), port: 0 }),
        no_advertise: true,
        routes: vec![url("a", 6222, "", ""), url("::2", 8, "u", "p@:@x")],
        login: User::new("u", "p"),
        login_timeout: Duration::from_millis(500),
        connect_retries: 3,
        connect_backoff: true,
        upkeep: Upkeep {
            ping_interval: Some(Duration::from_secs(1)),
            ping_max: Some(4),
            write_deadline: Some(Duration::from_secs(2)),
            write_timeout: WriteTimeout::Retry,
        },
        compression: Compression::Off,
        pool: Some(RoutePool { size: 5, accounts: vec!["A".into(), "B".into()] }),
        ..ClusterOptions::default()
    };
    assert_eq!(expected.routes[1].to_string(), "nats-route://[::2]:8");
    assert_eq!(read.cluster, Some(expected));
    assert_eq!(options("cluster { name: C }").cluster, None);
    assert_eq!(options("cluster { port: 1, pool_size: -1 }").cluster.unwrap().pool, None);
}

#[test]
fn mistakes_are_named_without_their_passwords() {
    assert_refused("cluster { routes: [nats://a] }", "give the cluster a port");
    assert_refused("cluster { port: 1, name: 'a b' }", "cannot contain spaces");
    assert_refused("cluster { port: 1, advertise: 'nats://a:1' }", "not a URL");
    assert_refused("cluster { port: 1, authorization { password: p } }", "add the user");
    assert_refused("cluster { port: 1, pool_size: 129 }", "at most 128");
    assert_refused("cluster { port: 1, accounts: [A, A] }", "duplicate account name \"A\"");
    assert_refused("cluster { port: 1, accounts: [A], pool_size: -1 }", "cannot be negative");
    for route in ["nats://u:hunter2@a:99999", "nats://u:hunter2@", "u:hunter2@a:1"] {
        let refusal = refusal(&format!("cluster {{ port: 1, routes: [\n'{route}'\n] }}"));
        assert!(refusal.contains("must be a URL such as") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn an_account_with_a_space_in_its_name_needs_a_lone_server() {
    let accounts = "accounts { 'A B' {} }";
    assert_eq!(options(accounts).accounts[0].name, "A B");
    for link in ["cluster { port: 1 }", "gateway { name: C, port: 1 }"] {
        assert_refused(&format!("{link}\n{accounts}"), "2:1: account name \"A B\" cannot cross");
    }
}
