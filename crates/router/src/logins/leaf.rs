//! A leaf link's place in its account: its login if it was accepted, `max_leafnodes`, and its reviews.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gannet_auth::{Applicant, Denial, Identity, Introduction};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::{Login, NEVER, first_verdict, judge_again};
use crate::Router;
use crate::account::Account;
use crate::census::CloseReason;
use crate::fault::{Fault, Scope};
use crate::shared::Shared;

/// Why a leaf link gets no place in an account, or loses it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LeafDenial(Fault);

impl LeafDenial {
    /// The `-ERR` line, if the peer is sent one.
    pub fn wire_line(&self) -> Option<String> {
        self.0.wire_line()
    }

    pub fn reason(&self) -> CloseReason {
        match self.0 {
            Fault::MaxLeafnodes { .. } => CloseReason::MaxAccountConnections,
            _ => CloseReason::of(&self.0),
        }
    }
}

/// The places that are taken.
#[derive(Default)]
pub(super) struct Seats {
    /// By account, then by connection, so that the newest is last.
    taken: HashMap<String, BTreeMap<u64, Arc<Seat>>>,
    /// By account: its links on the cluster's other servers.
    elsewhere: HashMap<String, usize>,
    /// Tells a login whether the rules have changed while it was judged.
    summonses: u64,
}

#[derive(Default)]
struct Seat {
    bell: Notify,
    /// Someone waits for each of these to be dropped.
    tickets: Mutex<Vec<mpsc::Sender<()>>>,
}

impl Seats {
    /// Has the links of one account, or all, reviewed.
    pub fn summon(&mut self, only: Option<&str>, ticket: &mpsc::Sender<()>) {
        self.summonses += 1;
        let accounts: Vec<_> = match only {
            Some(name) => self.taken.get(name).into_iter().collect(),
            None => self.taken.values().collect(),
        };
        for seat in accounts.into_iter().flat_map(BTreeMap::values) {
            let mut tickets = seat.tickets.lock();
            tickets.retain(|earlier| !earlier.is_closed());
            tickets.push(ticket.clone());
            seat.bell.notify_one();
        }
    }

    /// Whether there is room for the link numbered `id` behind all that are older.
    fn check_room(&self, account: &Account, id: u64) -> Result<(), Fault> {
        let Some(limit) = account.limits().max_leafnodes else { return Ok(()) };
        let older = self.taken.get(account.name()).map_or(0, |seats| seats.range(..id).count());
        if older.saturating_add(self.elsewhere.get(account.name()).copied().unwrap_or(0)) < limit {
            return Ok(());
        }
        Err(Fault::MaxLeafnodes { limit, scope: Scope::of(account) })
    }
}

/// A link's place in its account, until this is dropped.
pub struct LeafPass {
    shared: Arc<Shared>,
    id: u64,
    seat: Arc<Seat>,
    account: Arc<Account>,
    /// `None` if this server dialled.
    login: Option<Login>,
}

impl LeafPass {
    /// `judged_at` is the number of summonses before its login began.
    async fn take(
        shared: &Arc<Shared>,
        id: u64,
        name: &str,
        login: Option<Login>,
        judged_at: u64,
    ) -> Result<Self, Fault> {
        let authority = shared.logins.authority.read().clone();
        if let Some(authority) = authority {
            authority.fetch_account(name.into()).await.map_err(Fault::Denied)?;
        }
        let account = shared.accounts.get(name);
        let account = account.ok_or_else(|| Fault::Denied(Denial::UnknownAccount(name.into())))?;
        if account.settings().is_expired {
            return Err(Fault::Denied(Denial::AccountExpired));
        }
        let seat = Arc::<Seat>::default();
        let is_stale = {
            let mut seats = shared.logins.leaves.lock();
            seats.check_room(&account, u64::MAX)?;
            seats.taken.entry(name.into()).or_default().insert(id, seat.clone());
            seats.summonses != judged_at
        };
        let mut pass = Self { shared: shared.clone(), id, seat, account, login };
        if is_stale {
            pass.judge().await?;
        }
        Ok(pass)
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Whom an accepted link has logged in as.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.login.as_ref().map(|login| &login.identity)
    }

