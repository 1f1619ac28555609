//! What servers put round their links: S2 streams, the WebSocket client and a proxy's tunnel.

use std::io::{Read, Write};
use std::time::Duration;

use gannet_config::{Address, Compression, WebSocketOptions};
use gannet_transport::s2::{Accord, Corruption, Decoder, Level, STREAM_HEADER, encode, wish};
use gannet_transport::tunnel::{self, Denial};
use gannet_transport::websocket::{self, BadAnswer, Encoder, Offer, Protocol, Terms, Upgrade, mask};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LEVELS: [Level; 4] = [Level::Uncompressed, Level::Fast, Level::Better, Level::Best];

/// The bytes and the end of `wire`, when at most `step` bytes come at a time and `room` are read at once.
fn decode(wire: &[u8], step: usize, room: usize) -> (Vec<u8>, Option<Corruption>) {
    let (early, mut wire) = wire.split_at(wire.len().min(step % 32));
    let (mut decoder, mut bytes, mut buffer) = (Decoder::new(early), Vec::new(), vec![0; room]);
    loop {
        let (count, end) = decoder.decode(&mut buffer);
        bytes.extend_from_slice(&buffer[..count]);
        if end.is_some() || (count < room && wire.is_empty()) {
            return (bytes, end);
        } else if count < room {
            let count = wire.by_ref().take(step as u64).read(decoder.room()).unwrap();
            assert!(count > 0);
            decoder.fill(count);
        }
    }
}

fn stream(chunks: &[(Level, &[u8])]) -> Vec<u8> {
    let mut wire = STREAM_HEADER.to_vec();
    chunks.iter().for_each(|(level, bytes)| encode(*level, bytes.chunks(1000), &mut wire));
    wire
}

/// Noise, or text that compresses well.
fn payload() -> impl Strategy<Value = Vec<u8>> {
    let text = (vec(any::<u8>(), 1..40), 0..2000usize).prop_map(|(word, times)| word.repeat(times));
    prop_oneof![vec(any::<u8>(), 0..300), text]
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1..16usize, 1..100_000usize]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn chunks_of_any_level_come_out_whole_however_they_are_cut(
        chunks in vec((0..4usize, payload()), 1..6), step in size(), room in size(),
    ) {
        let chunks: Vec<_> = chunks.iter().map(|(level, bytes)| (LEVELS[*level], &bytes[..])).collect();
        let (wire, sent) = (stream(&chunks), chunks.iter().flat_map(|chunk| chunk.1).copied().collect::<Vec<_>>());
        let mut read_by_another = Vec::new();
        minlz::Reader::new(&wire[..]).read_to_end(&mut read_by_another).unwrap();
        prop_assert!(read_by_another == sent && decode(&wire, step, room) == (sent, None));
    }

    #[test]
    fn a_damaged_chunk_gives_no_wrong_byte(level in 0..3usize, bytes in payload(), place: usize, flip in 1..=255u8) {
        let mut wire = stream(&[(LEVELS[level], &bytes)]);
        let place = place % wire.len();
        wire[place] ^= flip;
        let (got, _) = decode(&wire, 4096, 4096);
        prop_assert!(got.is_empty() || got == bytes);
    }

    #[test]
    fn masked_frames_satisfy_a_strict_server(bytes in payload(), compresses: bool) {
        let terms = Terms { compresses, ..Terms::default() };
        let (mut frames, mut masked, mut got) = (Vec::new(), Vec::new(), vec![0; 2 * bytes.len() + 1]);
        (0..2).for_each(|_| Encoder(terms).encode(&bytes, &mut frames));
        mask(&frames, &mut masked);
        let (count, end) = websocket::Decoder::new(terms, 1 << 20).decode(&mut &masked[..], &mut got, &mut Vec::new());
        prop_assert!(end.is_none() && got[..count] == bytes.repeat(2));
    }
}

