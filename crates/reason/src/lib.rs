//! Refusals: code, wire text, cause and fix. Internal to gannet, with no stable API.
//!
//! Clients match on nats-server's codes and texts, and strict ones reject unknown JSON fields. So a
//! [`Refusal`] has two faces made from one value: the `error` object, exactly as nats-server writes it, and
//! one line of explanation, for the `Gannet-Reason` header and the log.
//!
//! ```
//! use gannet_reason::{Code, Refusal};
//!
//! let refusal = Refusal::new(Code::StreamMessageExceedsMaximum).limit("max_msg_size", 1024, 2000);
//! assert_eq!(refusal.description(), "message size exceeds maximum allowed");
//! assert_eq!(
//!     refusal.reason(),
//!     "headers and payload together are larger than the stream takes; \
//!      limit max_msg_size=1024, present 2000; fix: send a smaller message, or raise max_msg_size"
//! );
//! ```

mod breaks;
mod code;
mod explain;
mod ledger;
mod notice;
mod refusal;
mod throttle;

pub use breaks::Breaks;
pub use code::Code;
pub use explain::{Explanation, errors_page, explain};
pub use ledger::{Case, Ledger};
pub use notice::{Notice, Topic};
pub use refusal::{HEADER_NAME, Limit, MAX_REASON_BYTES, Packed, Refusal};
pub use throttle::Throttle;
