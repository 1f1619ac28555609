//! The JSON inside archives.

use gannet_schema::{StreamState, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{bounded, require};
use crate::{Fault, limits};

/// Reads a configuration as the API would, skipping the fields that only other versions have.
pub(crate) fn parse_config<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    bounded("the configuration's size", json.len() as u64, limits::DOCUMENT)?;
    gannet_schema::parse(json, false).map_err(|refusal| Fault::Invalid(refusal.description()))
}

/// The part of a [`StreamState`] that a backup declares.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeclaredState {
    messages: u64,
    bytes: u64,
    first_seq: u64,
    first_ts: Timestamp,
    last_seq: u64,
    last_ts: Timestamp,
    num_subjects: u64,
    num_deleted: u64,
    consumer_count: u64,
}

impl From<DeclaredState> for StreamState {
    fn from(declared: DeclaredState) -> Self {
        Self {
            messages: declared.messages,
            bytes: declared.bytes,
            first_seq: declared.first_seq,
            first_ts: declared.first_ts,
            last_seq: declared.last_seq,
            last_ts: declared.last_ts,
            num_subjects: declared.num_subjects,
            num_deleted: declared.num_deleted,
            consumer_count: declared.consumer_count,
            ..Self::default()
        }
    }
}

/// Whether a stream can be in this state.
pub(crate) fn check_state(state: &StreamState) -> Result<(), Fault> {
    let StreamState { messages, first_seq, last_seq, .. } = *state;
    bounded("last_seq", last_seq, limits::SEQUENCE)?;
    let room = match first_seq {
        0 => (last_seq == 0).then_some(0),
        _ => (last_seq + 1).checked_sub(first_seq),
    };
    require!(
        room.is_some_and(|room| messages <= room),
        "no stream has {messages} messages with first_seq {first_seq} and last_seq {last_seq}"
    );
    Ok(())
}