#[test]
fn large_chunks_padding_and_further_headers_of_another_writer_are_read() {
    let noise: Vec<_> = (0..1u32 << 18).flat_map(|n| n.wrapping_mul(n ^ 0x9e37_79b9).to_be_bytes()).collect();
    let (mut wire, sent) = (Vec::new(), [&noise[..], b"PING\r\n", &[7; 1 << 20], b"PING\r\n", b"PONG\r\n"]);
    for bytes in sent {
        let mut writer = minlz::Writer::new(&mut wire);
        writer.write_all(bytes).and_then(|()| writer.flush()).unwrap();
        drop(writer);
        wire.extend(b"\xfe\x02\x00\x00..");
    }
    for step in [7, 100_000] {
        assert!(decode(&wire, step, 1 << 16) == (sent.concat(), None));
    }
}

#[test]
fn only_the_uncompressed_level_leaves_text_as_long_as_it_is() {
    let text = "LMSG orders.new 5\r\nhello\r\n".repeat(1000);
    let sizes = LEVELS.map(|level| stream(&[(level, text.as_bytes())]).len());
    assert!(sizes[0] == text.len() + 18 && sizes[1..].iter().all(|size| *size < 200), "{sizes:?}");
}

#[test]
fn what_is_no_s2_stream_ends_it_behind_the_good_bytes() {
    assert_eq!(decode(b"PING\r\n", 1, 9), (Vec::new(), Some(Corruption::NoStream)));
    for (chunk, corruption) in [
        (&b"\x02\x00\x00\x00"[..], Corruption::UnknownChunk(2)),
        (b"\x01\xff\xff\xff", Corruption::TooLarge(0xff_ffff)),
        (b"\x00\x08\x00\x00....\x81\x80\x80\x02", Corruption::TooLarge((4 << 20) + 1)),
        (b"\x01\x03\x00\x00...", Corruption::Damaged),
        (b"\x01\x05\x00\x00....x", Corruption::Damaged),
        (b"\xff\x06\x00\x00MinLz.", Corruption::NoStream),
    ] {
        let wire = [&stream(&[(Level::Fast, b"good")]), chunk].concat();
        assert_eq!(decode(&wire, 64, 64), (b"good".into(), Some(corruption)));
    }
}

fn accord(ours: &Compression, theirs: &str) -> Accord {
    Accord::agree(ours, theirs, Duration::ZERO).unwrap()
}

#[test]
fn both_ends_come_to_the_same_answer_on_whether_to_compress() {
    use Compression::*;
    let settings = [NotSupported, Off, Accept, Fast, Better, Best, Compression::auto()];
    for (dialler, acceptor) in settings.iter().flat_map(|one| settings.iter().map(move |other| (one, other)))
    {
        let first = accord(dialler, wish(acceptor));
        assert_eq!(first.is_on(), accord(acceptor, first.announced()).is_on(), "{dialler:?} {acceptor:?}");
    }
    for (ours, theirs, mode) in [
        (Fast, "", "not supported"),
        (Best, "off", "off"),
        (Off, "lz4", "off"),
        (Accept, "accept", "off"),
        (Accept, "s2_best", "s2_best"),
        (Accept, "s2_auto", "s2_fast"),
        (Better, "s2_fast", "s2_better"),
        (Compression::auto(), "accept", "s2_uncompressed"),
    ] {
        assert_eq!(accord(&ours, theirs).name(), mode);
    }
    assert!(Accord::agree(&Accept, "lz4", Duration::ZERO).is_err());
}

#[test]
fn the_automatic_level_follows_the_round_trip() {
    for (thresholds, levels) in [
        (&[10, 50, 100][..], [0, 0, 1, 2, 3]),
        (&[10, 50], [0, 0, 1, 1, 1]),
        (&[0, 0, 50], [2, 2, 2, 3, 3]),
        (&[10, 0, 0, 60], [0, 0, 3, 3, 3]),
    ] {
        let setting = Compression::Auto(thresholds.iter().map(|ms| Duration::from_millis(*ms)).collect());
        let accord = accord(&setting, "s2_auto");
        for (ms, level) in [0, 10, 11, 100, 101].into_iter().zip(levels) {
            (0..4).for_each(|_| accord.note_round_trip(Duration::from_millis(ms)));
            assert_eq!(
                (accord.level(), accord.announced()),
                (Some(LEVELS[level]), "s2_auto"),
                "{setting:?} {ms}"
            );
        }
    }
}

