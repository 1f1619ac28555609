use std::time::Duration;

use gannet_config::*;

use crate::{assert_refused, options};

const SECOND: Duration = Duration::from_secs(1);

fn user(name: &str, password: &str) -> User {
    User::new(name, password)
}

#[test]
fn server_keys_reach_their_fields() {
    let read = options(
        r#"listen: "[::1]:-1", client_advertise: "a.example:1", server_name: n, server_tags: [B, " b", c]
        server_metadata { K: v }, pid_file: p, ports_file_dir: d, max_conn: 5, max_payload: 2KB
        max_pending: 3KB, max_control_line: 99, max_subs: 6, max_sub_tokens: 7, ping_interval: "8s"
        ping_max: 9, write_deadline: "11s", write_timeout: retry, lame_duck_duration: "31s"
        lame_duck_grace_period: "1s", no_fast_producer_stall: on, no_header_support: on, debug: on
        trace_verbose: on, trace_headers: on, max_traced_msg_len: 12, logtime: off, logtime_utc: on
        log_file: l, log_size_limit: 13, log_max_num: 14, http_port: 15, http_base_path: /b, no_sys_acc: on"#,
    );
    let expected = Options {
        host: "::1".into(),
        port: 0,
        client_advertise: Some("a.example:1".into()),
        server_name: Some("n".into()),
        server_tags: vec!["b".into(), "c".into()],
        server_metadata: [("K".into(), "v".into())].into(),
        pid_file: Some("p".into()),
        ports_file_dir: Some("d".into()),
        max_connections: 5,
        max_payload: 2048,
        max_pending: 3072,
        max_control_line: 99,
        max_subscriptions: Some(6),
        max_sub_tokens: Some(7),
        ping_interval: 8 * SECOND,
        ping_max: 9,
        write_deadline: 11 * SECOND,
        write_timeout: WriteTimeout::Retry,
        lame_duck_duration: 31 * SECOND,
        lame_duck_grace_period: SECOND,
        no_fast_producer_stall: true,
        no_header_support: true,
        log: LogOptions {
            debug: true,
            trace: true,
            trace_verbose: true,
            trace_headers: true,
            max_traced_msg_len: Some(12),
            time: false,
            utc: true,
            file: Some("l".into()),
            size_limit: Some(13),
            max_files: Some(14),
            ..LogOptions::default()
        },
        monitor: Some(MonitorOptions { host: "::1".into(), port: 15, base_path: "/b".into() }),
        no_system_account: true,
        config_digest: read.config_digest.clone(),
        ..Options::default()
    };
    assert_eq!(read, expected);
}

#[test]
fn zero_means_the_default() {
    let read = options(
        "port: 0, http_port: 0, max_payload: 0, max_pending: 0, max_control_line: 0, max_subs: 0, ping_max: 0
        ping_interval: '0s', write_deadline: '0s', lame_duck_grace_period: '0s', host: ''",
    );
    assert_eq!(Options { config_digest: String::new(), ..read }, Options::default());
    assert_eq!(options("max_connections: 0").max_connections, 0);
}

