//! The layout of `NATSARC1`, and its reader.
//!
//! After the magic come entries: `state.json`, as many `consumers/NAME` as it counts, the messages under
//! their subjects, and an end marker that is all zeros. Each is a [`Header`], a name, headers and a payload.

use std::io::Read;

use gannet_schema::{ConsumerConfig, StreamState, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::documents::{DeclaredState, check_state, parse_config};
use crate::error::{Locate, bounded, require};
use crate::fields::{ReadFields, put_signed, put_unsigned};
use crate::s2::Decompressor;
use crate::{Consumer, Error, Fault, Item, Message, Progress, limits};

pub(crate) const MAGIC: &[u8; 8] = b"NATSARC1";
pub(crate) const STATE_NAME: &str = "state.json";
pub(crate) const CONSUMER_PREFIX: &str = "consumers/";

/// What precedes an entry's bytes. The default is the end marker.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub name_size: u64,
    pub time: i64,
    /// 0 unless it is a message.
    pub seq: u64,
    pub headers_size: u64,
    pub payload_size: u64,
}

impl Header {
    fn read(input: &mut impl Read) -> Result<Self, Fault> {
        Ok(Self {
            name_size: input.unsigned()?,
            time: input.signed()?,
            seq: input.unsigned()?,
            headers_size: input.unsigned()?,
            payload_size: input.unsigned()?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_unsigned(out, self.name_size);
        put_signed(out, self.time);
        for field in [self.seq, self.headers_size, self.payload_size] {
            put_unsigned(out, field);
        }
    }

    /// The bytes that follow, if headers and payload are within `limit`.
    pub fn size(&self, limit: u64) -> Result<u64, Fault> {
        let body = self.headers_size.saturating_add(self.payload_size);
        Ok(bounded("the name's size", self.name_size, limits::NAME)? + bounded("the size", body, limit)?)
    }
}

#[derive(Deserialize)]
struct ConsumerEntry<'a> {
    #[serde(borrow)]
    config: &'a RawValue,
    state: Progress,
    #[serde(default)]
    created: Timestamp,
}

/// Reads the entries that follow the magic.
pub(crate) struct ArchiveReader<R> {
    input: Decompressor<R>,
    entry: Vec<u8>,
    pub state: StreamState,
    consumers_read: u64,
    /// Of the last message read.
    previous_seq: Option<u64>,
}

impl<R: Read> ArchiveReader<R> {
    pub fn open(input: Decompressor<R>) -> Result<Self, Error> {
        let state = StreamState::default();
        let mut reader = Self { input, entry: Vec::new(), state, consumers_read: 0, previous_seq: None };
        reader.state = reader.read_state().at(STATE_NAME)?;
        Ok(reader)
    }

    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, Error> {
        let count = self.state.consumer_count;
        if self.consumers_read < count {
            self.consumers_read += 1;
            let number = self.consumers_read;
            let consumer = self.read_consumer().at(format_args!("consumer {number} of {count}"))?;
            return Ok(Some(Item::Consumer(Box::new(consumer))));
        }
        let header = self.read_message_header().map_err(|fault| match self.previous_seq {
            Some(seq) => fault.at(format_args!("after message {seq}")),
            None => fault.at("before the first message"),
        })?;
        let Some(header) = header else { return Ok(None) };
        let message = self.read_message(header).at(format_args!("message {}", header.seq))?;
        Ok(Some(Item::Message(message)))
    }

    /// The name and the content of an entry that is no message.
    fn read_document(&mut self, limit: u64) -> Result<(&str, &[u8]), Fault> {
        let header = Header::read(&mut self.input)?;
        self.input.fill(&mut self.entry, header.size(limit)?)?;
        let (name, json) = self.entry.split_at(header.name_size as usize);
        Ok((str::from_utf8(name).map_err(|_| Fault::invalid("the entry's name is not UTF-8"))?, json))
    }

    fn read_state(&mut self) -> Result<StreamState, Fault> {
        let (name, json) = self.read_document(limits::DOCUMENT)?;
        require!(name == STATE_NAME, "it must come first, but the first entry is {name:.80?}");
        let state = serde_json::from_slice::<DeclaredState>(json)?.into();
        check_state(&state)?;
        Ok(state)
    }

    fn read_consumer(&mut self) -> Result<Consumer, Fault> {
        let (path, json) = self.read_document(limits::CONSUMER)?;
        let name = path.strip_prefix(CONSUMER_PREFIX).unwrap_or_default();
        require!(!name.is_empty(), "found the entry {path:.80?} instead");
        let ConsumerEntry { config, state: mut progress, created } = serde_json::from_slice(json)?;
        let config = ConsumerConfig { name: name.to_owned(), ..parse_config(config.get().as_bytes())? };
        progress.check()?;
        progress.settle();
        Ok(Consumer { config, created, progress })
    }

    /// `None` at the end marker.
    fn read_message_header(&mut self) -> Result<Option<Header>, Fault> {
        let header = Header::read(&mut self.input)?;
        if header == Header::default() {
            return Ok(None);
        }
        require!(header.seq != 0, "an entry is neither a message nor the end marker");
        Ok(Some(header))
    }

    fn read_message(&mut self, header: Header) -> Result<Message<'_>, Fault> {
        self.input.fill(&mut self.entry, header.size(limits::MESSAGE)?)?;
        let (subject, body) = self.entry.split_at(header.name_size as usize);
        let (headers, payload) = body.split_at(header.headers_size as usize);
        let message = Message { seq: header.seq, time: header.time, subject, headers, payload };
        require!(self.state.first_seq != 0, "{STATE_NAME} describes a stream that never had a message");
        message.check(self.previous_seq.unwrap_or(self.state.first_seq - 1))?;
        self.previous_seq = Some(message.seq);
        // `nats backup edit` writes the state before it knows where the messages will end.
        if message.seq > self.state.last_seq {
            (self.state.last_seq, self.state.last_ts) = (message.seq, Timestamp(message.time));
        }
        Ok(message)
    }
}
