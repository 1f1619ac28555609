//! Mirrors and sources whose origins are in another domain.

use std::time::{Duration, Instant};

use crate::support::*;

/// With [`PADDING`] each, so many take several rounds of flow control.
const BURST: u32 = 600;
const PADDING: usize = 8 << 10;

fn origin(name: &str, domain: &str) -> Value {
    json!({"name": name, "external": {"api": format!("$JS.{domain}.API")}})
}

fn store(client: &mut RawClient, subject: &str, range: std::ops::Range<u32>, padding: usize) {
    let acks = format!("stored.{}", fastrand::u64(..));
    client.subscribe(&acks, "8");
    for text in numbers(range.clone()) {
        client.publish_with(subject, Some(&acks), &[], text + &" ".repeat(padding));
    }
    range.for_each(|_| assert_eq!(client.next_message_on("8").json()["error"], Value::Null));
    client.send("UNSUB 8\r\n");
}

/// Waits for the numbers below `count`, and finds each once and in order.
#[track_caller]
fn expect_numbers(server: &Server, stream: &str, count: u32) {
    let mut client = server.client();
    // nats-server takes 10 s to miss an origin, and may then wait 30 s for an answer that was lost.
    let (deadline, mut stored) = (Instant::now() + Duration::from_secs(90), Value::Null);
    while stored != count {
        assert!(Instant::now() < deadline, "{stream} has {stored} messages of {count}");
        let until = Instant::now() + Duration::from_secs(10);
        wait_until("messages, or a look at the deadline", || {
            stored = info(&mut client, stream)["state"]["messages"].clone();
            stored == count || Instant::now() >= until
        });
    }
    let inbox = format!("read.{}", fastrand::u64(..));
    client.subscribe(&inbox, "9");
    let config = json!({"deliver_subject": inbox, "ack_policy": "none"});
    ask(
        &mut client,
        &format!("$JS.API.CONSUMER.CREATE.{stream}"),
        json!({"stream_name": stream, "config": config}),
    );
    let read: Vec<_> = (0..count).map(|_| client.next_message_on("9").text().trim_end().to_owned()).collect();
    assert_eq!(read, numbers(0..count), "in {stream}");
}

/// Each domain has a stream, and a mirror and a source of the other's.
fn copy_both_ways(of_hub: &Kind, of_leaf: &Kind, config: &str) -> (Site, Site, Cable) {
    let (hub, leaf, cable) = two_domains(of_hub, of_leaf, config);
    for (server, own) in [(&hub[0], "hub"), (&leaf[0], "edge")] {
        create(&mut server.client(), json!({"name": "S", "subjects": [own]}));
    }
    for (server, other) in [(&hub[0], "edge"), (&leaf[0], "hub")] {
        create(&mut server.client(), json!({"name": "MIRROR", "mirror": origin("S", other)}));
        create(&mut server.client(), json!({"name": "SOURCED", "sources": [origin("S", other)]}));
    }
    (hub, leaf, cable)
}

fn store_on_both(hub: &Site, leaf: &Site, range: std::ops::Range<u32>, padding: usize) {
    store(&mut hub[0].client(), "hub", range.clone(), padding);
    store(&mut leaf[0].client(), "edge", range, padding);
}

#[track_caller]
fn expect_on_both(hub: &Site, leaf: &Site, count: u32) {
    for server in [&hub[0], &leaf[0]] {
        ["MIRROR", "SOURCED"].into_iter().for_each(|stream| expect_numbers(server, stream, count));
    }
}

#[test]
fn copies_keep_up_under_flow_control_with_either_form_of_ack_subject() {
    pairings(GANNET, |of_hub, of_leaf| {
        for config in ["", "feature_flags { js_ack_fc_v2: true, js_api_reply_v2: true }"] {
            let (hub, leaf, _cable) = copy_both_ways(of_hub, of_leaf, config);
            store_on_both(&hub, &leaf, 0..BURST, PADDING);
            expect_on_both(&hub, &leaf, BURST);
            assert!(![&hub[0], &leaf[0]].iter().any(|server| server.log().contains("origin was lost")));
        }
    });
}

#[test]
fn copies_resume_after_an_outage_or_a_restart_without_gap_or_repeat() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (mut hub, mut leaf, cable) = copy_both_ways(of_hub, of_leaf, "");
        store_on_both(&hub, &leaf, 0..20, 0);
        expect_on_both(&hub, &leaf, 20);
        // What is in the cable is lost with it.
        cable.stall();
        store_on_both(&hub, &leaf, 20..40, 0);
        cable.cut();
        store_on_both(&hub, &leaf, 40..60, 0);
        cable.restore();
        expect_on_both(&hub, &leaf, 60);

        hub[0].kill();
        store(&mut leaf[0].client(), "edge", 60..80, 0);
        hub[0].restart();
        store(&mut hub[0].client(), "hub", 60..80, 0);
        expect_on_both(&hub, &leaf, 80);
        leaf[0].kill();
        store(&mut hub[0].client(), "hub", 80..100, 0);
        leaf[0].restart();
        store(&mut leaf[0].client(), "edge", 80..100, 0);
        expect_on_both(&hub, &leaf, 100);
    });
}

