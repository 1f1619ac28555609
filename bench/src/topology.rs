//! How a trial's servers are configured and joined.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, ensure};

use crate::lab::Column;

/// What a server is configured to offer. Each includes the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Offer {
    Core,
    JetStream,
    Mqtt,
}

/// What joins several servers.
#[derive(Clone, Copy)]
pub enum Link {
    Route,
    /// The first server is the hub of the others.
    Leaf,
    /// Each server is a cluster of its own.
    Gateway,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub nats: u16,
    pub mqtt: u16,
    link: u16,
}

pub struct Topology {
    offer: Offer,
    link: Link,
    pub ports: Vec<Ports>,
}

impl Topology {
    /// Ports are below the ephemeral range, so that no client socket takes one before its server does.
    pub fn new(servers: usize, offer: Offer, link: Link) -> Result<Self> {
        let held: Vec<(u16, TcpListener)> = (0..1000)
            .map(|_| fastrand::u16(10_000..30_000))
            .filter_map(|port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?)))
            .take(3 * servers)
            .collect();
        ensure!(held.len() == 3 * servers, "no free ports on 127.0.0.1");
        let ports =
            held.chunks(3).map(|three| Ports { nats: three[0].0, mqtt: three[1].0, link: three[2].0 });
        Ok(Self { offer, link, ports: ports.collect() })
    }

    pub fn config(&self, index: usize, column: Column, name: &str, store: &str) -> String {
        let own = self.ports[index];
        if column == Column::Mosquitto {
            return mosquitto_config(own.mqtt, store);
        }
        let mut text = format!("listen: \"127.0.0.1:{}\"\nserver_name: \"{name}\"\n", own.nats);
        if self.offer >= Offer::JetStream {
            let sync = if column == Column::Sync { ", sync_interval: always" } else { "" };
            // The reference would otherwise turn away the 1,001st MQTT subscription.
            let lift = self.offer == Offer::Mqtt && column != Column::Candidate;
            let limits = if lift { ", limits { default_max_consumers: -1 }" } else { "" };
            text += &format!("jetstream {{ store_dir: {store:?}{sync}{limits} }}\n");
        }
        if self.offer >= Offer::Mqtt {
            text += &format!("mqtt {{ listen: \"127.0.0.1:{}\" }}\n", own.mqtt);
        }
        if self.ports.len() > 1 {
            text += &self.link_block(index);
        }
        text
    }

    fn link_block(&self, index: usize) -> String {
        let listen = format!("listen: \"127.0.0.1:{}\"", self.ports[index].link);
        let urls: Vec<_> = self.ports.iter().map(|peer| format!("nats://127.0.0.1:{}", peer.link)).collect();
        match self.link {
            Link::Route => format!("cluster {{ name: \"C\", {listen}, routes: {urls:?} }}\n"),
            Link::Leaf if index == 0 => format!("leafnodes {{ {listen} }}\n"),
            Link::Leaf => format!("leafnodes {{ remotes: [{{ url: {:?} }}] }}\n", urls[0]),
            Link::Gateway => {
                let gateway = |(index, url)| format!("{{ name: \"C{index}\", url: {url:?} }}");
                let gateways = urls.iter().enumerate().map(gateway).collect::<Vec<_>>().join(", ");
                format!("gateway {{ name: \"C{index}\", {listen}, gateways: [{gateways}] }}\n")
            }
        }
    }
}

/// The limits are lifted so that nothing is dropped. `user` only stops root from becoming another user.
fn mosquitto_config(port: u16, store: &str) -> String {
    format!(
        "listener {port} 127.0.0.1\nallow_anonymous true\nuser root\nset_tcp_nodelay true\n\
         persistence true\npersistence_location {store}/\nconnection_messages false\n\
         max_inflight_messages 1024\nmax_queued_messages 0\n"
    )
}
