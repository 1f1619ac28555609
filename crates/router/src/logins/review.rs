//! Judging live connections again. Each does that in its own task, which alone changes its state.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc;

use super::{Judgement, Login, judge_again};
use crate::account::Account;
use crate::client::Client;
use crate::fault::{Fault, Scope};
use crate::shared::Shared;

/// A connection that is busy for longer has its review all the same, but nobody waits for it.
const LONGEST_REVIEW: Duration = Duration::from_secs(5);

/// Reviews that are under way. They go on if this is dropped.
pub struct Reviews(mpsc::Receiver<()>);

impl Reviews {
    /// Ends when the new rules hold on every connection.
    pub async fn done(mut self) {
        _ = tokio::time::timeout(LONGEST_REVIEW, self.0.recv()).await;
    }
}

/// What a connection finds when it is asked for a review.
#[derive(Default)]
pub(crate) struct Summons {
    /// Someone waits for each of these to be dropped.
    tickets: Vec<mpsc::Sender<()>>,
    /// It is past a limit on connections that has been lowered.
    excess: Option<Fault>,
}

/// Asks the connections of one account, or all. Where there are too many, the newest go.
pub(super) fn summon(shared: &Shared, only: Option<&str>) -> Reviews {
    let (ticket, reviews) = mpsc::channel(1);
    shared.logins.leaves.lock().summon(only, &ticket);
    let (mut clients, most) = (shared.clients.snapshot(), shared.current().max_connections);
    clients.sort_unstable_by_key(|client| client.peer.id);
    let (mut kept, mut kept_by_account) = (0, HashMap::<String, usize>::new());
    for client in clients {
        let identity = client.login.lock().as_ref().map(|login| login.identity.clone());
        let name = identity.as_ref().map(|identity| identity.account.as_str());
        if only.zip(name).is_some_and(|(only, name)| only != name) {
            continue;
        }
        let mut excess = (only.is_none() && kept >= most).then_some(Fault::MaxConnections(most));
        let account = name.and_then(|name| shared.accounts.get(name));
        if let Some(account) = account.filter(|_| excess.is_none())
            && let Some(limit) = account.limits().max_connections
        {
            let count = kept_by_account
                .entry(account.name().into())
                .or_insert_with(|| shared.census.connections_elsewhere(account.name()));
            *count += 1;
            excess =
                (*count > limit).then(|| Fault::MaxAccountConnections { limit, scope: Scope::of(&account) });
        }
        kept += usize::from(excess.is_none());
        {
            let mut summons = client.summons.lock();
            let summons = summons.get_or_insert_default();
            summons.tickets.retain(|earlier| !earlier.is_closed());
            summons.tickets.extend(name.map(|_| ticket.clone()));
            summons.excess = excess.or(summons.excess.take());
        }
        client.outbox.review();
    }
    Reviews(reviews)
}

/// What came of a review, which is `None` for a connection that has not logged in. Whoever asked for it waits
/// until the summons is dropped.
pub(crate) type Review = (Result<Option<Login>, Fault>, Box<Summons>);

/// One connection's part in its reviews.
#[derive(Default)]
pub(crate) struct Reviewer {
    pub is_due: bool,
    under_way: Option<(Judgement, Box<Summons>)>,
}

impl Reviewer {
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_due && self.under_way.is_none()
    }

    /// For a login that is being replaced.
    pub fn abandon(&mut self) {
        self.under_way = None;
    }

    /// Gives a review that has ended. One that is under way wakes the task.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Arc<Shared>,
        client: &Client,
        standing: Option<(&Login, &Arc<Account>)>,
    ) -> Option<Review> {
        if std::mem::take(&mut self.is_due) {
            let mut summons = client.summons.lock().take().unwrap_or_default();
            summons
                .tickets
                .extend(self.under_way.take().into_iter().flat_map(|(_, earlier)| earlier.tickets));
            let (None, Some((login, _))) = (&summons.excess, standing) else {
                return Some((summons.excess.take().map_or(Ok(None), Err), summons));
            };
            self.under_way = Some((Box::pin(judge_again(shared.clone(), login.clone())), summons));
        }
        let Poll::Ready(outcome) = self.under_way.as_mut()?.0.as_mut().poll(cx) else { return None };
        let ((_, summons), (_, account)) = self.under_way.take().zip(standing)?;
        let outcome = match outcome {
            Ok(login) if login.identity.account == account.name() && account.is_present() => Ok(Some(login)),
            Ok(_) => Err(Fault::LeftAccount(account.name().into())),
            Err(Fault::Denied(denial)) => Err(Fault::Withdrawn(denial)),
            Err(fault) => Err(fault),
        };
        Some((outcome, summons))
    }
}
