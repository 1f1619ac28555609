//! Catching up without the log. The follower asks for one piece at a time, so the leader keeps no state
//! for it, and a copy goes on where it was after a restart or under another leader.

use std::collections::VecDeque;

use bytes::Bytes;
use gannet_store::{Entry, Ticket};
use raft::Storage;

use crate::around::MILLISECOND;
use crate::election::Search;
use crate::letter::{Mark, Note, RaftNote};
use crate::saved::Standing;
use crate::{Machine, MemberId, Moment, Replica, SavedReplica};

/// A piece that has not come is asked for again after this, and after twice as long each time.
const FIRST_RETRY: i64 = 250 * MILLISECOND;
/// After so many, it looks for another leader.
const MOST_TRIES: u32 = 5;

#[derive(Default)]
pub(crate) struct Copy {
    source: Option<Source>,
    pub install: Option<Install>,
    has_complained: bool,
}

struct Source {
    id: MemberId,
    /// `None` if the next piece has yet to be asked for.
    retry_at: Option<i64>,
    tries: u32,
}

pub(crate) enum Install {
    /// The state machine has its new state, and the replica is to go on from this.
    Adopted { saved: Box<SavedReplica>, unapplied: VecDeque<Entry>, source: Option<MemberId> },
    /// The checkpoint under way has both.
    Saving { source: Option<MemberId> },
}

impl Replica {
    /// Hears that the leader no longer has the entries through `index`.
    pub(crate) fn hear_of_gap(&mut self, leader: MemberId, index: u64, term: u64, machine: &impl Machine) {
        let log = &self.node.raft.raft_log;
        if index > log.committed && !log.match_term(index, term) {
            log::info!(
                "JetStream replica of '{}' has fallen behind, and takes what it lacks from the leader",
                machine.label()
            );
            self.need_a_copy();
            self.copy_from(leader);
        } else if index <= log.persisted {
            self.post(leader, Note::Raft(RaftNote::appended(index.max(log.committed.min(log.persisted)))));
        }
    }

    pub(crate) fn need_a_copy(&mut self) {
        self.resign();
        self.forget_leader();
        self.node.mut_store().saved.standing = Standing::Copying;
    }

    pub(crate) fn join_era(&mut self, era: u64, machine: &mut impl Machine) {
        machine.start_over();
        self.restart(
            SavedReplica { era, term: 1, applied: 0, applied_term: 0, ..self.saved().clone() },
            VecDeque::new(),
        );
    }

    pub(crate) fn copy_from(&mut self, id: MemberId) {
        if self.copy.source.as_ref().is_none_or(|source| source.id != id) {
            self.copy.source = Some(Source { id, retry_at: None, tries: 0 });
        }
    }

    /// Whom it takes a copy from: the leader, or a candidate while there is none.
    pub(crate) fn source(&self) -> Option<MemberId> {
        self.copy.source.as_ref().map(|source| source.id)
    }

    /// Gives the time to look again, unless it has nobody to ask.
    pub(crate) fn tend_copy(&mut self, at: &Moment<'_>, seen: u64, machine: &impl Machine) -> Option<i64> {
        let is_due = |source: &Source| source.retry_at.is_none_or(|time| time <= at.now);
        self.copy.source.take_if(|source| {
            let node = source.id.node();
            !at.peers.is_up(node)
                || (source.retry_at.is_some() && at.peers.has_changed(node, seen))
                || (source.tries >= MOST_TRIES && is_due(source))
        });
        let source = self.copy.source.as_mut()?;
        if !is_due(source) {
            return source.retry_at;
        }
        let (id, retry_at) = (source.id, at.now + (FIRST_RETRY << source.tries));
        (source.retry_at, source.tries) = (Some(retry_at), source.tries + 1);
        let applied = (self.applied(), self.saved().applied_term);
        self.post(id, Note::Want { after: machine.last_seq(), applied });
        self.end_search();
        Some(retry_at)
    }

    pub(crate) fn give_piece(
        &mut self,
        to: MemberId,
        after: u64,
        applied: (u64, u64),
        machine: &mut impl Machine,
    ) {
        if !self.is_whole() || !self.suspend(to) {
            return;
        }
        // A new leader may need this very follower to commit, and cannot serve it before it has.
        if applied.1 > 0 {
            self.node.raft.raft_log.maybe_commit(applied.0, applied.1);
        }
        let saved = self.saved();
        let is_a_voter = saved.members.voters.contains(&to);
        if machine.is_cut_short() || saved.applied == 0 || (is_a_voter && saved.applied < applied.0) {
            return;
        }
        let mark = Mark { index: saved.applied, term: saved.applied_term, members: saved.members.clone() };
        match machine.give_copy(after) {
            Ok((records, summary)) => {
                self.lead.installing.retain(|&(id, _)| id != to);
                self.lead.installing.extend(summary.as_ref().map(|_| (to, mark.index)));
                let end = summary.map(|summary| (mark, summary.into()));
                self.post(to, Note::Piece { after, records: records.into(), end });
            }
            Err(error) => log::debug!("JetStream cannot give a copy of '{}' yet: {error}", machine.label()),
        }
    }

