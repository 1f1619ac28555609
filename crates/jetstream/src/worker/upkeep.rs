//! Has a worker's streams give back journal space, buffers and cached tables.

use gannet_schema::{MILLISECOND, SECOND};
use gannet_store::Ticket;

use super::{Mail, Worker};
use crate::keeper::Share;

const UPKEEP_EVERY: i64 = SECOND;
const TRIM_EVERY: i64 = 20 * MILLISECOND;

impl Worker {
    /// The journal's head was read before this mail was sent, so all that lies before it is applied here.
    pub(super) fn save(&mut self, covered: Ticket) -> Share {
        self.finish_turn();
        self.apply_committed();
        let mut share = Share { deleted: std::mem::take(&mut self.deleted), ..Share::default() };
        // The catalog's share may be from before the release. A start from that would found the group again,
        // under an id whose promises are gone.
        share.is_incomplete = std::mem::take(&mut self.has_released);
        let turn = self.around.turn();
        for group in self.groups.values_mut().map(|hosted| &mut hosted.group) {
            match group.save(&turn, covered) {
                Ok(None) => {}
                Ok(Some((checkpoint, ticket))) => {
                    share.groups.push(checkpoint);
                    share.ticket = share.ticket.max(ticket);
                }
                Err(error) => {
                    log::debug!("JetStream stream '{}' holds up a checkpoint: {error}", group.stream.label());
                    share.is_incomplete = true;
                }
            }
        }
        self.desk.context.journal.wake();
        share
    }

    pub(super) fn keep_up(&mut self) {
        let (now, context) = (self.around.now, &self.desk.context);
        let is_due = |time: &mut i64, every| (*time <= now).then(|| *time = now + every).is_some();
        if context.disk.cache_excess() > 0 && is_due(&mut self.trim_at, TRIM_EVERY) {
            context.workers.iter().for_each(|worker| worker.post(Mail::Trim));
        }
        if is_due(&mut self.upkeep_at, UPKEEP_EVERY) {
            self.awake.retain(|&id| {
                let Some(hosted) = self.groups.get_mut(&id) else { return false };
                let has_more = hosted.group.keep_up(std::mem::take(&mut hosted.is_busy));
                if hosted.group.stream.is_damaged() {
                    self.timers.set_by(id, now);
                }
                has_more
            });
        }
        if context.cluster.is_clustered() {
            self.scrub_some();
        }
    }

    /// Drops the older quarter of this thread's cached tables. Every thread does, until the budget holds.
    pub(super) fn trim_caches(&mut self) {
        if self.desk.context.disk.cache_excess() == 0 {
            return;
        }
        let mut tables: Vec<_> =
            self.groups.values().flat_map(|hosted| hosted.group.stream.messages().cached()).collect();
        if !tables.is_empty() {
            let quarter = tables.len() / 4;
            let (stamp, _) = *tables.select_nth_unstable(quarter).1;
            self.groups
                .values_mut()
                .for_each(|hosted| hosted.group.stream.messages_mut().evict_through(stamp));
        }
    }
}
