//! Writes `NATSARC1`.

use bytes::Bytes;
use gannet_schema::{ConsumerConfig, StreamState, Timestamp};
use serde::Serialize;

use crate::archive::{CONSUMER_PREFIX, Header, MAGIC, STATE_NAME};
use crate::documents::check_state;
use crate::error::{Locate, require};
use crate::s2::Compressor;
use crate::{Consumer, Error, Fault, Message, Progress, limits};

/// Makes a backup piece by piece.
///
/// Call [`new`](Self::new), [`consumer`](Self::consumer) for each consumer, [`message`](Self::message) for
/// each message and [`finish`](Self::finish). A caller that feeds it only while
/// [`next_chunk`](Self::next_chunk) has nothing keeps its memory to a chunk, a message and 512 KiB.
///
/// It refuses whatever would make an archive that cannot be restored, and then has written nothing of it.
pub struct Writer {
    compressor: Compressor,
    header: Vec<u8>,
    now: Timestamp,
    consumers_left: u64,
    /// The next message is above this.
    previous_seq: u64,
    last_seq: u64,
    is_finished: bool,
}

#[derive(Serialize)]
struct ConsumerEntry<'a> {
    config: &'a ConsumerConfig,
    state: &'a Progress,
    /// gannet's addition, which nats-server skips.
    created: Timestamp,
}

impl Writer {
    /// Begins a backup of exactly `state.consumer_count` consumers. Messages that are removed meanwhile may
    /// be left out. The stream's configuration is no part of the archive: the client keeps it.
    pub fn new(state: &StreamState, now: Timestamp) -> Result<Self, Error> {
        check_state(state).at(STATE_NAME)?;
        let mut writer = Self {
            compressor: Compressor::new(),
            header: Vec::new(),
            now,
            consumers_left: state.consumer_count,
            previous_seq: state.first_seq.saturating_sub(1),
            last_seq: state.last_seq,
            is_finished: false,
        };
        writer.compressor.write(MAGIC);
        writer.write_document(STATE_NAME, state, limits::DOCUMENT).at(STATE_NAME)?;
        Ok(writer)
    }

    /// Adds a consumer under `config.name`.
    pub fn consumer(&mut self, consumer: &Consumer) -> Result<(), Error> {
        self.write_consumer(consumer).at(format_args!("consumer {:?}", consumer.config.name))
    }

    /// Adds a message. Sequences must rise, from the state's `first_seq` to its `last_seq`.
    pub fn message(&mut self, message: Message<'_>) -> Result<(), Error> {
        self.write_message(message).at(format_args!("message {}", message.seq))
    }

    /// Adds the end marker, without which no server restores the archive.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.check_turn_of_messages().and_then(|()| self.write_entry(Message::default(), 0)).at("the end")?;
        self.compressor.flush();
        self.is_finished = true;
        Ok(())
    }

    /// Takes `size` bytes of the archive, if there are so many. After `finish` the last chunk may be shorter.
    pub fn next_chunk(&mut self, size: usize) -> Option<Bytes> {
        let output = &mut self.compressor.output;
        let size = if self.is_finished { size.min(output.len()) } else { size };
        (1..=output.len()).contains(&size).then(|| output.split_to(size).freeze())
    }

    /// Whether `finish` was called. If so, `None` from `next_chunk` is the end of the archive.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn check_turn_of_messages(&self) -> Result<(), Fault> {
        require!(!self.is_finished, "the archive is finished");
        require!(self.consumers_left == 0, "{} more consumers must come first", self.consumers_left);
        Ok(())
    }

    fn write_consumer(&mut self, Consumer { config, created, progress }: &Consumer) -> Result<(), Fault> {
        require!(self.consumers_left > 0, "the state counts fewer consumers");
        require!(!config.name.is_empty(), "it has no name");
        let mut progress = progress.clone();
        progress.check()?;
        progress.settle();
        let entry = ConsumerEntry { config, state: &progress, created: *created };
        self.write_document(&format!("{CONSUMER_PREFIX}{}", config.name), &entry, limits::CONSUMER)?;
        self.consumers_left -= 1;
        Ok(())
    }

    fn write_message(&mut self, message: Message<'_>) -> Result<(), Fault> {
        self.check_turn_of_messages()?;
        message.check(self.previous_seq)?;
        require!(message.seq <= self.last_seq, "the state ends at {}", self.last_seq);
        self.write_entry(message, limits::MESSAGE)?;
        self.previous_seq = message.seq;
        Ok(())
    }

    fn write_document(&mut self, name: &str, document: &impl Serialize, limit: u64) -> Result<(), Fault> {
        let payload = &serde_json::to_vec(document)?;
        let entry = Message { seq: 0, time: self.now.0, subject: name.as_bytes(), headers: &[], payload };
        self.write_entry(entry, limit)
    }

    /// Every entry has the fields of a message.
    fn write_entry(&mut self, entry: Message<'_>, limit: u64) -> Result<(), Fault> {
        let header = Header {
            name_size: entry.subject.len() as u64,
            time: entry.time,
            seq: entry.seq,
            headers_size: entry.headers.len() as u64,
            payload_size: entry.payload.len() as u64,
        };
        header.size(limit)?;
        self.header.clear();
        header.write(&mut self.header);
        for part in [&self.header, entry.subject, entry.headers, entry.payload] {
            self.compressor.write(part);
        }
        Ok(())
    }
}