    pub(crate) fn take_piece(
        &mut self,
        (from, term): (MemberId, u64),
        after: u64,
        records: &[u8],
        end: Option<(Mark, Bytes)>,
        machine: &mut impl Machine,
    ) {
        // Going back would forget entries that it has confirmed.
        let is_usable = |(mark, _): &(Mark, Bytes)| {
            mark.members.contains(self.id()) && (self.is_outside() || mark.index >= self.applied())
        };
        if self.source() != Some(from) || after != machine.last_seq() || !end.as_ref().is_none_or(is_usable) {
            return;
        }
        let outcome = machine.take_copy(records).and_then(|()| match &end {
            Some((_, summary)) => machine.adopt(summary).map(Some),
            None => Ok(None),
        });
        match (outcome, end) {
            (Ok(Some(true)), Some((mark, _))) => return self.go_on_from(mark, from, term),
            (Ok(Some(false)), _) => {
                log::warn!(
                    "JetStream replica of '{}' differs from its leader, and takes a whole copy",
                    machine.label()
                );
                machine.start_over();
            }
            (Ok(_), _) => {}
            (Err(error), _) => {
                if !std::mem::replace(&mut self.copy.has_complained, true) {
                    log::warn!(
                        "JetStream replica of '{}' cannot take its copy, and will try again: {error}",
                        machine.label()
                    );
                }
                return;
            }
        }
        self.copy.source = Some(Source { id: from, retry_at: None, tries: 0 });
    }

    fn go_on_from(&mut self, mark: Mark, source: MemberId, leaders_term: u64) {
        let (log, raft) = (self.node.store(), &self.node.raft);
        // Entries behind a matching one may have been counted towards a majority. Any others never were.
        let matches = !self.is_outside() && log.term(mark.index) == Ok(mark.term);
        let unapplied = if matches { log.behind(mark.index).cloned().collect() } else { VecDeque::new() };
        let (term, vote) = match self.is_outside() || raft.term < leaders_term {
            true => (leaders_term, 0),
            false => (raft.term, raft.vote),
        };
        let Mark { index: applied, term: applied_term, members } = mark;
        let saved = SavedReplica {
            term,
            vote,
            applied,
            applied_term,
            members,
            standing: Standing::Whole,
            ..log.saved
        };
        self.begin_install(saved, unapplied, Some(source));
    }

    pub(crate) fn begin_install(
        &mut self,
        saved: SavedReplica,
        unapplied: VecDeque<Entry>,
        source: Option<MemberId>,
    ) {
        self.copy.install = Some(Install::Adopted { saved: saved.into(), unapplied, source });
        if self.is_in_memory {
            self.prepare_checkpoint(Ticket::default());
            self.finish_checkpoint();
        }
    }

    /// Whether it cannot go on before a checkpoint that has not begun.
    pub fn needs_a_checkpoint(&self) -> bool {
        matches!(self.copy.install, Some(Install::Adopted { .. }))
    }

    /// Call it before [`Replica::save`], with the last ticket that the checkpoint makes a start pass over.
    /// The items of its old log must all lie there, or a start would take them for the new log's.
    pub fn prepare_checkpoint(&mut self, covered: Ticket) {
        let is_ready = self.last_ticket <= covered && self.needs_a_checkpoint();
        if let Some(Install::Adopted { saved, unapplied, source }) = self.copy.install.take_if(|_| is_ready) {
            self.restart(*saved, unapplied);
            self.copy.install = Some(Install::Saving { source });
        }
    }

    /// Call it when a checkpoint is on disk. True if the replica has waited for that.
    pub fn finish_checkpoint(&mut self) -> bool {
        let is_saving = |install: &mut Install| matches!(install, Install::Saving { .. });
        let Some(Install::Saving { source }) = self.copy.install.take_if(is_saving) else { return false };
        if let Some(source) = source {
            self.post(source, Note::Raft(RaftNote::appended(self.applied())));
            self.search = Search::patient();
        }
        true
    }
}
