//! Whole backups in memory.

use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use base64::prelude::*;
use gannet_formats::{Consumer, Error, Item, Message, Reader, Writer};
use gannet_schema::{StreamState, Timestamp};
use serde_json::{Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub seq: u64,
    pub time: i64,
    pub subject: String,
    pub headers: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Stored {
    pub fn borrowed(&self) -> Message<'_> {
        let Self { seq, time, subject, headers, payload } = self;
        Message { seq: *seq, time: *time, subject: subject.as_bytes(), headers, payload }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backup {
    pub state: StreamState,
    pub consumers: Vec<Consumer>,
    pub messages: Vec<Stored>,
}

impl Backup {
    pub fn read(archive: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::open(Cursor::new(archive))?;
        let mut backup = Self::default();
        while let Some(item) = reader.next_item()? {
            match item {
                Item::Consumer(consumer) => backup.consumers.push(*consumer),
                Item::Message(Message { seq, time, subject, headers, payload }) => {
                    let subject = String::from_utf8_lossy(subject).into_owned();
                    backup.messages.push(Stored {
                        seq,
                        time,
                        subject,
                        headers: headers.into(),
                        payload: payload.into(),
                    });
                }
            }
        }
        backup.state = reader.state().clone();
        Ok(backup)
    }

    pub fn write(&self) -> Vec<u8> {
        let mut writer = Writer::new(&self.state, Timestamp(1)).unwrap();
        self.consumers.iter().for_each(|consumer| writer.consumer(consumer).unwrap());
        self.messages.iter().for_each(|message| writer.message(message.borrowed()).unwrap());
        writer.finish().unwrap();
        std::iter::from_fn(|| writer.next_chunk(1024)).flatten().collect()
    }

    pub fn sequences(&self) -> Vec<u64> {
        self.messages.iter().map(|message| message.seq).collect()
    }

    /// In the terms in which a server's API describes the stream.
    pub fn account(&self) -> Value {
        let messages = self.messages.iter().map(|message| {
            let (headers, payload) =
                (BASE64_STANDARD.encode(&message.headers), BASE64_STANDARD.encode(&message.payload));
            json!([message.seq, Timestamp(message.time), message.subject, headers, payload])
        });
        let consumers = self.consumers.iter().map(|Consumer { config, progress, .. }| {
            let account = json!({
                "filter_subject": config.filter_subject,
                "delivered": [progress.delivered.consumer_seq, progress.delivered.stream_seq],
                "ack_floor": [progress.ack_floor.consumer_seq, progress.ack_floor.stream_seq],
                "num_ack_pending": progress.pending.len(),
                "num_redelivered": progress.redelivered.len(),
            });
            (config.name.clone(), account)
        });
        let StreamState { messages: count, bytes, first_seq, last_seq, .. } = self.state;
        json!({
            "state": {"messages": count, "bytes": bytes, "first_seq": first_seq, "last_seq": last_seq},
            "consumers": Value::from_iter(consumers),
            "messages": Value::from_iter(messages),
        })
    }
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixtures().join(name)).unwrap()
}

pub fn compress(plain: &[u8]) -> Vec<u8> {
    let mut archive = Vec::new();
    minlz::s2::Writer::new(&mut archive).write_all(plain).unwrap();
    archive
}

pub fn decompress(archive: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    minlz::s2::Reader::new(archive).read_to_end(&mut plain).unwrap();
    plain
}

pub type Files = Vec<(String, Vec<u8>)>;

pub fn files_of(archive: &[u8]) -> Files {
    let mut tar = tar::Archive::new(Cursor::new(decompress(archive)));
    let entries = tar.entries().unwrap().map(|entry| {
        let mut entry = entry.unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (String::from_utf8(entry.path_bytes().into()).unwrap(), bytes)
    });
    entries.collect()
}

/// Reads a tar fixture after a change to its files.
pub fn read_edited(name: &str, edit: impl FnOnce(&mut Files)) -> Result<Backup, Error> {
    let mut files = files_of(&fixture(name));
    edit(&mut files);
    let mut tar = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, path, bytes.as_slice()).unwrap();
    }
    Backup::read(&compress(&tar.into_inner().unwrap()))
}

pub fn file<'a>(files: &'a mut Files, path: &str) -> &'a mut Vec<u8> {
    &mut files.iter_mut().find(|(name, _)| name == path).expect(path).1
}
