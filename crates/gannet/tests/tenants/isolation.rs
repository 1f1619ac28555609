//! What one account or user must not do to another's streams.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::support::*;

const ON: &str = "jetstream: enabled";
const CLAIMS_THE_SYSTEM: (&str, &str) = ("Nats-Request-Info", r#"{"acc":"SYS","svc":"SYS"}"#);

/// Sends each administrative request as an ordinary user, and sees that none is carried out.
fn try_to_administer(js: &mut Session) {
    let inbox = js.new_inbox();
    for (operation, body) in [
        ("ACCOUNT.PURGE.A", ""),
        ("ACCOUNT.PURGE.B", ""),
        ("ACCOUNT.STREAM.MOVE.A.S", r#"{"server": "n0"}"#),
        ("ACCOUNT.STREAM.CANCEL_MOVE.A.S", ""),
        ("SERVER.REMOVE", r#"{"peer": "n0"}"#),
        ("SERVER.EVACUATE", r#"{"peer": "n0"}"#),
        ("META.LEADER.STEPDOWN", ""),
        ("META.RESCUE", r#"{"quorum_needed": 1}"#),
        ("STREAM.PEER.REMOVE.S", r#"{"peer": "n0"}"#),
        ("STREAM.LEADER.STEPDOWN.S", ""),
        ("STREAM.DELETE.S", ""),
    ] {
        for headers in [&[][..], &[CLAIMS_THE_SYSTEM], &[("Nats-Request-Info", r#"{"acc":"A"}"#)]] {
            js.publish_with(&format!("$JS.API.{operation}"), Some(&inbox), headers, body);
        }
    }
    // It waits in the same line as those.
    js.call("STREAM.DELETE.NONE", Value::Null);
    for answer in js.drain() {
        assert!(answer.status().is_some() || answer.json().get("error").is_some(), "{answer:?}");
    }
}

/// nats-server advisory 2025-01, which is CVE-2025-30215.
#[test]
fn only_the_system_account_administers_a_server() {
    let server = builder(&accounts(&[("A", ON), ("B", ON), ("C", "")])).start();
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|user| Session::login(&server, user));
    a.create("S", json!({}));
    b.create("OWN", json!({}));
    [&mut b, &mut c].into_iter().for_each(try_to_administer);
    assert_eq!([a.put("s.a", ""), b.put("own.a", "")], [1, 1]);
    Session::login(&server, "sys").ok("ACCOUNT.PURGE.A", Value::Null);
    assert_refused(&a.call("STREAM.INFO.S", Value::Null), NO_STREAM, &[]);
}

/// nats-server advisory 2025-01, which is CVE-2025-30215.
#[test]
fn only_the_system_account_administers_a_cluster() {
    let servers = cluster(|_| accounts(&[("A", ON), ("B", ON), ("C", "")]));
    let mut a = Session::login(&servers[0], "a");
    let mut system = Session::login(&servers[0], "sys");
    a.create("S", json!({"num_replicas": 3}));
    system.subscribe("$JS.EVENT.ADVISORY.SERVER.>", "events");
    let standing = |a: &mut Session| {
        let (meta, stream) =
            (servers[0].get("/jsz").json()["meta_cluster"].take(), a.ok("STREAM.INFO.S", Value::Null));
        let replicas = stream["cluster"]["replicas"].as_array().map(Vec::len);
        json!([meta["leader"], meta["cluster_size"], stream["created"], replicas])
    };
    let before = standing(&mut a);
    for (server, user) in servers.iter().flat_map(|server| [(server, "b"), (server, "c")]) {
        try_to_administer(&mut Session::login(server, user));
    }
    assert_eq!(standing(&mut a), before);
    assert_eq!(system.discard("events"), 0);
    system.ok("ACCOUNT.PURGE.A", Value::Null);
    wait_until("the purge", || a.account_info()["streams"] == 0);
}

/// A server whose user `limited` may publish only to these subjects, and the stream `SECRET` with one message.
fn limited_to(subjects: &[&str]) -> (Server, Session, Session) {
    let config = format!(
        "authorization {{ users: [{{ user: admin, password: pw }},
           {{ user: limited, password: pw, permissions {{ publish: {} }} }}] }}",
        json!(subjects)
    );
    let server = builder(&config).start();
    let [mut admin, limited] = ["admin", "limited"].map(|user| Session::login(&server, user));
    admin.create("SECRET", json!({}));
    admin.put("secret.a", "x");
    (server, admin, limited)
}

fn snapshot(js: &mut Session, stream: &str) -> (Value, Vec<u8>) {
    let inbox = js.new_inbox();
    let described = js.ok(&format!("STREAM.SNAPSHOT.{stream}"), json!({"deliver_subject": inbox}));
    (merged(described, json!({"type": null})), js.download(&inbox).concat())
}

/// Gives the first refusal, or the final reply.
fn restore(js: &mut Session, stream: &str, description: Value, archive: &[u8]) -> Value {
    let opened = js.call(&format!("STREAM.RESTORE.{stream}"), description).json();
    js.upload(opened, [archive])
}

/// nats-server advisory 2026-12.
#[test]
fn a_restore_makes_only_the_stream_that_its_subject_names() {
    let (_server, mut admin, mut limited) = limited_to(&["$JS.API.STREAM.RESTORE.MINE", "$JS.SNAPSHOT.>"]);
    let (description, archive) = snapshot(&mut admin, "SECRET");
    admin.ok("STREAM.DELETE.SECRET", Value::Null);
    assert_eq!(code(&restore(&mut limited, "MINE", description.clone(), &archive)), NAME_MISMATCH);
    // The archive still has the other name.
    restore(
        &mut limited,
        "MINE",
        merged(description, json!({"config": stream_config("MINE", json!({}))})),
        &archive,
    );
    assert_refused(&admin.call("STREAM.INFO.SECRET", Value::Null), NO_STREAM, &[]);
    assert!(!admin.is_heard_on("secret.a"));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| files_under(&path).into_iter().chain([path])).collect()
}

#[track_caller]
fn assert_no_file_is_named_escaped(folder: &Path) {
    let files = files_under(folder);
    assert!(files.iter().all(|path| !path.to_string_lossy().contains("escaped")), "{files:?}");
}

/// nats-server advisory CVE-2022-26652.
#[test]
fn an_archives_file_names_are_never_used_as_paths() {
    let folder = tempfile::tempdir().unwrap();
    let server = builder("").jetstream_in(folder.path().join("a/b/store")).start();
    let mut js = Session(server.client());
    let config = stream_config("S", json!({"storage": "file"}));
    let absolute = folder.path().join("escaped").to_string_lossy().into_owned();
    for name in ["../../escaped", "msgs/../../../escaped", "obs/../../escaped/meta.inf", &absolute] {
        let mut packed = Vec::new();
        let mut archive = tar::Builder::new(minlz::s2::Writer::new(&mut packed));
        for (name, content) in [("meta.inf", config.to_string()), (name, "{}".to_owned())] {
            let mut header = tar::Header::new_ustar();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap().flush().unwrap();
        let outcome = restore(&mut js, "S", json!({"config": config, "state": {}}), &packed);
        assert_eq!(code(&outcome), 10062, "{name}");
    }
    assert_no_file_is_named_escaped(folder.path());
    assert_eq!(js.account_info()["streams"], 0);
}

#[test]
fn names_of_accounts_streams_and_consumers_are_never_used_as_paths() {
    let folder = tempfile::tempdir().unwrap();
    let config = r#"accounts { "../../escaped" { jetstream: enabled, users: [{ user: a, password: pw }] }
                               $SYS { users: [{ user: sys, password: pw }] } }"#;
    let mut server = builder(config).jetstream_in(folder.path().join("a/b/store")).start();
    let mut js = Session::login(&server, "a");
    js.create("escaped", json!({}));
    js.consumer("escaped", "escaped", json!({}));
    js.put("escaped.a", "x");
    for name in ["/escaped", "a\\escaped"] {
        assert_eq!(code(&js.try_create(name, json!({})).json()), 10128);
        assert_eq!(code(&js.try_consumer("escaped", name, json!({})).json()), 10127);
    }
    Session::login(&server, "sys").ok("ACCOUNT.PURGE./", Value::Null);
    server.restart_on_new_port();
    assert_eq!(Session::login(&server, "a").messages_in("escaped"), 1);
    assert_no_file_is_named_escaped(folder.path());
}

#[test]
fn a_body_cannot_name_another_stream_consumer_or_filter_than_its_subject() {
    let (_server, mut admin, mut limited) =
        limited_to(&["$JS.API.STREAM.*.MINE", "$JS.API.CONSUMER.CREATE.SECRET.MINE.secret.mine"]);
    admin.consumer("SECRET", "THEIRS", json!({}));
    for operation in ["STREAM.CREATE.MINE", "STREAM.UPDATE.MINE"] {
        assert_refused(
            &limited.call(operation, stream_config("SECRET", json!({"max_msgs": 7}))),
            NAME_MISMATCH,
            &[],
        );
    }
    let mut create = |changes: Value| {
        let request = json!({"stream_name": "SECRET", "config": {"durable_name": "MINE", "filter_subject": "secret.mine"}});
        limited.call("CONSUMER.CREATE.SECRET.MINE.secret.mine", merged(request, changes)).json()
    };
    for (changes, expected) in [
        (json!({"stream_name": "OTHER"}), NAME_MISMATCH),
        (json!({"config": {"durable_name": "THEIRS"}}), 10017),
        (json!({"config": {"filter_subject": "secret.>"}}), 10131),
        (json!({"config": {"filter_subject": null}}), 10131),
        (json!({"config": {"filter_subjects": ["secret.a"]}}), 10137),
        (json!({"config": {"filter_subject": null, "filter_subjects": ["secret.mine", "secret.a"]}}), 10137),
    ] {
        assert_eq!(code(&create(changes.clone())), expected, "{changes}");
    }
    create(json!({"config": {"durable_name": null, "name": "THEIRS"}}));
    assert_eq!(admin.ok("CONSUMER.INFO.SECRET.THEIRS", Value::Null)["config"]["filter_subject"], Value::Null);
    assert_eq!(admin.ok("STREAM.INFO.SECRET", Value::Null)["config"]["max_msgs"], -1);
}

#[test]
fn the_server_makes_no_request_on_a_users_behalf() {
    const DELETE: &str = "$JS.API.STREAM.DELETE.SECRET";
    let (_server, mut admin, mut limited) =
        limited_to(&["$JS.API.STREAM.*.MINE", "$JS.API.CONSUMER.*.MINE.>", "mine.>"]);
    limited.try_create("MINE", json!({"republish": {"src": "mine.>", "dest": "$JS.API.STREAM.DELETE.>"}}));
    limited.try_create("MINE", json!({}));
    limited.put("mine.SECRET", "");
    assert_eq!(code(&limited.try_consumer("MINE", "C", json!({"deliver_subject": DELETE})).json()), 10112);
    assert_refused(&limited.call("STREAM.SNAPSHOT.MINE", json!({"deliver_subject": DELETE})), 10015, &[]);
    limited.publish_with("mine.a", Some("$JS.API.STREAM.PURGE.SECRET"), &[], "");
    assert!(limited.read_line().starts_with("-ERR 'Permissions Violation"));
    limited.put("mine.a", "");
    assert_eq!(admin.messages_in("SECRET"), 1);
}

#[test]
fn no_stream_takes_the_requests_of_an_auth_callout() {
    let server = builder("").start();
    let mut js = Session(server.client());
    js.create("ALL", json!({"subjects": ["$SYS.>"], "no_ack": true}));
    ["$SYS.REQ.USER.AUTH", "$SYS._INBOX.answer", "$SYS.other"]
        .into_iter()
        .for_each(|subject| js.publish(subject, ""));
    let info = js.ok("STREAM.INFO.ALL", json!({"subjects_filter": ">"}));
    assert_eq!(info["state"]["subjects"], json!({"$SYS.other": 1}));
}

/// nats-server advisory CVE-2022-42708.
#[test]
fn no_number_of_replicas_harms_a_cluster() {
    let site = Site::new();
    let limits = json!({"tiered_limits": {"R1": on_disk(-1, json!({})), "R6": on_disk(-1, json!({}))}});
    let config = site.operator.memory_config(&[&site.jwt(limits)]);
    let servers = cluster(|_| config.clone());
    let mut js = site.session(&servers[0]);
    js.create("S", json!({}));
    for replicas in [i64::MIN, -1, 6, 255, 256, i64::MAX] {
        let changes = json!({"num_replicas": replicas});
        let restore = json!({"config": stream_config("R", changes.clone()), "state": {}});
        code(&js.try_create("T", changes.clone()).json());
        code(&js.try_update("S", changes.clone()).json());
        code(&js.try_consumer("S", "C", changes).json());
        code(&js.call("STREAM.RESTORE.R", restore).json());
    }
    assert_eq!(js.put_patiently("s.a"), 1);
    assert!(servers.iter().all(|server| server.get("/healthz").status == 200));
}
