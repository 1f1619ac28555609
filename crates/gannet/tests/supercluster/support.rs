//! Clusters are named by one letter, and their servers `E0`, `E1`... The stream is `S` on `s.>`.

use gannet_testkit::links::{Cable, Plan, Site, wait_for_interest};
use gannet_testkit::{Server, wait_for};
use serde_json::Value;

pub use crate::cluster::*;

/// Each server is tagged with its cluster's name in lower case.
pub fn plan(name: &str, servers: usize, config: &str) -> Plan {
    Plan::new(name, gannet(&format!("server_tags: [{}]\n{config}", name.to_lowercase()))).servers(servers)
}

/// Waits until all their servers are in one catalog.
#[track_caller]
pub fn wait_for_one_catalog<'a>(sites: impl IntoIterator<Item = &'a Site>) {
    wait_for_catalog(&sites.into_iter().flat_map(|site| site.iter()).collect::<Vec<_>>());
}

pub fn supercluster<const N: usize>(plans: [Plan; N]) -> [Site; N] {
    let sites = gannet_testkit::links::supercluster(plans);
    wait_for_one_catalog(&sites);
    // The servers' own links may be up before the gateways that carry clients' messages.
    for (near, far) in sites.iter().flat_map(|near| sites.iter().map(move |far| (near, far))) {
        near.iter().for_each(|server| wait_for_interest(&mut server.client(), &mut far[0].client()));
    }
    sites
}

/// All that connects some clusters.
pub struct Wan(Vec<Cable>);

impl Wan {
    /// Gives the plans gateways to each other, which are cut at first.
    pub fn between<const N: usize>(plans: [(&str, usize, Plan); N]) -> (Self, [Plan; N]) {
        let cables = plans.each_ref().map(|(name, count, plan)| {
            (*name, Vec::from_iter((0..*count).map(|i| Cable::to(plan.gateway_addr(i)))))
        });
        let plans = plans.map(|(own, _, plan)| {
            cables.iter().fold(plan, |plan, (name, cables)| match *name == own {
                true => plan
                    .gateway("advertise: $ADVERTISE")
                    .each(|index, server| server.env("ADVERTISE", format!("'{}'", cables[index].addr()))),
                false => plan.gateway_to(name, cables.iter().map(Cable::url), ""),
            })
        });
        let wan = Self(cables.into_iter().flat_map(|(_, cables)| cables).collect());
        wan.cut();
        (wan, plans)
    }

    pub fn cut(&self) {
        self.0.iter().for_each(Cable::cut);
    }

    pub fn restore(&self) {
        self.0.iter().for_each(Cable::restore);
    }
}

/// Waits until the stream has just so many replicas, all in that cluster and with everything. Gives their servers.
#[track_caller]
pub fn wait_until_in(server: &Server, stream: &str, cluster: &str, replicas: usize) -> Vec<String> {
    wait_for(&format!("{replicas} replicas of {stream} in {cluster}"), || {
        let group = ask(server, &format!("STREAM.INFO.{stream}"), Value::Null)["cluster"].take();
        let others = group["replicas"].as_array().map_or(&[][..], Vec::as_slice);
        let names = [&group["leader"]].into_iter().chain(others.iter().map(|peer| &peer["name"]));
        let names: Vec<_> = names.map(|name| name.as_str().map(str::to_owned)).collect::<Option<_>>()?;
        let is_there = names.len() == replicas && names.iter().all(|name| name.starts_with(cluster));
        (is_there && group["name"] == cluster && others.iter().all(|peer| peer["current"] == true))
            .then_some(names)
    })
}
