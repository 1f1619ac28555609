//! Taking the lead of a stream, and ending it.

use gannet_replica::Node;
use gannet_schema::SECOND;
use gannet_stream::{Leader, Proposal, Stream};

use crate::gate::{Gate, Gated, Proof};
use crate::{Group, Host, Turn, no_leader};

/// A leader that has handed over still answers for its entries that are committed within this time.
const FAREWELL: i64 = SECOND;
/// A leader whose followers are up and take nothing, as on full disks, tells its clients after this.
const PATIENCE: i64 = 4 * SECOND;

pub(crate) struct Lead {
    pub leader: Leader,
    pub gate: Gate,
    /// The era and the term.
    pub reign: (u64, u64),
    /// The latest revision of the stream that the leader has been given.
    pub configured: u64,
    proposed_through: u64,
    /// Since when something has waited, and a number that rises when anything goes on.
    waiting: Option<(i64, u64)>,
    /// It takes no more work, and ends by this time.
    ends_at: Option<i64>,
}

impl Group {
    /// The era and the term, if it leads and takes work.
    pub fn reign(&self) -> Option<(u64, u64)> {
        self.lead.as_ref().filter(|lead| lead.ends_at.is_none()).map(|lead| lead.reign)
    }

    /// Whether another server may have led for a while. One that hands over is the leader until that is done.
    pub fn may_have_a_successor(&self) -> bool {
        !self.replica.is_sole_voter() && self.replica.leader() != Some(self.replica.id().node())
    }

    pub fn leader_since(&self) -> Option<i64> {
        self.lead.as_ref().map(|lead| lead.gate.leader_since)
    }

