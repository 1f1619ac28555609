//! `connect_backoff`, seen from a port that hangs up on every call.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use gannet_testkit::{Builder, wait_for};

/// The server must not end a call itself, or its pause would begin before the test's clock does.
const KEYS: &str = "name: A, listen: '127.0.0.1:-1', connect_backoff: true, authorization { user: u, password: p, timeout: 60 }";

/// The pause doubles from 50 ms, and chance takes up to half of it away. So the seventh has at least 1.6 s,
/// where without the key none has more than one.
#[track_caller]
fn expect_growing_pauses(config: impl Fn(&str) -> String) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    port.set_nonblocking(true).unwrap();
    let url = format!("nats://{}", port.local_addr().unwrap());
    let _server = Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config(&url)).start();
    let next_call = || wait_for("a call", || port.accept().ok());
    let mut call = next_call();
    for least in [25, 50, 100, 200, 400, 800, 1600].map(Duration::from_millis) {
        let hung_up = Instant::now();
        drop(call);
        call = next_call();
        let pause = hung_up.elapsed();
        assert!(pause >= least, "a pause of {pause:?}, where {least:?} were due");
    }
}

#[test]
fn the_pauses_between_calls_to_a_route_grow_beyond_a_second() {
    expect_growing_pauses(|url| format!("cluster {{ {KEYS}, routes: [{url:?}] }}"));
}

#[test]
fn the_pauses_between_calls_to_a_gateway_grow_beyond_a_second() {
    expect_growing_pauses(|url| format!("gateway {{ {KEYS}, gateways: [{{ name: B, url: {url:?} }}] }}"));
}
