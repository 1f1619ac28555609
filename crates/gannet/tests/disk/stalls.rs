//! What waits for a disk that takes no writes, and what is refused meanwhile.

use gannet_testkit::RawClient;
use serde_json::{Value, json};

use crate::disk::{Disk, MIB};
use crate::{api, start, start_with};

#[test]
fn a_stalled_disk_holds_back_acknowledgements_and_nothing_else() {
    let Some((under, disk)) = Disk::nested() else { return };
    let (server, mut client) = start(&disk);
    client.subscribe("acks", "acks");
    client.subscribe("echo", "echo");
    under.frozen(|| {
        client.send("PUB log.a acks 1\r\nx\r\n");
        // A server that did not wait for the disk would have answered long before these are done.
        for round in 0..500 {
            client.publish("echo", round.to_string());
            let echo = client.next_message();
            assert_eq!((echo.subject.as_str(), echo.text()), ("echo", round.to_string().as_str()));
        }
        assert_eq!(server.get("/varz").status, 200);
    });
    assert_eq!(client.next_message_on("acks").json()["seq"], 1);
}

#[test]
fn reads_that_wait_for_a_stalled_disk_are_bounded() {
    const READS: usize = 30;
    let Some((under, disk)) = Disk::nested() else { return };
    let (_server, mut client) = start_with(&disk, "jetstream { max_buffered_size: 100000 }");
    api(
        &mut client,
        "STREAM.UPDATE.LOG",
        json!({"name": "LOG", "subjects": ["log.>"], "allow_direct": true}),
    );
    // Otherwise the stream's thread would itself stall, making its first segment.
    client.request("log.a", "x");
    let filter = format!("log.{}", "x".repeat(10_000));
    for (operation, body) in [
        ("DIRECT.GET", json!({"last_by_subj": filter})),
        ("STREAM.MSG.GET", json!({"last_by_subj": filter})),
        ("STREAM.INFO", json!({"subjects_filter": filter})),
    ] {
        let (inbox, subject) = (client.new_inbox(), format!("$JS.API.{operation}.LOG"));
        let is_refused = |client: &mut RawClient| {
            let answer = client.next_message_on(&inbox);
            answer.header("Gannet-Reason").is_some_and(|reason| reason.contains("max_buffered_size=100000"))
        };
        under.frozen(|| {
            client.publish("log.a", "x");
            (0..READS).for_each(|_| client.publish_with(&subject, Some(&inbox), &[], body.to_string()));
            assert!((0..READS - 10).all(|_| is_refused(&mut client)), "{operation}");
        });
        assert!((0..10).filter(|_| !is_refused(&mut client)).count() >= 9, "{operation}");
    }
}

#[test]
fn api_requests_that_wait_for_a_stalled_disk_are_bounded_in_number_and_in_bytes() {
    const REQUESTS: usize = 24;
    for (config, padding, bound) in [
        ("jetstream { request_queue_limit: 10 }", 0, "request_queue_limit=10"),
        ("max_payload: 9MB", 8 * MIB, "bytes waiting=134217728"),
    ] {
        let Some((under, disk)) = Disk::nested() else { return };
        let (_server, mut client) = start_with(&disk, config);
        let inbox = client.new_inbox();
        let refusal = under.frozen(|| {
            for number in 1..=REQUESTS {
                let update = json!({"name": "LOG", "subjects": ["log.>"], "max_msgs": number});
                let update = update.to_string() + &" ".repeat(padding as usize);
                client.publish_with("$JS.API.STREAM.UPDATE.LOG", Some(&inbox), &[], update);
                // Requests that are read together are admitted together.
                client.flush();
            }
            client.next_message_on(&inbox)
        });
        assert_eq!(refusal.json()["error"]["err_code"], 10167);
        assert!(refusal.header("Gannet-Reason").unwrap().contains(bound), "{refusal:?}");
        let answers = (1..REQUESTS).map(|_| client.next_message_on(&inbox).json());
        assert!(answers.filter(|answer| answer["error"].is_null()).count() >= 10, "{bound}");
        api(&mut client, "STREAM.INFO.LOG", Value::Null);
    }
}
