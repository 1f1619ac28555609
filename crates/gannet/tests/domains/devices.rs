//! MQTT on leaves, while the links are up.

use crate::support::*;

fn borrower(name: &str, hub: &Site) -> Site {
    leaf(name, gannet(&mqtt("js_domain: hub")), hub.leaf_url(0))
}

#[test]
fn leaves_and_their_hub_share_sessions_queues_and_retained_messages() {
    let hub = hub(gannet(&(domain("hub") + &mqtt(""))));
    // One has a JetStream of its own, which MQTT must leave alone.
    let with_own = gannet(&(domain("edge") + &mqtt("js_domain: hub"))).jetstream();
    let (east, west) = (borrower("E", &hub), leaf("W", with_own, hub.leaf_url(0)));
    let (places, mut nats) = ([&east[0], &west[0], &hub[0]], hub[0].client());

    subscriber(&east[0], Hello::kept(5, "rover"), "t/#", 2).disconnect();
    for (place, qos) in places.into_iter().flat_map(|place| [(place, 1), (place, 2)]) {
        guest(place).publish(message("t/queued", qos.to_string(), qos));
    }
    let confirmed = [("Nmqtt-Pub", "1"), ("Nmqtt-Confirm", "true")];
    assert_eq!(west[0].client().request_with("t.queued", &confirmed, "end").status(), None);
    assert_eq!(info(&mut nats, "$MQTT_msgs")["state"]["last_seq"], 7);
    let mut rover = device(&west[0], Hello::kept(5, "rover"));
    assert!(rover.connack.session_present);
    assert_eq!(until_end(&mut rover), ["1", "2", "1", "2", "1", "2"]);
    await_messages(&mut nats, "$MQTT_msgs", 0);

    for place in [&east[0], &hub[0], &west[0], &east[0]] {
        let earlier = std::mem::replace(&mut rover, device(place, Hello::kept(5, "rover")));
        assert_eq!(earlier.rest().last().map(|packet| (packet.kind, packet.code)), Some((DISCONNECT, 0x8e)));
        assert!(rover.connack.session_present);
        guest(&west[0]).publish(message("t/live", "moved", 2));
        assert_eq!(rover.receive().text(), "moved");
    }

    // It is larger than a packet of the line, and with its queued copy than the window.
    let large = "x".repeat(900_000);
    guest(&west[0]).publish(message("t/value", &large, 1).retained());
    assert!(rover.receive().text() == large);
    for place in places {
        let value = subscriber(place, Hello::clean(4, "reader"), "t/+", 1).receive();
        assert!(value.retain && value.text() == large);
    }
    assert_eq!(info(&mut nats, "$MQTT_rmsgs")["state"]["last_seq"], 1);
    assert_eq!(ask(&mut west[0].client(), "$JS.API.INFO", Value::Null)["streams"], 0);
}

#[test]
fn a_hub_without_an_mqtt_block_keeps_and_mends_the_streams() {
    let hub = hub(gannet(&domain("hub")));
    let accounts = "accounts { A { users: [{ user: a, password: a }] } }, no_auth_user: a\n";
    let config = format!("{accounts}default_js_domain {{ A: hub }}\n{}", mqtt(""));
    let leaf = Plan::new("L", gannet(&config)).remote([hub.leaf_url(0)], "account: A").start();
    let mut nats = hub[0].client();
    create(&mut nats, json!({"name": "OWN", "subjects": ["t.>"]}));
    assert_eq!(ask(&mut nats, "$JS.API.INFO", Value::Null)["streams"], 1);

    let mut members = ["a", "b"].map(|id| subscriber(&leaf[0], Hello::kept(5, id), "$share/g/t/#", 1));
    let mut listener = subscriber(&leaf[0], Hello::kept(4, "listener"), "t/#", 1);
    members[1].unsubscribe("$share/g/t/#");
    guest(&leaf[0]).publish(message("t/1", "first", 1));
    assert_eq!(info(&mut nats, "OWN")["state"]["messages"], 1, "acknowledged before it was stored");
    assert_eq!([listener.receive().text(), members[0].receive().text()], ["first"; 2]);

    for stream in ["$MQTT_msgs", "$MQTT_sess"] {
        ask(&mut nats, &format!("$JS.API.STREAM.DELETE.{stream}"), Value::Null);
        guest(&leaf[0]).publish(message("t/2", stream, 1));
        assert_eq!(listener.receive().text(), stream);
    }
    await_messages(&mut nats, "$MQTT_sess", 3);
    nats.publish_with("t.3", None, &[("Nmqtt-Pub", "1")], "from the hub");
    assert_eq!(listener.receive().text(), "from the hub");
}

