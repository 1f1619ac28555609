//! Parsers and encoders for the NATS protocol. Internal to gannet, with no stable API.

pub mod headers;
