//! What a hub does with frames that no gannet would send.

use std::time::Instant;

use gannet_mqtt::hub::line::{Head, Line, Terms};

use crate::support::*;

const ADDRESS: &str = "$JS.MQTT.0123456789abcdef";
const TERMS: Terms = Terms { lease: 30_000, packet_bytes: 32 << 10, frame_bytes: 16 << 20 };
/// `u64::MAX` in postcard, as the frames are.
const TENURE: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";

fn send(leaf: &mut RawClient, subject: &str, packet: &[u8]) {
    leaf.send(
        [format!("LMSG {subject} + {ADDRESS} _sys_ {}\r\n", packet.len()).as_bytes(), packet, b"\r\n"]
            .concat(),
    );
}

/// The next packet, with its sender's id.
fn receive(leaf: &mut RawClient) -> (String, Vec<u8>) {
    let line = std::iter::repeat_with(|| leaf.read_line()).find(|line| line.starts_with("LMSG")).unwrap();
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let packet = leaf.read_bytes(words.last().unwrap().parse().unwrap());
    leaf.expect_bytes("\r\n");
    (words.iter().find_map(|word| word.strip_prefix("$JS.MQTT.HUB.")).unwrap().to_owned(), packet)
}

/// Sends the frame as a leaf with a tenure, and expects the hub to end the line for this cause.
fn assert_ends_the_line(frame: &[u8], cause: &str) {
    let hub = hub(gannet(&domain("hub")));
    let mut leaf = RawClient::open(hub.plan.leaf_addr(0));
    leaf.send(format!("CONNECT {}\r\nLS+ {ADDRESS}\r\n", json!({"name": "L", "server_id": "ID"})));
    send(&mut leaf, "$JS.hub.API.MQTT.OPEN", &Head::Knock(TERMS).to_packet());
    let (id, welcome) = receive(&mut leaf);
    let Ok((Head::Welcome { line, terms }, _)) = Head::parse(&welcome) else { panic!("no welcome") };
    let (mut line, began) = (Line::new(line, terms), Instant::now());
    let now = || began.elapsed().as_millis() as u64;
    line.push(&[b"\0", TENURE].concat()).unwrap();
    line.push(frame).unwrap();
    while line.unsent() > 0 {
        match line.poll_packet(now()) {
            Some(packet) => send(&mut leaf, &format!("$JS.hub.API.MQTT.{id}"), &packet),
            None => match Head::parse(&receive(&mut leaf).1) {
                Ok((Head::Data { place, .. }, bytes)) => line.handle_data(place, bytes, now()),
                other => panic!("the line has ended early with {other:?}"),
            },
        }
    }
    hub[0].wait_for_log(cause);
    while !matches!(Head::parse(&receive(&mut leaf).1), Ok((Head::Reset(_), _))) {}
}

#[test]
fn an_eviction_must_name_a_session() {
    let evict = [b"\x02\x01\x0dno session id", TENURE].concat();
    assert_ends_the_line(&evict, "has sent what no gannet of this version would");
}

#[test]
fn an_errand_counts_as_the_memory_that_it_takes() {
    // It has 4 Mi members, with empty names, leave a consumer.
    let head = [b"\x01\x01\x01\0\x01", TENURE, b"\x04\x10session_abcdefgh\x80\x80\x80\x02"].concat();
    assert_ends_the_line(&[head, vec![0; 4 << 20]].concat(), "too much is waiting in the account");
}
