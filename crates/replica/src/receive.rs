//! Takes letters in, and keeps from Raft those that it would not survive.

use gannet_store::Entry;

use crate::letter::{Kind, Note, RaftNote};
use crate::saved::{RESHUFFLE, Standing};
use crate::{Letter, Machine, MemberId, Moment, Replica};

impl Replica {
    /// Takes a letter whose sender is known to be who it says.
    pub fn receive(&mut self, letter: Letter, at: &Moment<'_>, machine: &mut impl Machine) {
        // Until its new state is on disk it could keep no promise.
        if self.copy.install.is_some() || !letter.is_sound() || letter.receiver() != self.id().node() {
            return;
        }
        let is_from_a_leader = letter.is_from_a_leader();
        let Letter { era, from, to, term, note } = letter;
        if era > self.saved().era && self.saved().standing != Standing::Outside {
            self.leave(at.random);
        }
        // A leader that steps down tells only its members, and this one may have been removed unawares.
        if matches!(note, Note::Here { .. }) && self.leader() == Some(from.node()) {
            self.forget_leader();
        }
        match note {
            Note::Here { is_outside: true } if era <= self.saved().era => return self.hear_claim(from),
            Note::Here { is_outside: false } if era == self.saved().era => return self.hear_stray(from),
            _ if era < self.saved().era && self.is_elected() => {
                return self.post(from, Note::Dismissed { applied: 0 });
            }
            _ if era < self.saved().era => return,
            Note::Borrow { .. } if era == self.saved().era => {}
            _ if to != self.id() && is_from_a_leader => {
                return self.post(from, Note::Here { is_outside: self.is_outside() });
            }
            _ if to != self.id() || (era > self.saved().era && !is_from_a_leader) => return,
            _ if era > self.saved().era => self.join_era(era, machine),
            _ => self.lead.forget_claim(from.node()),
        }
        match note {
            _ if is_from_a_leader && !self.is_whole() => self.copy_from(from),
            Note::Raft(note) => self.step(from, term, note, at, machine),
            Note::Resigned if self.node.raft.leader_id == from.0 && term >= self.node.raft.term => {
                self.forget_leader()
            }
            Note::Dismissed { applied } if applied >= self.applied() => self.leave(at.random),
            Note::Behind { index, term: of_index } if term >= self.node.raft.term => {
                self.hear_of_gap(from, index, of_index, machine)
            }
            Note::Want { after, applied } => self.give_piece(from, after, applied, machine),
            Note::Piece { after, records, end } => {
                self.take_piece((from, term), after, &records, end, machine)
            }
            Note::Borrow { round, seqs } => self.lend(from, round, &seqs, machine),
            Note::Lent { round, applied, loan } => self.take_loan(from.node(), round, applied, loan, machine),
            Note::Resigned | Note::Dismissed { .. } | Note::Behind { .. } | Note::Here { .. } => {}
        }
    }

    fn step(
        &mut self,
        from: MemberId,
        term: u64,
        note: RaftNote,
        at: &Moment<'_>,
        machine: &mut impl Machine,
    ) {
        let (raft, log) = (&self.node.raft, &self.node.raft.raft_log);
        let is_current = term >= raft.term;
        let is_gibberish = |entry: &Entry| entry.kind != RESHUFFLE && !machine.understands(entry);
        match note.kind {
            _ if self.saved().standing == Standing::Outside => return,
            Kind::PreVote | Kind::Vote if raft.leader_id == from.0 && is_current => self.forget_leader(),
            // It cannot lead, and with a longer log than the candidate's it may keep that from leading too.
            Kind::PreVote if !self.is_whole() && self.source().is_none() => self.copy_from(from),
            Kind::PreVote => self.hear_stray(from),
            Kind::Vote => {}
            _ if !self.is_whole() => return,
            Kind::Heartbeat if is_current && note.commit > log.last_index() => {
                log::error!(
                    "JetStream replica of '{}' has lost entries that it had confirmed, as with a store from a \
                     backup. It joins its group anew, and takes a copy from the leader",
                    machine.label()
                );
                return self.leave(at.random);
            }
            Kind::Append if note.entries.iter().any(is_gibberish) => {
                return log::debug!(
                    "JetStream replica of '{}' refuses an entry that it cannot read",
                    machine.label()
                );
            }
            Kind::Append if !machine.make_room(&note.entries) => return,
            Kind::Append | Kind::Heartbeat if is_current => self.spread = note.spread,
            Kind::Appended if term == raft.term && note.index > log.last_index() => return,
            // A candidate asks only once its log is on disk, and Raft asserts that of a new leader.
            Kind::VoteAnswer | Kind::PreVoteAnswer if log.persisted < log.last_index() => return,
            Kind::VoteAnswer if !self.syncing.is_empty() && term == raft.term => return,
            Kind::TakeOver if self.is_sole_voter() => return,
            _ => {}
        }
        let is_of_this_term = term == self.node.raft.term;
        if note.kind == Kind::Appended && is_of_this_term {
            self.lead.end_silence(from);
            if note.refusal.is_none() {
                self.end_probe(from, note.index);
            }
        }
        let withholds =
            note.kind == Kind::HeartbeatAnswer && is_of_this_term && self.withholds_probe(from, at.now);
        let queued = self.node.raft.msgs.len();
        // Raft refuses only answers from a member that it does not know.
        _ = self.node.step(note.into_message(from, self.id(), term));
        if withholds {
            self.node.raft.msgs.truncate(queued);
        }
    }
}
