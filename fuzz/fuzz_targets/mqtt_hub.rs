//! Whatever a leaf or a hub sends on MQTT's line between them, reading it never panics or holds more than its
//! bound, and a leaf is let at no subject outside the stream that it names.
#![no_main]

use gannet_mqtt::hub::frame::{Down, Up, is_a_leafs};
use gannet_mqtt::hub::line::{Head, Line, Terms, WINDOW};
use gannet_store::decode;
use gannet_stream::errand::{Edit, Errand};

const TERMS: Terms = Terms { lease: 3000, packet_bytes: 4096, frame_bytes: 1 << 20 };

fn read(frame: &[u8]) {
    _ = decode::<Down>(frame);
    if let Ok(Up::Errand { store, pass, wish, .. }) = decode(frame)
        && is_a_leafs(&wish, store, store.prefix(), pass, u64::MAX)
        && let Some((Errand::Edit(edits, _), _)) = wish.into_errand()
    {
        for (edit, message) in edits.iter() {
            let has_no_subject = matches!(edit, Edit::Claim(_) | Edit::Unclaim(_) | Edit::Remove(_));
            assert!(has_no_subject || message.subject.starts_with(store.prefix().as_bytes()));
        }
    }
}

libfuzzer_sys::fuzz_target!(|packets: Vec<(u8, &[u8])>| {
    let (mut line, mut now) = (Line::new(1, TERMS), 0);
    for (pause, packet) in packets {
        now += u64::from(pause);
        read(packet);
        match Head::parse(packet) {
            Ok((Head::Data { place, .. }, bytes)) => line.handle_data(place, bytes, now),
            Ok((Head::Knock(terms) | Head::Welcome { terms, .. }, _)) => {
                line = Line::new(1, TERMS.agree(terms))
            }
            Ok((Head::Reset(_), bytes)) => _ = line.push(bytes),
            Err(_) => {}
        }
        while let Ok(Some(frame)) = line.poll_frame(now) {
            read(&frame);
        }
        while line.poll_packet(now).is_some() {}
        assert!(line.held() - line.unsent() <= TERMS.frame_bytes + WINDOW as usize + 4);
    }
});
