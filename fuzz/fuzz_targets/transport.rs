//! WebSocket's request and frames and the PROXY header never panic or stall, wherever their input is cut.

#![no_main]

use gannet_config::{CookieNames, WebSocketOptions};
use gannet_transport::proxy::{self, Header};
use gannet_transport::websocket::{Agent, Decoder, Encoder, Protocol, Terms, Upgrade};
use libfuzzer_sys::fuzz_target;

const TERMS: Terms = Terms { compresses: true, allows_unmasked: true, agent: Agent::Browser };

/// `None` if the frames end in a close or a violation.
fn decode(wire: &[u8], step: usize, room: usize) -> Option<Vec<u8>> {
    let (mut decoder, mut bytes, mut buffer) = (Decoder::new(TERMS, 1 << 16), Vec::new(), vec![0; room]);
    for mut input in wire.chunks(step) {
        let mut count = room;
        while count == room {
            let end;
            (count, end) = decoder.decode(&mut input, &mut buffer, &mut Vec::new());
            if let Some(end) = end {
                assert!(end.reply().len() <= 127);
                return None;
            }
            bytes.extend_from_slice(&buffer[..count]);
        }
        assert!(input.is_empty());
    }
    Some(bytes)
}

fuzz_target!(|data: &[u8]| {
    let [step, room, wire @ ..] = data else { return };
    let (step, room) = (usize::from(*step) + 1, usize::from(*room) + 1);
    // A message that is cut short may have given more of its bytes in one way than in the other.
    if let (Some(pieces), Some(whole)) = (decode(wire, step, room), decode(wire, usize::MAX, 1 << 16)) {
        assert!(pieces.starts_with(&whole) || whole.starts_with(&pieces));
    }

    let (plain, mut frames) = (&wire[..wire.len().min(1 << 16)], Vec::new());
    Encoder(TERMS).encode(plain, &mut frames);
    assert_eq!(decode(&frames, step, room).as_deref(), Some(plain));

    let cookies = CookieNames { user: Some("u".into()), ..CookieNames::default() };
    let options =
        WebSocketOptions { same_origin: true, compression: true, cookies, ..WebSocketOptions::default() };
    _ = Upgrade::judge(data, &options, &[Protocol::Mqtt, Protocol::Leaf]);

    let mut taken = 0;
    while let Some(Ok(Header::Needs(count))) = data.get(..taken).map(proxy::parse) {
        assert!(count > 0);
        taken += count;
    }
});
