//! The frames of routes, leaf links and gateways.

use gannet_wire::route::Dialect::{self, Gateway, Leaf, OlderRoute, Route};
use gannet_wire::route::{
    Error, Interest, Op, Queues, Routed, parse, parse_in, parse_usual_leaf_message, parse_usual_message,
};
use gannet_wire::{Limits, Message, Publish};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LIMITS: Limits = Limits { max_control_line: 96, max_payload: 16, headers: true };
const PREFIX: &[u8] = b"_GR_.abcdef.ghijkl.";

fn routed<'a>(to: &'a str, queues: &'a str, [subject, reply, headers, payload]: [&'a str; 4]) -> Routed<'a> {
    let [subject, reply, headers, payload] = [subject, reply, headers, payload].map(str::as_bytes);
    let publish = Publish { message: Message { subject, reply, headers, payload }, verbatim: None };
    let (to, queues) = (to.as_bytes(), Queues(queues.as_bytes()));
    Routed { origin: b"", account: b"A", to, queues, reply_prefix: b"", publish }
}

/// Gives the frame.
fn check_round_trip(dialect: Dialect, message: Routed<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    message.write_address(&mut frame);
    message.write_sizes(&mut frame);
    message.publish.message.write_body(&mut frame);
    let shown = frame.escape_ascii();
    assert_eq!(parse_in(dialect, &frame, &LIMITS), Ok(Some((Op::Message(message), frame.len()))), "{shown}");
    (0..frame.len()).for_each(|end| assert_eq!(parse_in(dialect, &frame[..end], &LIMITS), Ok(None)));

    let followed = [&frame, &b"PING\r\nPING\r\n"[..]].concat();
    let shortcut = if dialect == Leaf { parse_usual_leaf_message } else { parse_usual_message };
    let usual = shortcut(&followed, &LIMITS).map(|(found, length)| {
        (Routed { publish: Publish { verbatim: None, ..found.publish }, ..found }, length)
    });
    let is_usual = message.queues.is_empty() && message.origin.is_empty();
    assert_eq!(usual, is_usual.then_some((message, frame.len())), "{shown}");
    frame
}

