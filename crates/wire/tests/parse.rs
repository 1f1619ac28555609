//! The parser, under any split of its input.

use gannet_wire::{Connect, ConnectError, Limits, Message, Modes, Op, ParseError, Parsed, headers, parse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LIMITS: Limits = Limits { max_control_line: 48, max_payload: 40, headers: true };

fn delivery(message: &Message<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    message.write_address(b"1", &mut frame);
    message.write_sizes(&mut frame);
    message.write_body(&mut frame);
    frame
}

fn describe(op: Op<'_>) -> String {
    match op {
        Op::Publish(publish) => format!("{:?}", publish.message),
        other => format!("{other:?}"),
    }
}

/// The operations and the error of `input`, when it arrives `step` bytes at a time.
fn parse_in_steps(input: &[u8], step: usize) -> (Vec<String>, Option<ParseError>) {
    let (mut ops, mut start, mut end) = (Vec::new(), 0, 0);
    loop {
        match parse(&input[start..end], &LIMITS) {
            Err(error) => return (ops, Some(error)),
            Ok(Parsed::Frame(op, length)) => {
                ops.push(describe(op));
                start += length;
            }
            Ok(Parsed::Incomplete(_)) if end == input.len() => return (ops, None),
            Ok(Parsed::Incomplete(length)) => {
                assert!(length.is_none_or(|length| length > end - start));
                end = (end + step).min(input.len());
            }
        }
    }
}

fn bytes(alphabet: &'static [u8], lengths: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(alphabet), lengths)
}

/// A publish in any spelling, and its subject, reply, headers and payload.
fn publish() -> impl Strategy<Value = (Vec<u8>, [Vec<u8>; 4])> {
    let word = |shortest| bytes(b"ab.1\x01\xff", shortest..12);
    let body = || bytes(b"x1 \r\n", 0..12);
    let blank = prop::sample::select(&[" ", " ", " ", "\t", "  "][..]);
    let line_end = prop::sample::select(&["\r\n", "\r\n", "\r\n", "\n", " \r\n"][..]);
    (word(1), word(0), body(), body(), blank, line_end, prop::bool::weighted(0.2)).prop_map(
        |(subject, reply, headers, payload, blank, line_end, is_lower_case)| {
            let verb = if headers.is_empty() { "PUB" } else { "HPUB" };
            let verb = if is_lower_case { verb.to_lowercase() } else { verb.into() };
            let header_size = if headers.is_empty() { String::new() } else { headers.len().to_string() };
            let size = (headers.len() + payload.len()).to_string();
            let mut words = vec![verb.as_bytes(), &subject, &reply, header_size.as_bytes(), size.as_bytes()];
            words.retain(|word| !word.is_empty());
            let frame =
                [&words.join(blank.as_bytes()), line_end.as_bytes(), &headers, &payload, b"\r\n"].concat();
            (frame, [subject, reply, headers, payload])
        },
    )
}

fn frames() -> impl Strategy<Value = Vec<u8>> {
    let others =
        ["PING\r\n", "pong\n", "SUB a 1\r\n", "SUB a q 2\r\n", "UNSUB 1 5\r\n", "CONNECT {}\r\n", "+OK\r\n"];
    let other = prop::sample::select(others.to_vec()).prop_map(Vec::from);
    prop::collection::vec(prop_oneof![publish().prop_map(|(frame, _)| frame), other], 1..8)
        .prop_map(|frames| frames.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_publish_reads_back_in_any_spelling((frame, [subject, reply, headers, payload]) in publish()) {
        let input = [&frame[..], b"PING\r\n"].concat();
        let Ok(Parsed::Frame(Op::Publish(publish), length)) = parse(&input, &LIMITS) else {
            panic!("no publish in {}", frame.escape_ascii());
        };
        let message = Message { subject: &subject, reply: &reply, headers: &headers, payload: &payload };
        prop_assert_eq!((publish.message, length), (message, frame.len()));
        if let Some(tail) = publish.verbatim {
            let mut copied = Vec::new();
            message.write_address(b"1", &mut copied);
            copied.extend_from_slice(tail);
            prop_assert_eq!(copied, delivery(&message));
        }
    }

    #[test]
    fn how_the_bytes_are_split_changes_nothing(
        mut input in frames(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), bytes(b" \t\r\n09Px", 1..2)), 0..3),
        step in 1..20_usize,
    ) {
        for (position, byte) in &damage {
            *position.get_mut(&mut input) = byte[0];
        }
        let whole = parse_in_steps(&input, input.len());
        prop_assert!(!damage.is_empty() || whole.1.is_none());
        prop_assert_eq!(&parse_in_steps(&input, 1), &whole);
        prop_assert_eq!(&parse_in_steps(&input, step), &whole);
    }
}

#[test]
fn limits_are_inclusive_and_are_found_before_the_rest_arrives() {
    let error = |input: String| parse(input.as_bytes(), &LIMITS).err();
    assert_eq!(error("PUB a 40\r\n".into()), None);
    assert_eq!(error("PUB a 41\r\n".into()), Some(ParseError::PayloadTooLarge { size: 41, limit: 40 }));
    let too_long = Some(ParseError::LineTooLong { limit: 48 });
    assert_eq!(error(format!("PUB {} 0\r\n\r\nPING\r\n", "a".repeat(46))), None);
    assert_eq!(error(format!("PUB {} 0\r\n\r\nPING\r\n", "a".repeat(47))), too_long);
    assert_eq!(error(format!("SUB {}", "a".repeat(49))), too_long);
    assert_eq!(error(format!("SUB{}", " ".repeat(200))), too_long);
    assert_eq!(error("X".into()), Some(ParseError::UnknownOperation));
}

#[test]
fn connect_is_read_leniently_and_its_errors_quote_no_value() {
    let read = |json: &str| Connect::parse(json.as_bytes(), Modes::default());
    let connect = read(r#"{"Verbose":false,"echo":null,"PASS":"p","unknown":[1]}"#).unwrap();
    assert_eq!((connect.modes.verbose, connect.modes.echo, &*connect.password), (false, true, "p"));
    assert_eq!(read(r#"{"pass":12345}"#).err(), Some(ConnectError::WrongType { field: "pass".into() }));
    assert!(!read(r#""secret""#).err().unwrap().to_string().contains("secret"));
}

#[test]
fn headers_keep_their_case_order_and_repeats() {
    let block = b"NATS/1.0 503 No: one\r\nA: 1\r\nno colon\r\na:2 \r\nA:\t3:4\r\nEmpty:\r\n\r\n";
    let expected: [(&[u8], &[u8]); 4] = [(b"A", b"1"), (b"a", b"2"), (b"A", b"3:4"), (b"Empty", b"")];
    assert_eq!(headers::iter(block).collect::<Vec<_>>(), expected);
    assert_eq!(headers::get(block, "a"), Some(&b"2"[..]));
    assert_eq!(headers::get(block, "B"), None);
    assert_eq!(headers::iter(b"garbage").count(), 0);
}
