//! S2 streams and the answers of hubs and proxies never panic or stall, wherever their input is cut.

#![no_main]

use std::io::Read;

use gannet_transport::s2::{Corruption, Decoder, Level, STREAM_HEADER, encode};
use gannet_transport::tunnel;
use gannet_transport::websocket::Offer;
use libfuzzer_sys::fuzz_target;

/// Stops once it has a mebibyte.
fn decode(mut wire: &[u8], step: u64, room: usize) -> Result<Vec<u8>, Corruption> {
    let (mut decoder, mut bytes, mut buffer) = (Decoder::new(STREAM_HEADER), Vec::new(), vec![0; room]);
    loop {
        let (count, end) = decoder.decode(&mut buffer);
        bytes.extend_from_slice(&buffer[..count]);
        if bytes.len() >= 1 << 20 || (end.is_none() && count < room && wire.is_empty()) {
            bytes.truncate(1 << 20);
            return Ok(bytes);
        } else if let Some(corruption) = end {
            return Err(corruption);
        } else if count < room {
            let count = wire.by_ref().take(step).read(decoder.room()).unwrap();
            assert!(count > 0);
            decoder.fill(count);
        }
    }
}

fuzz_target!(|data: &[u8]| {
    let [step, room, wire @ ..] = data else { return };
    let level = [Level::Uncompressed, Level::Fast, Level::Better, Level::Best][usize::from(step % 4)];
    let (step, room) = (u64::from(*step) + 1, usize::from(*room) + 1);
    assert_eq!(decode(wire, step, room), decode(wire, u64::MAX, 1 << 16));

    let (plain, mut chunk) = (&wire[..wire.len().min(1 << 17)], Vec::new());
    encode(level, [plain], &mut chunk);
    assert_eq!(decode(&chunk, step, room).as_deref(), Ok(plain));

    _ = tunnel::judge(data);
    _ = Offer { host: "hub:80", path: "", compresses: true, unmasked: true }.request().judge(data);
});
