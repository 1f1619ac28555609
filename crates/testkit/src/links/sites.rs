//! A server or a cluster, with its leaf and gateway links.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::{Builder, ReservedPort, Server};

struct Ports {
    clients: ReservedPort,
    routes: ReservedPort,
    leaves: ReservedPort,
    gateways: ReservedPort,
}

#[derive(Clone)]
struct Member {
    builder: Builder,
    ports: Arc<Ports>,
    remotes: Vec<String>,
}

impl Member {
    fn new(builder: Builder) -> Self {
        let [clients, routes, leaves, gateways] = std::array::from_fn(|_| ReservedPort::any());
        Self { builder, ports: Arc::new(Ports { clients, routes, leaves, gateways }), remotes: Vec::new() }
    }
}

fn address(port: &ReservedPort) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port.number).into()
}

/// A [`Site`] that has its ports but does not run yet, so that sites can name each other in any order.
///
/// It writes `server_name` and the `cluster`, `leafnodes` and `gateway` blocks behind the builder's
/// configuration. Every `keys` is more text for the block in question.
#[derive(Clone)]
pub struct Plan {
    name: String,
    members: Vec<Member>,
    cluster: Option<String>,
    hub: Option<String>,
    leafnodes: String,
    gateway: Option<String>,
    gateways: Vec<String>,
}

impl Plan {
    /// One server, `{name}0`. The name is also that of the cluster and of the gateway.
    pub fn new(name: &str, builder: Builder) -> Self {
        Self {
            name: name.to_owned(),
            members: vec![Member::new(builder)],
            cluster: None,
            hub: None,
            leafnodes: String::new(),
            gateway: None,
            gateways: Vec::new(),
        }
    }

    /// Grows to `count` servers like the first, with routes between all.
    pub fn servers(mut self, count: usize) -> Self {
        let first = self.members[0].clone();
        let another = || Member { remotes: first.remotes.clone(), ..Member::new(first.builder.clone()) };
        self.members.resize_with(count, another);
        self
    }

    /// Changes each server's builder, given its index.
    pub fn each(mut self, change: impl Fn(usize, Builder) -> Builder) -> Self {
        for (index, member) in self.members.iter_mut().enumerate() {
            member.builder = change(index, member.builder.clone());
        }
        self
    }

    /// Sets more keys of the `cluster` block, and gives even one server such a block.
    pub fn cluster(mut self, keys: &str) -> Self {
        self.cluster = Some(keys.to_owned());
        self
    }

    /// Listens for leaves.
    pub fn hub(mut self, keys: &str) -> Self {
        self.hub = Some(keys.to_owned());
        self
    }

    /// Sets more keys of the `leafnodes` block without listening. `reconnect` is 50 ms unless set here.
    pub fn leafnodes(mut self, keys: &str) -> Self {
        self.leafnodes = keys.to_owned();
        self
    }

    /// Adds a remote to every server.
    pub fn remote(self, urls: impl IntoIterator<Item = String>, keys: &str) -> Self {
        let urls: Vec<_> = urls.into_iter().collect();
        (0..self.members.len()).fold(self, |plan, index| plan.remote_of(index, urls.clone(), keys))
    }

    /// Adds a remote to one server.
    pub fn remote_of(mut self, index: usize, urls: impl IntoIterator<Item = String>, keys: &str) -> Self {
        let urls: Vec<_> = urls.into_iter().collect();
        self.members[index].remotes.push(format!("{{ urls: {urls:?}\n{keys}\n}}"));
        self
    }

    /// Takes all remotes away.
    pub fn without_remotes(mut self) -> Self {
        self.members.iter_mut().for_each(|member| member.remotes.clear());
        self
    }

    /// Listens for gateways.
    pub fn gateway(mut self, keys: &str) -> Self {
        self.gateway = Some(keys.to_owned());
        self
    }

    /// Listens for gateways, and dials the cluster `name`.
    pub fn gateway_to(mut self, name: &str, urls: impl IntoIterator<Item = String>, keys: &str) -> Self {
        let urls: Vec<_> = urls.into_iter().collect();
        self.gateway.get_or_insert_default();
        self.gateways.push(format!("{{ name: {name:?}, urls: {urls:?}\n{keys}\n}}"));
        self
    }

