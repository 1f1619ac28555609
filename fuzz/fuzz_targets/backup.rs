//! Reading any bytes as a backup never panics, and the writer takes whatever was read.
#![no_main]

use std::io::{Cursor, Write};

use gannet_formats::filestore::block::Block;
use gannet_formats::filestore::consumer_state;
use gannet_formats::filestore::index::BlockIndex;
use gannet_formats::{Error, Item, Reader, Writer};
use gannet_schema::{StreamState, Timestamp};

fn copy(archive: &[u8]) -> Result<(), Error> {
    let mut reader = Reader::open(Cursor::new(archive))?;
    let mut state: StreamState = reader.state().clone();
    if state.first_seq > 0 {
        // Messages may run past the declared end.
        state.last_seq = gannet_formats::limits::SEQUENCE;
    }
    let mut writer = Writer::new(&state, Timestamp(1)).unwrap();
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Consumer(consumer) => writer.consumer(&consumer).unwrap(),
            Item::Message(message) => writer.message(message).unwrap(),
        }
        while writer.next_chunk(1 << 16).is_some() {}
    }
    writer.finish().unwrap();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = copy(bytes);
    // The fuzzer cannot guess the frames' checksums, so its bytes also go inside whole frames.
    for magic in [&b""[..], b"NATSARC1"] {
        let mut archive = Vec::new();
        minlz::s2::Writer::new(&mut archive).write_all(&[magic, bytes].concat()).unwrap();
        let _ = copy(&archive);
    }
    let _ = consumer_state::parse(bytes);
    let _ = BlockIndex::parse(bytes);
    let _ = Block::new("S", 1, bytes.to_vec()).map(|block| block.record_at(0).is_ok());
});
