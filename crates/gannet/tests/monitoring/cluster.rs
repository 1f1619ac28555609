//! What only a cluster has: limits over several servers, routes' subscriptions and Raft groups.

use gannet_testkit::{
    Cluster, RawClient, ReservedPort, Server, Signal, is_overridden, wait_for, wait_for_route, wait_until,
};
use serde_json::json;

use crate::accounts::SHARING;
use crate::{ACCOUNTS, assert_has, each, get, get_when, log_in, server};

pub fn limited() -> String {
    ACCOUNTS.replace("A { ", "A { limits { max_connections: 2 }, ")
}

fn linked(count: usize, config: &str) -> Cluster {
    let servers = Cluster::start(count, |_| server(config));
    servers.iter().for_each(|server| _ = get_when(server, "/varz", |varz| varz["remotes"] == count - 1));
    servers
}

/// `None` if the account is full.
pub fn try_log_in(server: &Server) -> Option<RawClient> {
    let mut client = RawClient::open(server.addr());
    client.send("CONNECT {\"user\":\"ada\",\"pass\":\"pw-ada\",\"verbose\":false}\r\nPING\r\n");
    let line = client.read_line();
    assert!(line == "PONG" || line == "-ERR 'maximum account active connections exceeded'", "{line}");
    (line == "PONG").then_some(client)
}

/// Fills the account at the first server, and waits until the second has been told.
fn fill(servers: &Cluster) -> [RawClient; 2] {
    let mut admin = log_in(&servers[1], "admin");
    admin.subscribe("$SYS.SERVER.ACCOUNT.A.CONNS", "1");
    wait_for_route(&mut log_in(&servers[0], "admin"), &mut admin);
    let clients = ["ada", "amy"].map(|user| log_in(&servers[0], user));
    while admin.next_message_on("1").json()["conns"] != 2 {}
    clients
}

#[test]
fn an_accounts_limit_counts_the_clients_of_every_server() {
    let servers = linked(2, &limited());
    let [ada, _amy] = fill(&servers);
    wait_until("a refusal", || try_log_in(&servers[1]).is_none());
    log_in(&servers[1], "bob");
    drop(ada);
    wait_for("a free place", || try_log_in(&servers[1]));
}

#[test]
fn the_clients_of_a_server_that_has_died_or_leaves_no_longer_count() {
    // nats-server takes a minute and a half to give a dead server up.
    for signal in [Signal::USR2, Signal::KILL].into_iter().take(if is_overridden() { 1 } else { 2 }) {
        let mut servers = linked(2, &limited());
        servers[0].wait_for_log("Server is ready");
        let _clients = fill(&servers);
        servers[0].signal(signal);
        let _moved = [0, 1].map(|_| wait_for("a free place", || try_log_in(&servers[1])));
        assert!(try_log_in(&servers[1]).is_none());
    }
}

#[test]
fn a_server_that_joins_learns_the_counts() {
    let mut servers = linked(2, &limited());
    let _clients = fill(&servers);
    // A client that got in before the count has come would cost the first server one of its own.
    servers[0].signal(Signal::STOP);
    servers[1].kill();
    servers[1].restart();
    let mut admin = log_in(&servers[1], "admin");
    admin.subscribe("$SYS.SERVER.ACCOUNT.A.CONNS", "1");
    admin.flush();
    servers[0].signal(Signal::CONT);
    assert_eq!(admin.next_message_on("1").json()["conns"], 2);
    wait_until("a refusal", || try_log_in(&servers[1]).is_none());
}

