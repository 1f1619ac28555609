//! Shared subscriptions.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn each_message_reaches_exactly_one_member_of_each_group() {
    let server = start();
    for (version, granted, qos) in [(4, [1, 1], 1), (5, [0, 0], 0), (5, [0, 1], 2), (4, [1, 1], 0)] {
        let mut members =
            granted.map(|qos| subscriber(&server, Hello::clean(version, ""), "$share/g/t/#", qos));
        let mut other_group = subscriber(&server, Hello::clean(version, ""), "$share/h/t/#", 1);
        let mut publisher = guest(&server);
        (0..40).for_each(|number| publisher.publish(message("t/1", [number], qos)));
        (0..40).for_each(|number| assert_eq!(other_group.receive().payload, [number]));
        if qos > 0 {
            wait_until("the group to have been sent all", || {
                let consumers = api(&server, "CONSUMER.LIST.$MQTT_msgs", Value::Null);
                consumers["consumers"].as_array().unwrap().iter().all(|consumer| consumer["num_pending"] == 0)
            });
        }
        let shares = members.each_mut().map(|member| {
            member.subscribe("end", 0);
            member.send(&message("end", "end", 0));
            let share = until_end(member);
            member.unsubscribe("end");
            share
        });
        assert!(shares.iter().all(|share| !share.is_empty()), "{shares:?}");
        assert_eq!((shares.concat().len(), BTreeSet::from_iter(shares.concat()).len()), (40, 40));
        members.into_iter().chain([other_group]).for_each(MqttClient::disconnect);
        await_state(&server, "$MQTT_msgs", 0, 0);
    }
}

#[test]
fn what_a_member_leaves_unacknowledged_goes_to_another_also_after_a_crash() {
    let mut server = start();
    subscriber(&server, Hello::kept(4, "spare"), "$share/g/t", 1).disconnect();
    for crashes in [false, true] {
        let mut member = subscriber(&server, Hello::clean(4, ""), "$share/g/t", 1);
        guest(&server).publish(message("t", "job", 1));
        member.expect(PUBLISH);
        if crashes {
            crash(&mut server);
        }
        drop(member);
        let mut spare = connect(&server, Hello::kept(4, "spare"));
        assert_eq!(spare.receive().text(), "job");
        spare.disconnect();
        await_state(&server, "$MQTT_msgs", 0, 1);
    }
    connect(&server, Hello::kept(4, "spare")).unsubscribe("$share/g/t");
    await_state(&server, "$MQTT_msgs", 0, 0);
}

#[test]
fn a_shared_subscription_gets_at_most_qos_1_and_no_retained_messages() {
    let server = start();
    let mut client = guest(&server);
    client.publish(message("t", "retained", 1).retained());
    assert_eq!(client.subscribe("$share/g/t", 2), 1);
    client.publish(message("t", "end", 2));
    assert!(until_end(&mut client).is_empty());
    assert_eq!(["$share/g", "$share//t", "$share/+/t"].map(|filter| client.subscribe(filter, 0)), [0x8f; 3]);
}
