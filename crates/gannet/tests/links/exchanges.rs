//! What clients can rely on, whatever lies between their servers.

use gannet_testkit::links::{delivered, wait_for_interest, wait_for_no_interest};
use gannet_testkit::{RawClient, Server};

use crate::support::{NOTHING, seen, settle, shares, unique};

/// Every kind of exchange between the first and the last server, and once-only delivery between all.
pub fn expect_one_network(servers: &[&Server]) {
    each_gets_each_message_once(servers);
    let (first, last) = (servers[0], servers[servers.len() - 1]);
    for (from, to) in [(first, last), (last, first)] {
        for exchange in [bodies, requests, wildcards, unsubscribing, order, groups] {
            exchange(&mut from.client(), &mut to.client(), &unique("s"));
        }
    }
}

fn each_gets_each_message_once(servers: &[&Server]) {
    let mut clients: Vec<_> = servers.iter().map(|server| server.client()).collect();
    clients.iter_mut().for_each(|client| client.send("SUB all plain\r\nSUB all workers member\r\n"));
    settle(&mut clients);
    for (index, client) in clients.iter_mut().enumerate() {
        client.publish("all", index.to_string());
    }
    settle(&mut clients);
    let (each_once, mut of_group): (Vec<_>, _) = ((0..servers.len()).collect(), Vec::new());
    for (index, client) in clients.iter_mut().enumerate() {
        let mut plain = Vec::new();
        for message in client.drain() {
            let origin: usize = message.text().parse().unwrap();
            if message.sid == "plain" { plain.push(origin) } else { of_group.push(origin) }
        }
        plain.sort();
        assert_eq!(plain, each_once, "the origins of what came at server {index}");
    }
    of_group.sort();
    assert_eq!(of_group, each_once, "the origins of what the group got");
}

fn bodies(publisher: &mut RawClient, subscriber: &mut RawClient, subject: &str) {
    subscriber.subscribe(subject, "1");
    wait_for_interest(publisher, subscriber);
    let mut random = fastrand::Rng::with_seed(1);
    let largest: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(1 << 20).collect();
    let headers = [("Key", "one"), ("Key", "two"), ("Größe", "é")];
    let sent: [(_, &[_], &[u8]); 6] = [
        (None, &[], b""),
        (None, &[], b"\r\nLMSG a 0\r\n\r\nPING\r\n\0\xff"),
        (None, &headers, b""),
        (Some("back.here"), &headers, b"both"),
        (None, &[], &largest),
        (Some("back.here"), &headers, &largest[..70_000]),
    ];
    sent.iter().for_each(|(reply, headers, body)| publisher.publish_with(subject, *reply, headers, body));
    let got = delivered(publisher, subscriber);
    assert_eq!(got.len(), sent.len());
    for (number, (message, (reply, headers, body))) in got.iter().zip(sent).enumerate() {
        let block =
            if headers.is_empty() { "" } else { "NATS/1.0\r\nKey: one\r\nKey: two\r\nGröße: é\r\n\r\n" };
        assert_eq!((&*message.subject, message.reply.as_deref(), &*message.headers), (subject, reply, block));
        assert!(message.payload == body, "payload {number} has changed");
    }
}

fn requests(requester: &mut RawClient, responder: &mut RawClient, subject: &str) {
    wait_for_no_interest(requester, subject);
    responder.subscribe(subject, "1");
    wait_for_interest(requester, responder);
    // Each inbox is new, and nothing waits for its interest to spread.
    let inboxes = [(); 20].map(|()| {
        let inbox = requester.new_inbox();
        requester.publish_with(subject, Some(&inbox), &[("Asked", "yes")], &inbox);
        inbox
    });
    for _ in &inboxes {
        let request = responder.next_message();
        assert_eq!((request.header("Asked"), request.reply.as_deref()), (Some("yes"), Some(request.text())));
        responder.publish_with(request.text(), None, &[("Answered", "yes")], request.text());
    }
    for inbox in &inboxes {
        let answer = requester.next_message_on(inbox);
        assert_eq!(
            (&*answer.subject, answer.header("Answered"), answer.text()),
            (&**inbox, Some("yes"), &**inbox)
        );
    }
    assert_eq!(seen(responder, requester), NOTHING);
    responder.send("UNSUB 1\r\n");
    wait_for_interest(requester, responder);
    assert_eq!(requester.request(subject, "").status(), Some("503"));
}

