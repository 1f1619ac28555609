//! Routes in `/routez` and `/varz`.

use gannet_testkit::{Cluster, wait_for, wait_for_route};
use serde_json::json;

use crate::gannet;

#[test]
fn routez_and_varz_show_a_route_and_its_traffic() {
    let servers = Cluster::start(2, |_| gannet("no_system_account: true").monitoring());
    let (mut publisher, mut subscriber) = (servers[0].client(), servers[1].client());
    subscriber.subscribe("news", "1");
    wait_for_route(&mut publisher, &mut subscriber);
    publisher.publish("news", "12345");
    subscriber.next_message();

    let route = wait_for("the route to settle", || {
        let route = servers[0].get("/routez?subs=1").json()["routes"][0].take();
        (route["subscriptions"] == 1 && route["is_configured"] == true && route["rtt"].is_string())
            .then_some(route)
    });
    let expected = json!({
        "remote_name": "n1", "remote_id": subscriber.info()["server_id"], "ip": "127.0.0.1",
        "out_bytes": 5, "in_msgs": 0, "subscriptions_list": ["news"], "pending_size": 0,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&route[field], value, "{field}"));
    assert_eq!(servers[0].get("/routez?subs=x").status, 400);

    let varz = servers[1].get("/varz").json();
    let expected =
        json!({ "routes": 1, "remotes": 1, "connections": 1, "in_bytes": 5, "in_client_bytes": 0 });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&varz[field], value, "{field}"));
    assert_eq!(
        (&varz["cluster"]["name"], &varz["cluster"]["cluster_port"]),
        (&json!("C"), &json!(servers[1].route_addr().port()))
    );
    assert_eq!(
        varz["cluster"]["urls"],
        json!(servers.iter().map(|server| server.route_addr()).collect::<Vec<_>>())
    );
}