#[test]
fn a_few_slow_round_trips_do_not_raise_the_level() {
    let accord = accord(&Compression::auto(), "s2_auto");
    let levels = [20, 1, 500, 500, 500, 500, 1].map(|ms| {
        accord.note_round_trip(Duration::from_millis(ms));
        accord.level().unwrap() as usize
    });
    assert_eq!(levels, [1, 0, 0, 0, 0, 3, 0]);
}

#[test]
fn a_reload_changes_the_level_but_neither_starts_nor_ends_a_stream() {
    use Compression::*;
    for (old, theirs, new, mode) in [
        (Fast, "accept", Best, Some("s2_best")),
        (Accept, "accept", Off, Some("off")),
        (Accept, "", Fast, Some("not supported")),
        (Fast, "s2_fast", Off, None),
        (Fast, "s2_fast", Accept, None),
        (Off, "off", Fast, None),
    ] {
        let accord = accord(&old, theirs);
        assert_eq!(accord.retune(&new).then(|| accord.name()), mode, "{old:?} {new:?}");
    }
}

#[test]
fn a_leafs_offer_is_granted_as_far_as_the_hub_goes() {
    for (compresses, unmasked, compression) in
        [(true, true, true), (true, false, false), (false, false, true)]
    {
        let request = Offer { host: "hub:80", path: "//a b/c/", compresses, unmasked }.request();
        assert!(request.text.starts_with("GET /a%20b/c/leafnode HTTP/1.1\r\n"));
        let options = WebSocketOptions { compression, ..WebSocketOptions::default() };
        let upgrade = Upgrade::judge(request.text.as_bytes(), &options, &[Protocol::Leaf]).unwrap().unwrap();
        let grant = request.judge(upgrade.response.as_bytes()).unwrap();
        assert_eq!(upgrade.protocol, Protocol::Leaf);
        assert_eq!((grant.terms.compresses, grant.masks), (compresses && compression, !unmasked));
    }
}

#[test]
fn a_wrong_answer_to_an_offer_is_named() {
    let request = Offer { host: "hub:80", path: "", compresses: true, unmasked: true }.request();
    let options = WebSocketOptions { compression: true, ..WebSocketOptions::default() };
    let judge = |extras| Upgrade::judge(request.text.as_bytes(), &options, extras).map(Option::unwrap);
    let good = judge(&[Protocol::Leaf]).unwrap().response;
    for (answer, flaw) in [
        ("INFO {}\r\n".into(), BadAnswer::NotHttp),
        (judge(&[]).err().unwrap().response(), BadAnswer::Status(404)),
        (good.replace("Upgrade: websocket", "Upgrade: h2c"), BadAnswer::BadHeader("Upgrade")),
        (good.replace("Accept: ", "Accept: x"), BadAnswer::BadHeader("Sec-WebSocket-Accept")),
        (good.replace("server_no_context_takeover;", ""), BadAnswer::BadHeader("Sec-WebSocket-Extensions")),
    ] {
        assert_eq!(request.judge(answer.as_bytes()), Err(flaw));
    }
    assert!(request.judge(good.replace("Nats-No-Masking", "Other").as_bytes()).unwrap().masks);
}

#[test]
fn a_proxy_is_asked_with_basic_credentials_and_its_answer_judged() {
    assert_eq!(
        tunnel::request(&Address { host: "::1".into(), port: 7422 }, Some(("u", "p"))),
        "CONNECT [::1]:7422 HTTP/1.1\r\nHost: [::1]:7422\r\nProxy-Authorization: Basic dTpw\r\n\r\n"
    );
    for (answer, outcome) in [
        ("HTTP/1.0 200 Connection established\r\nVia: x\r\n\r\n", Ok(())),
        ("HTTP/1.1 407 Who\r\n\r\n", Err(Denial::Login)),
        ("HTTP/1.1 502 Bad Gateway\r\n\r\n", Err(Denial::Status(502))),
        ("INFO {}\r\n", Err(Denial::NotHttp)),
    ] {
        assert_eq!(tunnel::judge(answer.as_bytes()), outcome);
    }
}
