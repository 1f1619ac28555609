//! Tells the log how far the import is.

use std::time::{Duration, Instant};

use gannet_formats::folder::Size;

const EVERY: Duration = Duration::from_secs(5);

pub(super) struct Progress {
    total: Size,
    /// The expected bytes of the streams that are done.
    done: u64,
    started: Instant,
    told: Instant,
}

impl Progress {
    pub fn begin(streams: usize, total: Size) -> Self {
        log::info!(
            "  To import: {streams} streams, with up to {} messages in {} bytes",
            total.messages,
            total.bytes
        );
        Self { total, done: 0, started: Instant::now(), told: Instant::now() }
    }

    /// `bytes` of the stream that is being copied are done.
    pub fn advance(&mut self, label: &str, bytes: u64) {
        if self.told.elapsed() >= EVERY {
            self.told = Instant::now();
            let (done, total) = (self.done.saturating_add(bytes).min(self.total.bytes), self.total.bytes);
            let percent = u128::from(done) * 100 / u128::from(total.max(1));
            let took = self.started.elapsed().as_secs();
            log::info!("  Imported {percent}%, {done} of {total} bytes, in {took}s. Now at stream '{label}'");
        }
    }

    pub fn finish_stream(&mut self, expected: Size) {
        self.done = self.done.saturating_add(expected.bytes);
    }
}
