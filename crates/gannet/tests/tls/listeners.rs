//! No way into the server gets round the demand for a client's certificate.

use gannet_testkit::certs::Authority;
use gannet_testkit::mqtt::{Hello, MqttClient};
use gannet_testkit::{Dial, RawClient};

use crate::{enter, server, tls};

#[test]
fn every_listener_and_order_of_handshakes_demands_it() {
    let (ca, twin) = (Authority::new("ca"), Authority::new("ca"));
    let (own, ada, forged) = (ca.server(), ca.leaf("CN=ada").issue(), twin.leaf("CN=ada").issue());
    let others = format!("listen: '127.0.0.1:-1', {}", tls(&own, "verify: true"));
    let client = tls(&own, "verify: true, handshake_first: '2s'");
    let config = format!("server_name: a\n{client}websocket {{ {others} }}\nmqtt {{ {others} }}");
    let server = server(&config).jetstream().start();
    for (identity, is_admitted) in [(Some(&ada), true), (Some(&forged), false), (None, false)] {
        let secured = |dial: Dial| dial.tls(ca.client_config(identity));
        let outcomes = [
            enter(&server, ca.client_config(identity), "localhost").is_ok(),
            RawClient::try_open(secured(server.addr().into()).tls_first()).is_ok(),
            secured(server.websocket()).upgrade("/").is_ok(),
            secured(server.websocket()).upgrade("/mqtt").is_ok(),
        ];
        assert_eq!(outcomes, [is_admitted; 4]);
        let mut device = MqttClient::open(secured(server.mqtt_addr().into()), 4);
        device.write(&[Hello::clean(4, "device").encode(), vec![0xe0, 0]].concat());
        assert_eq!(device.rest().len(), usize::from(is_admitted));
    }
}

#[test]
fn allow_non_tls_lets_no_plain_client_be_a_user_that_certificates_name() {
    let ca = Authority::new("ca");
    let users = "allow_non_tls: true\nauthorization { users: [{ user: 'CN=ada' }] }\n";
    let server = server(&(users.to_owned() + &tls(&ca.server(), "verify_and_map: true"))).start();
    enter(&server, ca.client_config(Some(&ca.leaf("CN=ada").issue())), "localhost").unwrap();
    let mut plain = RawClient::open(server.addr());
    plain.send("CONNECT {\"verbose\":false,\"user\":\"CN=ada\"}\r\nPING\r\n");
    plain.expect_line("-ERR 'Authorization Violation'");
}
