//! The protocol between servers: on routes, and in its dialects on leaf links and gateways.

mod handshake;
mod interest;
mod message;
mod parse;

pub use handshake::{Connect, Info, Pool, Rule};
pub use interest::Interest;
pub use message::{Queues, Routed, split_reply_prefix};
pub use parse::{Dialect, Error, Op, Parsed, parse, parse_in, parse_usual_leaf_message, parse_usual_message};
