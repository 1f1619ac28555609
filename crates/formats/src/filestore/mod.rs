//! The files of nats-server's store, each decoded from its bytes.
//!
//! | File in a stream's folder | Decoded by |
//! |---|---|
//! | `meta.inf`, `meta.sum` | [`meta::stream`] |
//! | `msgs/N.blk` | [`block::Block`] |
//! | `msgs/N.idx`, to 2.9 | [`index::BlockIndex::parse`] |
//! | `msgs/index.db`, from 2.10 | [`index::StreamIndex::parse`] |
//! | `obs/NAME/meta.inf`, `meta.sum` | [`meta::consumer`] |
//! | `obs/NAME/o.dat` | [`consumer_state::parse`] |
//! | `msgs/sched.db`, `sources.db` | [`places`] |
//! | `meta.key`, `msgs/N.key` | [`crypto::Keys::unwrap`] |

pub mod block;
mod checksum;
pub mod consumer_state;
pub mod crypto;
pub mod index;
pub(crate) mod ledger;
pub mod meta;
pub mod places;

use crate::Fault;
use crate::error::require;
use crate::fields::ReadFields;

/// Reads the two bytes that begin a binary file, and gives the version.
fn read_version(bytes: &mut &[u8], magic: u8, newest: u8) -> Result<u8, Fault> {
    let [found, version] = bytes.array()?;
    require!(found == magic, "it begins with the byte {found} instead of {magic}");
    require!((1..=newest).contains(&version), "its version is {version}, and 1 to {newest} are known");
    Ok(version)
}

/// The first byte of most binary files.
const MAGIC: u8 = 22;