#[test]
fn an_account_hears_from_each_server_that_has_its_clients() {
    let servers = linked(2, ACCOUNTS);
    let (mut ada, mut amy) = (log_in(&servers[0], "ada"), log_in(&servers[1], "amy"));
    wait_for_route(&mut ada, &mut amy);
    wait_for_route(&mut log_in(&servers[0], "admin"), &mut log_in(&servers[1], "admin"));
    let inbox = ada.new_inbox();
    ada.publish_with("$SYS.REQ.SERVER.PING.CONNZ", Some(&inbox), &[], "");
    let mut names =
        [0, 1].map(|_| each(&ada.next_message_on(&inbox).json()["data"]["connections"], "name").to_string());
    names.sort();
    assert_eq!(names, [r#"["ada"]"#, r#"["amy"]"#]);
}

#[test]
fn a_route_lists_its_peers_subscriptions() {
    let servers = linked(2, ACCOUNTS);
    let mut ada = log_in(&servers[1], "ada");
    ada.send("SUB orders.* workers 1\r\n");
    get_when(&servers[0], "/routez?subs=detail", |routez| {
        let lists =
            routez["routes"].as_array().unwrap().iter().map(|route| &route["subscriptions_list_detail"]);
        lists
            .filter_map(|list| list.as_array())
            .flatten()
            .any(|it| it["subject"] == "orders.*" && it["qgroup"] == "workers")
    });
}

#[test]
fn raft_groups_show_their_leader_and_their_log() {
    let servers = Cluster::start(3, |_| server(SHARING).jetstream());
    let mut ada = log_in(&servers[0], "ada");
    let created = wait_for("a stream", || {
        let answer = ada.try_request("$JS.API.STREAM.CREATE.S", &[], r#"{"name":"S","num_replicas":3}"#)?;
        Some(answer)
            .filter(|it| it.status().is_none())
            .map(|it| it.json())
            .filter(|it| it["cluster"]["leader"].is_string())
    });
    let (leader, name) =
        (created["cluster"]["leader"].as_str().unwrap(), created["cluster"]["raft_group"].as_str().unwrap());
    let leader = &servers[leader[1..].parse::<usize>().unwrap()];
    let group = || get(leader, &format!("/raftz?acc=A&group={name}"))["A"][name].take();
    let before = group();
    assert_has(&before, json!({ "state": "LEADER", "size": 3, "quorum_needed": 2, "leader": before["id"] }));
    assert_eq!(before["peers"].as_object().unwrap().len(), 2);
    wait_for("an acknowledgement", || {
        ada.try_request("S", &[], "x").filter(|answer| answer.status().is_none())
    });
    wait_until("a longer log", || group()["applied"].as_u64() > before["applied"].as_u64());

    wait_until("one answer for leaders only", || {
        let statuses = servers.iter().map(|server| server.get("/jsz?leader-only=1").status);
        statuses.filter(|status| *status == 400).count() == 2
    });

    assert_eq!(leader.get("/healthz?account=none").status, 404);
    get(leader, "/healthz?account=none&js-meta-only=1");
    assert_eq!(get(leader, "/raftz")["$SYS"]["_meta_"]["size"], 3);
    assert_eq!([get(leader, "/raftz?acc=B"), get(leader, "/raftz?acc=A&group=none")], [json!({}), json!({})]);
    let jsz = get(leader, "/jsz?acc=A&streams=1&raft=1");
    assert_eq!(jsz["account_details"][0]["stream_detail"][0]["stream_raft_group"], name);

    let request = json!({ "stream_name": "S", "config": { "durable_name": "C" } });
    ada.request("$JS.API.CONSUMER.CREATE.S.C", request.to_string());
    for server in servers.iter() {
        let names = |jsz: &serde_json::Value| {
            each(&jsz["account_details"][0]["stream_detail"][0]["consumer_detail"], "name")
        };
        get_when(server, "/jsz?acc=A&consumers=1", |jsz| names(jsz) == json!(["C"]));
    }
}

#[test]
fn a_route_that_keeps_failing_is_logged_again_as_often_as_asked() {
    let nobody = ReservedPort::any();
    let cluster = format!(
        "cluster {{ name: C, listen: 127.0.0.1:-1, routes: ['nats://127.0.0.1:{}'] }}",
        nobody.number
    );
    let server = server(&format!("connect_error_reports: 3, {cluster}")).start();
    server.wait_for_log("(attempt 3)");
    assert!(server.log().contains("(attempt 1)") && !server.log().contains("(attempt 2)"));
}
