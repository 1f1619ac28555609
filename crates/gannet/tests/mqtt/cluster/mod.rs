//! MQTT through the servers `n0`, `n1`... of a cluster.

mod failover;
mod serving;
mod upkeep;

use gannet_testkit::{Cluster, Signal, wait_for};

use crate::support::*;

/// Returns once each server has served a client.
fn cluster_with(count: usize, mqtt: &str) -> Cluster {
    let mut servers = Cluster::start(count, |_| builder(mqtt, ""));
    servers.wait_for_routes();
    servers.iter().for_each(await_health);
    servers.iter().for_each(|server| insist(server, Hello::clean(5, "")).disconnect());
    servers
}

fn cluster() -> Cluster {
    cluster_with(3, "")
}

#[track_caller]
fn await_health(server: &Server) {
    wait_until("health", || server.get("/healthz").status == 200);
}

/// Connects as a device does, again and again until it is let in.
#[track_caller]
fn insist(server: &Server, hello: Hello) -> MqttClient {
    let knock =
        || Some(MqttClient::knock(server.mqtt_addr(), &hello)).filter(|client| client.connack.code == 0);
    wait_for("a connection", knock)
}

/// Repeats a request while leaders change.
#[track_caller]
fn ask(server: &Server, operation: &str, body: Value) -> Value {
    let (mut client, body) = (server.client(), if body.is_null() { String::new() } else { body.to_string() });
    wait_for(operation, || {
        let reply = client.try_request(&format!("$JS.API.{operation}"), &[], &body)?;
        reply.status().is_none().then(|| reply.json()).filter(|reply| reply["error"].is_null())
    })
}

#[track_caller]
fn info(server: &Server, stream: &str) -> Value {
    ask(server, &format!("STREAM.INFO.{stream}"), Value::Null)
}

#[track_caller]
fn await_contents(server: &Server, stream: &str, messages: u64, consumers: u64) {
    wait_until(&format!("{stream} to have {messages} messages and {consumers} consumers"), || {
        let state = &info(server, stream)["state"];
        state["messages"] == messages && state["consumer_count"] == consumers
    });
}

/// Waits until a stream has so many replicas, all current.
#[track_caller]
fn await_replicas(server: &Server, stream: &str, count: usize) {
    wait_until(&format!("{count} replicas of {stream}"), || {
        let info = info(server, stream);
        let others = info["cluster"]["replicas"].as_array().map_or(&[][..], Vec::as_slice);
        let is_current = |peer: &&Value| peer["current"] == true && peer["pending"] != true;
        info["config"]["num_replicas"] == count && others.iter().filter(is_current).count() + 1 == count
    });
}

#[track_caller]
fn make_leader(server: &Server, stream: &str, index: usize) {
    let (name, subject) = (format!("n{index}"), format!("$JS.API.STREAM.LEADER.STEPDOWN.{stream}"));
    wait_until("the new leader", || {
        let leads = info(server, stream)["cluster"]["leader"] == name;
        if !leads {
            server.client().try_request(&subject, &[], json!({"placement": {"preferred": name}}).to_string());
        }
        leads
    });
}

#[track_caller]
fn make_leader_of_all(server: &Server, index: usize) {
    STREAMS.iter().for_each(|stream| make_leader(server, stream, index));
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn with_will(hello: Hello, text: &str) -> Hello {
    hello.will(message("wills", text, 1))
}

/// Holds a server still, as a long pause of its machine does.
fn pause(server: &mut Server) {
    server.signal(Signal::STOP);
}

fn resume(server: &mut Server) {
    server.signal(Signal::CONT);
}
