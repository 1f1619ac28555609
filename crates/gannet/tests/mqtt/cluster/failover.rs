//! While leaders change, and servers die or stand still.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::*;

/// Publishes numbers from `n0` to a subscriber on `n1`, 32 at a time, for as long as `trouble` lasts. Gives how
/// many were acknowledged, and what arrived. Neither client may lose its connection.
fn publish_through(servers: &mut Cluster, qos: u8, trouble: impl FnOnce(&mut Cluster)) -> (u32, Vec<String>) {
    let mut listener = subscriber(&servers[1], Hello::kept(5, "listener"), "t", qos);
    let (mut publisher, is_over) =
        (connect(&servers[0], Hello::kept(5, "publisher")), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let arrived = scope.spawn(|| until_end(&mut listener));
        let sent = scope.spawn(|| {
            let (mut count, until) = (0, Instant::now() + Duration::from_secs(120));
            while !is_over.load(Relaxed) && Instant::now() < until {
                let send = |text: String| publisher.send(&message("t", text, qos));
                let ids: Vec<_> = numbers(count..count + 32).into_iter().map(send).collect();
                for &id in &ids {
                    let answer = publisher.expect(PUBACK + qos - 1);
                    assert_eq!((answer.id, answer.code), (id, 0), "{}", answer.reason());
                }
                ids.iter().filter(|_| qos == 2).for_each(|&id| publisher.ack(PUBREL, id));
                ids.iter().filter(|_| qos == 2).for_each(|&id| assert_eq!(publisher.expect(PUBCOMP).id, id));
                count += 32;
            }
            publisher.publish(message("t", "end", qos));
            count
        });
        trouble(servers);
        is_over.store(true, Relaxed);
        (sent.join().unwrap(), arrived.join().unwrap())
    })
}

