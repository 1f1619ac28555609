//! No lifetime, schedule or fast batch subject makes its reader panic or search without end.
#![no_main]

use gannet_schema::{FastBatch, Schedule, Ttl};

libfuzzer_sys::fuzz_target!(|input: (i64, &[u8])| {
    let (now, text) = input;
    if let Ok(Some(ttl)) = Ttl::parse(text) {
        assert!(ttl.deadline(now).is_none_or(|deadline| deadline >= now));
    }
    if let Ok(Some(batch)) = FastBatch::parse(text) {
        assert!(batch.seq > 0 && batch.flow > 0);
    }
    for zone in [None, Some(&b"America/Santiago"[..])] {
        if let Ok(schedule) = Schedule::parse(text, zone, now) {
            assert!(schedule.next_after(now).is_none_or(|next| next > now));
        }
    }
});