    /// Lets the leader act, if there is one that takes work.
    #[inline]
    pub fn lead<H: Host, T>(
        &mut self,
        out: &mut H,
        act: impl FnOnce(&mut Leader, &mut Stream, &mut Gated<'_, H>) -> T,
    ) -> Option<T> {
        let lead = self.lead.as_mut().filter(|lead| lead.ends_at.is_none())?;
        Some(act(&mut lead.leader, &mut self.stream, &mut Gated::new(out, &mut lead.gate, &self.replica)))
    }

    /// Makes the lead follow the replica, and sends what a majority has confirmed.
    pub(crate) fn mind_lead<H: Host>(&mut self, turn: &Turn<'_>, out: Option<&mut H>) {
        let Some(out) = out else { return };
        if self.is_over(turn.at.now, out) {
            self.end_lead(Some(out));
        }
        // A new leader must know of every entry before its own.
        if self.lead.is_none()
            && self.replica.is_leading()
            && self.replica.applied() == self.replica.last_index()
        {
            self.take_the_lead(out);
        }
        if self.reign().is_some() {
            self.configure(out);
        } else if !self.replica.is_sole_voter() {
            std::mem::take(&mut self.early).into_iter().for_each(|request| self.handle_request(out, request));
        }
    }

    fn is_over<H: Host>(&mut self, now: i64, out: &mut H) -> bool {
        let Some(lead) = &mut self.lead else { return false };
        let (replica, applied) = (&self.replica, self.replica.applied());
        if !replica.is_whole() || replica.reign().0 != lead.reign.0 {
            return true;
        }
        let is_reigning = replica.reign() == lead.reign;
        lead.gate.release(out, |proof| match proof {
            Proof::Entry(index) => index <= applied,
            Proof::Round(round) => is_reigning && replica.is_confirmed(round),
        });
        if is_reigning && replica.leader().is_none() {
            return true;
        }
        if !(is_reigning && replica.is_leading()) && lead.ends_at.is_none() {
            lead.ends_at = Some(now + FAREWELL);
            out.close_stream();
        }
        let is_waiting = applied < lead.proposed_through || (is_reigning && lead.gate.awaits_proof());
        let progress = applied + lead.gate.released;
        lead.waiting = (is_waiting && !replica.is_sole_voter())
            .then(|| lead.waiting.filter(|&(_, then)| then == progress).unwrap_or((now, progress)));
        lead.ends_at.is_some_and(|end| end <= now || !is_waiting)
            || lead.waiting.is_some_and(|(since, _)| since + PATIENCE <= now)
    }

    pub(crate) fn lead_is_due(&self) -> Option<i64> {
        let lead = self.lead.as_ref()?;
        lead.ends_at.into_iter().chain(lead.waiting.map(|(since, _)| since + PATIENCE)).min()
    }

    fn take_the_lead<H: Host>(&mut self, out: &mut H) {
        let (mut gate, settings) = (Gate::new(out.now()), out.settings());
        self.stream.messages_mut().cancel_reservations();
        let leader = Leader::new(&mut self.stream, settings, &mut Gated::new(out, &mut gate, &self.replica));
        let (reign, proposed_through) = (self.replica.reign(), self.replica.applied());
        let lead =
            Lead { leader, gate, reign, configured: 0, proposed_through, waiting: None, ends_at: None };
        self.lead = Some(Box::new(lead));
        self.configure(out);
        for request in std::mem::take(&mut self.early) {
            self.handle_request(out, request);
        }
    }

    /// Has the leader, if there is one, take up the host's settings anew.
    pub fn follow_settings(&mut self, out: &impl Host) {
        self.lead.iter_mut().for_each(|lead| lead.leader.set_settings(out.settings()));
    }

    pub(crate) fn end_lead<H: Host>(&mut self, out: Option<&mut H>) {
        let Some((lead, out)) = self.lead.take().zip(out) else { return };
        lead.gate.refuse_all(out, &self.stream.definition().config.name, &no_leader());
        lead.leader.resign(&mut self.stream, out, &no_leader());
        out.close_stream();
    }

    /// Gives the time at which the leader has more to do.
    pub(crate) fn propose<H: Host>(&mut self, turn: &Turn<'_>, out: &mut H) -> Option<i64> {
        let lead = self.lead.as_mut().filter(|lead| lead.ends_at.is_none())?;
        let mut proposals = Vec::new();
        let gated = &mut Gated::new(out, &mut lead.gate, &self.replica);
        let due = lead.leader.finish_turn(&mut self.stream, gated, |proposal| proposals.push(proposal));
        let has_proposed = !proposals.is_empty();
        for Proposal { control, bulk } in proposals {
            self.replica.propose(control, bulk).expect("the lead has just been minded");
            lead.proposed_through = self.replica.last_index();
        }
        // An entry that was proposed after something was read proves as much as a round does.
        lead.gate.seal(|| match has_proposed {
            true => Proof::Entry(self.replica.last_index()),
            false => Proof::Round(self.replica.confirm_lead()),
        });
        due.map(|due| turn.at.now.saturating_add(due.saturating_sub(out.now())))
    }

    /// Hands the lead to one of the servers that `may_lead`. False if none can take it.
    pub fn step_down<H: Host>(
        &mut self,
        turn: &Turn<'_>,
        out: &mut H,
        may_lead: impl Fn(Node) -> bool,
    ) -> bool {
        self.mind_lead(turn, Some(out));
        self.propose(turn, out);
        let is_handing_over = self.replica.hand_over(&turn.at, may_lead);
        self.mind_lead(turn, Some(out));
        is_handing_over
    }

    /// Hands on a lead that it cannot serve, having no host.
    pub fn pass_the_lead(&mut self, turn: &Turn<'_>, may_lead: impl Fn(Node) -> bool) {
        self.replica.hand_over(&turn.at, may_lead);
    }

    /// Stops serving clients, because the server stops or the account has lost JetStream. It leads again
    /// when it is next given a host.
    pub fn shut_down<H: Host>(&mut self, out: &mut H) {
        if let Some(lead) = &mut self.lead {
            lead.leader.handle_shutdown(out);
        }
        self.end_lead(Some(out));
    }

    /// Tells everyone who waits that the stream has been deleted. False if it did not lead.
    pub fn announce_deletion<H: Host>(&mut self, out: &mut H) -> bool {
        let Some(lead) = self.lead.take() else { return false };
        lead.gate.refuse_all(out, &self.stream.definition().config.name, &no_leader());
        lead.leader.handle_deletion(&mut self.stream, out);
        true
    }
}
