//! What clients learn of the cluster.

use futures_util::StreamExt;
use gannet_testkit::{RawClient, Server, Signal, wait_for_route, wait_until_async};
use serde_json::{Value, json};

use crate::{block, cluster, gannet, wait_for_mesh};

/// Reads on until an `INFO` lists exactly these servers.
#[track_caller]
pub fn expect_urls(client: &mut RawClient, servers: &[&Server]) {
    let mut wanted: Vec<_> = servers.iter().map(|server| server.addr().to_string()).collect();
    wanted.sort();
    loop {
        let line = client.read_line();
        let Some(info) = line.strip_prefix("INFO ") else { continue };
        let info: Value = serde_json::from_str(info).unwrap();
        let mut listed: Vec<String> =
            serde_json::from_value(info["connect_urls"].clone()).unwrap_or_default();
        listed.sort();
        if listed == wanted {
            return assert_eq!(info["cluster"], "C");
        }
    }
}

/// A client that takes further `INFO`s. The one after its first `PONG` is still unread.
pub fn listener(server: &Server) -> RawClient {
    RawClient::connect_with(server.addr(), json!({ "protocol": 1 }))
}

#[test]
fn clients_hear_of_servers_that_come_go_and_are_about_to() {
    let seed = gannet(&block(&[], "name: C")).start();
    let mut client = listener(&seed);
    assert_eq!(client.info()["connect_urls"], json!([seed.addr().to_string()]));
    let [mut second, mut third] = [(); 2].map(|()| gannet(&block(&[&seed], "name: C")).start());
    expect_urls(&mut client, &[&seed, &second, &third]);
    let _keeps_it_running = third.client();
    third.signal(Signal::USR2);
    expect_urls(&mut client, &[&seed, &second]);
    assert!(third.is_running());
    second.kill();
    expect_urls(&mut client, &[&seed]);
}

#[test]
fn no_advertise_hides_a_server_and_client_advertise_renames_one() {
    let seed = gannet(&format!("client_advertise: 'front.example:7'\n{}", block(&[], "name: C"))).start();
    let hidden = gannet(&block(&[&seed], "name: C, no_advertise: true")).start();
    wait_for_mesh(&[&seed, &hidden]);
    assert_eq!(seed.client().info()["connect_urls"], json!(["front.example:7"]));
    assert_eq!(hidden.client().info()["connect_urls"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_moves_to_a_server_that_it_was_told_of() {
    let mut servers = cluster(2, "");
    wait_for_route(&mut servers[0].client(), &mut servers[1].client());
    let client = async_nats::connect(servers[0].url()).await.unwrap();
    let mut news = client.subscribe("news").await.unwrap();
    servers[0].kill();
    wait_until_async("the move", async || client.server_info().server_name == "n1").await;
    client.publish("news", "moved".into()).await.unwrap();
    assert_eq!(news.next().await.unwrap().payload, "moved");
}
