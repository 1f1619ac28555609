//! Fetches damaged messages from other replicas. Damage breaks no promise made to Raft, so the replica
//! keeps its vote, and may even lead.
//!
//! In each round it asks one server after the other for the same messages. The members that it knows of
//! would not do: damage may keep it from applying the entries that change them.

use gannet_store::Loan;

use crate::around::MILLISECOND;
use crate::letter::{MOST_BORROWED, Note};
use crate::{Machine, MemberId, Moment, Node, Replica};

const ANSWER_TIME: i64 = 1000 * MILLISECOND;
/// After a pass over all the damage that has mended nothing.
const PAUSE: i64 = 250 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Mending {
    round: u64,
    /// The round is about the damage at or behind this sequence, through `last`.
    from: u64,
    last: u64,
    unasked: Vec<Node>,
    asked: Option<Node>,
    due: i64,
    /// Those that every server which has answered lacks too, and those servers.
    hopeless: Vec<u64>,
    witnesses: Vec<Node>,
    mended: u64,
}

impl Replica {
    pub(crate) fn tend_mending(&mut self, at: &Moment<'_>, machine: &mut impl Machine) -> Option<i64> {
        let Some(&first) = machine.damaged(0, 1).first() else {
            if let Some(mending) = self.mending.take().filter(|mending| mending.mended > 0) {
                log::info!(
                    "JetStream has repaired {} damaged messages of '{}' from its peers",
                    mending.mended,
                    machine.label()
                );
            }
            return None;
        };
        let mut mending = self.mending.take().unwrap_or_else(|| {
            log::warn!(
                "JetStream stream '{}' has damage on disk, from message {first} on, and is being repaired from \
                 its peers. Check the disk",
                machine.label()
            );
            Box::default()
        });
        if mending.due <= at.now {
            self.ask_next(&mut mending, at, machine);
        }
        Some(self.mending.insert(mending).due)
    }

    fn ask_next(&mut self, mending: &mut Mending, at: &Moment<'_>, machine: &mut impl Machine) {
        if mending.unasked.is_empty() {
            self.give_up_if_hopeless(mending, at, machine);
            let from = if mending.last == 0 { 0 } else { mending.last + 1 };
            let mut hopeless = machine.damaged(from, MOST_BORROWED);
            hopeless.sort_unstable();
            let mut unasked = self.acquaintances();
            unasked.retain(|&node| at.peers.is_up(node));
            let (round, last) = (mending.round + 1, hopeless.last().map_or(0, |&seq| seq));
            *mending = Mending {
                round,
                from,
                last,
                unasked,
                hopeless,
                mended: mending.mended,
                ..Mending::default()
            };
        }
        let mut seqs = machine.damaged(mending.from, MOST_BORROWED);
        seqs.retain(|&seq| seq <= mending.last);
        seqs.sort_unstable();
        mending.asked = mending.unasked.pop().filter(|_| !seqs.is_empty());
        match mending.asked {
            Some(node) => {
                mending.due = at.now + ANSWER_TIME;
                self.post(node.anyone(), Note::Borrow { round: mending.round, seqs });
            }
            None => {
                (mending.due, mending.unasked, mending.hopeless) = (at.now + PAUSE, Vec::new(), Vec::new())
            }
        }
    }

    /// Only a leader does, so that the others follow it. They find the messages removed, and take a copy.
    fn give_up_if_hopeless(&mut self, mending: &Mending, at: &Moment<'_>, machine: &mut impl Machine) {
        let counts = |id: &MemberId| self.saved().members.voters.contains(id) || at.peers.is_up(id.node());
        if self.is_elected()
            && !mending.hopeless.is_empty()
            && self.others().filter(counts).all(|id| mending.witnesses.contains(&id.node()))
            && let Err(error) = machine.give_up(&mending.hopeless)
        {
            log::debug!("JetStream cannot give up damaged messages of '{}' yet: {error}", machine.label());
        }
    }

    pub(crate) fn lend(&mut self, to: MemberId, round: u64, seqs: &[u64], machine: &mut impl Machine) {
        let mut loan = machine.lend(seqs);
        if !self.is_whole() {
            // What it lacks says nothing about the log, and it may be waiting for these very messages.
            loan.damaged.append(&mut loan.removed);
            loan.damaged.extend(seqs.iter().filter(|&&seq| seq > machine.last_seq()));
        }
        // The entry that it is in the middle of may have removed them.
        let applied = self.applied() + u64::from(machine.is_cut_short());
        self.post(to, Note::Lent { round, applied, loan });
    }

    pub(crate) fn take_loan(
        &mut self,
        from: Node,
        round: u64,
        applied: u64,
        mut loan: Loan,
        machine: &mut impl Machine,
    ) {
        let (is_whole, own_applied) = (self.is_whole(), self.applied());
        let is_awaited = |mending: &&mut Box<Mending>| mending.round == round && mending.asked == Some(from);
        let Some(mending) = self.mending.as_mut().filter(is_awaited) else { return };
        let mended = machine.mend(&loan.records).unwrap_or_else(|error| {
            log::warn!(
                "JetStream cannot store repaired messages of '{}', and will try again: {error}",
                machine.label()
            );
            0
        });
        loan.damaged.sort_unstable();
        mending.hopeless.retain(|seq| loan.damaged.binary_search(seq).is_ok());
        mending.witnesses.push(from);
        (mending.asked, mending.due) = (None, 0);
        if mended > 0 {
            // More may not have fitted the letter, so the next round begins at the start.
            (mending.mended, mending.last) = (mending.mended + mended, 0);
            (mending.unasked, mending.hopeless) = Default::default();
            return;
        }
        // Its own log will remove them too, unless it has passed that point or cannot get there.
        let is_still_wanted = |&seq: &u64| machine.damaged(seq, 1) == [seq];
        if is_whole
            && (applied <= own_applied || machine.is_cut_short())
            && loan.removed.iter().any(is_still_wanted)
        {
            log::warn!(
                "JetStream replica of '{}' needs damaged messages that its peers have removed since, and takes \
                 a copy from the leader",
                machine.label()
            );
            self.need_a_copy();
        }
    }
}
