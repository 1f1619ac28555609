//! What the servers of a cluster need besides the streams, which hold all state.
//!
//! - Each server serves an account under a `tenure`, which the others can end without its help.
//! - `calls` ask the others who is there, and for a session that one of them holds.

mod calls;
mod tenure;

pub(crate) use calls::{Presence, Wish, answer, call_all, has_answer_of, presence};
pub(crate) use tenure::{Tenure, is_a_tenure, is_passing, passing_claim, revoke};
