//! The warning for ports that are open to a network.

use crate::server;

const WARNING: &str = "[WRN] Listening beyond loopback with no login";
const ALL_PORTS: &str = "server_name: s, jetstream { store_dir: '{dir}' }, mqtt { listen: '0.0.0.0:-1' }
    websocket { listen: '0.0.0.0:-1', no_tls: true }\n";

fn warnings(host: &str, config: &str) -> Vec<String> {
    let server = server().args(["-a", host]).config(config).start();
    server.wait_for_log("Server is ready");
    server.log().lines().filter(|line| line.contains(WARNING)).map(Into::into).collect()
}

#[test]
fn open_ports_are_named_in_one_warning() {
    let [warning] = &warnings("0.0.0.0", ALL_PORTS)[..] else { panic!("not one warning") };
    assert!(["(clients)", "(WebSocket)", "(MQTT)"].iter().all(|name| warning.contains(name)), "{warning}");
}

#[test]
fn the_clients_login_does_not_cover_the_routes() {
    let config = "authorization { token: t }, cluster { name: c, listen: '0.0.0.0:-1' }";
    let [warning] = &warnings("0.0.0.0", config)[..] else { panic!("not one warning") };
    assert!(warning.contains("(routes)") && !warning.contains("(clients)"), "{warning}");
}

#[test]
fn the_websocket_ports_login_does_not_cover_its_leaves() {
    let websocket = "websocket { listen: '0.0.0.0:-1', no_tls: true, authorization { token: t } }";
    let hub = |keys| format!("{websocket}, leafnodes {{ listen: '127.0.0.1:-1', {keys} }}");
    let [warning] = &warnings("127.0.0.1", &hub(""))[..] else { panic!("not one warning") };
    assert!(warning.contains("(leaf nodes over WebSocket)"), "{warning}");
    assert_eq!(warnings("127.0.0.1", &hub("authorization { user: u, password: p }")), [""; 0]);
}

#[test]
fn a_system_account_alone_is_no_login() {
    let config = "accounts { $SYS { users: [{ user: admin, password: secret }] } }";
    assert_eq!(warnings("0.0.0.0", config).len(), 1);
}

#[test]
fn loopback_and_logins_need_no_warning() {
    assert_eq!(warnings("localhost", "ping_max: 2"), [""; 0]);
    assert_eq!(warnings("0.0.0.0", &format!("{ALL_PORTS} authorization {{ token: t }}")), [""; 0]);
}
