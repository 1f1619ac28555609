//! `sched.db` and `sources.db`, which remember what messages that are gone would have told.
//!
//! Both begin with a version (1 byte), a count (8), and the first sequence that they know nothing of (8).
//! Neither is encrypted or has a checksum.

use crate::error::{bounded, require};
use crate::fields::{ReadFields, split_off};
use crate::{Fault, limits};

/// When a schedule is next due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    /// The message that holds the schedule.
    pub seq: u64,
    /// In nanoseconds since the Unix epoch.
    pub time: i64,
}

/// How far each of a stream's sources has been copied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// The messages from this sequence on came later.
    pub next_seq: u64,
    /// One for each source.
    pub places: Vec<SourcePlace>,
}

/// How far one source has been copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcePlace {
    /// The source's stream, filters and destinations, as a `Nats-Stream-Source` header has them.
    pub key: String,
    /// In the source's stream.
    pub seq: u64,
    /// Tells that stream from another of its name. It may be empty.
    pub identity: String,
}

/// Reads `sched.db`.
pub fn schedules(mut bytes: &[u8]) -> Result<Vec<Due>, Fault> {
    let (count, _next_seq) = read_start(&mut bytes)?;
    let read = |_| {
        let subject_size = u16::from_le_bytes(bytes.array()?);
        split_off(&mut bytes, subject_size.into())?;
        Ok(Due { time: bytes.signed()?, seq: bytes.unsigned()? })
    };
    (0..count).map(read).collect()
}

/// Reads `sources.db`.
pub fn sources(mut bytes: &[u8]) -> Result<Sources, Fault> {
    let (count, next_seq) = read_start(&mut bytes)?;
    let read = |_| {
        let key = read_text(&mut bytes)?;
        let seq = bounded("a source's sequence", bytes.unsigned()?, limits::SEQUENCE)?;
        Ok(SourcePlace { key, seq, identity: read_text(&mut bytes)? })
    };
    let count = bounded("the number of sources", count, limits::DOCUMENT)?;
    Ok(Sources { next_seq, places: (0..count).map(read).collect::<Result<_, Fault>>()? })
}

fn read_start(bytes: &mut &[u8]) -> Result<(u64, u64), Fault> {
    let [version] = bytes.array()?;
    require!(version == 1, "its version is {version}, and only 1 is known");
    Ok((u64::from_le_bytes(bytes.array()?), u64::from_le_bytes(bytes.array()?)))
}

fn read_text(bytes: &mut &[u8]) -> Result<String, Fault> {
    let size = bytes.unsigned()?;
    Ok(String::from_utf8_lossy(split_off(bytes, size)?).into_owned())
}
