//! The router as the rest of the server sees it: what it tells, and the ways to stop.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gannet_config::Options;
use gannet_tls::Keyring;
use nkeys::{KeyPair, XKey};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::accounts::Accounts;
use crate::client::Kind;
use crate::connection::FAREWELL;
use crate::logins::Logins;
use crate::membership::Membership;
use crate::shared::Shared;
use crate::{Description, Inbox, InboxHandle, Publisher, Relay};

/// Lame duck mode closes clients at least this often.
const LONGEST_CLOSING_GAP: Duration = Duration::from_secs(1);

/// Core messaging for one server.
pub struct Router {
    pub(crate) shared: Arc<Shared>,
    /// Set when no more clients are wanted. Each accept loop holds a receiver until it has ended.
    pub(crate) is_closing: watch::Sender<bool>,
}

/// The router's counters at one moment, named as in `/varz`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Open connections.
    pub connections: u64,
    /// Connections since the start, refused ones included.
    pub total_connections: u64,
    /// Subscriptions, those inside the server included.
    pub subscriptions: u64,
    /// Messages from clients.
    pub in_msgs: u64,
    /// Their headers and payloads.
    pub in_bytes: u64,
    /// Messages to clients.
    pub out_msgs: u64,
    /// Their headers and payloads.
    pub out_bytes: u64,
    /// Messages from routes.
    pub in_route_msgs: u64,
    /// Their headers and payloads.
    pub in_route_bytes: u64,
    /// Messages to routes.
    pub out_route_msgs: u64,
    /// Their headers and payloads.
    pub out_route_bytes: u64,
    pub in_leaf_msgs: u64,
    pub in_leaf_bytes: u64,
    pub out_leaf_msgs: u64,
    pub out_leaf_bytes: u64,
    pub in_gateway_msgs: u64,
    pub in_gateway_bytes: u64,
    pub out_gateway_msgs: u64,
    pub out_gateway_bytes: u64,
    /// Clients closed at `max_pending` or `write_deadline`.
    pub slow_consumers: u64,
    /// Clients closed for not answering PINGs.
    pub stale_connections: u64,
    /// Times that a publisher waited for a slow subscriber.
    pub stalled_clients: u64,
}

impl Router {
    /// Creates the accounts and logins. It starts nothing, and needs no runtime.
    pub fn new(options: &Options) -> Arc<Self> {
        let server_key = KeyPair::new_server();
        let shared = Shared {
            options: options.clone(),
            server_id: server_key.public_key(),
            server_key,
            server_xkey: XKey::new(),
            current: Arc::new(options.clone()).into(),
            keyring: Keyring::default(),
            accounts: Accounts::new(options),
            logins: Logins::new(options),
            clients: Default::default(),
            routes: Default::default(),
            gateways: Default::default(),
            census: Default::default(),
            counters: Default::default(),
            faults: Default::default(),
            is_lame_duck: false.into(),
            membership: Default::default(),
        };
        Arc::new(Self { shared: Arc::new(shared), is_closing: watch::Sender::new(false) })
    }

    /// An id that is new for each start.
    pub fn server_id(&self) -> &str {
        &self.shared.server_id
    }

    /// The key that the id is the public half of. It signs the server's requests to an auth callout.
    pub fn server_key(&self) -> &KeyPair {
        &self.shared.server_key
    }

    /// The key that seals those requests, also new for each start.
    pub fn server_xkey(&self) -> &XKey {
        &self.shared.server_xkey
    }

    /// The configured name, or else the id.
    pub fn server_name(&self) -> &str {
        self.shared.server_name()
    }

    /// The options as last reloaded.
    pub fn options(&self) -> Arc<Options> {
        self.shared.current()
    }

    /// Puts reloaded options in force for the connections that come from now on.
    pub fn set_options(&self, options: Arc<Options>) {
        *self.shared.current.write() = options;
    }

    /// The certificates in force on every listener and link.
    pub fn keyring(&self) -> &Keyring {
        &self.shared.keyring
    }

    /// Makes an inbox usable in subscriptions. Earlier inboxes are handed their batches first.
    pub fn register_inbox(&self, inbox: Arc<dyn Inbox>) -> InboxHandle {
        InboxHandle::new(inbox)
    }

