//! `o.dat`, a consumer's progress.
//!
//! Sequences in its lists are distances from the ack floor, which wrap around for one below the floor.
//! Times are whole seconds.

use gannet_schema::SECOND;

use super::{MAGIC, read_version};
use crate::error::bounded;
use crate::fields::ReadFields;
use crate::{Delivery, Fault, Position, Progress, limits};

/// Reads either version. An empty file is a consumer that has delivered nothing.
pub fn parse(mut bytes: &[u8]) -> Result<Progress, Fault> {
    if bytes.is_empty() {
        return Ok(Progress::default());
    }
    let is_first_version = read_version(&mut bytes, MAGIC, 2)? == 1;
    let ack_floor = read_position(&mut bytes)?;
    let mut delivered = read_position(&mut bytes)?;
    if is_first_version {
        // It stored how far the next delivery is from the floor.
        delivered.consumer_seq =
            delivered.consumer_seq.saturating_add(ack_floor.consumer_seq.saturating_sub(1));
        delivered.stream_seq = delivered.stream_seq.saturating_add(ack_floor.stream_seq.saturating_sub(1));
    }
    let mut progress = Progress { delivered, ack_floor, ..Progress::default() };
    progress.check()?;
    read_pending(&mut bytes, is_first_version, &mut progress)?;
    for _ in 0..bounded("the number of redelivered messages", bytes.unsigned()?, limits::DELIVERIES)? {
        let (distance, count) = (bytes.unsigned()?, bytes.unsigned()?);
        if count > 0 {
            progress.redelivered.insert(ack_floor.stream_seq.wrapping_add(distance), count);
        }
    }
    Ok(progress)
}

fn read_position(bytes: &mut &[u8]) -> Result<Position, Fault> {
    Ok(Position { consumer_seq: bytes.unsigned()?, stream_seq: bytes.unsigned()? })
}

fn read_pending(bytes: &mut &[u8], is_first_version: bool, progress: &mut Progress) -> Result<(), Fault> {
    let count = bounded("the number of pending deliveries", bytes.unsigned()?, limits::DELIVERIES)?;
    if count == 0 {
        return Ok(());
    }
    let floor = progress.ack_floor;
    let base = bytes.signed()?;
    for _ in 0..count {
        let stream_seq = floor.stream_seq.wrapping_add(bytes.unsigned()?);
        let (consumer_seq, seconds) = if is_first_version {
            (0, base.saturating_add(bytes.signed()?))
        } else {
            (floor.consumer_seq.wrapping_add(bytes.unsigned()?), base.saturating_sub(bytes.signed()?))
        };
        progress.pending.insert(stream_seq, Delivery { consumer_seq, time: seconds.saturating_mul(SECOND) });
    }
    Ok(())
}