    /// Where one server listens for leaves.
    pub fn leaf_addr(&self, index: usize) -> SocketAddr {
        address(&self.members[index].ports.leaves)
    }

    /// [`Plan::leaf_addr`] for a remote.
    pub fn leaf_url(&self, index: usize) -> String {
        format!("nats://{}", self.leaf_addr(index))
    }

    /// Where one server listens for gateways.
    pub fn gateway_addr(&self, index: usize) -> SocketAddr {
        address(&self.members[index].ports.gateways)
    }

    /// Every server's [`Plan::gateway_addr`], for [`Plan::gateway_to`].
    pub fn gateway_urls(&self) -> Vec<String> {
        (0..self.members.len()).map(|index| format!("nats://{}", self.gateway_addr(index))).collect()
    }

    /// The whole configuration of one server.
    pub fn config(&self, index: usize) -> String {
        let Self { name, leafnodes, .. } = self;
        let Member { builder, ports, remotes } = &self.members[index];
        let mut text = format!("{}\nserver_name: \"{name}{index}\"\n", builder.config_text());
        if self.members.len() > 1 || self.cluster.is_some() {
            let url = |member: &Member| format!("nats-route://{}", address(&member.ports.routes));
            let routes: Vec<_> = self.members.iter().map(url).collect();
            let (listen, keys) = (address(&ports.routes), self.cluster.as_deref().unwrap_or_default());
            text +=
                &format!("cluster {{ name: {name:?}, listen: '{listen}', routes: {routes:?}\n{keys}\n}}\n");
        }
        if self.hub.is_some() || !remotes.is_empty() || !leafnodes.is_empty() {
            let listen = self.hub.as_ref().map(|keys| format!("listen: '{}'\n{keys}", self.leaf_addr(index)));
            let (listen, remotes) = (listen.unwrap_or_default(), remotes.join(", "));
            text +=
                &format!("leafnodes {{ reconnect: '50ms'\n{listen}\n{leafnodes}\nremotes: [{remotes}]\n}}\n");
        }
        if let Some(keys) = &self.gateway {
            let (listen, gateways) = (self.gateway_addr(index), self.gateways.join(", "));
            text += &format!(
                "gateway {{ name: {name:?}, listen: '{listen}'\n{keys}\ngateways: [{gateways}]\n}}\n"
            );
        }
        text
    }

    /// Starts the servers and waits until they listen, but not for any link.
    #[track_caller]
    pub fn start(self) -> Site {
        let start = |(index, member): (usize, &Member)| {
            member.builder.clone().config(self.config(index)).port(member.ports.clients.number).start()
        };
        Site { servers: self.members.iter().enumerate().map(start).collect(), plan: self }
    }
}

/// Starts the sites, each with a gateway to all the others.
#[track_caller]
pub fn supercluster<const N: usize>(plans: [Plan; N]) -> [Site; N] {
    let entries = plans.each_ref().map(|plan| (plan.name.clone(), plan.gateway_urls()));
    plans.map(|plan| {
        let own = plan.name.clone();
        let others = entries.iter().filter(|(name, _)| *name != own);
        others.fold(plan, |plan, (name, urls)| plan.gateway_to(name, urls.clone(), "")).start()
    })
}

/// A slice of running [`Server`]s, which keep their ports and stores when they are stopped and restarted.
pub struct Site {
    servers: Vec<Server>,
    /// What it was started from, which also knows its addresses.
    pub plan: Plan,
}

impl Site {
    /// See [`Plan::leaf_url`].
    pub fn leaf_url(&self, index: usize) -> String {
        self.plan.leaf_url(index)
    }

    /// Changes the plan, and has every server take it up.
    #[track_caller]
    pub fn reload(&mut self, change: impl FnOnce(Plan) -> Plan) {
        self.plan = change(self.plan.clone());
        for (index, server) in self.servers.iter_mut().enumerate() {
            server.reload(&self.plan.config(index));
        }
    }
}

impl Deref for Site {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.servers
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut [Server] {
        &mut self.servers
    }
}
