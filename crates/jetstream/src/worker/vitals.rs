//! A worker's share of a checkup, and the timing of commits.

use std::sync::Arc;
use std::time::Duration;

use gannet_group::Group;
use gannet_store::{Disk, GroupId};

use super::{Mail, Worker};
use crate::checkup::{Gathering, StreamVitals};

/// Messages get their turn after so many streams.
const IN_A_TURN: usize = 256;

/// Times one of a leader's entries after the other, by the clock of the turns.
#[derive(Default)]
pub(super) struct CommitTimer(Option<(u64, i64)>);

impl CommitTimer {
    pub fn look(&mut self, group: &Group, now: i64, disk: &Disk) {
        let (applied, last) = (group.replica().applied(), group.replica().last_index());
        if group.leader().is_none() {
            self.0 = None;
            return;
        }
        if let Some((_, since)) = self.0.take_if(|&mut (index, _)| index <= applied) {
            disk.note_commit(Duration::from_nanos((now - since) as u64));
        }
        self.0 = self.0.or((last > applied).then_some((last, now)));
    }
}

impl Worker {
    pub(super) fn add_to_checkup(&mut self, gathering: Arc<Gathering>, left: Option<Vec<GroupId>>) {
        let mut left = left.unwrap_or_else(|| self.groups.keys().copied().collect());
        for id in left.split_off(left.len().saturating_sub(IN_A_TURN)) {
            let Some(hosted) = self.groups.get_mut(&id).filter(|hosted| hosted.lines.is_some()) else {
                continue;
            };
            let consumers = hosted.serve(&mut self.desk, |group, out| {
                group.lead(out, |leader, stream, out| leader.consumer_vitals(stream, out))
            });
            let group = &hosted.group;
            gathering.lock().streams.push(StreamVitals {
                is_led_here: group.reign().is_some(),
                consumers: consumers.flatten().unwrap_or_default(),
                cluster: self.desk.context.cluster.describe(id, group.replica(), None),
                ailment: group.ailment(),
                ..StreamVitals::of(&group.stream)
            });
        }
        if !left.is_empty() {
            self.door.mailbox.post(Mail::Checkup(gathering, Some(left)));
        }
    }
}
