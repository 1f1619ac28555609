//! `meta.inf`, the configuration of a stream or consumer, and `meta.sum`, its checksum in hexadecimal.

use gannet_schema::{ConsumerConfig, StreamConfig, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::checksum::Checksum;
use crate::documents::parse_config;
use crate::error::bounded;
use crate::{Fault, Stream, limits};

/// A stream's description.
pub fn stream(json: &[u8], sum: &[u8]) -> Result<Stream, Fault> {
    let stream = parse_stream(json)?;
    verify(&stream.config.name, json, sum)?;
    Ok(stream)
}

pub(crate) fn parse_stream(json: &[u8]) -> Result<Stream, Fault> {
    let (config, created): (StreamConfig, _) = parse(json)?;
    Ok(Stream { config, created })
}

/// The configuration and creation time of the consumer in the folder `name`.
pub fn consumer(
    stream: &str,
    name: &str,
    json: &[u8],
    sum: &[u8],
) -> Result<(ConsumerConfig, Timestamp), Fault> {
    verify(&format!("{stream}/{name}"), json, sum)?;
    parse_consumer(name, json)
}

pub(crate) fn parse_consumer(name: &str, json: &[u8]) -> Result<(ConsumerConfig, Timestamp), Fault> {
    let (config, created) = parse(json)?;
    Ok((ConsumerConfig { name: name.to_owned(), ..config }, created))
}

/// The store's own two fields stand among the configuration's.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<(T, Timestamp), Fault> {
    bounded("the size", json.len() as u64, limits::DOCUMENT)?;
    let mut fields: Map<String, Value> = serde_json::from_slice(json)?;
    fields.remove("Name");
    let created = fields.remove("Created").map(serde_json::from_value).transpose()?;
    Ok((parse_config(&serde_json::to_vec(&fields)?)?, created.unwrap_or_default()))
}

/// The checksum covers the file as it is stored, which may be encrypted.
pub(crate) fn verify(key: &str, stored: &[u8], sum: &[u8]) -> Result<(), Fault> {
    let expected = format!("{:016x}", u64::from_be_bytes(Checksum::keyed(key).of(&[stored])));
    if expected.as_bytes() == sum { Ok(()) } else { Err(Fault::Checksum) }
}