#[test]
fn jetstream_keys_reach_their_fields() {
    let read = options(
        "jetstream { store_dir: /d, max_mem: 0, max_file: 1GB, strict: false, sync: '3s', domain: hub
          max_buffered_msgs: 4, max_buffered_size: '5K', request_queue_limit: 6, max_cache: 7MB, stream_threads: 8
          limits { default_max_consumers: -1, max_ack_pending: 9, max_request_batch: 10, duplicate_window: 11s, max_ha_assets: 18
            batch { max_inflight_per_stream: 12, max_inflight_total: 13, max_msgs: 14, timeout: 15s } }
          info_queue_limit: 16, max_outstanding_catchup: 17, key: new, prev_key: old, cipher: AES }",
    );
    let limits = JetStreamLimits {
        default_max_consumers: None,
        max_ack_pending: Some(9),
        max_request_batch: Some(10),
        max_ha_assets: Some(18),
        duplicate_window: Some(11 * SECOND),
        batch: BatchLimits {
            max_inflight_per_stream: 12,
            max_inflight_total: 13,
            max_fast_inflight_per_stream: 12,
            max_fast_inflight_total: 13,
            max_msgs: 14,
            timeout: 15 * SECOND,
        },
    };
    let expected = JetStreamOptions {
        max_concurrent_io: 4096,
        max_outstanding_catchup: 17,
        store_dir: "/d".into(),
        max_memory_store: Some(0),
        max_file_store: Some(1 << 30),
        strict: false,
        sync_interval: SyncInterval::Every(3 * SECOND),
        domain: Some("hub".into()),
        unique_tag: None,
        max_buffered_msgs: 4,
        max_buffered_size: 5120,
        request_queue_limit: 6,
        info_queue_limit: 16,
        encryption: Some(Encryption {
            key: "new".into(),
            previous_key: Some("old".into()),
            cipher: Cipher::Aes,
        }),
        limits,
        max_cache: 7 << 20,
        stream_threads: Some(8),
    };
    assert_eq!(read.jetstream, Some(expected));
}

#[test]
fn jetstream_keys_that_ask_for_nothing_leave_the_defaults() {
    let read = options(
        "jetstream { key: '', prev_key: '', cipher: aes, info_queue_limit: -1
          limits { batch { max_inflight_per_stream: 0, max_inflight_total: -1, max_msgs: 0, timeout: '0s' } } }",
    );
    assert_eq!(read.jetstream, Some(JetStreamOptions::default()));
    assert_eq!(options("jetstream { request_queue_limit: 5 }").jetstream.unwrap().info_queue_limit, 5);
}

#[test]
fn encryption_keys_have_aliases_and_are_never_shown() {
    for (key, previous) in [("key", "prev_key"), ("ek", "prev_ek"), ("encryption_key", "prev_encryption_key")]
    {
        let keys = format!("{key}: hush-new, {previous}: hush-old");
        let read = options(&format!("jetstream {{ {keys} }}"));
        assert!(!format!("{read:?}").contains("hush"));
        let expected = Encryption {
            key: "hush-new".into(),
            previous_key: Some("hush-old".into()),
            cipher: Cipher::ChaCha,
        };
        assert_eq!(read.jetstream.unwrap().encryption, Some(expected));
        assert!(!crate::refusal(&format!("jetstream {{ {keys}, cipher: des }}")).contains("hush"));
    }
}

#[test]
fn feature_flags_may_be_unknown() {
    let flags = "js_ack_fc_v2: true, js_raft_delete_range: false, JS_snapshot_sources: true, later: true";
    let draft = Draft::from_text(&format!("feature_flags {{ {flags} }}")).unwrap();
    assert!(draft.warnings.is_empty());
    let read = draft.finish().unwrap();
    assert_eq!(read.feature_flags.named().map(|(_, is_on)| is_on), [true, false, false, true]);
    assert_eq!(read.unknown_feature_flags, ["later"]);
}

#[test]
fn max_concurrent_io_bounds_the_threads_for_streams() {
    let read = options("jetstream { max_concurrent_io: 5, stream_threads: 2 }");
    assert_eq!(read.jetstream.unwrap().most_stream_threads(), 2);
    assert_refused("jetstream { max_concurrent_io: 5, stream_threads: 3 }", "room for 2 stream_threads");
    assert_refused("jetstream { max_concurrent_io: 3 }", "from 4 to 8192");
}

