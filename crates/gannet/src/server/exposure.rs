//! The warning for ports that let in anyone who can reach them.

use std::net::SocketAddr;

use gannet_config::{ConnectionType, TlsOptions, User, Verify};
use gannet_router::Router;

use super::Ports;

/// One line for all such ports. A certificate that is demanded counts as a login.
pub(super) fn warn_of_open_ports(router: &Router, ports: &Ports<SocketAddr>) {
    let options = router.options();
    let is_unchecked = |tls: Option<&TlsOptions>| tls.is_none_or(|tls| tls.verify != Verify::Required);
    let is_open = |way, tls| router.takes_guests(way) && is_unchecked(tls);
    let client_tls = options.tls.client.as_ref().filter(|_| !options.transport.allow_non_tls);
    let websocket_tls = options.transport.websocket.as_ref().and_then(|block| block.tls.as_ref());
    let mqtt_tls = options.mqtt.as_ref().and_then(|block| block.tls.as_ref());
    let leaf_tls = options.leafnodes.listener.as_ref().and_then(|block| block.tls.as_ref());
    let takes_any = |login: &User, tls: &Option<_>| login.name.is_empty() && is_unchecked(tls.as_ref());
    let listeners = [
        ("clients", Some(ports.client), is_open(ConnectionType::Standard, client_tls)),
        ("WebSocket", ports.websocket, is_open(ConnectionType::Websocket, websocket_tls)),
        ("MQTT", ports.mqtt, is_open(ConnectionType::Mqtt, mqtt_tls)),
        ("routes", ports.routes, options.cluster.iter().any(|it| takes_any(&it.login, &it.tls))),
        ("gateways", ports.gateways, options.gateway.iter().any(|it| takes_any(&it.login, &it.tls))),
        ("leaf nodes", ports.leaves, is_open(ConnectionType::Leafnode, leaf_tls)),
        (
            "leaf nodes over WebSocket",
            ports.leaves.and(ports.websocket),
            is_open(ConnectionType::LeafnodeWs, websocket_tls),
        ),
    ];
    let open: Vec<_> = listeners
        .into_iter()
        .filter_map(|(name, addr, is_open)| {
            let addr = addr.filter(|addr| is_open && !addr.ip().to_canonical().is_loopback())?;
            Some(format!("{} ({name})", addr.port()))
        })
        .collect();
    if !open.is_empty() {
        log::warn!(
            "Listening beyond loopback with no login: anyone who can reach port {} can read and publish \
             messages. Add an authorization block, or listen on 127.0.0.1",
            open.join(" or ")
        );
    }
}
