//! The server as a process: flags, configuration checks, signals, files, logs and monitoring.

mod check;
mod embedding;
mod examples;
mod exposure;
mod files;
mod flags;
mod logs;
mod monitoring;
mod packaging;
mod signals;
mod store_dir;

use std::process::Command;

use gannet_testkit::{Builder, Server};

const BINARY: &str = env!("CARGO_BIN_EXE_gannet");

fn server() -> Builder {
    Server::builder(BINARY)
}

/// The exit code and the output of a command that ends by itself.
fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().expect("running the binary");
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

fn run(args: &[&str]) -> (Option<i32>, String) {
    outcome(Command::new(gannet_testkit::binary(BINARY)).args(args))
}

#[track_caller]
fn assert_fails((code, output): (Option<i32>, String), expected_code: i32, expected: &str) {
    assert!(
        code == Some(expected_code) && output.contains(expected),
        "wanted {expected:?}, got {code:?}: {output}"
    );
}

/// For a server that must not start.
fn failed_start(builder: Builder) -> (Option<i32>, String) {
    let (status, output) = builder.run_to_exit();
    (status.code(), output)
}
