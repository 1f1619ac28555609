//! Parsers and encoders for the NATS protocol. Internal to gannet, with no stable API.

pub mod headers;
pub mod route;

mod handshake;
mod message;
mod parse;

pub use handshake::{Connect, ConnectError, Info, Modes};
pub use message::Message;
pub use parse::{Limits, Op, ParseError, Parsed, Publish, parse, parse_usual_publish};
