//! The `leafnodes` block, and compression.

use std::path::PathBuf;
use std::time::Duration;

use gannet_config::{
    Address, Compression, Draft, HttpProxy, LeafListener, LeafLogin, LeafRemote, LeafUrl, User,
};

use crate::{assert_refused, options, refusal};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn remote(keys: &str) -> LeafRemote {
    options(&format!("accounts: [A], leaf {{ remotes: [{{ {keys} }}] }}")).leafnodes.remotes.remove(0)
}

#[test]
fn every_key_of_the_listener_is_read() {
    let read = options(
        "accounts { A { limits { max_leafs: 2 } } }
        leafnodes {
          host: h, port: -1, advertise: front, no_advertise: true, compression: s2_best, min_version: 'v2.10.1-rc'
          authorization { user: u, password: p, account: A, proxy_required: true, timeout: 0.5 }
          reconnect: '5s', isolate: true, ping_max: 4
        }",
    );
    let login = LeafLogin {
        user: User::new("u", "p"),
        account: Some("A".into()),
        proxy_required: true,
        ..LeafLogin::default()
    };
    let expected = LeafListener {
        host: "h".into(),
        port: 0,
        advertise: Some(Address { host: "front".into(), port: 0 }),
        no_advertise: true,
        tls: None,
        compression: Compression::Best,
        min_version: Some([2, 10, 1]),
        login,
        login_timeout: ms(500),
    };
    let leaf = read.leafnodes;
    assert_eq!(leaf.listener, Some(expected));
    assert_eq!((leaf.reconnect, leaf.isolate, leaf.upkeep.ping_max), (ms(5000), true, Some(4)));
    assert_eq!(read.accounts[0].limits.max_leafnodes, Some(2));
    assert_eq!(options("leafnodes { host: h }").leafnodes.listener, None);
}

#[test]
fn every_key_of_a_remote_is_read() {
    let read = remote(
        "url: 'WS://u:p%40@hub/edge', no_randomize: true, account: A, creds: 'a.creds', hub: true
        deny_imports: 'a.>', deny_exports: [b, c], compression: off, first_info_timeout: '3s', dial_timeout: '4s'
        disabled: true, ignore_discovered_servers: true, isolate: true, request_isolation: true
        js_cluster_migrate { leader_migrate_delay: '5s' }, ws_compression: true, ws_no_masking: true
        proxy { url: 'http://squid', username: v, password: q, timeout: '6s' }",
    );
    let address = |host: &str, port| Address { host: host.into(), port };
    let (scheme, path) = ("ws".into(), "/edge".into());
    let expected = LeafRemote {
        urls: vec![LeafUrl { scheme, address: address("hub", 7422), path, login: User::new("u", "p@") }],
        no_randomize: true,
        account: "A".into(),
        credentials: Some("a.creds".into()),
        seed: None,
        tls: None,
        is_hub: true,
        deny_imports: vec!["a.>".into()],
        deny_exports: vec!["b".into(), "c".into()],
        compression: Compression::Off,
        first_info_timeout: ms(3000),
        dial_timeout: ms(4000),
        is_disabled: true,
        ignore_discovered_servers: true,
        isolate: true,
        request_isolation: true,
        migrate_after: Some(ms(5000)),
        ws_compression: true,
        ws_no_masking: true,
        proxy: Some(HttpProxy {
            address: address("squid", 80),
            login: User::new("v", "q"),
            timeout: Some(ms(6000)),
            tls: None,
        }),
    };
    assert_eq!(expected.urls[0].to_string(), "ws://hub:7422/edge");
    assert_eq!(read, expected);
}

#[test]
fn a_remote_has_nats_servers_defaults() {
    let read = remote("url: 'nats://hub'");
    assert_eq!((&*read.account, read.dial_timeout, read.first_info_timeout), ("$G", ms(1000), ms(1000)));
    assert_eq!(read.compression, Compression::Auto(vec![ms(10), ms(50), ms(100)]));
    let inheriting = options("leaf { remotes: [{ url: 'nats://hub' }], dial_timeout: '7s' }");
    assert_eq!(inheriting.leafnodes.remotes[0].dial_timeout, ms(7000));
}

#[test]
fn the_path_of_a_creds_file_is_expanded() {
    let home = PathBuf::from(std::env::var("HOME").unwrap());
    for path in ["~/a.creds", "$HOME/a.creds", "${HOME}/a.creds"] {
        let read = remote(&format!("url: 'nats://hub', credentials: '{path}'"));
        assert_eq!(read.credentials, Some(home.join("a.creds")));
    }
}

