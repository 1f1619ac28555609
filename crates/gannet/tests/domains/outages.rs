//! MQTT on a leaf that loses its hub.

use std::collections::BTreeSet;

use crate::support::*;

const BORROWS: &str = "js_domain: hub, js_api_timeout: 2s";

#[test]
fn an_outage_refuses_clients_and_loses_nothing_acknowledged() {
    let mut hub = hub(gannet(&domain("hub")));
    let cable = Cable::to(hub.plan.leaf_addr(0));
    let mut leaf = leaf("L", gannet(&mqtt(BORROWS)), cable.url());
    subscriber(&leaf[0], Hello::kept(5, "rover"), "t", 1).disconnect();
    let (mut local, mut sender) = (subscriber(&leaf[0], Hello::clean(5, ""), "near", 0), guest(&leaf[0]));
    sender.publish(message("t", "before", 1));

    cable.cut();
    let mut unlucky = std::mem::replace(&mut sender, MqttClient::open(leaf[0].mqtt_addr(), 5));
    unlucky.send(&message("t", "during", 1));
    assert_ne!(unlucky.try_expect(PUBACK).map(|ack| ack.code), Some(0));
    assert!(refusal(&leaf[0]).contains("the streams in JetStream domain \"hub\" are out of reach"));
    local.send(&message("near", "still", 0));
    assert_eq!(local.receive().text(), "still");
    leaf[0].wait_for_log("MQTT takes no new clients in account '$G'");

    cable.restore();
    guest(&leaf[0]).publish(message("t", "after the cut", 1));
    hub[0].kill();
    hub[0].restart();
    guest(&leaf[0]).publish(message("t", "after the hub's crash", 2));
    leaf[0].kill();
    leaf[0].restart();
    guest(&leaf[0]).publish(message("t", "end", 1));
    let mut rover = device(&leaf[0], Hello::kept(5, "rover"));
    assert_eq!(until_end(&mut rover), ["before", "after the cut", "after the hub's crash"]);
}

#[test]
fn a_hub_stores_its_nats_clients_messages_again_after_jetstream_was_off() {
    const BLOCK: &str = "jetstream { domain: hub, store_dir: '{dir}/store' }";
    let mut hub = Plan::new("H", gannet(BLOCK)).hub("").start();
    let leaf = leaf("L", gannet(&mqtt(BORROWS)), hub.leaf_url(0));
    guest(&leaf[0]);
    let on = hub.plan.config(0);
    hub[0].reload(&on.replace(BLOCK, ""));
    hub[0].reload(&on);

    let mut listener = subscriber(&leaf[0], Hello::kept(5, "listener"), "t", 1);
    hub[0].client().publish_with("t", None, &[("Nmqtt-Pub", "1")], "from the hub");
    assert_eq!(listener.receive().text(), "from the hub");
}

#[test]
fn the_hub_takes_over_from_a_silent_leaf_and_fences_it_off() {
    let hub = hub(gannet(&(domain("hub") + &mqtt(""))));
    let cable = Cable::to(hub.plan.leaf_addr(0));
    let leaf = leaf("L", gannet(&mqtt(BORROWS)), cable.url());
    let mut mourner = subscriber(&hub[0], Hello::clean(5, ""), "wills", 1);
    let bystander = device(&leaf[0], Hello::clean(5, "bystander").will(message("wills", "gone", 1)));
    let mut stale = subscriber(&leaf[0], Hello::kept(5, "rover"), "t", 1);

    cable.stall();
    stale.send(&message("t", "late", 1));
    let mut rover = device(&hub[0], Hello::kept(5, "rover"));
    assert!(rover.connack.session_present);
    assert_eq!(mourner.receive().text(), "gone");

    cable.restore();
    assert!(stale.rest().iter().all(|packet| (packet.kind, packet.code) != (PUBACK, 0)));
    assert_eq!(bystander.rest().last().map(|packet| packet.kind), Some(DISCONNECT));
    guest(&leaf[0]).publish(message("t", "end", 1));
    assert_eq!(until_end(&mut rover), [""; 0]);
}

#[test]
fn messages_at_qos_2_arrive_once_while_the_link_flaps() {
    let hub = hub(gannet(&domain("hub")));
    let cable = Cable::to(hub.plan.leaf_addr(0));
    let leaf = leaf("L", gannet(&mqtt("js_domain: hub")), cable.url());
    let mut listener = subscriber(&leaf[0], Hello::kept(5, "listener"), "t", 2);
    let (mut sender, sent) = (device(&leaf[0], Hello::kept(5, "sender")), numbers(0..60));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            sent.iter()
                .map(String::as_str)
                .chain(["end"])
                .for_each(|text| sender.publish(message("t", text, 2)))
        });
        for (place, text) in sent.iter().enumerate() {
            assert_eq!(listener.receive().text(), text);
            if place % 20 == 5 {
                cable.cut();
                cable.restore();
            }
        }
        assert_eq!(listener.receive().text(), "end");
    });
}

#[test]
fn leaves_go_on_with_another_server_of_a_clustered_hub() {
    let mut hub = Plan::new("H", gannet(&domain("hub")).jetstream()).servers(3).hub("").start();
    let start = |name, first| leaf(name, gannet(&mqtt("js_domain: hub")), hub.leaf_url(first));
    let (east, west) = (start("E", 0), start("W", 1));
    let earlier = subscriber(&east[0], Hello::kept(5, "rover"), "t", 1);
    device(&west[0], Hello::kept(5, "rover")).disconnect();
    assert_eq!(earlier.rest().last().map(|packet| packet.code), Some(0x8e));
    let mut nats = hub[2].client();
    for stream in ["$MQTT_msgs", "$MQTT_out", "$MQTT_qos2in", "$MQTT_rmsgs", "$MQTT_sess"] {
        wait_until("three replicas", || {
            let others =
                info(&mut nats, stream)["cluster"]["replicas"].as_array().cloned().unwrap_or_default();
            others.iter().filter(|peer| peer["current"] == true && peer["pending"] != true).count() == 2
        });
    }
    guest(&east[0]).publish(message("t", "before", 1));

    hub[0].kill();
    guest(&east[0]).publish(message("t", "after", 1));
    guest(&west[0]).publish(message("t", "end", 1));
    let queued = BTreeSet::from_iter(until_end(&mut device(&east[0], Hello::kept(5, "rover"))));
    assert_eq!(queued, BTreeSet::from(["before".to_owned(), "after".to_owned()]));
}
