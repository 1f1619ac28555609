//! The parsers of routes, leaf links and gateways never panic, their shortcuts change nothing,
//! and what was read can be passed on.

#![no_main]

use gannet_wire::route::{
    Connect, Dialect, Info, Op, Routed, parse_in, parse_usual_leaf_message, parse_usual_message,
};
use gannet_wire::{Limits, Publish};
use libfuzzer_sys::fuzz_target;

const LIMITS: Limits = Limits { max_control_line: 128, max_payload: 256, headers: true };

fn check_round_trip(dialect: Dialect, routed: Routed<'_>) {
    let mut frame = Vec::new();
    routed.write_address(&mut frame);
    routed.write_sizes(&mut frame);
    routed.publish.message.write_body(&mut frame);
    let again = parse_in(dialect, &frame, &Limits { max_control_line: 256, ..LIMITS });
    let Ok(Some((Op::Message(again), length))) = again else { panic!("{again:?}") };
    assert_eq!((length, again.to, again.queues), (frame.len(), routed.to, routed.queues));
    assert_eq!(again.publish.message.payload, routed.publish.message.payload);
}

fn check(dialect: Dialect, mut input: &[u8]) {
    let shortcut = if dialect == Dialect::Leaf { parse_usual_leaf_message } else { parse_usual_message };
    loop {
        let parsed = parse_in(dialect, input, &LIMITS);
        if let Some((usual, length)) = shortcut(input, &LIMITS) {
            let usual = Routed { publish: Publish { verbatim: None, ..usual.publish }, ..usual };
            assert_eq!(parsed, Ok(Some((Op::Message(usual), length))));
        }
        let Ok(Some((op, length))) = parsed else { return };
        (0..length).for_each(|end| assert_eq!(parse_in(dialect, &input[..end], &LIMITS), Ok(None)));
        match op {
            Op::Message(routed) => check_round_trip(dialect, routed),
            Op::Connect(json) => drop(Connect::parse(json)),
            Op::Info(json) => drop(Info::parse(json).map(|info| gannet_config::RouteUrl::parse(&info.ip))),
            _ => {}
        }
        input = &input[length..];
    }
}

fuzz_target!(|data: &[u8]| {
    for dialect in [Dialect::Route, Dialect::OlderRoute, Dialect::Leaf, Dialect::Gateway] {
        check(dialect, data);
    }
});
