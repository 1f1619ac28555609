//! Copies the streams a block at a time, and reads each message back.

use gannet_formats::folder::{Batch, Contents, Findings, Size};
use gannet_formats::{Consumer, Message};
use gannet_store::MessageLog;
use gannet_store::record::Record;
use gannet_stream::{Ending, SourcePlace, Stream};

use super::Error;
use super::plan::{self, Plan};
use super::progress::Progress;
use super::settle::Held;
use super::target::Target;
use crate::backup::saved;

/// One leg is copied while the one before it is synced.
pub(super) const LEGS_UNDER_WAY: u64 = 2;
/// A stream counts as this much towards a leg, since it costs a file however small it is.
const STREAM_WEIGHT: u64 = 16 << 10;

/// How much is copied between two checkpoints. Each holds the list of a stream's segments, so a large store
/// gets no more than a few hundred.
pub(super) fn leg_size(total: Size) -> u64 {
    (total.bytes / 256).max(32 << 20)
}

struct Copier<J> {
    target: Target,
    progress: Progress,
    judge: J,
    leg_size: u64,
    unsaved: u64,
}

/// `judge` is shown what reading has found, before anything behind that is stored.
pub(super) fn copy_all(
    plans: Vec<Plan<'_>>,
    target: Target,
    judge: impl Fn(&mut Findings) -> Result<(), Error>,
) -> Result<Vec<Held>, Error> {
    let total = plan::total(&plans);
    let progress = Progress::begin(plans.len(), total);
    let mut copier = Copier { target, progress, judge, leg_size: leg_size(total), unsaved: 0 };
    let outcome = plans.into_iter().try_for_each(|plan| copier.copy(plan));
    // Also after a failure, so that the next attempt has the streams that are whole.
    let held = copier.target.finish();
    outcome?;
    Ok(held?)
}

impl<J: Fn(&mut Findings) -> Result<(), Error>> Copier<J> {
    fn copy(&mut self, Plan { stream: candidate, contents }: Plan<'_>) -> Result<(), Error> {
        let Contents { consumers, schedules, sources, mut messages } = contents;
        let (label, mut findings) = (candidate.label(), Findings::default());
        let mut stream = self.target.begin(&candidate.definition)?;
        messages.skip_through(stream.messages().last_seq());
        while let Some(batch) = messages.next_batch(&mut findings) {
            (self.judge)(&mut findings)?;
            self.save_if_due(Some(&mut stream))?;
            self.unsaved += store(&batch, &mut stream)?;
            self.progress.advance(&label, stream.messages().bytes());
        }
        (self.judge)(&mut findings)?;

        let (last, copied, consumer_count) = (messages.last(), stream.messages().count(), consumers.len());
        let fit = |mut consumer: Consumer| {
            consumer.fit_to(last.0);
            saved(consumer)
        };
        let is_latest = sources.next_seq > last.0;
        let places = sources.places.into_iter();
        let ending = Ending {
            definition: candidate.definition.clone(),
            last,
            consumers: consumers.into_iter().map(fit).collect(),
            schedules: schedules.iter().map(|due| (due.seq, due.time)).collect(),
            sources: places
                .map(|place| SourcePlace {
                    key: place.key,
                    seq: place.seq,
                    identity: place.identity,
                    is_latest,
                })
                .collect(),
        };
        stream.finish_loading(ending, crate::now())?;
        self.target.add(&mut stream)?;
        self.progress.finish_stream(messages.expected());

        let (kept, bytes) = (stream.messages().count(), stream.messages().bytes());
        let removed = if kept < copied {
            format!(", less {} that its limits remove", copied - kept)
        } else {
            String::new()
        };
        log::info!(
            "  Imported stream '{label}': {copied} messages{removed}, {bytes} bytes, {consumer_count} consumers"
        );
        self.unsaved += STREAM_WEIGHT;
        self.save_if_due(None)
    }

    fn save_if_due(&mut self, unfinished: Option<&mut Stream>) -> Result<(), Error> {
        if self.unsaved >= self.leg_size {
            self.unsaved = 0;
            unfinished.map_or(Ok(()), |stream| self.target.add(stream))?;
            self.target.checkpoint()?;
        }
        Ok(())
    }
}

fn record(Message { seq, time, subject, headers, payload }: Message<'_>) -> Record<'_> {
    Record { seq, time, subject, headers, payload }
}

/// Returns how many bytes it has stored.
fn store(batch: &Batch, stream: &mut Stream) -> Result<u64, Error> {
    let (count, bytes) = (stream.messages().count(), stream.messages().bytes());
    stream.load(batch.messages().map(record))?;
    if let Some(seq) = first_difference(batch, stream.messages_mut(), count)? {
        return Err(Error::Mismatch { stream: stream.label(), seq });
    }
    let is_compressed = stream.definition().config.compression == gannet_schema::Compression::S2;
    let log = stream.messages_mut();
    while is_compressed && log.compact()? {}
    // Only the table of the segment that grows is needed again.
    if let Some(newest) = log.cached().map(|(stamp, _)| stamp).max() {
        newest.checked_sub(1).into_iter().for_each(|older| log.evict_through(older));
    }
    Ok(log.bytes() - bytes)
}

/// Reading verifies gannet's checksums, as reading the batch has verified nats-server's.
fn first_difference(batch: &Batch, log: &mut MessageLog, mut count: u64) -> Result<Option<u64>, Error> {
    for original in batch.messages().map(record) {
        count += 1;
        if log.read(original.seq, usize::MAX)? != Some(original) {
            return Ok(Some(original.seq));
        }
    }
    Ok((log.count() != count).then(|| log.last_seq()))
}