#[test]
fn each_form_of_message_is_written_and_read_back() {
    let on_leaf = |message| Routed { account: b"", ..message };
    let from_leaf = |message| Routed { origin: b"L", ..message };
    let prefixed = |message| Routed { reply_prefix: PREFIX, ..message };
    for (dialect, frame, message) in [
        (Route, "RMSG A s 2\r\nhi\r\n", routed("s", "", ["s", "", "", "hi"])),
        (Route, "RMSG A s + 0\r\n\r\n", routed("s", "", ["s", "+", "", ""])),
        (Route, "RMSG A s | 1 2 0\r\n\r\n", routed("s", "1 2", ["s", "", "", ""])),
        (Route, "HMSG A s r 1 3\r\nHhi\r\n", routed("s", "", ["s", "r", "H", "hi"])),
        (Route, "HMSG A s + r q 1 3\r\nHhi\r\n", routed("s", "q", ["s", "r", "H", "hi"])),
        (
            Route,
            "RMSG A in $JS.ACK.S@.C.1.2.3.4.5@a@b 0\r\n\r\n",
            routed("in", "", ["a@b", "$JS.ACK.S@.C.1.2.3.4.5", "", ""]),
        ),
        (Route, "RMSG A in + $JS.SHOWN.0.a q 0\r\n\r\n", routed("in", "q", ["a", "", "", ""])),
        (Route, "RMSG A s $JS.SHOWN.9.a 0\r\n\r\n", routed("s", "", ["s", "$JS.SHOWN.9.a", "", ""])),
        (Route, "LMSG L A s 0 2\r\nhi\r\n", from_leaf(routed("s", "", ["s", "", "", "hi"]))),
        (Route, "LMSG L A s + r q 1 3\r\nHhi\r\n", from_leaf(routed("s", "q", ["s", "r", "H", "hi"]))),
        (Leaf, "LMSG s r 2\r\nhi\r\n", on_leaf(routed("s", "", ["s", "r", "", "hi"]))),
        (Leaf, "HMSG s | q 1 3\r\nHhi\r\n", on_leaf(routed("s", "q", ["s", "", "H", "hi"]))),
        (Gateway, "RMSG A s _GR_.abcdef.ghijkl.r 0\r\n\r\n", prefixed(routed("s", "", ["s", "r", "", ""]))),
        (
            Gateway,
            "RMSG A in _GR_.abcdef.ghijkl.$JS.ACK.S.C.1.2.3.4.5@a 0\r\n\r\n",
            prefixed(routed("in", "", ["a", "$JS.ACK.S.C.1.2.3.4.5", "", ""])),
        ),
    ] {
        assert_eq!(String::from_utf8(check_round_trip(dialect, message)).unwrap(), frame);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_message_is_read_back_in_any_dialect(
        (to, shown, reply) in ("[a1|+.]{1,4}", "[a1@.]{0,4}", "[r1|+@.]{0,4}"),
        (queues, headers, payload) in ("([q1|+]( [q1])?)?", "[H\r\n]{0,4}", "[p1 \r\n]{0,8}"),
        (scope, is_prefixed) in (0..3_usize, any::<bool>()),
    ) {
        let (dialect, origin, account): (_, &[u8], &[u8]) =
            [(Leaf, &b""[..], &b""[..]), (Gateway, b"", b"A"), (Route, b"L", b"A")][scope];
        let reply_prefix = if is_prefixed && !reply.is_empty() { PREFIX } else { b"" };
        let subject = if shown.is_empty() { &to } else { &shown };
        let message = routed(&to, &queues, [subject, &reply, &headers, &payload]);
        check_round_trip(dialect, Routed { origin, account, reply_prefix, ..message });
    }
}

#[test]
fn interest_is_written_and_read_back() {
    for (dialect, line, [origin, account, queue], weight) in [
        (Route, "RS+ A s\r\n", ["", "A", ""], 1),
        (Route, "RS+ A s q 7\r\n", ["", "A", "q"], 7),
        (Route, "RS- A s q\r\n", ["", "A", "q"], 0),
        (Gateway, "RS- A s\r\n", ["", "A", ""], 0),
        (Route, "LS+ L A s q 2\r\n", ["L", "A", "q"], 2),
        (Route, "LS- L A s\r\n", ["L", "A", ""], 0),
        (Leaf, "LS+ s\r\n", ["", "", ""], 1),
        (Leaf, "LS+ s q 3\r\n", ["", "", "q"], 3),
        (Leaf, "LS- s q\r\n", ["", "", "q"], 0),
    ] {
        let [origin, account, queue] = [origin, account, queue].map(str::as_bytes);
        let (interest, mut written) = (Interest { origin, account, filter: b"s", queue, weight }, Vec::new());
        interest.write(&mut written);
        assert_eq!(written, line.as_bytes());
        assert_eq!(parse_in(dialect, &written, &LIMITS), Ok(Some((Op::Interest(interest), line.len()))));
    }
}

#[test]
fn an_older_route_ends_a_leafs_interest_without_its_cluster() {
    let (gone, mut line) =
        (Interest { account: b"A", filter: b"s", queue: b"q", ..Default::default() }, Vec::new());
    Interest { origin: b"L", ..gone }.write_older(&mut line);
    assert_eq!(line, b"LS- A s q\r\n");
    assert_eq!(parse_in(OlderRoute, &line, &LIMITS), Ok(Some((Op::Interest(gone), line.len()))));
}

#[test]
fn a_link_takes_only_its_own_operations() {
    assert_eq!(parse_in(Gateway, b"A- A\r\n", &LIMITS), Ok(Some((Op::Ok, 6))));
    for (dialect, line) in [(Leaf, "A- A\r\n"), (Gateway, "LS+ L A s\r\n"), (Gateway, "LMSG L A s 0 0\r\n")] {
        assert_eq!(parse_in(dialect, line.as_bytes(), &LIMITS), Err(Error::UnknownOperation), "{line}");
    }
}

#[test]
fn limits_hold_before_a_frame_is_whole() {
    assert_eq!(parse(&[b'x'; 96], &LIMITS), Err(Error::LineTooLong { limit: 96 }));
    assert_eq!(parse(b"RMSG A s 17\r\n", &LIMITS), Err(Error::PayloadTooLarge { size: 17, limit: 16 }));
}
