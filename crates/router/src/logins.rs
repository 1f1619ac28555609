//! Judging who may connect.

mod leaf;
mod permit;
mod review;
#[cfg(test)]
mod tests;
mod turns;

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gannet_auth::{
    Applicant, Arrival, Authenticator, Authority, Denial, Identity, Introduction, Nonce, Petition, Verdict,
};
use gannet_config::{ConnectionType, Options};
use gannet_tls::Role;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, timeout};

use crate::Router;
use crate::account::Account;
use crate::client::Client;
use crate::fault::{Fault, Scope};
use crate::shared::Shared;
pub use leaf::{LeafDenial, LeafPass};
pub(crate) use permit::{Leave, Permit};
pub use review::Reviews;
pub(crate) use review::{Reviewer, Summons};
use turns::Turns;

/// How long a login waits for its turn at bcrypt, and for an authority beyond the authorization timeout.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Later deadlines count as this, which keeps the arithmetic in range.
pub(crate) const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A verdict to come.
pub(crate) type Judgement = Pin<Box<dyn Future<Output = Result<Login, Fault>> + Send>>;

/// A connection that has been admitted.
#[derive(Clone)]
pub(crate) struct Login {
    pub applicant: Arc<Applicant>,
    pub identity: Arc<Identity>,
}

impl Login {
    /// Takes a place in its account. The caller must have it [`Account::leave`].
    pub fn join(&self, shared: &Shared) -> Result<Arc<Account>, Fault> {
        let name = &self.identity.account;
        let account =
            shared.accounts.get(name).ok_or_else(|| Fault::Denied(Denial::UnknownAccount(name.clone())))?;
        let in_cluster = account.connection_count() + shared.census.connections_elsewhere(name);
        let reached = account.limits().max_connections.filter(|limit| in_cluster >= *limit);
        let joined = reached.map_or_else(|| account.join(), Err);
        joined.map_err(|limit| Fault::MaxAccountConnections { limit, scope: Scope::of(&account) })?;
        Ok(account)
    }

    /// The lowest that applies, and where that is set.
    pub fn max_payload(&self, account: &Account, options: &Options) -> (usize, Scope) {
        lowest(Some(options.max_payload), account, account.limits().max_payload, self.identity.max_payload)
    }

    pub fn max_subscriptions(&self, account: &Account, options: &Options) -> (usize, Scope) {
        let (shared, own) = (account.limits().max_subscriptions, self.identity.max_subscriptions);
        lowest(options.max_subscriptions, account, shared, own)
    }

    /// Tells other threads who the client is now.
    pub fn show_in(&self, shared: &Shared, client: &Arc<Client>) {
        shared.note_login(client, &self.identity);
        client.profile.lock().user = self.identity.principal.name().into();
        *client.login.lock() = Some(self.clone());
    }

    /// When it ends by itself, and with which fault.
    pub fn expiry(&self) -> Option<(Instant, Expiring)> {
        let ends = [
            (self.identity.expires_at, Expiring::User),
            (self.identity.account_expires_at, Expiring::Account),
        ];
        let (time, what) = ends.into_iter().filter_map(|(time, what)| Some((time?, what))).min()?;
        Some((Instant::now() + time.duration_since(SystemTime::now()).unwrap_or_default().min(NEVER), what))
    }
}

fn lowest(
    server: Option<usize>,
    account: &Account,
    shared: Option<usize>,
    own: Option<usize>,
) -> (usize, Scope) {
    let [server, shared, own] = [server, shared, own].map(|limit| limit.unwrap_or(usize::MAX));
    match () {
        () if own < shared.min(server) => (own, Scope::User),
        () if shared < server => (shared, Scope::of(account)),
        () => (server, Scope::Server),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Expiring {
    User,
    Account,
}

impl From<Expiring> for Fault {
    fn from(what: Expiring) -> Self {
        Self::Withdrawn(if what == Expiring::User { Denial::UserExpired } else { Denial::AccountExpired })
    }
}

pub(crate) struct Logins {
    configured: RwLock<Arc<Authenticator>>,
    authority: RwLock<Option<Arc<dyn Authority>>>,
    /// Bounds the threads that compare bcrypt hashes at once.
    slow_turns: Arc<Turns>,
    leaves: Mutex<leaf::Seats>,
}

impl Logins {
    pub fn new(options: &Options) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            configured: Arc::new(Authenticator::new(options)).into(),
            authority: RwLock::default(),
            slow_turns: Turns::new(threads),
            leaves: Mutex::default(),
        }
    }

    fn configured(&self) -> Arc<Authenticator> {
        self.configured.read().clone()
    }

    /// A fresh one for a new connection, if anyone may have to sign it.
    pub fn nonce(&self) -> Option<Nonce> {
        self.configured().needs_nonce().then(Nonce::fresh)
    }

    /// The `auth_required` of `INFO`.
    pub fn asks_for_credentials(&self, way: ConnectionType) -> bool {
        self.configured().asks_for_credentials(way)
    }

    /// Whether a client may skip `CONNECT`.
    pub fn takes_guests(&self, way: ConnectionType) -> bool {
        self.configured().takes_guests(way)
    }

    /// How long a client has to send its credentials, if there is a limit.
    pub fn timeout(&self, way: ConnectionType, options: &Options) -> Option<Duration> {
        self.configured().timeout(way, options.authorization.timeout)
    }

    async fn await_verdict(&self, verdict: Verdict) -> Result<Result<Identity, Denial>, Fault> {
        let check = match verdict {
            Verdict::Known(outcome) => return Ok(outcome),
            Verdict::Slow(check) => check,
        };
        let backed_up = || Fault::LoginsBackedUp(LONGEST_WAIT);
        let turn = timeout(LONGEST_WAIT, self.slow_turns.take()).await.map_err(|_| backed_up())?;
        let comparison = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            check.run()
        });
        comparison.await.map_err(|_| backed_up())
    }
}

