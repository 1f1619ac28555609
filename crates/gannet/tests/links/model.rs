//! Random networks and subscriptions, against what one server would deliver.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use gannet_testkit::links::{Kind, Plan, Site};
use gannet_testkit::{RawClient, Server};

use crate::support::{cluster, pairings, settle};

const SUBJECTS: [&str; 4] = ["m.a.a", "m.a.b", "m.b.a", "m.b"];
const FILTERS: [&str; 8] = ["m.a.a", "m.a.b", "m.b.a", "m.b", "m.a.*", "m.*.a", "m.b.>", "m.>"];
const GROUPS: [&str; 4] = ["", "", "q", "r"];

/// One to three clusters with gateways between them, and a tree of leaves below. Says what it has built.
fn network(random: &mut Rng, kinds: [&Kind; 2]) -> (Vec<Site>, String) {
    let (core, leaves) = (random.usize(1..=3), random.usize(1..=3));
    let (mut plans, mut sizes, mut story) = (Vec::<Plan>::new(), Vec::new(), String::new());
    let mut parents = Vec::<usize>::new();
    for site in 0..core + leaves {
        let members: Vec<_> = (0..random.usize(1..=2)).map(|_| random.usize(..2)).collect();
        let name = format!("S{site}_");
        let mut plan = cluster(&name, &members.iter().map(|kind| kinds[*kind]).collect::<Vec<_>>()).hub("");
        story += &format!("\n{name} of the kinds {members:?}");
        if site >= core {
            let parent = *random.choice(&parents).unwrap();
            for member in 0..members.len() {
                let at = random.usize(..sizes[parent]);
                plan = plan.remote_of(member, [plans[parent].leaf_url(at)], "");
                story += &format!(", {member} is a leaf of S{parent}_{at}");
            }
        }
        // A leaf cluster of nats-servers with leaves of its own delivers twice, as a test in `queues` shows.
        if site < core || members.len() == 1 || members.iter().all(|kind| kinds[*kind].is_gannet()) {
            parents.push(site);
        }
        plans.push(plan);
        sizes.push(members.len());
    }
    for (from, to) in (0..core).flat_map(|from| (0..core).map(move |to| (from, to))).filter(|(a, b)| a != b) {
        plans[from] = plans[from].clone().gateway_to(&format!("S{to}_"), plans[to].gateway_urls(), "");
    }
    (plans.into_iter().map(Plan::start).collect(), story)
}

fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

#[derive(Debug)]
struct Subscription {
    client: usize,
    filter: &'static str,
    group: &'static str,
}

impl Subscription {
    /// Who is owed one copy: the subscription, or its whole group.
    fn recipient(&self, sid: usize) -> String {
        if self.group.is_empty() { format!("sid {sid}") } else { format!("group {}", self.group) }
    }
}

fn run(seed: u64, kinds: [&Kind; 2]) {
    let mut random = Rng::with_seed(seed);
    let (sites, story) = network(&mut random, kinds);
    let mut clients: Vec<RawClient> = sites.iter().flat_map(|site| site.iter().map(Server::client)).collect();
    let names: Vec<_> = clients.iter().map(|client| client.info()["server_name"].to_string()).collect();
    let (mut subscriptions, mut sids) = (BTreeMap::<usize, Subscription>::new(), 0..);
    eprintln!("seed {seed}");
    for round in 0..4 {
        subscriptions.retain(|sid, subscription| {
            let stays = random.bool();
            if !stays {
                clients[subscription.client].send(format!("UNSUB {sid}\r\n"));
            }
            stays
        });
        for sid in sids.by_ref().take(random.usize(1..10)) {
            let (filter, group) = (random.choice(FILTERS).unwrap(), random.choice(GROUPS).unwrap());
            let client = random.usize(..clients.len());
            clients[client].send(format!("SUB {filter} {group} {sid}\r\n"));
            subscriptions.insert(sid, Subscription { client, filter, group });
        }
        settle(&mut clients);

        // Copies owed less copies delivered. A request that nobody wants is owed "no responders".
        let mut balance = BTreeMap::<String, i32>::new();
        for (client, name) in clients.iter_mut().zip(&names) {
            let inbox = client.new_inbox();
            for subject in SUBJECTS {
                let wanting = subscriptions.iter().filter(|(_, each)| matches(each.filter, subject));
                let recipients: BTreeSet<_> = wanting.map(|(sid, each)| each.recipient(*sid)).collect();
                for copy in 0..3 {
                    let text = format!("{subject} #{copy} from {name}");
                    client.publish_with(subject, Some(&inbox), &[], &text);
                    balance.extend(recipients.iter().map(|recipient| (format!("{text} to {recipient}"), 1)));
                }
                let unanswerable = if recipients.is_empty() { 3 } else { 0 };
                balance.insert(
                    format!("{subject} from {name}: no responders"),
                    unanswerable - client.discard(&inbox) as i32,
                );
            }
            client.send(format!("UNSUB {inbox}\r\n"));
        }
        settle(&mut clients);
        for message in clients.iter_mut().flat_map(RawClient::drain) {
            let sid = message.sid.parse().unwrap();
            *balance
                .entry(format!("{} to {}", message.text(), subscriptions[&sid].recipient(sid)))
                .or_default() -= 1;
        }
        balance.retain(|_, owed| *owed != 0);
        let line = |(sid, each): (&usize, &Subscription)| {
            format!("\nsid {sid} at {}: {} {}", names[each.client], each.filter, each.group)
        };
        let listed: String = subscriptions.iter().map(line).collect();
        assert!(balance.is_empty(), "seed {seed}, round {round}:{story}{listed}\nstill owed: {balance:#?}");
    }
}

#[test]
fn each_subscriber_and_each_group_gets_each_message_exactly_once() {
    pairings(|a, b| gannet_testkit::seeds(4).for_each(|seed| run(seed, [a, b])));
}
