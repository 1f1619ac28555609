//! Path traces that meet an import.

use gannet_testkit::RawClient;
use serde_json::Value;

use crate::services::{HELP, IMPORTS_HELP, responder_and_requester};
use crate::world::{NOTHING, World, everywhere, on_gannet, seen};

const TRACED: &[(&str, &str)] = &[("Nats-Trace-Dest", "trace")];
const DRY_RUN: &[(&str, &str)] = &[("Nats-Trace-Dest", "trace"), ("Nats-Trace-Only", "true")];

/// The events of one message's reports from all servers, sorted, without those of routes.
fn events(client: &mut RawClient) -> Vec<String> {
    let (mut reports, mut expected) = (Vec::<Value>::new(), None);
    while Some(reports.len()) != expected {
        let report = client.next_message_on("trace").json();
        if report["events"][0]["kind"] == 0 {
            expected = Some(1 + report["hops"].as_u64().unwrap_or(0) as usize);
        }
        reports.push(report);
    }
    let all = reports
        .iter()
        .flat_map(|report| report["events"].as_array().unwrap())
        .filter(|event| event["kind"] != 1);
    let line = |event: &Value| {
        ["type", "acc", "from", "to", "subj", "sub", "stream"]
            .iter()
            .filter_map(|key| event[key].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut lines: Vec<_> = all.map(line).collect();
    lines.sort();
    lines
}

fn both_hearing_traces(world: &mut World) -> (RawClient, RawClient) {
    let (mut a, mut b) = responder_and_requester(world);
    for client in [&mut a, &mut b] {
        client.subscribe("trace", "trace");
    }
    world.settle([&mut a, &mut b]);
    (a, b)
}

#[test]
fn a_trace_follows_a_request_only_if_the_export_allows_it() {
    everywhere(["exports: [{ service: 'help.>', allow_trace: true }]", IMPORTS_HELP, ""], |world| {
        let (mut a, mut b) = both_hearing_traces(world);
        for (headers, text) in [(DRY_RUN, "dry"), (TRACED, "real")] {
            b.publish_with("help.me", None, headers, text);
            let egress = if world.is_clustered() { "eg help.>" } else { "eg A help.>" };
            assert_eq!(events(&mut b), [egress, "in B help.me", "si A help.me help.me"]);
        }
        world.settle([]);
        assert_eq!(seen(&mut a), ["1 help.me real"]);
    });
    everywhere([HELP, IMPORTS_HELP, ""], |world| {
        let (mut a, mut b) = both_hearing_traces(world);
        for (headers, text) in [(DRY_RUN, "dry"), (TRACED, "real")] {
            b.publish_with("help.me", None, headers, text);
            assert_eq!(events(&mut b), ["in B help.me", "si A help.me help.me"]);
        }
        let request = a.next_message();
        assert_eq!((request.text(), request.header("Nats-Trace-Dest")), ("real", Some("trace disabled")));
        world.settle([]);
        assert_eq!([seen(&mut a), seen(&mut b)], [NOTHING; 2]);
    });
}

#[test]
fn a_trace_shows_an_importers_subscriber_only_if_the_import_allows_it() {
    let import = |allows| {
        format!(
            "imports: [{{ stream: {{ account: A, subject: news }}, to: {allows}.news, allow_trace: {allows} }}]"
        )
    };
    everywhere(["exports: [{ stream: news }]", &import(true), &import(false)], |world| {
        let (mut a, mut b, mut c) = (world.near("A"), world.far("B"), world.far("C"));
        a.subscribe("trace", "trace");
        for client in [&mut b, &mut c] {
            client.send("SUB *.news 1\r\nSUB trace 2\r\n");
        }
        world.settle([&mut a, &mut b, &mut c]);
        for (headers, text) in [(DRY_RUN, "dry"), (TRACED, "real")] {
            a.publish_with("news", None, headers, text);
            assert_eq!(events(&mut a), ["eg B news", "in A news", "se B true.news", "se C false.news"]);
        }
        world.settle([&mut a]);
        assert_eq!([seen(&mut b), seen(&mut c)], [["1 true.news real"], ["1 false.news real"]]);
    });
}

#[test]
fn no_header_makes_a_server_report_into_the_exporting_account() {
    let blocks = [
        "NATS/1.0\r\nNats-Trace-Dest:\r\nNats-Trace-Dest: trace\r\nNats-Trace-Hop: 1\r\n\r\n",
        "NATS/1.0\r\nA: b\nNats-Trace-Dest: trace\nNats-Trace-Hop: 1\r\n\r\n",
        "NATS/1.0 \r\nNats-Trace-Dest: trace\r\nNats-Trace-Hop: 1\r\n\r\n",
        "junk\r\nNats-Trace-Dest: trace\r\nNats-Trace-Hop: 1\r\n\r\n",
    ];
    for exports in [HELP, "exports: [{ service: 'help.>', allow_trace: true }]"] {
        on_gannet([exports, IMPORTS_HELP, ""], |world| {
            let (mut a, mut b) = responder_and_requester(world);
            a.subscribe("trace", "trace");
            world.settle([&mut a]);
            for block in blocks {
                b.send(format!("HPUB help.me {0} {0}\r\n{block}\r\n", block.len()));
            }
            world.settle([&mut b]);
            assert_eq!(seen(&mut a), ["1 help.me"; 4]);
        });
    }
}
