//! Publishes what is measured of services: results, and the halves that servers send each other.

use std::sync::Arc;

use gannet_subject::tokens;
use gannet_wire::Message;

use super::crossing::Trail;
use super::{Delivery, Origin, Parcel, Publisher, Staging};
use crate::account::latency::{AddressedHalf, REMOTE_HALVES, RemoteHalf, Report};
use crate::account::service::request_id;
use crate::account::{Account, Caller};
use crate::subscription::Crossing;
use crate::values::text;

impl Publisher {
    pub(crate) fn report_latencies(&mut self, reports: Vec<Report>) {
        for report in reports {
            self.staging.report_latency(Some(report));
            if self.is_full() {
                self.flush();
            }
        }
    }
}

impl Staging {
    /// The client that answers, if it is of the account in which the response is now.
    pub(super) fn responder(&self, parcel: &Parcel<'_>) -> Option<Caller> {
        let client = parcel.origin.client()?;
        Some(Caller::new(&self.shared, parcel.account, self.trail.hops.is_empty().then_some(client), true))
    }

    pub(super) fn report_latency(&mut self, report: Option<Report>) {
        if let Some(Report { account, subject, payload }) = report {
            self.announce(&account, subject.as_bytes(), &payload);
        }
    }

    /// Publishes a message of the server's own, with a trail of its own. Its reports cause no further ones.
    fn announce(&mut self, account: &Arc<Account>, subject: &[u8], payload: &[u8]) {
        if !self.trail.is_announcement {
            let announcement = Trail { is_announcement: true, ..Trail::default() };
            let outer = std::mem::replace(&mut self.trail, announcement);
            let message = Message { subject, payload, ..Message::default() };
            self.publish_within(&mut Parcel::new(account, subject, &message, Origin::Server), None);
            self.trail = outer;
        }
    }

    /// Tells the requester's server how long the responder here took.
    pub(super) fn send_remote_half(&mut self, parcel: &Parcel<'_>) -> Delivery {
        if let Some(taken) = parcel.account.stopwatch.stop(parcel.to)
            && let (Some(system), Some(node)) = (self.shared.accounts.system(), tokens(parcel.to).nth(3))
        {
            let m2 = RemoteHalf::new(self.responder(parcel), taken);
            let half = AddressedHalf { account: parcel.account.name().into(), req_id: text(parcel.to), m2 };
            let payload = serde_json::to_vec(&half).expect("every key is a string");
            self.announce(&system, &[REMOTE_HALVES.as_bytes(), node].concat(), &payload);
        }
        Delivery::Nobody
    }

    pub(super) fn take_remote_half(&mut self, exporter: &Account, parcel: &Parcel<'_>) -> Delivery {
        if parcel.origin.is_a_peers()
            && let Ok(AddressedHalf { account, req_id, m2 }) = serde_json::from_slice(parcel.message.payload)
            && account == exporter.name()
            && let Some(id) = request_id(req_id.as_bytes())
        {
            let doors = exporter.subscriptions.listeners(req_id.as_bytes());
            let requester = doors.iter().find_map(|door| match door.crossing()? {
                Crossing::Responses(import, side) => Some(import.account(side.other())),
                _ => None,
            });
            self.report_latency(requester.and_then(|requester| requester.awaited().complete(id, m2)));
        }
        Delivery::Nobody
    }
}
