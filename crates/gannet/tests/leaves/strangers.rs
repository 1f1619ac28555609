//! What someone without a login can make a hub hold, or a leaf believe.

use gannet_testkit::certs::Authority;
use gannet_testkit::websocket::{BINARY, COMPRESSED, deflate, frame};

use super::*;

const SWITCH: &[u8] = b"INFO {\"compression\":\"s2_fast\"}\r\n";

/// An S2 stream of one chunk.
fn chunk(text: &str) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut writer = minlz::Writer::new(&mut wire);
    writer.write_all(text.as_bytes()).and_then(|()| writer.flush()).unwrap();
    drop(writer);
    wire
}

#[test]
fn large_s2_chunks_are_taken_only_after_the_login() {
    let hub = hub(gannet(""), "authorization { timeout: 60 }");
    let call = |wire: &[u8]| {
        let mut caller = RawClient::open(hub.plan.leaf_addr(0));
        caller.send([SWITCH, wire].concat());
        caller
    };
    let inflating = chunk(&format!("CONNECT {{}}\r\n{}", "PONG\r\n".repeat(50_000)));
    for wire in [&inflating[..], b"\xff\x06\0\0S2sTwO\x01\0\0\x40"] {
        std::io::copy(&mut call(wire).socket(), &mut std::io::sink()).expect("the hub closes it");
    }
    hub[0].wait_for_log("300012 bytes, over the limit of 131072 before the login");
    let (mut subscriber, mut admitted) = (hub[0].client(), call(&chunk("CONNECT {}\r\n")));
    subscriber.subscribe("news", "1");
    subscriber.flush();
    wait_for_links(&hub[0], 1);
    admitted.send(chunk(&format!("LMSG news 900000\r\n{}\r\n", "x".repeat(900_000))));
    assert_eq!(subscriber.next_message().payload.len(), 900_000);
}

#[test]
fn a_deflated_message_is_inflated_no_further_than_its_first_line() {
    let config = "websocket { listen: '127.0.0.1:-1', no_tls: true, compression: true }";
    let hub = hub(gannet(config), "authorization { timeout: 60 }");
    let mut caller = hub[0].websocket().compressed().upgrade("/leafnode").unwrap();
    let mebibyte = [deflate(vec![b'a'; 1 << 20]), vec![0, 0, 0xff, 0xff]].concat();
    // The message does not end, so a hub that gathered it would never answer.
    caller.send_raw(frame(COMPRESSED | BINARY, mebibyte.repeat(64)));
    assert!(caller.read_to_close().0.ends_with("-ERR 'Unknown Protocol Operation'\r\n"));
    hub[0].wait_for_log("a line of the handshake has over 65536 bytes");
}

/// Anyone on the path can write it, and would get the leaf's next login at an address of their own.
#[test]
fn the_info_before_tls_names_no_addresses_whatever_it_claims_to_be() {
    let (authority, port, trap) = (Authority::new("ca"), MockPort::new(), MockPort::new());
    let keys = format!("tls {{ ca_file: {:?} }}, first_info_timeout: '20s'", authority.file());
    let leaf = leaf("L", gannet(""), port.url(), &keys);
    for claim in [json!({"connect_info": true}), json!({"info_on_connect": false}), json!({})] {
        let mut end = port.accept();
        end.send_info(merged(claim, json!({"tls_required": true, "leafnode_urls": [trap.addr()]})));
        assert!(end.secure(&authority.server()).lines().next().unwrap().unwrap().starts_with("CONNECT "));
        assert!(!trap.is_called() && !leaf[0].log().contains("Leafnode connection created"));
    }
}
