//! The configuration grammar and typed options. Internal to gannet, with no stable API.

mod options;

pub use options::*;
