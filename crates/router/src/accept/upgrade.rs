//! The handshakes on the WebSocket port.

use gannet_auth::Credentials;
use gannet_config::{ConnectionType, WebSocketOptions};
use gannet_tls::Role;
use gannet_transport::websocket::{Cookies, LARGEST_REQUEST, Protocol, Upgrade};
use tokio::time::{Instant, timeout_at};

use super::{Entrant, Refusal, Stranger};
use crate::socket::Socket;

/// A compressed message may inflate to `max_payload` and this much more: clients put many operations in one.
const INFLATION_MARGIN: usize = 1 << 20;
/// The usual request fits into one read of this size.
const READ_SIZE: usize = 4 << 10;

pub(super) async fn open(mut stranger: Stranger, extras: &[Protocol]) -> Option<Entrant> {
    let shared = stranger.shared.clone();
    let options = shared.options.transport.websocket.as_ref().expect("the port has its block");
    let deadline = Instant::now() + options.handshake_timeout;
    let late = |_| Refusal::UpgradeTimeout(options.handshake_timeout);
    if options.tls.is_some() {
        let tls = shared.keyring.get(Role::Websocket).expect("every tls block is loaded");
        if let Err(refusal) = timeout_at(deadline, stranger.secure(&tls)).await.map_err(late).flatten() {
            return stranger.refuse(&refusal, &refusal.response()).await;
        }
    }
    let mut entrant = stranger.enter();
    let upgrade =
        match timeout_at(deadline, negotiate(&entrant.socket, options, extras)).await.map_err(late).flatten()
        {
            Ok(upgrade) => upgrade,
            Err(refusal) => {
                refusal.report(&shared, entrant.peer);
                entrant.socket.dismiss(refusal.response().as_bytes()).await;
                return None;
            }
        };
    let largest_inflated = match upgrade.protocol {
        // Inflating takes no memory, and a server puts all that it has pending into one message.
        Protocol::Leaf => usize::MAX,
        Protocol::Nats | Protocol::Mqtt => shared.current().max_payload.saturating_add(INFLATION_MARGIN),
    };
    entrant.socket.upgrade(upgrade.terms, largest_inflated);
    entrant.peer.forwarded_for = upgrade.forwarded_for;
    entrant.arrival.cookies = credentials(upgrade.cookies);
    let arrival = &mut entrant.arrival;
    match upgrade.protocol {
        Protocol::Nats => {}
        Protocol::Mqtt => (arrival.connection_type, arrival.nonce) = (ConnectionType::MqttWs, None),
        Protocol::Leaf => arrival.connection_type = ConnectionType::LeafnodeWs,
    }
    Some(entrant)
}

async fn negotiate(
    socket: &Socket,
    options: &WebSocketOptions,
    extras: &[Protocol],
) -> Result<Upgrade, Refusal> {
    let (mut request, mut buffer) = (Vec::new(), vec![0; READ_SIZE]);
    loop {
        let room = READ_SIZE.min(LARGEST_REQUEST - request.len());
        let count = socket.receive(&mut buffer[..room]).await?;
        if count == 0 {
            return Err(Refusal::Left);
        }
        let (more, is_first) = (&buffer[..count], request.is_empty());
        request.extend_from_slice(more);
        // Judging starts from the first byte, which a request that trickles in must not cause for each.
        let is_due = is_first || more.contains(&b'\n') || request.len() == LARGEST_REQUEST;
        if is_due && let Some(upgrade) = Upgrade::judge(&request, options, extras)? {
            socket.send(upgrade.response.as_bytes()).await?;
            return Ok(upgrade);
        }
    }
}

fn credentials(Cookies { jwt, user, password, token }: Cookies) -> Option<Box<Credentials>> {
    let (jwt, user, password, token) = (jwt.into(), user.into(), password.into(), token.into());
    let offered = Credentials { jwt, user, password, token, ..Credentials::default() };
    (!offered.is_empty()).then(|| Box::new(offered))
}