#[test]
fn an_empty_default_domain_reaches_a_hub_without_one() {
    let open = "default_js_domain { '$G': '' }\n";
    let hub = hub(gannet(open));
    let leaf = leaf("L", gannet(&(mqtt("") + open)), hub.leaf_url(0));
    guest(&leaf[0]).publish(message("t", "kept", 1).retained());
    assert_eq!(info(&mut hub[0].client(), "$MQTT_rmsgs")["state"]["messages"], 1);
}

#[test]
fn the_links_permissions_and_account_decide() {
    let accounts = "accounts { A { jetstream: true, users: [{ user: a, password: a }] }
                               B { users: [{ user: b, password: b }] } }";
    let hub = hub(gannet(&(domain("hub") + accounts)));
    let start = |name: &str, keys: &str| {
        let url = format!("nats://{name}:{name}@{}", hub.plan.leaf_addr(0));
        Plan::new(name, gannet(&mqtt("js_domain: hub, js_api_timeout: 2s"))).remote([url], keys).start()
    };
    let (denied, without) = (start("a", "deny_exports: '$JS.hub.API.>'"), start("b", ""));
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(refusal(&denied[0]).contains("the leaf may publish to $JS.hub.API.>")));
        wait_until("the cause", || refusal(&without[0]).contains("the account has no JetStream there"));
    });
    let mut nats = RawClient::connect_with(hub[0].addr(), json!({"user": "a", "pass": "a", "headers": true}));
    assert_eq!(ask(&mut nats, "$JS.API.INFO", Value::Null)["streams"], 0);
}

#[test]
fn no_client_can_pose_as_a_leaf() {
    let hub = hub(gannet(&domain("hub")));
    let leaf = borrower("L", &hub);
    let mut watcher = leaf[0].client();
    watcher.subscribe("$JS.hub.API.MQTT.OPEN", "1");
    watcher.flush();
    guest(&leaf[0]);
    let knock = watcher.next_message();

    let mut client = hub[0].client();
    client.subscribe("answer", "1");
    client.publish_with(&knock.subject, Some("answer"), &[], &knock.payload);
    client.publish_with(&knock.subject, knock.reply.as_deref(), &[], &knock.payload);
    assert!(client.read_line().starts_with("-ERR 'Permissions Violation for Publish with Reply"));
    guest(&leaf[0]);
    assert_eq!(client.drain().len(), 0);
}

#[test]
fn a_nats_server_hub_is_refused_by_name() {
    pairings(GANNET, |of_hub, of_leaf| {
        if !of_leaf.is_gannet() {
            return;
        }
        // A gannet that only dials lends as little as nats-server does, and stands in for it.
        let leaf = Plan::new("L", of_leaf.server(&mqtt("js_domain: hub"))).hub("").start();
        let _hub = self::leaf("H", of_hub.server(&domain("hub")).jetstream(), leaf.leaf_url(0));
        assert!(refusal(&leaf[0]).contains("it is served by nats-server"));
        leaf[0].wait_for_log("give this server a jetstream block and remove js_domain");
    });
}

#[test]
fn domains_with_their_own_streams_pass_messages_to_each_other_once() {
    pairings(GANNET, |of_hub, of_leaf| {
        let (hub, leaf, _cable) = two_domains(of_hub, of_leaf, &mqtt(""));
        let places = [&hub[0], &leaf[0]];
        let mut listeners = places.map(|place| subscriber(place, Hello::kept(4, "listener"), "t/#", 1));
        let mut senders = places.map(|place| device(place, Hello::clean(4, "sender")));
        for (from, to) in [(0, 1), (1, 0)] {
            let mut nats = places[to].client();
            let before = info(&mut nats, "$MQTT_rmsgs")["state"]["messages"].as_u64().unwrap();
            wait_until("the neighbour to be known", || {
                senders[from].publish(message(&format!("probe/{from}"), "x", 1).retained());
                info(&mut nats, "$MQTT_rmsgs")["state"]["messages"] == before + 1
            });
            ["one", "end"].into_iter().for_each(|text| senders[from].publish(message("t/x", text, 1)));
            listeners.iter_mut().for_each(|listener| assert_eq!(until_end(listener), ["one"]));
            let value =
                subscriber(places[to], Hello::clean(4, "reader"), &format!("probe/{from}"), 1).receive();
            assert!(value.retain && value.text() == "x");
        }
    });
}
