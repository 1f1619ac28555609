//! Opening all of a server's ports.

use std::net::SocketAddr;

use gannet_config::Options;
use tokio::net::TcpListener;

use crate::Error;
use crate::listen::listen;

/// Something for each port that a server may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ports<T> {
    pub client: T,
    pub mqtt: Option<T>,
    pub websocket: Option<T>,
    pub routes: Option<T>,
    pub gateways: Option<T>,
    pub leaves: Option<T>,
    pub monitor: Option<T>,
}

/// The host and port of each optional listener that is configured, and what its error starts with.
fn optional_ports(options: &mut Options) -> [(Option<(&str, &mut u16)>, &'static str); 6] {
    let Options { mqtt, transport, cluster, gateway, leafnodes, monitor, .. } = options;
    let (websocket, leaves) = (transport.websocket.as_mut(), leafnodes.listener.as_mut());
    [
        (mqtt.as_mut().map(|it| (&*it.host, &mut it.port)), "Unable to listen for MQTT connections"),
        (websocket.map(|it| (&*it.host, &mut it.port)), "Unable to listen for websocket connections"),
        (cluster.as_mut().map(|it| (&*it.host, &mut it.port)), "Error listening on router port"),
        (gateway.as_mut().map(|it| (&*it.host, &mut it.port)), "Error listening on gateway port"),
        (leaves.map(|it| (&*it.host, &mut it.port)), "Error listening on leafnode port"),
        (
            monitor.as_mut().map(|it| (&*it.host, &mut it.port)),
            "Can't start monitoring: can't listen to the monitor port",
        ),
    ]
}

impl<T> Ports<T> {
    fn new(client: T, [mqtt, websocket, routes, gateways, leaves, monitor]: [Option<T>; 6]) -> Self {
        Self { client, mqtt, websocket, routes, gateways, leaves, monitor }
    }
}

/// Listens on every port, and notes in `options` those that were left to chance.
pub(super) fn open(options: &mut Options) -> Result<(Ports<TcpListener>, Ports<SocketAddr>), Error> {
    let (client, client_addr) = listen(&options.host, &mut options.port, "Error listening on port")?;
    let (mut listeners, mut addresses) = ([const { None }; 6], [None; 6]);
    for (at, (wanted, failure)) in optional_ports(options).into_iter().enumerate() {
        (listeners[at], addresses[at]) =
            wanted.map(|(host, port)| listen(host, port, failure)).transpose()?.unzip();
    }
    Ok((Ports::new(client, listeners), Ports::new(client_addr, addresses)))
}

/// A port that was left to chance stays where chance put it.
pub(super) fn keep_chosen(new: &mut Options, old: &Options) {
    if new.port == 0 {
        new.port = old.port;
    }
    for ((new, _), (old, _)) in optional_ports(new).into_iter().zip(optional_ports(&mut old.clone())) {
        if let (Some((_, port @ 0)), Some((_, bound))) = (new, old) {
            *port = *bound;
        }
    }
}
