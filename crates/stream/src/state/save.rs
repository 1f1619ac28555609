//! A stream's checkpoint.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use gannet_store::{Disk, GroupCheckpoint, GroupId, MessageLog, Recovery, decode, encode_onto};
use serde::{Deserialize, Serialize};

use super::apply::Unfinished;
use super::ids::{IDS_PART, Ids};
use super::timed::{LIFETIMES_PART, Lifetimes, Schedules};
use super::{Progress, Stream};
use crate::op::{ConsumerDefinition, Definition};

/// What a part costs the checkpoint log besides its own bytes.
const PART_OVERHEAD: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) struct Head<'a> {
    definition: Cow<'a, Definition>,
    messages: Bytes,
    consumers: Vec<(Cow<'a, ConsumerDefinition>, Cow<'a, Progress>)>,
    last_consumer_id: u64,
    last_msg_id: Cow<'a, [u8]>,
    time: i64,
    was_purged: bool,
    lost: Cow<'a, [u64]>,
    schedules: Cow<'a, Schedules>,
    overdue: Cow<'a, BTreeSet<u64>>,
    sourced: Cow<'a, BTreeMap<String, (u64, String)>>,
    sourced_until: Cow<'a, BTreeMap<String, i64>>,
    is_restoring: bool,
    claims: Cow<'a, BTreeSet<u64>>,
    pub erased: Cow<'a, VecDeque<u64>>,
    unfinished: Cow<'a, Unfinished>,
}

/// What is too large for the head, while it is read.
pub(super) struct Parts {
    expired: i64,
    ids: Ids,
    lifetimes: Lifetimes,
    bytes: usize,
}

impl Parts {
    pub fn new(head: &Head<'_>) -> Self {
        let expired = head.time.saturating_sub(head.definition.config.duplicate_window);
        Self { expired, ids: Ids::default(), lifetimes: Lifetimes::default(), bytes: 0 }
    }

    pub fn load(&mut self, part: &[u8]) -> io::Result<()> {
        self.bytes += part.len() + PART_OVERHEAD;
        match part {
            [IDS_PART, part @ ..] => self.ids.load(part, self.expired),
            [LIFETIMES_PART, part @ ..] => self.lifetimes.load(part),
            _ => Ok(()),
        }
    }
}

impl Stream {
    /// Hands over what changed since the last call. The head starts with `prefix`, which is the owner's.
    pub fn save(&mut self, prefix: Vec<u8>) -> io::Result<GroupCheckpoint> {
        self.mind_losses();
        let is_bloated = self.saved_bytes
            > 2 * (self.log.saved_size()
                + self.ids.saved_size()
                + self.lifetimes.saved_size()
                + PART_OVERHEAD);
        let saved = self.log.save(is_bloated)?;
        let mut parts = saved.parts;
        parts.extend(self.ids.save(saved.is_whole));
        parts.extend(self.lifetimes.save(saved.is_whole));
        let earlier = if saved.is_whole { 0 } else { self.saved_bytes };
        self.saved_bytes = earlier + parts.iter().map(|part| part.len() + PART_OVERHEAD).sum::<usize>();
        let (group, head) = (self.log.group(), encode_onto(&self.head(saved.head), prefix));
        Ok(GroupCheckpoint { group, head, parts, replaces_parts: saved.is_whole, files: saved.files })
    }

    pub(super) fn head(&self, messages: Bytes) -> Head<'_> {
        let consumers = self.consumers.by_id.values().filter(|consumer| !consumer.awaits_its_entry);
        let logged = consumers.filter_map(|consumer| {
            Some((Cow::Borrowed(&consumer.definition), Cow::Borrowed(consumer.logged.as_ref()?)))
        });
        Head {
            definition: Cow::Borrowed(&self.definition),
            messages,
            consumers: logged.collect(),
            last_consumer_id: self.consumers.last_id,
            last_msg_id: Cow::Borrowed(&self.last_msg_id),
            time: self.time,
            was_purged: self.was_purged,
            lost: Cow::Borrowed(&self.lost),
            schedules: Cow::Borrowed(&self.schedules),
            overdue: Cow::Borrowed(&self.overdue),
            sourced: Cow::Borrowed(&self.sourced),
            sourced_until: Cow::Borrowed(&self.sourced_until),
            is_restoring: self.is_restoring,
            claims: Cow::Borrowed(&self.claims),
            erased: Cow::Borrowed(&self.erased),
            unfinished: Cow::Borrowed(&self.unfinished),
        }
    }

    /// The stream as its checkpoint has it. `head` is what follows the owner's prefix.
    pub fn restore(
        disk: Arc<Disk>,
        recovery: &mut Recovery,
        group: GroupId,
        head: &[u8],
    ) -> io::Result<Self> {
        let head: Head<'_> = decode(head)?;
        let mut parts = Parts::new(&head);
        let log = MessageLog::restore(disk, recovery, group, &head.messages, |part| parts.load(part))?;
        Ok(Self::assemble(log, head, parts))
    }

    pub(super) fn assemble(log: MessageLog, head: Head<'_>, parts: Parts) -> Self {
        let Parts { ids, lifetimes, bytes: saved_bytes, .. } = parts;
        let mut stream = Self {
            definition: head.definition.into_owned(),
            ids,
            last_msg_id: head.last_msg_id.into_owned(),
            time: head.time,
            was_purged: head.was_purged,
            lost: head.lost.into_owned(),
            lifetimes,
            schedules: head.schedules.into_owned(),
            overdue: head.overdue.into_owned(),
            sourced: head.sourced.into_owned(),
            sourced_until: head.sourced_until.into_owned(),
            is_restoring: head.is_restoring,
            claims: head.claims.into_owned(),
            erased: head.erased.into_owned(),
            unfinished: head.unfinished.into_owned(),
            saved_bytes,
            ..Self::new(log)
        };
        stream.forget_times_of_missing();
        stream.consumers.last_id = head.last_consumer_id;
        for (definition, progress) in head.consumers {
            stream.consumers.insert(definition.into_owned(), Some(progress.into_owned()), None);
        }
        stream
    }
}
