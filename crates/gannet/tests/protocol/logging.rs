//! Debug and trace lines, and what must stay out of the log.

use gannet_testkit::{RawClient, is_overridden};
use serde_json::json;

use crate::{builder, expect_error, next_line, start};

#[test]
fn the_trace_shows_the_protocol_and_no_secret() {
    let server = builder("authorization { user: ann, password: hunter2 }\nmax_traced_msg_len: 5")
        .args(["-DV"])
        .start();
    let mut client = RawClient::connect_with(server.addr(), json!({"user": "ann", "pass": "hunter2"}));
    client.send("SUB a 1\r\nPUB a r 7\r\nabcdefg\r\n");
    client.flush();
    for line in
        ["Client connection created", "<<- [SUB a 1]", "<<- [PUB a r 7]", "->> [MSG a 1 r 7]", "->> [PONG]"]
    {
        server.wait_for_log(line);
    }
    server.wait_for_log("<<- MSG_PAYLOAD: [\"abcde...\"]");
    if !is_overridden() {
        for line in [r#"CONNECT {"PASS":"hunter3"}"#, r#"CONECT {"pass":"hunter4"}"#, r#"CONNECT "hunter5""#]
        {
            let mut mistaken = RawClient::open(server.addr());
            mistaken.send(format!("{line}\r\n"));
            while next_line(&mut mistaken).is_some() {}
        }
    }
    assert!(!server.log().contains("hunter"));
}

#[test]
fn a_client_can_neither_flood_the_log_nor_forge_a_line() {
    if is_overridden() {
        return;
    }
    let server = start("");
    let mut client = RawClient::connect_with(server.addr(), json!({"name": "x\n[INF] forged"}));
    client.send("SUB .. 1\r\n".repeat(1000));
    (0..1000).for_each(|_| expect_error(&mut client, "Invalid Subject"));
    assert!(server.wait_for_log("Invalid Subject").contains(r#""x\n[INF] forged""#));
    assert!(server.log().matches("Invalid Subject").count() < 200);
}
