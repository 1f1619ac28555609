//! The `gateway` block.

use std::time::Duration;

use gannet_config::{
    Address, Draft, GatewayOptions, RemoteGateway, RouteUrl, Upkeep, User, Verify, WriteTimeout,
};

use crate::{assert_refused, options, refusal};

#[test]
fn every_key_is_read() {
    let read = options(
        "gateway {
          name: A, listen: '[::1]:7', advertise: 'front:9', reject_unknown: true
          authorization { user: u, password: p, timeout: 0.5 }
          connect_retries: 3, connect_backoff: true
          ping_interval: '1s', ping_max: 4, write_deadline: '2s', write_timeout: close
          gateways: [{ name: B, url: 'nats://v:q@b' }, { name: A, urls: ['tls://a:1', 'tls://a:1'] }]
        }",
    );
    let remote = |name: &str, host: &str, port, login| RemoteGateway {
        name: name.into(),
        urls: vec![RouteUrl { address: Address { host: host.into(), port }, login }],
        tls: None,
    };
    let expected = GatewayOptions {
        name: "A".into(),
        host: "::1".into(),
        port: 7,
        advertise: Some(Address { host: "front".into(), port: 9 }),
        login: User::new("u", "p"),
        login_timeout: Duration::from_millis(500),
        tls: None,
        connect_retries: 3,
        connect_backoff: true,
        reject_unknown: true,
        upkeep: Upkeep {
            ping_interval: Some(Duration::from_secs(1)),
            ping_max: Some(4),
            write_deadline: Some(Duration::from_secs(2)),
            write_timeout: WriteTimeout::Close,
        },
        remotes: vec![remote("B", "b", 7222, User::new("v", "q")), remote("A", "a", 1, User::default())],
    };
    assert_eq!(read.gateway, Some(expected));
}

#[test]
fn the_cluster_takes_the_gateways_name() {
    let read = options("gateway { name: A, port: -1 }, cluster { port: -1 }");
    assert_eq!(read.cluster.unwrap().name.as_deref(), Some("A"));
    assert_eq!(options("gateway { name: A, port: -1 }").cluster_name.as_deref(), Some("A"));
    assert_refused("gateway { name: A, port: 1 }, cluster { name: B }", "cluster name conflicts");
}

#[test]
fn with_tls_peers_show_certificates_and_have_longer() {
    let read = options("gateway { name: A, port: 1, tls { timeout: 5 } }").gateway.unwrap();
    assert_eq!((read.tls.unwrap().verify, read.login_timeout), (Verify::Required, Duration::from_secs(6)));
}

#[test]
fn what_cannot_work_is_refused() {
    for (keys, message) in [
        ("port: 1", "gateway has no name"),
        ("name: A", "no port specified"),
        ("name: 'a b', port: 1", "cannot contain spaces"),
        ("name: '_', port: 1", "reserved"),
        ("name: A, port: 1, advertise: 'nats://a:1'", "not a URL"),
        ("name: A, port: 1, authorization { token: t }", "does not support \"token\""),
        ("name: A, port: 1, authorization { users: [] }", "does not support \"users\""),
        ("name: A, port: 1, authorization { permissions {} }", "does not support \"permissions\""),
        ("name: A, port: 1, authorization { password: p }", "without a user"),
        ("name: A, port: 1, gateways: [{ url: 'nats://b:1' }]", "has no name"),
        ("name: A, port: 1, gateways: [{ name: B }]", "has no URL"),
        ("name: A, port: 1, gateways: [B]", "a block"),
        ("name: A, port: 1, compression: on", "unknown field"),
    ] {
        assert_refused(&format!("gateway {{ {keys} }}"), message);
    }
    let refusal = refusal("gateway { gateways: [{ name: B, url: 'nats://u:s3cret@b:x' }] }");
    assert!(refusal.contains("must be a URL") && !refusal.contains("s3cret"), "{refusal}");
}

#[test]
fn what_does_less_than_it_seems_to_gets_a_warning() {
    for (keys, warning) in [
        ("", "gateways are off"),
        ("name: A, ping_interval: '1m'", "reset to 15s"),
        ("name: A, gateways: [{ name: B, url: 'nats://b' }, { name: B, url: 'nats://c' }]", "listed twice"),
    ] {
        let warnings = Draft::from_text(&format!("gateway {{ {keys} }}")).unwrap().warnings.to_string();
        assert!(warnings.contains(warning), "{warnings}");
    }
}
