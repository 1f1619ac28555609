//! Priority groups: which of the waiting pulls may be served.

use std::io;

use gannet_reason::{Code, Refusal};
use gannet_schema::{
    ConsumerConfig, Event, PriorityGroupInfo, PriorityPolicy, PullRequest, Status, Timestamp, UnpinReason,
};
use gannet_store::{Filter, MessageLog};

use super::{Sender, Serving};
use crate::leader::Outlet;
use crate::state::View;
use crate::{generated_name, limit};

/// The one client that gets all messages.
pub(super) struct Pin {
    pub id: String,
    group: String,
    since: i64,
    /// It is unpinned unless it pulls again by then.
    pub expires: i64,
}

/// What a pull asks of its consumer's policy.
pub(super) struct Claim {
    /// Lower is served first.
    pub priority: i64,
    group: String,
    pin_id: String,
    min_pending: Option<u64>,
    min_ack_pending: Option<u64>,
}

pub(super) enum Standing {
    Served,
    Waiting,
    /// It has the id of a pin that has ended.
    Void,
}

impl Claim {
    pub fn standing(
        &self,
        pin: Option<&Pin>,
        view: &mut View,
        log: &mut MessageLog,
        filter: &Filter,
    ) -> io::Result<Standing> {
        let is_served = match (pin, self.min_pending, self.min_ack_pending) {
            _ if !self.pin_id.is_empty() && pin.is_none_or(|pin| pin.id != self.pin_id) => {
                return Ok(Standing::Void);
            }
            (Some(_), ..) => !self.pin_id.is_empty(),
            (None, None, None) => true,
            (None, pending, unacked) => {
                let backlog = view.backlog(log, filter)?;
                pending.is_some_and(|least| backlog >= least)
                    || unacked.is_some_and(|least| view.progress.unacked.len() as u64 >= least)
            }
        };
        Ok(if is_served { Standing::Served } else { Standing::Waiting })
    }
}

impl Sender {
    pub fn priority_groups(&self, config: &ConsumerConfig) -> Vec<PriorityGroupInfo> {
        let (pinned_client_id, since) =
            self.pin.as_ref().map_or_else(Default::default, |pin| (pin.id.clone(), pin.since));
        let info = |group: &String| PriorityGroupInfo {
            group: group.clone(),
            pinned_client_id,
            pinned_ts: Timestamp(since),
        };
        config.priority_groups.first().map(info).into_iter().collect()
    }
}

impl<O: Outlet> Serving<'_, O> {
    /// A pull from the pinned client keeps its pin.
    pub(super) fn claim(&mut self, request: &PullRequest) -> Result<Claim, Status> {
        if let Some(pin) = self.sender.pin.as_mut().filter(|_| !request.id.is_empty()) {
            if pin.id != request.id {
                let refusal = Refusal::new(Code::BadRequest)
                    .cause("another client is pinned now")
                    .fix("pull without an id");
                return Err(Status::new(423, "Nats-Pin-Id mismatch", refusal));
            }
            pin.expires = self.now.saturating_add(self.config.priority_timeout);
        }
        Ok(Claim {
            priority: if self.config.priority_policy == PriorityPolicy::Prioritized {
                request.priority
            } else {
                0
            },
            group: request.group.clone(),
            pin_id: request.id.clone(),
            min_pending: limit(request.min_pending),
            min_ack_pending: limit(request.min_ack_pending),
        })
    }

    pub(super) fn lacks_pin(&self) -> bool {
        self.config.priority_policy == PriorityPolicy::PinnedClient && self.sender.pin.is_none()
    }

    /// Pins the client that is about to get a message, if the policy wants one and has none.
    pub(super) fn pin_chosen(&mut self) {
        let is_wanted = self.lacks_pin();
        let Some(claim) = self.sender.pulls.chosen_claim().filter(|_| is_wanted) else { return };
        claim.pin_id = [8, 8, 6].map(|len| generated_name(self.out.random())[..len].to_owned()).concat();
        let (account, stream, consumer) = (&self.settings.account, &self.stream.name, &self.config.name);
        self.out.announce(Event::Pinned {
            account,
            stream,
            consumer,
            group: &claim.group,
            pinned_id: &claim.pin_id,
        });
        let expires = self.now.saturating_add(self.config.priority_timeout);
        self.sender.pin =
            Some(Pin { id: claim.pin_id.clone(), group: claim.group.clone(), since: self.now, expires });
    }

    pub(super) fn expire_pin(&mut self) {
        if self.config.priority_policy != PriorityPolicy::PinnedClient {
            self.sender.pin = None;
        } else if self.sender.pin.as_ref().is_some_and(|pin| pin.expires <= self.now) {
            self.unpin(UnpinReason::Timeout);
        }
    }

    pub fn unpin(&mut self, reason: UnpinReason) {
        let group = self
            .sender
            .pin
            .take()
            .map(|pin| pin.group)
            .or_else(|| self.config.priority_groups.first().cloned());
        let (account, stream, consumer) = (&self.settings.account, &self.stream.name, &self.config.name);
        self.out.announce(Event::Unpinned {
            account,
            stream,
            consumer,
            group: &group.unwrap_or_default(),
            reason,
        });
    }
}