#[test]
fn a_default_domain_is_for_an_account_without_jetstream() {
    let with = |domains: &str| {
        format!("default_js_domain {{ {domains} }}, accounts {{ A {{}}, J {{ jetstream: true }} }}")
    };
    let read = options(&with(r#"A: hub, J: "", "$G": hub"#));
    let counts = [&read.accounts[0].mappings, &read.accounts[1].mappings, &read.mappings].map(Vec::len);
    assert_eq!(counts, [9, 0, 9]);
    assert_refused(&with("J: hub"), "account name \"J\" with enabled JetStream");
    assert_refused(&with("B: hub"), "non existing account \"B\"");
    assert_refused(&with("\"$SYS\": hub"), "can not be in default_js_domain");
    assert_refused(&with("A: \"a.b\""), "a name without spaces");
}

#[test]
fn msg_trace_is_a_subject_or_a_block() {
    let with = |setting: &str| format!("accounts {{ A {{ {setting} }} }}");
    let read = |setting| {
        options(&with(setting)).accounts.remove(0).msg_trace.map(|trace| (trace.destination, trace.sampling))
    };
    assert_eq!(read("trace_dest: a.b"), Some(("a.b".into(), 100)));
    assert_eq!(read("msg_trace { dest: a, sampling: \"5%\" }"), Some(("a".into(), 5)));
    assert_refused(&with("msg_trace: \"a.*\""), "Trace destination \"a.*\" is not valid");
    assert_refused(&with("msg_trace { dest: a, sampling: 0 }"), "from 1 to 100");
    let draft = Draft::from_text(&with("msg_trace { sampling: 5 }")).unwrap();
    assert!(draft.warnings.to_string().contains("sampling ignored"));
}

#[test]
fn jetstream_has_several_switches() {
    for on in ["true", "Enabled", "{}", "{ sync: always, max_file: -1 }"] {
        assert_eq!(options(&format!("jetstream: {on}")).jetstream, Some(JetStreamOptions::default()));
    }
    for off in ["false", "disable", "{ enabled: false, store_dir: x }"] {
        assert_eq!(options(&format!("jetstream: {off}")).jetstream, None);
    }
    assert_eq!(options("store_dir: x, jetstream: on").jetstream.unwrap().store_dir.to_str(), Some("x"));
}

#[test]
fn accounts_and_users_reach_their_fields() {
    let read = options(
        "authorization { users: [{ user: g, pass: p }], timeout: 0.5 }, no_auth_user: a, system_account: S
        accounts {
          A { users: [{ username: a }], limits { max_conn: 0, max_subs: -1, max_pay: 3 }
              jetstream { mem: 0, disk: 2, streams: 3, consumers: 0, max_ack_pending: 5, max_bytes: true
                          mem_max_stream_bytes: 6, disk_max_stream_bytes: -1 } }
          S { jetstream: disabled }
        }",
    );
    assert_eq!(
        (&read.authorization.users[..], read.authorization.timeout),
        (&[user("g", "p")][..], SECOND / 2)
    );
    let tier = TierLimits {
        max_memory: Some(0),
        max_store: Some(2),
        max_streams: Some(3),
        max_ack_pending: Some(5),
        max_bytes_required: true,
        mem_max_stream_bytes: Some(6),
        ..Default::default()
    };
    let limits = AccountLimits { max_connections: Some(0), max_payload: Some(3), ..Default::default() };
    let a = Account {
        name: "A".into(),
        users: vec![user("a", "")],
        limits,
        jetstream: Some(AccountJetStreamLimits { tiers: Tiers::Flat(tier), owns_cluster_traffic: false }),
        ..Default::default()
    };
    assert_eq!(read.accounts, [a, Account { name: "S".into(), ..Default::default() }]);
    assert_eq!((read.no_auth_user.as_deref(), read.system_account_name()), (Some("a"), Some("S")));
    assert_eq!(options("authorization { user: u, password: p }").authorization.user, Some(user("u", "p")));
    assert_eq!(options("accounts: [A, B]").accounts[1].name, "B");
}

#[test]
fn bad_values_and_contradictions_are_refused() {
    for (text, expected) in [
        ("port: 65536", "a port is from 1 to 65535"),
        ("port: '4222'", "must be a whole number without quotes"),
        ("listen: localhost", "a port or host:port"),
        ("listen: '::1:4222'", "a port or host:port"),
        ("max_payload: 2GB", "from 1 to 2147483647, but is 2147483648"),
        ("max_payload: 65MB", "max_payload (68157440) cannot be higher than max_pending (67108864)"),
        ("server_name: 'a b'", "cannot contain spaces"),
        ("client_advertise: 'nats://a:1'", "not a URL"),
        ("lame_duck_duration: '29s'", "at least 30 seconds"),
        ("lame_duck_grace_period: '2m'", "strictly lower"),
        ("ping_interval: '1d'", "a duration in quotes"),
        ("ping_interval: 9E", "292 years"),
        ("store_dir: a, jetstream { store_dir: b }", "Duplicate 'store_dir'"),
        ("jetstream { domain: a.b }", "without spaces"),
        ("jetstream { key: k, cipher: des }", "Unknown cipher type"),
        ("jetstream { prev_key: k }", "1:13: prev_key without a key"),
        ("jetstream { limits { batch { timeout: 5 } } }", "a duration in quotes"),
        ("jetstream { limits { max_msgs: 5 } }", "belongs in jetstream { limits { batch { } } }"),
        ("feature_flags { anything: 1 }", "must be true or false"),
        ("jetstream { stream_threads: 65 }", "from 1 to 64"),
        ("authorization { user: u, token: t }", "Cannot have a user/pass and token"),
        ("authorization { password: p }", "a password without a user"),
        ("accounts { A { users: [{ user: a }] } }, authorization { token: t }", "a token and a users array"),
        ("authorization { user: u, users: [{ user: a }] }", "a single user/pass and a users array"),
        ("authorization { users: [{ password: p }] }", "requires a user"),
        ("accounts { A { users: [{ user: a }] }\nB { users: [{ user: a }] } }", "2:13: Duplicate user \"a\""),
        ("accounts { $G {} }", "Reserved Account"),
        ("accounts: [A, A]", "Duplicate Account"),
        ("no_auth_user: x", "\"x\" is not in the users"),
        ("system_account: X", "\"X\" is not in accounts"),
        ("jetstream: on, accounts { $SYS { jetstream: on } }", "JetStream on the system account"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    for (text, key) in [
        ("PROF_PORT: 1", "1:1: \"PROF_PORT\""),
        ("prof_port: 6060", "1:1: \"prof_port\""),
        ("jetstream { tpm { pcr: 22 } }", "1:13: \"tpm\""),
        ("prof_block_rate: 1", "1:1: \"prof_block_rate\""),
        ("jetstream { meta_compact: 100 }", "1:13: \"meta_compact\""),
        ("jetstream { meta_compact_size: 1MB }", "1:13: \"meta_compact_size\""),
        ("jetstream { meta_compact_sync: true }", "1:13: \"meta_compact_sync\""),
        ("jetstream { extension_hint: will_extend }", "1:13: \"extension_hint: will_extend\""),
        ("prof_port: 1, port: $prof_port", "1:1: \"prof_port\""),
    ] {
        assert_refused(text, &format!("{key} is not built yet"));
    }
}

#[test]
fn a_key_that_asks_for_what_gannet_does_anyway_passes() {
    let options = |text: &str| Options { config_digest: String::new(), ..options(text) };
    for text in ["disable_sublist_cache: true", "no_sublist_cache: false", "prof_port: 0, prof_block_rate: 0"]
    {
        assert_eq!(options(text), options(""), "{text}");
    }
    for text in
        ["extension_hint: NO_EXTEND", "meta_compact: 0, meta_compact_size: 0, meta_compact_sync: false"]
    {
        assert_eq!(options(&format!("jetstream {{ {text} }}")), options("jetstream {}"), "{text}");
    }
    assert_refused("jetstream { extension_hint: never }", "must be no_extend or will_extend");
    assert_refused("no_sublist_cache: 1", "\"no_sublist_cache\" must be");
}

#[test]
fn a_bare_number_of_seconds_works_with_a_warning() {
    let draft = Draft::from_text("ping_interval: 2m").unwrap();
    assert!(draft.warnings.to_string().contains("read as 2000000 seconds"), "{}", draft.warnings);
    assert_eq!(draft.finish().unwrap().ping_interval, 2_000_000 * SECOND);
}