fn wildcards(publisher: &mut RawClient, subscriber: &mut RawClient, root: &str) {
    for (sid, filter) in ["a.b", "a.*", "*.b", ">", "a.b", "ü.>"].iter().enumerate() {
        subscriber.subscribe(&format!("{root}.{filter}"), &sid.to_string());
    }
    wait_for_interest(publisher, subscriber);
    for (subject, sids) in [("a.b", "01234"), ("a.c", "13"), ("a.b.c", "3"), ("ü.b", "235")] {
        publisher.publish(&format!("{root}.{subject}"), "");
        let expected: Vec<_> = sids.chars().map(|sid| format!("{sid} {root}.{subject}")).collect();
        assert_eq!(seen(publisher, subscriber), expected);
    }
    assert_eq!(publisher.request(root, "").status(), Some("503"));
}

fn unsubscribing(publisher: &mut RawClient, subscriber: &mut RawClient, subject: &str) {
    subscriber
        .send(format!("SUB {subject} 1\r\nSUB {subject} 2\r\nSUB {subject} 3\r\nUNSUB 1\r\nUNSUB 3 1\r\n"));
    wait_for_interest(publisher, subscriber);
    ["a", "b"].iter().for_each(|text| publisher.publish(subject, text));
    let expected = [format!("2 {subject} a"), format!("2 {subject} b"), format!("3 {subject} a")];
    assert_eq!(seen(publisher, subscriber), expected);

    subscriber.send("UNSUB 2\r\n");
    wait_for_interest(publisher, subscriber);
    assert_eq!(publisher.request(subject, "").status(), Some("503"));

    subscriber.send(format!("SUB {subject} 4\r\nSUB {subject} q 5\r\n"));
    wait_for_interest(publisher, subscriber);
    publisher.publish(subject, "");
    assert_eq!(seen(publisher, subscriber).len(), 2);
    subscriber.socket().shutdown(std::net::Shutdown::Both).unwrap();
    wait_for_no_interest(publisher, subject);
}

fn order(publisher: &mut RawClient, subscriber: &mut RawClient, root: &str) {
    const COUNT: usize = 2000;
    subscriber.subscribe(&format!("{root}.*"), "1");
    wait_for_interest(publisher, subscriber);
    publisher.send(
        (0..COUNT)
            .map(|number| format!("PUB {root}.{} 4\r\n{number:04}\r\n", number % 7))
            .collect::<String>(),
    );
    let got = delivered(publisher, subscriber);
    assert!(got.iter().map(|each| each.text().parse::<usize>().unwrap()).eq(0..COUNT), "{} came", got.len());
}

fn groups(publisher: &mut RawClient, subscriber: &mut RawClient, root: &str) {
    let subject = &format!("{root}.job");
    subscriber.send(format!("SUB {subject} q 1\r\nSUB {subject} q 2\r\nSUB {root}.* q 3\r\n"));
    wait_for_interest(publisher, subscriber);
    assert_eq!(shares(publisher, subject, 50, [subscriber]), [50]);

    subscriber.send(format!("UNSUB 1\r\nUNSUB 3\r\nSUB {subject} r 4\r\nSUB {subject} 5\r\n"));
    wait_for_interest(publisher, subscriber);
    publisher.publish_with(subject, Some("back"), &[("Key", "value")], "");
    assert_eq!(seen(publisher, subscriber), [2, 4, 5].map(|sid| format!("{sid} {subject}")));

    subscriber.send("UNSUB 2\r\nUNSUB 4\r\nUNSUB 5\r\n");
    wait_for_interest(publisher, subscriber);
    assert_eq!(publisher.request(subject, "").status(), Some("503"));
}