    /// The lower of its account's and its user's. The server's is no bound on a leaf, whose JetStream answers
    /// with more.
    pub fn max_payload(&self) -> Option<usize> {
        let own = self.identity().and_then(|own| own.max_payload);
        self.account.limits().max_payload.into_iter().chain(own).min()
    }

    /// The lowest of the server's, its account's and its user's.
    pub fn max_subscriptions(&self) -> Option<usize> {
        let own = self.identity().and_then(|own| own.max_subscriptions);
        let limits = [self.shared.current().max_subscriptions, self.account.limits().max_subscriptions, own];
        limits.into_iter().flatten().min()
    }

    /// Returns when a review is due, since the rules have changed or its login has run out.
    pub async fn summoned(&self) {
        let expiry = self.login.as_ref().and_then(Login::expiry);
        _ = timeout_at(
            expiry.map_or_else(|| Instant::now() + NEVER, |(end, _)| end),
            self.seat.bell.notified(),
        )
        .await;
    }

    /// Judges the link by the rules in force. After it, its rights and limits may differ.
    pub async fn review(&mut self) -> Result<(), LeafDenial> {
        let _awaited = std::mem::take(&mut *self.seat.tickets.lock());
        self.judge().await.map_err(|fault| match fault {
            Fault::Denied(denial) => LeafDenial(Fault::Withdrawn(denial)),
            fault => LeafDenial(fault),
        })
    }

    async fn judge(&mut self) -> Result<(), Fault> {
        if let Some((end, what)) = self.login.as_ref().and_then(Login::expiry)
            && end <= Instant::now()
        {
            return Err(what.into());
        }
        if let Some(login) = &mut self.login {
            *login = judge_again(self.shared.clone(), login.clone()).await?;
        }
        let name = self.account.name();
        if !self.account.is_present() || self.identity().is_some_and(|identity| identity.account != name) {
            return Err(Fault::LeftAccount(name.into()));
        } else if self.account.settings().is_expired {
            return Err(Fault::Denied(Denial::AccountExpired));
        }
        self.shared.logins.leaves.lock().check_room(&self.account, self.id)
    }
}

impl Drop for LeafPass {
    fn drop(&mut self) {
        let (taken, name) = (&mut self.shared.logins.leaves.lock().taken, self.account.name());
        if let Some(seats) = taken.get_mut(name) {
            seats.remove(&self.id);
            if seats.is_empty() {
                taken.remove(name);
            }
        }
    }
}

impl Router {
    /// Numbers a leaf link among the clients.
    pub fn next_connection_id(&self) -> u64 {
        self.shared.census.leaf_ids.increment();
        self.shared.counters.connections.increment()
    }

    /// Judges the login of a leaf that has called, and gives it a place in the account that it names.
    pub async fn admit_leaf(
        &self,
        applicant: Applicant,
        introduction: Introduction,
    ) -> Result<LeafPass, LeafDenial> {
        let (shared, id, judged_at) =
            (&self.shared, applicant.id, self.shared.logins.leaves.lock().summonses);
        let login = first_verdict(shared, Arc::new(applicant), introduction).await.map_err(LeafDenial)?;
        let name = login.identity.account.clone();
        LeafPass::take(shared, id, &name, Some(login), judged_at).await.map_err(LeafDenial)
    }

    /// Gives a link that this server has dialled a place in a local account.
    pub async fn seat_leaf(&self, id: u64, account: &str) -> Result<LeafPass, LeafDenial> {
        let judged_at = self.shared.logins.leaves.lock().summonses;
        LeafPass::take(&self.shared, id, account, None, judged_at).await.map_err(LeafDenial)
    }

    /// Counts an account's leaf links on other servers towards its limit. Where that is passed, the newest go.
    pub fn set_leaves_elsewhere(&self, name: &str, count: usize) {
        let is_limited = self.account(name).is_some_and(|account| account.limits().max_leafnodes.is_some());
        let mut seats = self.shared.logins.leaves.lock();
        let before = if count == 0 {
            seats.elsewhere.remove(name)
        } else {
            seats.elsewhere.insert(name.into(), count)
        };
        if is_limited && count > before.unwrap_or(0) {
            seats.summon(Some(name), &mpsc::channel(1).0);
        }
    }
}
