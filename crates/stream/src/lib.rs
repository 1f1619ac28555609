//! Stream and consumer rules as state machines. Internal to gannet, with no stable API.
//!
//! A [`Stream`] is what the log says: every replica applies the same entries to it, and it reads no
//! clock. A [`Leader`] decides what goes into the log, and answers clients. It has no sockets either:
//! the time and the way out are given to it as an [`Outlet`].

mod backup;
pub mod errand;
mod headers;
mod leader;
mod load;
mod op;
mod state;
mod timers;

use gannet_subject::short_hash;

pub use backup::{Export, OwnedRecord, SavedConsumer};
pub use leader::{
    BatchSettings, BatchSlots, Call, ConsumerLimits, ConsumerTiers, ConsumerVitals, Leader, LinkId, Listener,
    Outlet, Piece, Proposal, READER_HEADER, Reading, Request, Settings, consumer_replicas, disk_refusal,
    missing_tier,
};
pub use load::{Ending, SourcePlace};
pub use op::{ConsumerId, Definition};
pub use state::{Place, Stream, Unacked};

pub use timers::Timers;

use gannet_schema::MAX_SEQ;

/// A configured limit, where 0 and below mean none.
fn limit(configured: i64) -> Option<u64> {
    u64::try_from(configured).ok().filter(|&limit| limit > 0)
}

/// Eight letters and digits.
fn generated_name(random: u64) -> String {
    short_hash(random.to_le_bytes())
}