/// What the configuration makes of a connection.
struct Finding {
    outcome: Result<Identity, Denial>,
    is_from_trusted_proxy: bool,
    /// It has the last word.
    authority: Option<Arc<dyn Authority>>,
}

/// For a review, `previous` is what came of the login last.
async fn ask_configuration(
    shared: &Shared,
    applicant: &Applicant,
    previous: Option<&Identity>,
) -> Result<Finding, Fault> {
    let (configured, authority) = (shared.logins.configured(), shared.logins.authority.read().clone());
    let has_last_word = configured.has_last_word(applicant.arrival.connection_type);
    let authority = authority.filter(|_| !has_last_word);
    // The two are not replaced in one step, and what is between must let nobody past the authority.
    if configured.needs_authority() && authority.is_none() && !has_last_word {
        return Err(Fault::Denied(Denial::NoAuthority));
    }
    check_pin(shared, &applicant.arrival).map_err(Fault::Denied)?;
    let is_from_trusted_proxy = configured.check_proxy(applicant).map_err(Fault::Denied)?;
    let outcome = match previous {
        Some(vouched_for) if vouched_for.grant.is_some() && authority.is_some() => Ok(vouched_for.clone()),
        _ => {
            shared.logins.await_verdict(configured.check(applicant, is_from_trusted_proxy, previous)).await?
        }
    };
    Ok(Finding { outcome, is_from_trusted_proxy, authority })
}

/// A reload may have changed the pins since the handshake, also before the first login.
fn check_pin(shared: &Shared, arrival: &Arrival) -> Result<(), Denial> {
    let Some(peer) = &arrival.tls else { return Ok(()) };
    let role = match arrival.connection_type {
        ConnectionType::Mqtt => Role::Mqtt,
        ConnectionType::Websocket | ConnectionType::MqttWs | ConnectionType::LeafnodeWs => Role::Websocket,
        ConnectionType::Leafnode => Role::Leaf,
        _ => Role::Client,
    };
    if shared.keyring.get(role).is_none_or(|tls| tls.admits(peer)) { Ok(()) } else { Err(Denial::Unpinned) }
}

/// Judges a new login. Nothing waits in it unless bcrypt or an authority is involved.
pub(crate) fn judge(
    shared: &Arc<Shared>,
    client: &Arc<Client>,
    applicant: Arc<Applicant>,
    introduction: Introduction,
) -> Judgement {
    let (shared, client) = (shared.clone(), client.clone());
    // It may end up in any account, so each account's review has to reach it.
    client.login.lock().take();
    client.ledger.note_applicant(&applicant, &introduction);
    Box::pin(async move {
        let login = first_verdict(&shared, applicant, introduction).await?;
        // The rules have changed meanwhile, and the input that waits must not get by on the old ones.
        let is_stale = client.summons.lock().is_some();
        if is_stale { judge_again(shared, login).await } else { Ok(login) }
    })
}

async fn first_verdict(
    shared: &Shared,
    applicant: Arc<Applicant>,
    introduction: Introduction,
) -> Result<Login, Fault> {
    let Finding { mut outcome, is_from_trusted_proxy, authority } =
        ask_configuration(shared, &applicant, None).await?;
    if let Some(authority) = authority {
        let patience = LONGEST_WAIT + shared.current().authorization.timeout.min(NEVER);
        let petition = Petition {
            applicant: applicant.clone(),
            introduction,
            is_from_trusted_proxy,
            configured: outcome,
        };
        outcome = timeout(patience, authority.judge(petition)).await.or(Err(Fault::NoVerdict(patience)))?;
    }
    Ok(Login { applicant, identity: Arc::new(outcome.map_err(Fault::Denied)?) })
}

async fn judge_again(shared: Arc<Shared>, Login { applicant, identity }: Login) -> Result<Login, Fault> {
    let Finding { mut outcome, authority, .. } =
        ask_configuration(&shared, &applicant, Some(&identity)).await?;
    if let Some(authority) = authority {
        outcome = outcome.and_then(|identity| authority.review(&identity, applicant.arrival.connection_type));
    }
    Ok(Login { applicant, identity: Arc::new(outcome.map_err(Fault::Denied)?) })
}

impl Router {
    /// Whether `INFO` tells clients to log in.
    pub fn auth_required(&self) -> bool {
        self.shared.logins.asks_for_credentials(ConnectionType::Standard)
    }

    /// Whether a client that connects this way may get in without any credentials.
    pub fn takes_guests(&self, way: ConnectionType) -> bool {
        self.shared.logins.takes_guests(way)
    }

    /// Gives it the last word on every login from now on, or takes it away. Options that name an operator
    /// or a callout admit nobody without one.
    pub fn set_authority(&self, authority: Option<Arc<dyn Authority>>) {
        *self.shared.logins.authority.write() = authority;
    }

    /// Replaces the configured logins, and has every connection judged again and take up the current options.
    pub fn reload_logins(&self, options: &Options) -> Reviews {
        *self.shared.logins.configured.write() = Arc::new(Authenticator::new(options));
        review::summon(&self.shared, None)
    }

    /// Has the connections of an account judged again, and held to its limits. If it is gone, they are closed.
    pub fn review_clients(&self, account: &str) -> Reviews {
        review::summon(&self.shared, Some(account))
    }
}
