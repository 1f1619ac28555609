//! Whole conversations, through `async-nats` and through many clients at once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use async_nats::{ConnectOptions, HeaderMap, RequestErrorKind};
use futures_util::StreamExt;
use gannet_testkit::{PATIENCE, RawClient, Server};

use crate::start;

#[tokio::test]
async fn a_real_client_requests_with_headers_and_hears_of_no_responders() {
    let server = start("authorization { user: ann, password: secret }");
    let options = || {
        ConnectOptions::with_user_and_password("ann".into(), "secret".into()).request_timeout(Some(PATIENCE))
    };
    let client = options().connect(server.url()).await.unwrap();
    assert!(async_nats::connect(server.url()).await.is_err());
    assert_eq!(client.request("echo", "".into()).await.unwrap_err().kind(), RequestErrorKind::NoResponders);

    let (mut requests, responder) =
        (client.queue_subscribe("echo", "q".into()).await.unwrap(), client.clone());
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let (reply, headers) = (request.reply.unwrap(), request.headers.unwrap());
            responder.publish_with_headers(reply, headers, request.payload).await.unwrap();
        }
    });
    for size in [0, 100, 1_000_000] {
        let mut headers = HeaderMap::new();
        headers.insert("Size", size.to_string());
        let answer =
            client.request_with_headers("echo", headers.clone(), vec![b'x'; size].into()).await.unwrap();
        assert_eq!((answer.headers, answer.payload.len()), (Some(headers), size));
    }
}

fn member(server: &Server, subscriptions: &str) -> RawClient {
    let mut client = server.client();
    client.send(subscriptions);
    client.flush();
    client
}

fn numbers(client: &mut RawClient) -> Vec<usize> {
    client.drain().iter().map(|message| message.text().parse().unwrap()).collect()
}

#[test]
fn each_queue_group_gets_each_message_once_whatever_its_members_filters() {
    let server = start("");
    let mut group =
        ["SUB a.b q 1\r\n", "SUB a.* q 1\r\n", "SUB > q 1\r\nUNSUB 1 3\r\n"].map(|sub| member(&server, sub));
    let mut other_group = member(&server, "SUB a.b other 1\r\n");
    let mut publisher = server.client();
    (0..600).for_each(|number| publisher.publish("a.b", number.to_string()));
    publisher.flush();
    let shares = group.each_mut().map(numbers);
    assert!(shares[0].len() > 100 && shares[1].len() > 100 && shares[2].len() == 3);
    let mut all = shares.concat();
    all.sort();
    assert!(all.into_iter().eq(0..600));
    assert!(numbers(&mut other_group).into_iter().eq(0..600));
}

#[test]
fn concurrent_publishers_keep_their_own_order_and_share_an_unsub_limit() {
    let server = start("");
    let (mut all, mut limited) =
        (member(&server, "SUB * 1\r\n"), member(&server, "SUB * 1\r\nUNSUB 1 5000\r\n"));
    thread::scope(|scope| {
        for subject in ["a", "b", "c", "d"] {
            let mut publisher = server.client();
            scope.spawn(move || {
                (0..5000).for_each(|number| publisher.publish(subject, number.to_string()));
                publisher.flush();
            });
        }
    });
    assert_eq!(limited.drain().len(), 5000);
    let received = all.drain();
    for subject in ["a", "b", "c", "d"] {
        let own = received.iter().filter(|message| message.subject == subject);
        assert!(own.map(|message| message.text().parse::<usize>().unwrap()).eq(0..5000));
    }
}

#[test]
fn members_that_drain_under_load_lose_nothing() {
    let server = start("");
    let (mut steady, mut publisher) = (member(&server, "SUB jobs q 1\r\n"), server.client());
    let (is_done, mut seen) = (AtomicBool::new(false), BTreeSet::new());
    let sent = thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            let mut sent = 0;
            while !is_done.load(Ordering::Relaxed) && sent < 200_000 {
                let frames: String =
                    (sent..sent + 500).map(|number| format!("PUB jobs 6\r\n{number:06}\r\n")).collect();
                publisher.send(frames);
                publisher.flush();
                sent += 500;
            }
            sent
        });
        for _ in 0..100 {
            let mut leaver = member(&server, "SUB jobs q 1\r\n");
            leaver.send("UNSUB 1\r\n");
            seen.extend(numbers(&mut leaver));
        }
        is_done.store(true, Ordering::Relaxed);
        publishing.join().unwrap()
    });
    seen.extend(numbers(&mut steady));
    assert_eq!(seen.len(), sent);
}

#[test]
fn a_read_that_fans_out_to_many_megabytes_arrives_whole_and_in_order() {
    let server = start("write_deadline: \"1m\"");
    let subscriptions: String = (0..100).map(|sid| format!("SUB a {sid}\r\n")).collect();
    let (mut subscriber, mut publisher) = (member(&server, &subscriptions), server.client());
    publisher.send((0..200).map(|number| format!("PUB a 1000\r\n{number:01000}\r\n")).collect::<String>());
    publisher.flush();
    assert!(numbers(&mut subscriber).into_iter().eq((0..200).flat_map(|number| [number; 100])));
}