#[test]
fn compression_has_modes_and_thresholds() {
    let of_cluster =
        |keys: &str| options(&format!("cluster {{ port: 1, {keys} }}")).cluster.unwrap().compression;
    assert_eq!(of_cluster(""), Compression::Accept);
    assert_eq!(of_cluster("compression: on"), Compression::Fast);
    assert_eq!(of_cluster("compression: BETTER"), Compression::Better);
    assert_eq!(remote("url: 'nats://hub', compression: true").compression, Compression::auto());
    let skipping = of_cluster("compression { mode: auto, rtt: ['5ms', '-1s', '9ms', '0s', '0s'] }");
    assert_eq!(skipping, Compression::Auto(vec![ms(5), ms(0), ms(9)]));
    for (value, message) in [
        ("zstd", "unsupported compression mode"),
        ("5", "a mode such as"),
        ("{ mode: auto, rtt: ['2s', '1s'] }", "ascending"),
        ("{ mode: auto, rtt: ['0s'] }", "at least one"),
        ("{ mode: auto, rtt: ['1s', '2s', '3s', '4s', '5s'] }", "no more than 4"),
    ] {
        assert_refused(&format!("leaf {{ compression: {value} }}"), message);
    }
}

#[test]
fn a_listener_that_cannot_work_is_refused() {
    let nkey = format!(
        "authorization {{ nkey: {}, users: [{{ user: a }}] }}",
        nkeys::KeyPair::new_user().public_key()
    );
    for (keys, message) in [
        ("min_version: '2.7.9'", "at least 2.8.0"),
        ("min_version: '2.10'", "three numbers"),
        ("authorization { user: u, users: [{ user: a }] }", "single user/pass and a users array"),
        (&nkey, "single nkey and a users array"),
        ("authorization { nkey: abc }", "Not a valid public nkey"),
        ("authorization { users: [{ user: a }, { user: a }] }", "duplicate user \"a\""),
        ("authorization { users: [{ user: a, account: X }] }", "cannot find local account \"X\""),
        ("authorization { account: X }", "cannot find local account \"X\""),
        ("authorization { password: p }", "without a user"),
        ("tls { verify_cert_and_check_known_urls: true }", "belongs in"),
    ] {
        assert_refused(&format!("leaf {{ port: 1, {keys} }}"), message);
    }
    let pins = format!("leaf {{ tls {{ pinned_certs: [{:?}] }} }}", "ab".repeat(32));
    assert_refused(&pins, "move it to the tls block of each remote");
    let both = "leaf { port: 1 }, gateway { name: A, port: 2 }";
    assert_refused(both, "require a system account");
    assert!(options(&format!("{both}, accounts: [S], system_account: S")).leafnodes.listener.is_some());
}

#[test]
fn a_remote_that_cannot_work_is_refused() {
    let seed = nkeys::KeyPair::new_user().seed().unwrap();
    let both = format!("url: 'nats://a', creds: c, nkey: {seed}");
    for (keys, message) in [
        ("account: '$G'", "needs a url"),
        ("url: 'hub:7422'", "must be a URL"),
        ("url: 'nats://a', account: X", "cannot find local account \"X\""),
        ("urls: ['nats://a', 'ws://b']", "mix of websocket and non-websocket"),
        ("url: 'nats://a' }, { url: 'nats://a:7422', hub: true", "duplicate remote"),
        (&both, "both creds and nkey"),
        ("url: 'nats://a', nkey: SUAB", "not a valid seed"),
        ("url: 'nats://a', deny_imports: 'a..b'", "not a valid subject"),
        ("url: 'nats://a', deny_exports: 'a.{{account-hash-import()}}'", "cannot use"),
        ("url: 'nats://a', proxy { username: u, password: p }", "proxy URL must be specified"),
        ("url: 'nats://a', proxy { url: 'socks5://p:1' }", "http or https"),
        ("url: 'nats://a', proxy { url: 'http://p:1', username: u }", "both be specified"),
        ("url: 'nats://a', proxy { url: 'http://p:1', tls {} }", "requires an https proxy"),
        (
            "url: 'nats://a', proxy { url: 'https://p:1', tls { verify: true } }",
            "not supported for proxy TLS",
        ),
        ("url: 'wss://a', proxy { url: 'http://p:1' }", "no TLS configuration"),
    ] {
        assert_refused(&format!("leaf {{ remotes: [{{ {keys} }}] }}"), message);
    }
    let refusal =
        refusal(&format!("leaf {{ remotes: [{{ url: 'nats://u:s3cret@a', nkey: {seed}, x: 1 }}] }}"));
    assert!(!refusal.contains("s3cret") && !refusal.contains(&seed), "{refusal}");
}

#[test]
fn a_key_without_effect_gets_a_warning() {
    let warnings = |keys: &str| Draft::from_text(&format!("leaf {{ {keys} }}")).unwrap().warnings.to_string();
    let (remotes, key) = ("remotes: [{ url: 'nats://hub' }]", nkeys::KeyPair::new_user().public_key());
    for (keys, warning) in [
        (&*format!("tls {{ ca_file: ca.pem }}, {remotes}"), "has no port"),
        (&format!("compression: off, {remotes}"), "has no port"),
        ("port: 1, authorization { proxy_required: true }", "proxy_required has no effect"),
        ("port: 1, authorization { account: A, users: [{ user: u }] }", "account has no effect"),
        (&format!("port: 1, authorization {{ user: u, nkey: {key} }}"), "nkey has no effect"),
    ] {
        assert!(warnings(keys).contains(warning), "{keys}");
    }
    assert_eq!(warnings(&format!("reconnect: '2s', {remotes}")), "");
    assert_eq!(warnings("port: 1, authorization { user: u, account: A, proxy_required: true }"), "");
}
