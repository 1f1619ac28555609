//! Reading any bytes as any file of nats-server's store never panics.
#![no_main]

use gannet_formats::filestore::block::Block;
use gannet_formats::filestore::crypto::Keys;
use gannet_formats::filestore::index::{BlockIndex, StreamIndex};
use gannet_formats::filestore::{consumer_state, meta, places};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, file)) = input.split_first() else { return };
    match kind % 8 {
        0 => {
            let Ok(block) = Block::new("S", 1, file.to_vec()) else { return };
            let harm = block.walk(|offset, _| assert!(offset < block.size()));
            assert!(harm.is_none_or(|harm| harm.offset + harm.bytes <= block.size()));
        }
        // Behind its checksum, which the fuzzer would never hit.
        1 => {
            _ = StreamIndex::parse_verified(file)
                .map(|index| index.blocks.values().any(|block| block.is_deleted(7)))
        }
        2 => _ = BlockIndex::parse(file).map(|index| index.is_deleted(7)),
        3 => _ = consumer_state::parse(file),
        4 => _ = places::schedules(file),
        5 => _ = places::sources(file),
        6 => _ = meta::stream(file, b""),
        _ => assert!(Keys::new(["key"]).unwrap("$G", "S", file).is_err()),
    }
});