/// Moves every lead about, and has `n2` die and stand still while it leads.
fn unsettle(servers: &mut Cluster) {
    for index in [0, 1, 2] {
        make_leader_of_all(&servers[0], index);
    }
    servers[2].kill();
    STREAMS.iter().for_each(|stream| _ = info(&servers[0], stream));
    servers[2].restart();
    await_health(&servers[2]);
    make_leader_of_all(&servers[0], 2);
    pause(&mut servers[2]);
    wait_until("new leaders", || servers[0].log().matches(r#"peer "n2" is down"#).count() > 1);
    STREAMS.iter().for_each(|stream| _ = info(&servers[0], stream));
    resume(&mut servers[2]);
    make_leader_of_all(&servers[0], 1);
}

#[test]
fn qos_2_is_exactly_once_and_in_order_through_changes_of_leader() {
    let mut servers = cluster_with(3, r#"js_api_timeout: "15s""#);
    let (count, arrived) = publish_through(&mut servers, 2, unsettle);
    assert_eq!(arrived, numbers(0..count));
    await_contents(&servers[0], "$MQTT_qos2in", 0, 0);
    await_contents(&servers[0], "$MQTT_out", 0, 1);
    await_contents(&servers[0], "$MQTT_msgs", 0, 1);
}

#[test]
fn qos_1_loses_nothing_through_changes_of_leader() {
    let mut servers = cluster_with(3, r#"js_api_timeout: "15s""#);
    let (count, mut arrived) = publish_through(&mut servers, 1, unsettle);
    let mut seen = std::collections::HashSet::new();
    arrived.retain(|text| seen.insert(text.clone()));
    assert_eq!(arrived, numbers(0..count));
}

#[test]
fn a_dead_leader_neither_repeats_what_is_in_flight_nor_keeps_an_acknowledgement() {
    let mut servers = cluster_with(3, r#"js_api_timeout: "15s""#);
    make_leader_of_all(&servers[0], 2);
    let mut device = subscriber(&servers[0], Hello::kept(5, "device"), "t", 1);
    let mut publisher = guest(&servers[1]);
    ["answered", "open"].into_iter().for_each(|text| publisher.publish(message("t", text, 1)));
    let (answered, open) = (device.expect(PUBLISH), device.expect(PUBLISH));
    pause(&mut servers[2]);
    device.ack(PUBACK, answered.id);
    device.ping();
    servers[2].kill();

    await_contents(&servers[0], "$MQTT_msgs", 1, 1);
    publisher.publish(message("t", "end", 1));
    assert_eq!(until_end(&mut device), [""; 0]);
    device.ack(PUBACK, open.id);
    await_contents(&servers[0], "$MQTT_msgs", 0, 1);
}

#[test]
fn a_session_resumes_elsewhere_when_its_server_and_leader_is_killed() {
    let mut servers = cluster();
    make_leader_of_all(&servers[0], 0);
    let mut mourner = subscriber(&servers[2], Hello::kept(5, "mourner"), "wills", 2);
    let mut device = subscriber(&servers[0], with_will(Hello::kept(4, "device"), "lost"), "t", 2);
    let mut publisher = guest(&servers[0]);
    ["received", "sent"].into_iter().for_each(|text| publisher.publish(message("t", text, 2)));
    let (received, sent) = (device.expect(PUBLISH), device.expect(PUBLISH));
    device.ack(PUBREC, received.id);
    device.expect(PUBREL);
    let held = device.send(&message("wills", "held", 2));
    device.expect(PUBREC);
    publisher.publish(message("t", "end", 1).retained());
    servers[0].kill();

    let mut device = insist(&servers[1], Hello::kept(4, "device"));
    assert!(device.connack.session_present);
    assert_eq!(device.expect(PUBREL).id, received.id);
    let again = device.receive();
    assert_eq!((again.text(), again.id, again.dup), ("sent", sent.id, true));
    assert_eq!(until_end(&mut device), [""; 0]);
    device.publish(Packet { id: held, dup: true, ..message("wills", "held", 2) });
    device.publish(message("wills", "end", 2));
    assert_eq!(until_end(&mut mourner), ["lost", "held"]);
    assert_eq!(retained(&servers[2], "#"), values(&[("t", "end")]));
}

#[test]
fn the_others_publish_a_dead_servers_wills_and_clear_up_after_its_clients() {
    let mut servers = cluster();
    let mut mourner = subscriber(&servers[1], Hello::clean(5, "mourner"), "wills", 1);
    let mut member = subscriber(&servers[0], with_will(Hello::clean(5, "member"), "gone"), "$share/g/t", 1);
    member.subscribe("own", 1);
    member.publish(message("t", "unanswered", 1));
    member.expect(PUBLISH);
    member.send(&message("never", "", 2));
    member.expect(PUBREC);
    let mut other = subscriber(&servers[2], Hello::clean(5, "other"), "$share/g/t", 1);
    servers[0].kill();

    assert_eq!(mourner.receive().text(), "gone");
    assert_eq!(other.receive().text(), "unanswered");
    other.disconnect();
    await_contents(&servers[1], "$MQTT_sess", 1, 0);
    await_contents(&servers[1], "$MQTT_msgs", 0, 1);
    await_contents(&servers[1], "$MQTT_qos2in", 0, 0);
}

#[test]
fn a_server_that_stood_still_changes_nothing_in_a_session_that_has_moved() {
    let mut servers = cluster();
    let mut listener = subscriber(&servers[2], Hello::kept(5, "listener"), "t", 2);
    let mut stale = subscriber(&servers[0], Hello::kept(5, "device"), "own", 1);
    let held = stale.send(&message("t", "once", 2));
    stale.expect(PUBREC);
    pause(&mut servers[0]);
    stale.ack(PUBREL, held);
    stale.write(&frame(0xe0, &[0, 5, 0x11, 0, 0, 0, 0]));

    let mut device = insist(&servers[1], Hello::kept(5, "device"));
    device.ack(PUBREL, held);
    device.expect(PUBCOMP);
    assert_eq!(listener.receive().text(), "once");
    resume(&mut servers[0]);
    assert!(stale.rest().iter().all(|packet| packet.kind != PUBCOMP));
    servers[0].wait_for_log("the cluster has lost touch with this server");

    let mut publisher = insist(&servers[0], Hello::clean(5, ""));
    ["t", "own"].into_iter().for_each(|topic| publisher.publish(message(topic, "end", 2)));
    assert_eq!([until_end(&mut listener), until_end(&mut device)], [[""; 0]; 2]);
}

#[test]
fn without_a_majority_clients_are_turned_away_and_nothing_is_acknowledged() {
    let mut servers = cluster_with(3, r#"js_api_timeout: "3s""#);
    make_leader_of_all(&servers[0], 0);
    let mut listener = subscriber(&servers[0], Hello::kept(5, "listener"), "t", 1);
    let mut publisher = connect(&servers[0], with_will(Hello::kept(5, "publisher"), "gone"));
    subscriber(&servers[1], Hello::kept(5, "mourner"), "wills", 1).disconnect();
    servers[1..].iter_mut().for_each(Server::kill);

    let start = Instant::now();
    publisher.send(&message("t", "doubtful", 1));
    let mut knocking = ["new", "publisher"].map(|id| {
        let mut client = MqttClient::open(servers[0].mqtt_addr(), 5);
        client.write(&Hello::kept(5, id).encode());
        client
    });
    let farewell = listener.expect(DISCONNECT);
    assert_eq!(farewell.code, 0x88);
    assert!(farewell.reason().contains("'$MQTT_msgs' has no leader"), "{}", farewell.reason());
    assert_eq!(publisher.rest().iter().map(|packet| packet.kind).collect::<Vec<_>>(), [DISCONNECT]);
    knocking.iter_mut().for_each(|client| assert_eq!(client.expect(CONNACK).code, 0x88));
    assert!(start.elapsed() < Duration::from_secs(10), "{:?}", start.elapsed());

    servers[1].restart();
    assert!(insist(&servers[1], Hello::kept(5, "listener")).connack.session_present);
    assert_eq!(insist(&servers[0], Hello::kept(5, "mourner")).receive().text(), "gone");
}

#[test]
fn sessions_and_retained_messages_outlast_the_death_of_every_server() {
    let mut servers = cluster();
    let _connected = subscriber(&servers[0], Hello::kept(4, "device"), "t", 1);
    let _clean = subscriber(&servers[1], Hello::clean(4, "passing"), "t", 1);
    guest(&servers[2]).publish(message("t", "kept", 1).retained());
    servers.iter_mut().for_each(Server::kill);
    servers.iter_mut().for_each(Server::restart);

    // With no client asking.
    await_contents(&servers[0], "$MQTT_sess", 1, 0);
    await_contents(&servers[0], "$MQTT_msgs", 1, 1);
    assert_eq!(insist(&servers[2], Hello::kept(4, "device")).receive().text(), "kept");
    assert_eq!(retained(&servers[2], "#"), values(&[("t", "kept")]));
}

#[test]
fn five_servers_serve_on_without_two() {
    let mut servers = cluster_with(5, "stream_replicas: 5");
    STREAMS.iter().for_each(|stream| await_replicas(&servers[0], stream, 5));
    make_leader_of_all(&servers[0], 4);
    let _device = subscriber(&servers[3], Hello::kept(5, "device"), "t", 2);
    let mut publisher = guest(&servers[0]);
    servers[3..].iter_mut().for_each(Server::kill);
    publisher.publish(message("t", "on", 2));
    assert_eq!(insist(&servers[1], Hello::kept(5, "device")).receive().text(), "on");
}

#[test]
fn a_will_waits_for_the_stream_of_messages() {
    let mut servers = cluster_with(3, "stream_replicas: 1, js_api_timeout: 1s");
    let holder = |stream| {
        info(&servers[0], stream)["cluster"]["leader"].as_str().unwrap()[1..].parse::<usize>().unwrap()
    };
    let sessions = holder("$MQTT_sess");
    if holder("$MQTT_msgs") == sessions {
        ask(&servers[0], "STREAM.PEER.EVACUATE.$MQTT_msgs", json!({"peer": format!("n{sessions}")}));
    }
    let messages =
        wait_for("another server", || Some(holder("$MQTT_msgs")).filter(|&index| index != sessions));
    await_replicas(&servers[0], "$MQTT_msgs", 1);
    subscriber(&servers[sessions], Hello::kept(5, "mourner"), "wills", 1).disconnect();
    let device = insist(&servers[sessions], with_will(Hello::kept(5, "device"), "gone"));
    let mut witness = insist(&servers[sessions], Hello::clean(5, "witness"));
    servers[messages].kill();
    drop(device);
    // By the time that this has been given up, so has a first try of the will.
    witness.send(&message("wills", "lost", 1));
    witness.expect(DISCONNECT);
    servers[messages].restart();
    let mut mourner = insist(&servers[sessions], Hello::kept(5, "mourner"));
    while mourner.receive().text() != "gone" {}
}

#[test]
fn a_subscriber_ends_with_the_newest_retained_value_across_a_change_of_leader() {
    let mut servers = cluster();
    await_replicas(&servers[0], "$MQTT_rmsgs", 3);
    let mut publisher = insist(&servers[0], Hello::clean(5, "publisher"));
    let mut late = insist(&servers[1], Hello::clean(5, "late"));
    let mut early = subscriber(&servers[1], Hello::clean(5, "early"), "t", 0);
    make_leader_of_all(&servers[0], 0);
    make_leader(&servers[0], "$MQTT_rmsgs", 2);
    pause(&mut servers[2]);
    publisher.send(&message("t", "new", 0).retained());
    // Whoever has seen it live may count on its being retained.
    assert_eq!(early.receive().text(), "new");
    assert_eq!(
        servers[0].client().request("$JS.API.STREAM.INFO.$MQTT_rmsgs", "").json()["state"]["messages"],
        1
    );
    late.subscribe("t", 0);
    assert_eq!(late.receive().text(), "new");
}
