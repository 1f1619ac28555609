//! The accept loops. A connection waits in its listener's lobby while its handshakes last, and only then
//! becomes a client.

mod lobby;
mod opening;
mod refusal;
mod stranger;
mod upgrade;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use gannet_auth::Arrival;
use gannet_config::ConnectionType;
use gannet_transport::websocket::Protocol;
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::census::CloseReason;
use crate::client::{Client, Kind, Peer};
use crate::connection::{self, Endpoint};
use crate::fault::Fault;
use crate::outbox::Outbox;
use crate::shared::Shared;
use crate::socket::Socket;
use crate::{Router, Visitor};
use lobby::Lobby;
use opening::ClientPort;
use refusal::Refusal;
use stranger::{Entrant, Stranger};

const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// A lobby holds `max_connections`, but at least so many: a client has to pass it to learn that the server is full.
const SMALLEST_LOBBY: usize = 256;

/// What becomes of a connection that has just been accepted.
enum Start<F> {
    Ready(Entrant),
    /// The future gives `None` if it has refused the connection.
    Handshakes(F),
}

impl Router {
    /// Accepts clients, each into a task of its own, until lame duck mode or a shutdown begins.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let endpoint = Arc::new(Endpoint::new(self.shared.clone(), listener.local_addr().ok()));
        let port = Arc::new(ClientPort::new(endpoint.clone()));
        let start = |stranger: Stranger| match port.is_plain() {
            true => Start::Ready(stranger.enter()),
            false => Start::Handshakes(port.clone().open(stranger)),
        };
        self.accept(listener, &endpoint, ConnectionType::Standard, start, |entrant| {
            admit_client(&endpoint, entrant)
        })
        .await;
    }

    /// As [`Router::serve`], for the MQTT port, whose connections `welcome` takes care of.
    pub async fn serve_visitors(&self, listener: TcpListener, name: &str, welcome: impl Fn(Visitor)) {
        let start = |stranger| Start::Handshakes(opening::open_mqtt(stranger));
        self.accept(listener, name, ConnectionType::Mqtt, start, |entrant| {
            admit_visitor(&self.shared, entrant, &welcome)
        })
        .await;
    }

    /// As [`Router::serve`], for the WebSocket port. It refuses MQTT and leaf nodes unless they have a
    /// `welcome`. A leaf has been sent nothing but the answer to its upgrade.
    pub async fn serve_websockets_and_leaves(
        self: Arc<Self>,
        listener: TcpListener,
        welcome_mqtt: Option<impl Fn(Visitor)>,
        welcome_leaf: Option<impl Fn(Socket, Arrival)>,
    ) {
        let endpoint = Arc::new(Endpoint::of_websocket(self.shared.clone()));
        let extras: &[_] = match (&welcome_mqtt, &welcome_leaf) {
            (Some(_), Some(_)) => &[Protocol::Mqtt, Protocol::Leaf],
            (Some(_), None) => &[Protocol::Mqtt],
            (None, Some(_)) => &[Protocol::Leaf],
            (None, None) => &[],
        };
        let start = |stranger| Start::Handshakes(upgrade::open(stranger, extras));
        let admit = |entrant: Entrant| match (entrant.arrival.connection_type, &welcome_mqtt, &welcome_leaf) {
            (ConnectionType::MqttWs, Some(welcome), _) => admit_visitor(&self.shared, entrant, welcome),
            (ConnectionType::LeafnodeWs, _, Some(welcome)) => welcome(entrant.socket, entrant.arrival),
            _ => admit_client(&endpoint, entrant),
        };
        self.accept(listener, &endpoint, ConnectionType::Websocket, start, admit).await;
    }

    /// Connections that are still in the lobby end with this.
    async fn accept<F: Future<Output = Option<Entrant>> + Send + 'static>(
        &self,
        listener: TcpListener,
        name: impl Display + Copy,
        way: ConnectionType,
        start: impl Fn(Stranger) -> Start<F>,
        admit: impl Fn(Entrant),
    ) {
        let (shared, mut is_closing, mut lobby) =
            (&self.shared, self.is_closing.subscribe(), Lobby::default());
        loop {
            let accepted = tokio::select! {
                biased;
                _ = is_closing.wait_for(|is_closing| *is_closing) => break,
                Some(entrant) = lobby.next() => {
                    admit(entrant);
                    continue;
                }
                accepted = listener.accept() => accepted,
            };
            let (stream, peer) = match accepted {
                Ok((stream, address)) => (stream, Peer::new(shared, address)),
                Err(error) => {
                    shared.faults.report(name, &Fault::Accept(error));
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            match start(Stranger::new(shared.clone(), stream, peer, way)) {
                Start::Ready(entrant) => admit(entrant),
                Start::Handshakes(handshakes) => {
                    lobby.enter(peer, handshakes);
                    let room = shared.current().max_connections.max(SMALLEST_LOBBY);
                    if let Some(oldest) = lobby.make_room(room) {
                        Refusal::LobbyFull(room).report(shared, oldest);
                    }
                }
            }
        }
        // Before the lobby, so that nobody who is closed there comes back to a port that only seems open.
        drop(listener);
    }
}

fn admit_client(endpoint: &Arc<Endpoint>, entrant: Entrant) {
    let Entrant { peer, socket, arrival, is_greeted } = entrant;
    let (shared, socket) = (&endpoint.shared, Arc::new(socket));
    let mut greeting = Vec::new();
    if !is_greeted {
        greeting = endpoint.greeting(peer, &arrival, &shared.membership()).to_line();
    }
    match register(shared, peer, Kind::Nats, &socket) {
        Ok(client) => {
            if !is_greeted && arrival.tls.is_some() && arrival.connection_type == ConnectionType::Standard {
                client.ledger.note_tls_first();
            }
            client.outbox.send(&greeting);
            connection::spawn(endpoint, socket, client, arrival);
        }
        Err(fault) => {
            greeting.extend(fault.wire_line().unwrap_or_default().bytes());
            turn_away(socket, greeting);
        }
    }
}

fn admit_visitor(shared: &Arc<Shared>, entrant: Entrant, welcome: &impl Fn(Visitor)) {
    let socket = Arc::new(entrant.socket);
    match register(shared, entrant.peer, Kind::Visitor, &socket) {
        Ok(client) => welcome(Visitor::new(shared, client, socket, entrant.arrival)),
        Err(_) => turn_away(socket, Vec::new()),
    }
}

/// Takes one of the places that `max_connections` allows.
fn register(shared: &Shared, peer: Peer, kind: Kind, socket: &Arc<Socket>) -> Result<Arc<Client>, Fault> {
    let options = shared.current();
    let outbox = Outbox::new(socket.clone(), options.max_pending);
    let client = shared.clients.admit(peer, kind, outbox, options.max_connections);
    client.ok_or(Fault::MaxConnections(options.max_connections)).inspect_err(|fault| {
        shared.faults.report(peer, fault);
        shared.note_turned_away(peer, CloseReason::MaxConnections);
    })
}

fn turn_away(socket: Arc<Socket>, last_words: Vec<u8>) {
    socket.explain_closing(CloseReason::MaxConnections);
    tokio::spawn(async move { socket.dismiss(&last_words).await });
}
