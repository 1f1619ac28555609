//! Scanning any bytes for records never panics, and finds a record that lies behind them.
#![no_main]

use gannet_store::GroupId;
use gannet_store::record::{self, Record};

const GROUP: GroupId = GroupId(0x0123_4567_89ab_cdef);

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8], &[u8], &[u8])| {
    let (garbage, subject, headers, payload) = input;
    let subject = &subject[..subject.len().min(record::MAX_SUBJECT)];
    let message = Record { seq: 1, time: 2, subject, headers, payload };
    let mut bytes = garbage.to_vec();
    message.encode(GROUP, &mut bytes);

    let mut end = 0;
    let mut is_found = false;
    for (offset, found) in record::scan(&bytes, GROUP) {
        assert!(offset >= end && bytes[offset..].starts_with(found.bytes));
        end = offset + found.bytes.len();
        let is_ours = found.is_whole(GROUP) && found.record == message;
        // The fuzzer knows the group's id, which a client does not, so it may forge a record that overlaps.
        is_found |= is_ours || (offset < garbage.len() && end > garbage.len());
    }
    assert!(is_found);
});
