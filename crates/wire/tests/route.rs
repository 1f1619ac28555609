//! The route protocol's frames.

use gannet_wire::route::{Error, Op, Queues, Routed, parse, parse_usual_message, write_interest};
use gannet_wire::{Limits, Message, Publish};

const LIMITS: Limits = Limits { max_control_line: 64, max_payload: 16, headers: true };

fn routed<'a>(to: &'a str, queues: &'a str, [subject, reply, headers, payload]: [&'a str; 4]) -> Routed<'a> {
    let [subject, reply, headers, payload] = [subject, reply, headers, payload].map(str::as_bytes);
    let publish = Publish { message: Message { subject, reply, headers, payload }, verbatim: None };
    Routed { account: b"A", to: to.as_bytes(), queues: Queues(queues.as_bytes()), publish }
}

#[test]
fn each_form_of_message_is_written_and_read_back() {
    for (frame, message) in [
        ("RMSG A s 2\r\nhi\r\n", routed("s", "", ["s", "", "", "hi"])),
        ("RMSG A s + 0\r\n\r\n", routed("s", "", ["s", "+", "", ""])),
        ("RMSG A s | 1 2 0\r\n\r\n", routed("s", "1 2", ["s", "", "", ""])),
        ("HMSG A s r 1 3\r\nHhi\r\n", routed("s", "", ["s", "r", "H", "hi"])),
        ("HMSG A s + r q 1 3\r\nHhi\r\n", routed("s", "q", ["s", "r", "H", "hi"])),
        (
            "RMSG A in $JS.ACK.S@.C.1.2.3.4.5@a@b 0\r\n\r\n",
            routed("in", "", ["a@b", "$JS.ACK.S@.C.1.2.3.4.5", "", ""]),
        ),
        ("RMSG A in + $JS.SHOWN.0.a q 0\r\n\r\n", routed("in", "q", ["a", "", "", ""])),
        ("RMSG A s $JS.SHOWN.9.a 0\r\n\r\n", routed("s", "", ["s", "$JS.SHOWN.9.a", "", ""])),
    ] {
        let mut written = Vec::new();
        message.write_address(&mut written);
        message.write_sizes(&mut written);
        message.publish.message.write_body(&mut written);
        assert_eq!(written.escape_ascii().to_string(), frame.as_bytes().escape_ascii().to_string());
        assert_eq!(parse(&written, &LIMITS), Ok(Some((Op::Message(message), frame.len()))), "{frame:?}");
        (0..frame.len()).for_each(|end| assert_eq!(parse(&written[..end], &LIMITS), Ok(None)));

        written.extend_from_slice(b"PING\r\nPING\r\n");
        let usual =
            parse_usual_message(&written, &LIMITS).map(|(found, length)| (found.publish.message, length));
        assert_eq!(usual, message.queues.is_empty().then_some((message.publish.message, frame.len())));
    }
}

#[test]
fn interest_is_written_and_read_back() {
    for (line, queue, weight) in [
        ("RS+ A s\r\n", "", 1),
        ("RS+ A s q 7\r\n", "q", 7),
        ("RS- A s q\r\n", "q", 0),
        ("RS- A s\r\n", "", 0),
    ] {
        let mut written = Vec::new();
        write_interest(b"A", b"s", queue.as_bytes(), weight, &mut written);
        assert_eq!(written, line.as_bytes());
        let op = Op::Interest { account: b"A", filter: b"s", queue: queue.as_bytes(), weight };
        assert_eq!(parse(&written, &LIMITS), Ok(Some((op, line.len()))));
    }
}

#[test]
fn limits_hold_before_a_frame_is_whole() {
    assert_eq!(parse(&[b'x'; 64], &LIMITS), Err(Error::LineTooLong { limit: 64 }));
    assert_eq!(parse(b"RMSG A s 17\r\n", &LIMITS), Err(Error::PayloadTooLarge { size: 17, limit: 16 }));
}