#[test]
fn a_mirror_shows_why_the_other_domain_refuses_it() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (hub, leaf, _cable) = two_domains(of_hub, of_leaf, "");
        for (mut client, other) in [(hub[0].client(), "edge"), (leaf[0].client(), "hub")] {
            create(&mut client, json!({"name": "M", "mirror": origin("MISSING", other)}));
            wait_until("the origin's refusal", || {
                info(&mut client, "M")["mirror"]["error"]["description"] == "stream not found"
            });
        }
    });
}

#[test]
fn work_queues_and_interest_streams_give_up_only_what_has_been_copied() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (hub, leaf, cable) = two_domains(of_hub, of_leaf, "");
        let ways = [(&leaf[0], &hub[0], "edge"), (&hub[0], &leaf[0], "hub")];
        let cases = ways.into_iter().flat_map(|(from, to, domain)| {
            ["workqueue", "interest"]
                .map(|retention| (from, to, domain, retention, format!("{domain}_{retention}")))
        });
        let cases: Vec<_> = cases.collect();
        for (from, to, domain, retention, name) in &cases {
            let mut client = from.client();
            create(&mut client, json!({"name": name, "subjects": [name], "retention": retention}));
            create(&mut to.client(), json!({"name": name, "sources": [origin(name, domain)]}));
            wait_until("the consumer", || {
                ask(&mut client, &format!("$JS.API.CONSUMER.NAMES.{name}"), Value::Null)["total"] == 1
            });
            store(&mut client, name, 0..10, 0);
        }
        cable.cut();
        cases.iter().for_each(|(from, .., name)| store(&mut from.client(), name, 10..20, 0));
        cable.restore();
        for (from, to, .., name) in &cases {
            expect_numbers(to, name, 20);
            await_messages(&mut from.client(), name, 0);
        }
    });
}

#[test]
fn a_mirrored_bucket_is_read_locally_and_can_be_promoted() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (hub, leaf, cable) = two_domains(of_hub, of_leaf, "");
        let (mut far, mut near) = (hub[0].client(), leaf[0].client());
        let bucket =
            json!({"name": "KV_b", "subjects": ["$KV.b.>"], "max_msgs_per_subject": 1, "allow_direct": true});
        create(&mut far, bucket.clone());
        let mut mirror = bucket.clone();
        (mirror["subjects"], mirror["mirror"]) = (Value::Null, origin("KV_b", "hub"));
        create(&mut near, mirror);
        for (key, value) in [("a", 1), ("b", 2), ("a", 3)] {
            ask(&mut near, &format!("$JS.hub.API.$KV.b.{key}"), json!(value));
        }
        wait_until("the mirror", || info(&mut near, "KV_b")["state"]["last_seq"] == 3);

        cable.cut();
        assert_eq!(near.request("$JS.API.DIRECT.GET.KV_b.$KV.b.a", "").text(), "3");
        ask(&mut near, "$JS.API.STREAM.UPDATE.KV_b", bucket);
        assert_eq!(ask(&mut near, "$KV.b.c", json!(4))["seq"], 4);
        assert_eq!(info(&mut near, "KV_b")["state"]["messages"], 3);
    });
}

#[test]
fn a_server_that_is_cut_off_hands_its_mirror_to_one_that_is_not() {
    let hub = hub(gannet(&domain("hub")));
    let cables = [(); 3].map(|()| Cable::to(hub.plan.leaf_addr(0)));
    let plan = Plan::new("L", gannet(&domain("edge")).jetstream()).servers(3);
    let with_remote = |plan: Plan, index: usize| {
        plan.remote_of(index, [cables[index].url()], "jetstream_cluster_migrate: true")
    };
    let leaves = (0..3).fold(plan, with_remote).start();
    let (mut far, mut near) = (hub[0].client(), leaves[0].client());
    create(&mut far, json!({"name": "S", "subjects": ["s"]}));
    create(&mut near, json!({"name": "M", "mirror": origin("S", "hub"), "num_replicas": 3}));
    store(&mut far, "s", 0..10, 0);
    await_messages(&mut near, "M", 10);

    let mut leader = || info(&mut near, "M")["cluster"]["leader"].as_str().unwrap_or_default().to_owned();
    let first = leader();
    let spared = (0..3).find(|index| first != format!("L{index}")).unwrap();
    (0..3).filter(|&index| index != spared).for_each(|index| cables[index].cut());
    wait_until("the lead to move", || leader() == format!("L{spared}"));
    store(&mut far, "s", 10..20, 0);
    expect_numbers(&leaves[0], "M", 20);
}
