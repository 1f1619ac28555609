//! The route protocol's parsers never panic, its shortcut changes nothing, and what was read can be passed on.

#![no_main]

use gannet_wire::route::{Connect, Info, Op, Routed, parse, parse_usual_message};
use gannet_wire::{Limits, Publish};
use libfuzzer_sys::fuzz_target;

const LIMITS: Limits = Limits { max_control_line: 128, max_payload: 256, headers: true };

fn check_round_trip(routed: Routed<'_>) {
    let mut frame = Vec::new();
    routed.write_address(&mut frame);
    routed.write_sizes(&mut frame);
    routed.publish.message.write_body(&mut frame);
    let again = parse(&frame, &Limits { max_control_line: 256, ..LIMITS });
    let Ok(Some((Op::Message(again), length))) = again else { panic!("{again:?}") };
    assert_eq!((length, again.to, again.queues), (frame.len(), routed.to, routed.queues));
    assert_eq!(again.publish.message.payload, routed.publish.message.payload);
}

fuzz_target!(|data: &[u8]| {
    let mut input = data;
    loop {
        let parsed = parse(input, &LIMITS);
        if let Some((usual, length)) = parse_usual_message(input, &LIMITS) {
            let usual = Routed { publish: Publish { verbatim: None, ..usual.publish }, ..usual };
            assert_eq!(parsed, Ok(Some((Op::Message(usual), length))));
        }
        let Ok(Some((op, length))) = parsed else { return };
        (0..length).for_each(|end| assert_eq!(parse(&input[..end], &LIMITS), Ok(None)));
        match op {
            Op::Message(routed) => check_round_trip(routed),
            Op::Connect(json) => drop(Connect::parse(json)),
            Op::Info(json) => drop(Info::parse(json).map(|info| gannet_config::RouteUrl::parse(&info.ip))),
            _ => {}
        }
        input = &input[length..];
    }
});
