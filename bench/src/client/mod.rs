//! Just enough of each protocol, written to cost little.

pub mod jetstream;
pub mod json;
pub mod mqtt;
pub mod nats;
pub mod payload;
pub mod subjects;
pub mod wire;

/// The start of some bytes from a server, fit for an error message.
pub fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(300)]).trim().replace(char::is_control, " ")
}
