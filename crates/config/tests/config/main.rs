//! The grammar, the keys and their messages, through the crate's public API.

mod cluster;
mod files;
mod gateway;
mod grammar;
mod keys;
mod leafnodes;
mod mappings;
mod messages;
mod properties;
mod reporting;
mod sharing;
mod tenants;
mod tls;
mod transport;
mod trust;
mod users;

use gannet_config::{Diagnostics, Draft, Options};

fn read(text: &str) -> Result<Options, Diagnostics> {
    Draft::from_text(text)?.finish()
}

#[track_caller]
fn options(text: &str) -> Options {
    read(text).unwrap_or_else(|errors| panic!("{text:?} was refused:\n{errors}"))
}

#[track_caller]
fn refusal(text: &str) -> String {
    read(text).expect_err(text).to_string()
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let refusal = refusal(text);
    assert!(refusal.contains(expected), "{text:?} gave, without {expected:?}:\n{refusal}");
}
