//! What routes, leaves and gateways have in common: opening connections, the lines and layers of a handshake,
//! and keeping an established link going. What the lines say is each one's own business.

mod complaints;
mod dial;
mod door;
mod fault;
mod gate;
mod input;
mod pump;
mod stream;
mod text;

pub(crate) use complaints::{Complaints, Failures};
pub(crate) use dial::{Backoff, connect, dial, resolve};
pub(crate) use door::{Caller, Door};
pub(crate) use fault::{Mishap, in_time};
pub(crate) use gate::{Gate, names_for};
pub(crate) use pump::{Carrier, Pulse, Timing, pump};
pub(crate) use stream::{LONGEST_LINE, Stream};
pub(crate) use text::{LONGEST_NAME, cut, from_json, json_line, wire_rule};