    /// A publisher for one thread.
    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.shared.clone())
    }

    /// A publisher for a network thread, between two waits of a task.
    pub fn relay(&self) -> Relay {
        Relay::new(&self.shared)
    }

    /// The server as its reports name it.
    pub fn describe(&self) -> Description<'_> {
        Description::new(&self.shared)
    }

    /// What clients are told about the cluster.
    pub fn membership(&self) -> Arc<Membership> {
        self.shared.membership()
    }

    /// Changes that, and sends the clients a fresh `INFO`.
    pub fn set_membership(&self, membership: Membership) {
        let new = Arc::new(membership);
        let old = std::mem::replace(&mut *self.shared.membership.lock(), new.clone());
        if old != new {
            self.shared.clients.snapshot().iter().for_each(|client| client.outbox.announce_news());
        }
    }

    /// The counters now.
    pub fn stats(&self) -> Stats {
        let Shared { counters, clients, accounts, .. } = &*self.shared;
        Stats {
            connections: clients.len() as u64,
            total_connections: counters.connections.get().saturating_sub(self.shared.census.leaf_ids.get()),
            subscriptions: accounts.all().iter().map(|account| account.subscription_count() as u64).sum(),
            in_msgs: counters.received.messages.get(),
            in_bytes: counters.received.bytes.get(),
            out_msgs: counters.sent.messages.get(),
            out_bytes: counters.sent.bytes.get(),
            in_route_msgs: counters.on_routes.received.messages.get(),
            in_route_bytes: counters.on_routes.received.bytes.get(),
            out_route_msgs: counters.on_routes.sent.messages.get(),
            out_route_bytes: counters.on_routes.sent.bytes.get(),
            in_leaf_msgs: counters.on_leaves.received.messages.get(),
            in_leaf_bytes: counters.on_leaves.received.bytes.get(),
            out_leaf_msgs: counters.on_leaves.sent.messages.get(),
            out_leaf_bytes: counters.on_leaves.sent.bytes.get(),
            in_gateway_msgs: counters.on_gateways.received.messages.get(),
            in_gateway_bytes: counters.on_gateways.received.bytes.get(),
            out_gateway_msgs: counters.on_gateways.sent.messages.get(),
            out_gateway_bytes: counters.on_gateways.sent.bytes.get(),
            slow_consumers: counters.slow_consumers.get(),
            stale_connections: counters.stale_connections.get(),
            stalled_clients: counters.stalls.get(),
        }
    }

    /// Stops accepting and has the visitors end, which may take them a moment of the streams' time.
    pub async fn dismiss_visitors(&self) {
        self.stop_accepting().await;
        let clients = self.shared.clients.snapshot();
        clients
            .iter()
            .filter(|client| client.kind == Kind::Visitor)
            .for_each(|client| client.outbox.shut_down());
    }

    /// Stops accepting, tells clients to move, and after the grace period closes them, spread over
    /// `lame_duck_duration`. Ends when none is left.
    pub async fn lame_duck(&self) {
        let (options, Shared { clients, is_lame_duck, .. }) = (self.options(), &*self.shared);
        self.stop_accepting().await;
        is_lame_duck.store(true, Ordering::SeqCst);
        clients.snapshot().iter().for_each(|client| client.outbox.announce_news());
        if self.wait_for_clients_to_go(options.lame_duck_grace_period).await {
            return;
        }
        log::info!("Closing existing clients");
        let mut remaining = clients.snapshot();
        fastrand::shuffle(&mut remaining);
        let span = options.lame_duck_duration.saturating_sub(options.lame_duck_grace_period);
        let gap = (span / remaining.len().max(1) as u32).min(LONGEST_CLOSING_GAP);
        let mut next = Instant::now();
        for client in remaining {
            sleep_until(next).await;
            if clients.len() == 0 {
                break;
            }
            client.outbox.shut_down();
            next += gap;
        }
        self.shutdown().await;
    }

    /// Stops accepting and closes every client, after a brief attempt to write what is pending for it.
    pub async fn shutdown(&self) {
        self.stop_accepting().await;
        self.shared.clients.snapshot().iter().for_each(|client| client.outbox.shut_down());
        self.wait_for_clients_to_go(2 * FAREWELL).await;
    }

    async fn stop_accepting(&self) {
        self.is_closing.send_replace(true);
        self.is_closing.closed().await;
    }

    /// Says whether they went in time.
    async fn wait_for_clients_to_go(&self, patience: Duration) -> bool {
        let all_gone = async {
            while self.shared.clients.len() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(patience, all_gone).await.is_ok()
    }
}
