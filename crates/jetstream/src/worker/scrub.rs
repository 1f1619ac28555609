//! Reads replicated streams slowly from end to end, to find damage before a reader does and while the other
//! replicas are still whole.

use std::collections::VecDeque;

use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::GroupId;

use super::Worker;

const PASS_EVERY: i64 = 6 * 3600 * SECOND;
/// Each thread reads 16 MiB a second, and counts at least 64 KiB for a segment.
const NANOS_PER_BYTE: i64 = SECOND / (16 << 20);
const LEAST_PAUSE: i64 = 4 * MILLISECOND;

#[derive(Default)]
pub(super) struct Scrub {
    /// Each with the sequence to go on from.
    queue: VecDeque<(GroupId, u64)>,
    pub due: i64,
}

impl Scrub {
    pub fn add(&mut self, group: GroupId) {
        self.due = if self.queue.is_empty() { 0 } else { self.due };
        self.queue.push_back((group, 0));
    }
}

impl Worker {
    pub(super) fn scrub_some(&mut self) {
        let now = self.around.now;
        if now < self.scrub.due {
            return;
        }
        if self.scrub.queue.is_empty() {
            self.scrub.queue = self.groups.keys().map(|&id| (id, 0)).collect();
        }
        self.scrub.due = now + PASS_EVERY;
        while let Some((id, from)) = self.scrub.queue.pop_front() {
            let Some(stream) = self.groups.get_mut(&id).map(|hosted| &mut hosted.group.stream) else {
                continue;
            };
            match stream.messages_mut().scrub(from) {
                Ok(None) => continue,
                Ok(Some((next, bytes))) => {
                    self.scrub.queue.push_front((id, next));
                    self.scrub.due = now + LEAST_PAUSE.max(bytes as i64 * NANOS_PER_BYTE);
                }
                Err(error) => {
                    log::warn!("JetStream cannot check stream '{}' for damage: {error}", stream.label());
                    continue;
                }
            }
            if stream.is_damaged() {
                self.touch(id);
            }
            return;
        }
    }
}
