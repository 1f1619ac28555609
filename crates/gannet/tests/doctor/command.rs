//! The two commands: their output, their exit statuses and their complaints.

use gannet_testkit::ReservedPort;
use gannet_testkit::certs::Authority;
use gannet_testkit::mqtt::{Hello, MqttClient, message};

use crate::cluster::{api, pull};
use crate::support::*;

#[test]
fn an_error_is_explained_by_its_number_its_name_or_its_line_as_its_header_does() {
    let server = gannet("max_payload: 1024").start();
    let reply = server.client().request("$JS.API.STREAM.DELETE.S", "x");
    let (status, text, _) = run(&[&"explain", &reply.json()["error"]["err_code"].to_string()]);
    let (cause, fix) = reply.header("Gannet-Reason").unwrap().split_once("; fix: ").unwrap();
    assert_eq!(status, 0);
    assert_has(&text, &[cause, fix]);

    let mut client = server.client();
    client.send("PUB a 2000\r\n");
    for query in [client.read_line(), server.wait_for_log("2000 vs 1024"), "max-payload".into()] {
        assert_has(&run(&[&"explain", &query]).1, &["max-payload (Client connections)", "raise max_payload"]);
    }
    assert_has(&run(&[&"explain", &"nats: no responders available for request"]).1, &["no-responders"]);
    assert_eq!([run(&[&"explain", &"zebra"]).0, run(&[&"explain"]).0], [1, 2]);
}

#[test]
fn a_server_in_ordinary_use_has_no_findings() {
    let server = with_stream(MQTT, json!({"max_msgs": 5}));
    create_consumer(&server, json!({}));
    publish(&server, 1..=20);
    let mut client = server.client();
    pull(&mut client, 2);
    api(&mut client, "STREAM.INFO.ABSENT", Value::Null);
    let mut device = MqttClient::connect(server.mqtt_addr(), &Hello::kept(4, "away"));
    device.subscribe("t", 1);
    device.disconnect();
    MqttClient::connect(server.mqtt_addr(), &Hello::clean(5, "")).publish(message("t", "queued", 1));

    let (status, text, _) = run(&[&"doctor", &url(&server)]);
    assert!(status == 0 && text.starts_with("No findings in server "), "{text}");
    let (status, text, _) = run(&[&"doctor", &server.monitor_addr().to_string(), &"--all"]);
    assert_eq!(status, 0);
    assert_has(&text, &["NOTE refusals: error 10059 in account $G"]);
    for pasted in [format!("{}/", server.monitor_addr()), format!("{}/console/#streams", url(&server))] {
        assert_eq!(run(&[&"doctor", &pasted]).0, 0, "{pasted}");
    }
    assert!(!findings(&server, "0s").concat().contains("$MQTT"));
}

#[test]
fn the_status_tells_a_warning_from_what_is_critical() {
    let server = with_stream("", json!({"max_msgs": 10, "discard": "new"}));
    for (numbers, status, severity) in [(1..=9, 1, "warning"), (10..=10, 2, "critical")] {
        publish(&server, numbers);
        expect(&server, USUAL, &[severity]);
        let (found, json, _) = run(&[&"doctor", &"--json", &url(&server)]);
        assert_eq!((found, lines(&serde_json::from_str(&json).unwrap())), (status, findings(&server, USUAL)));
    }
}

#[test]
fn a_server_is_reached_over_https_and_below_a_base_path_as_its_configuration_says() {
    let (authority, port) = (Authority::new("ca"), ReservedPort::any());
    let leaf = authority.server();
    let config = format!(
        "tls {{ {} }}\nhttps: \"127.0.0.1:{}\"\nhttp_base_path: /nats\njetstream {{ store_dir: \"{{dir}}/s\" }}",
        leaf.config(),
        port.number
    );
    let server = Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config).start();
    let files = std::fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
    let file =
        files.into_iter().find(|path| path.extension().is_some_and(|ending| ending == "conf")).unwrap();
    wait_until("a report", || {
        run(&[&"doctor", &"-c", &file, &"--tlsca", &authority.file()]).1.starts_with("No findings in server")
    });
    let (status, _, complaint) = run(&[&"doctor", &"-c", &file]);
    assert_eq!(status, 3);
    assert_has(&complaint, &["no report from https://127.0.0.1:", "certificate"]);
}

#[test]
fn what_cannot_be_examined_is_named_with_status_three() {
    let mut server = gannet("").start();
    let (address, store, empty) = (url(&server), server.store_dir(), tempfile::tempdir().unwrap());
    let complains = |args: &[&dyn AsRef<std::ffi::OsStr>], phrase| {
        let (status, out, err) = run(&[&[&"doctor" as &dyn AsRef<_>], args].concat());
        assert!(status == 3 && out.is_empty() && err.contains(phrase), "{status}: {out}{err}");
    };
    complains(&[], "what is to be examined");
    complains(&[&address, &"--jsn"], "no flag \"--jsn\"");
    complains(&[&address, &"--window", &"soon"], "--window must be a duration");
    complains(&[&address, &address], "one URL or folder");
    complains(&[&format!("{address}/elsewhere")], "http_base_path");
    complains(&[&store], "give the URL of its monitoring port");
    complains(&[&empty.path()], "there is no store in");
    complains(&[&store.join("gannet")], "give the folder above it");
    complains(&[&empty.path().join("absent")], "there is no folder");
    complains(&[&env!("CARGO_BIN_EXE_gannet")], "give a configuration with -c");
    assert_eq!(std::fs::read_dir(empty.path()).unwrap().count(), 0);
    // As /etc has.
    crate::move_in::put(&empty.path().join("gannet/gannet.conf"), "");
    complains(&[&empty.path()], "there is no store in");
    let refused = server.get("/doctor?window=soon");
    assert!(refused.status == 400 && refused.body.contains("'window'"), "{refused:?}");
    server.stop();
}

#[test]
fn a_proxy_in_the_environment_is_passed_by() {
    let (server, nobody) = (gannet("").start(), gannet_testkit::ReservedPort::any());
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gannet"));
    command.env_clear().env("ALL_PROXY", format!("http://127.0.0.1:{}", nobody.number));
    let output = command.args(["doctor", &url(&server)]).output().unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
}
