//! Streams in memory, and compressed ones.

use gannet_testkit::Server;
use serde_json::{Value, json};

use crate::accounts::with_limits;
use crate::restart::{again, copies};
use crate::support::*;

fn in_memory(changes: Value) -> Value {
    merged(changes, json!({"storage": "memory"}))
}

#[test]
fn a_message_in_memory_counts_sixteen_bytes_more_than_its_parts() {
    let (_server, mut js) = start_with_stream(in_memory(json!({"max_bytes": 100})));
    js.fill("a");
    js.put_with("s.b", &[("Pad", &padding(30))], "");
    assert_eq!(js.state()["bytes"], 20 + 49);
    let usage = js.ok("INFO", Value::Null);
    assert_eq!(
        ["memory", "reserved_memory", "storage", "reserved_storage"].map(|name| &usage[name]),
        [69, 100, 0, 0]
    );
    js.fill("cd");
    assert_eq!((js.held(), js.state()["bytes"].take()), (vec![2, 3, 4], json!(89)));
    js.ok("STREAM.DELETE.S", Value::Null);
    assert_eq!(js.ok("INFO", Value::Null)["memory"], 0);
}

#[test]
fn it_is_read_trimmed_and_consumed_like_a_file() {
    let config = json!({"retention": "workqueue", "max_msgs_per_subject": 2, "allow_direct": true});
    let (_server, mut js) = start_with_stream(in_memory(config));
    js.fill("aaabbcd");
    js.ok("STREAM.MSG.DELETE.S", json!({"seq": 6}));
    assert_eq!(js.purge(json!({"filter": "s.b", "keep": 1})), 1);
    assert_eq!(js.call("DIRECT.GET.S.s.a", Value::Null).header("Nats-Sequence"), Some("3"));
    js.consumer(json!({}));
    let messages = js.take(4);
    assert_eq!(sequences(&messages), [2, 3, 5, 7]);
    js.ack(&messages[1]);
    eventually(vec![2, 5, 7], || js.held());
}

#[test]
fn it_never_reaches_the_disk_and_is_gone_after_a_restart() {
    let (mut server, mut js) = start_with_stream(in_memory(json!({})));
    js.consumer(json!({}));
    js.put("s.a", "only in memory");
    js.create_stream(json!({"name": "T", "subjects": ["t"]}));
    js.put("t", "on disk");
    js = again(&mut server, Server::kill);
    assert_ne!(copies(&server.store_dir(), "on disk"), []);
    assert_eq!(copies(&server.store_dir(), "only in memory"), []);
    assert_eq!(js.ok("STREAM.NAMES", Value::Null)["streams"], json!(["T"]));
    js.create_stream(json!({}));
    assert_eq!((js.put("s.a", ""), js.state()["consumer_count"].take()), (1, json!(0)));
}

#[test]
fn memory_has_the_accounts_limits_of_its_own() {
    let server = with_limits("max_mem: 1000, max_file: 1MB, memory_max_stream_bytes: 600");
    let mut js = Session::login(&server, "a");
    let sized = |name: &str, size: u64| json!({"name": name, "subjects": [name], "max_bytes": size});
    assert_eq!(error(&js.try_stream(in_memory(sized("A", 601)))).0, 10122);
    js.create_stream(sized("F", 5000));
    js.create_stream(in_memory(sized("A", 600)));
    assert_eq!(
        error(&js.try_stream(in_memory(sized("B", 401)))),
        (10028, "insufficient memory resources available")
    );
    js.create_stream(in_memory(json!({})));
    js.put("s.a", [0; 900]);
    assert_eq!(error(&js.try_put("s.a", &[], [0; 100])), (10002, "resource limits exceeded for account"));
    js.put("F", [0; 900]);
}

#[test]
fn memory_has_the_servers_limit_of_its_own() {
    let server = builder().config("jetstream { max_memory_store: 1000 }").start();
    let mut js = Session(server.client());
    assert_eq!(error(&js.try_stream(in_memory(json!({"max_bytes": 1001})))).0, 10028);
    let reply = js.try_stream(in_memory(json!({"persist_mode": "async"})));
    assert_eq!(error(&reply), (10052, "async persist mode is only supported on file storage"));
    js.create_stream(in_memory(json!({})));
    let refusal = (0..5).map(|_| js.try_put("s.a", &[], [0; 400])).find(|ack| ack.get("error").is_some());
    assert_eq!(error(&refusal.unwrap()), (10023, "insufficient resources"));
    js.purge(Value::Null);
    js.put("s.a", [0; 400]);
}

#[test]
fn compression_changes_nothing_that_a_client_sees() {
    let (mut server, mut js) = start_with_stream(json!({"compression": "s2"}));
    let payload = |seq: u64| format!("{seq:04} again and ").repeat(10_000);
    for (compression, sequences) in [("s2", 1..=70), ("none", 71..=72), ("s2", 73..=74)] {
        assert_eq!(
            js.update_stream(json!({"compression": compression}))["config"]["compression"],
            compression
        );
        sequences.for_each(|seq| assert_eq!(js.put("s.a", payload(seq)), seq));
    }
    js.ok("STREAM.MSG.DELETE.S", json!({"seq": 2}));
    js = again(&mut server, Server::kill);
    assert_eq!(js.state()["bytes"], 73 * 150_033);
    for seq in [1, 3, 70, 71, 74] {
        assert!(decoded(&js.get(json!({"seq": seq}))["message"]["data"]) == payload(seq).as_bytes(), "{seq}");
    }
}
