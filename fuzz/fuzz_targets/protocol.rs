//! The client protocol's parsers never panic, and how the bytes are split into reads changes nothing.

#![no_main]

use gannet_wire::{Connect, Limits, Modes, Op, ParseError, Parsed, Publish, headers, parse};
use libfuzzer_sys::fuzz_target;

fn parse_in_steps<'a>(input: &'a [u8], step: usize, limits: &Limits) -> (Vec<Op<'a>>, Option<ParseError>) {
    let (mut ops, mut start, mut end) = (Vec::new(), 0, 0);
    loop {
        match parse(&input[start..end], limits) {
            Err(error) => return (ops, Some(error)),
            Ok(Parsed::Incomplete(_)) if end == input.len() => return (ops, None),
            Ok(Parsed::Incomplete(_)) => end = (end + step).min(input.len()),
            Ok(Parsed::Frame(op, length)) => {
                start += length;
                // Whether the shortcut was taken is the one thing that may depend on the split.
                ops.push(match op {
                    Op::Publish(publish) => Op::Publish(Publish { verbatim: None, ..publish }),
                    other => other,
                });
            }
        }
    }
}

fuzz_target!(|data: &[u8]| {
    let Some((&settings, input)) = data.split_first() else { return };
    let limits = Limits { max_control_line: 128, max_payload: 256, headers: settings & 1 == 0 };
    let whole = parse_in_steps(input, input.len(), &limits);
    assert_eq!(parse_in_steps(input, usize::from(settings >> 4) + 1, &limits), whole);
    for op in whole.0 {
        match op {
            Op::Connect(json) => drop(Connect::parse(json, Modes::default())),
            Op::Publish(publish) => {
                assert!(publish.message.size() <= limits.max_payload);
                assert!(headers::iter(publish.message.headers).all(|(_, value)| !value.contains(&b'\n')));
            }
            _ => {}
        }
    }
});
