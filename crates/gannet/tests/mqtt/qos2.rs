//! Exactly once, through reconnects and crashes at each step.

use crate::support::*;

#[test]
fn a_publish_is_delivered_once_however_often_it_and_its_pubrel_are_repeated() {
    for crashes_after in 0..4 {
        let mut server = start();
        subscriber(&server, Hello::kept(4, "reader"), "t", 2).disconnect();
        let original = Packet { id: 9, ..message("t", "once", 2).retained() };
        let mut writer = connect(&server, Hello::kept(4, "writer"));
        for step in 0..4 {
            if step < 2 {
                writer.send(&Packet { dup: step > 0, ..original.clone() });
                assert_eq!(writer.expect(PUBREC).id, 9);
            } else {
                writer.ack(PUBREL, 9);
                assert_eq!(writer.expect(PUBCOMP).id, 9);
            }
            if step == crashes_after {
                crash(&mut server);
                writer = connect(&server, Hello::kept(4, "writer"));
            }
        }
        writer.publish(Packet { id: 9, ..message("t", "end", 2) });
        assert_eq!(until_end(&mut connect(&server, Hello::kept(4, "reader"))), ["once"]);
        assert_eq!(retained(&server, "t"), values(&[("t", "once")]));
    }
}

/// The kill lands anywhere between a PUBREL's two streams.
#[test]
fn releases_that_a_crash_interrupts_are_finished_without_a_second_copy() {
    const COUNT: u16 = 400;
    let mut server = start();
    subscriber(&server, Hello::kept(4, "reader"), "t", 1).disconnect();
    let mut writer = connect(&server, Hello::kept(4, "writer"));
    (1..=COUNT).for_each(|id| _ = writer.send(&message("t", id.to_string(), 2)));
    (1..=COUNT).for_each(|_| _ = writer.expect(PUBREC));
    let mut watcher = server.client();
    watcher.subscribe("t", "t");
    watcher.flush();
    (1..=COUNT).for_each(|id| writer.ack(PUBREL, id));
    // A core subscriber hears of a message once it is queued, and before its copy is removed.
    watcher.next_message();
    crash(&mut server);
    let mut writer = connect(&server, Hello::kept(4, "writer"));
    (1..=COUNT).for_each(|id| writer.ack(PUBREL, id));
    (1..=COUNT).for_each(|_| _ = writer.expect(PUBCOMP));
    writer.publish(message("t", "end", 1));
    let expected: Vec<_> = (1..=COUNT).map(|id| id.to_string()).collect();
    assert_eq!(until_end(&mut connect(&server, Hello::kept(4, "reader"))), expected);
}

#[test]
fn a_delivery_goes_on_at_the_step_where_it_was_cut() {
    for crashes in [false, true] {
        let mut server = start();
        let cut = |server: &mut Server| {
            if crashes {
                crash(server);
            }
            connect(server, Hello::kept(5, "reader"))
        };
        let mut reader = subscriber(&server, Hello::kept(5, "reader"), "t", 2);
        guest(&server).publish(message("t", "once", 2));
        let id = reader.expect(PUBLISH).id;

        let mut reader = cut(&mut server);
        assert_eq!(reader.expect(PUBLISH).id, id);
        reader.ack(PUBREC, id);
        assert_eq!(reader.expect(PUBREL).id, id);

        let mut reader = cut(&mut server);
        assert_eq!(reader.expect(PUBREL).id, id);
        reader.ack(PUBCOMP, id);
        guest(&server).publish(message("t", "end", 2));
        assert!(until_end(&mut reader).is_empty());
        await_state(&server, "$MQTT_out", 0, 1);
        await_state(&server, "$MQTT_msgs", 0, 1);
    }
}

#[test]
fn a_pubrel_that_does_not_wait_for_its_pubrec_is_taken_in_its_turn() {
    let server = start();
    let mut client = subscriber(&server, Hello::clean(5, "c"), "t", 1);
    let publish = frame(0x34, &[&field("t")[..], &[0, 1, 0], b"v"].concat());
    client.write(&[publish, frame(0x62, &[0, 1]), frame(0x62, &[0, 2])].concat());
    let mut completed =
        [client.expect(PUBCOMP), client.expect(PUBCOMP)].map(|packet| (packet.id, packet.code));
    completed.sort_unstable();
    assert_eq!((completed, client.receive().text()), ([(1, 0), (2, 0x92)], "v"));
}

#[test]
fn unreleased_messages_are_bounded() {
    let server = builder("", "max_pending: 1MB, max_payload: 512KB").start();
    let mut client = guest(&server);
    let most = client.connack.number(0x21).unwrap();
    (0..=most).for_each(|_| _ = client.send(&message("t", "", 2)));
    assert_eq!(client.expect(DISCONNECT).code, 0x93);

    let mut client = guest(&server);
    let codes: Vec<_> = (0..4)
        .map(|_| (client.send(&message("t", vec![0; 400_000], 2)), client.expect(PUBREC)).1.code)
        .collect();
    assert_eq!(codes, [0, 0, 0, 0x97]);
}
