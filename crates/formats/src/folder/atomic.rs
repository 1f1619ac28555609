//! `batches`, where an atomic batch is staged as a stream of its own. A crash may come while its messages
//! are copied from there into the stream, and the rest must then follow.

use gannet_schema::StreamConfig;
use gannet_subject::short_hash;
use gannet_wire::headers;

use super::{Findings, Keys, Kind, StreamFolder};
use crate::error::{bounded, require};
use crate::filestore::block::record_size;
use crate::{Fault, Message, limits};

pub(super) const FOLDER: &str = "batches";
const COMMIT: &str = "Nats-Batch-Commit";

/// A message that is in no block of its stream.
pub(super) struct Staged {
    seq: u64,
    time: i64,
    subject: Vec<u8>,
    headers: Vec<u8>,
    payload: Vec<u8>,
}

impl Staged {
    pub fn message(&self) -> Message<'_> {
        Message {
            seq: self.seq,
            time: self.time,
            subject: &self.subject,
            headers: &self.headers,
            payload: &self.payload,
        }
    }
}

/// A stream's message that belongs to a batch which is still staged, and does not end it.
pub(super) struct Unfinished {
    folder: StreamFolder,
    /// How many of the batch's messages the stream has.
    taken: u64,
    pub seq: u64,
    time: i64,
}

impl Unfinished {
    pub fn after(message: Message<'_>, stream: &StreamFolder) -> Option<Self> {
        let (batches, header) =
            (stream.tree.folders.get(FOLDER)?, |name| headers::get(message.headers, name));
        let name = short_hash(header("Nats-Batch-Id").filter(|_| header(COMMIT).is_none())?);
        let taken = str::from_utf8(header("Nats-Batch-Sequence")?).ok()?.parse().ok()?;
        let tree = batches.folders.get(&name)?.clone();
        let folder = StreamFolder { account: stream.account.clone(), name, tree };
        Some(Self { folder, taken, seq: message.seq, time: message.time })
    }

    /// The rest of the batch, as the stream would have stored it. None if that cannot be had.
    pub fn rest(&self, config: &StreamConfig, keys: &Keys, findings: &mut Findings) -> Vec<Staged> {
        let (path, half) =
            (self.folder.path(), "nats-server was stopped half-way through storing this atomic batch");
        let rest = self.read(config, keys).inspect_err(|fault| {
            let text = format_args!(
                "{half}, and {fault}. Starting and stopping nats-server once finishes it. Going on keeps only its \
                 first {} messages",
                self.taken
            );
            findings.damage(path, text);
        });
        if let Ok(rest) = &rest {
            findings.notice(path, format_args!("{half}. Its other {} messages are added", rest.len()));
        }
        rest.unwrap_or_default()
    }

    fn read(&self, config: &StreamConfig, keys: &Keys) -> Result<Vec<Staged>, Fault> {
        require!(
            config.subject_transform.is_none() && !config.allow_msg_counter,
            "the import cannot transform or count its other messages"
        );
        let (mut findings, mut rest, mut size, mut next) = (Findings::default(), Vec::new(), 0, self.taken);
        let staged = self
            .folder
            .describe(keys, &mut findings)
            .ok_or_else(|| Fault::invalid("its files cannot be read"))?;
        let mut messages = staged.open(&mut findings).messages;
        while let Some(batch) = messages.next_batch(&mut findings) {
            for message in batch.messages().filter(|message| message.seq > self.taken) {
                next += 1;
                require!(message.seq == next, "it lacks message {next}");
                require!(
                    ["Nats-Rollup", "Nats-Schedule"]
                        .iter()
                        .all(|name| headers::get(message.headers, name).is_none()),
                    "the import cannot carry out its roll-ups"
                );
                size = bounded("the size of its rest", size + record_size(&message), limits::BLOCK)?;
                rest.push(Staged {
                    seq: bounded("its sequence", self.seq + next - self.taken, limits::SEQUENCE)?,
                    time: self.time,
                    subject: message.subject.into(),
                    headers: message.headers.into(),
                    payload: message.payload.into(),
                });
            }
        }
        require!(findings.0.iter().all(|finding| finding.kind == Kind::Notice), "its files cannot be read");
        let commit = rest.last().and_then(|last| headers::get(&last.headers, COMMIT));
        require!(commit.is_some(), "it lacks its last message");
        // Such a message only ends the batch, and the one before it then says so.
        if commit == Some(b"eob") {
            rest.pop();
            if let Some(last) = rest.last_mut() {
                last.headers.truncate(last.headers.len().saturating_sub(b"\r\n".len()));
                last.headers.extend_from_slice(format!("{COMMIT}: 1\r\n\r\n").as_bytes());
            }
        }
        Ok(rest)
    }
}
