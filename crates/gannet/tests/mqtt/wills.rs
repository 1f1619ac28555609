//! Wills.

use crate::support::*;

fn delayed(id: &str, seconds: u32) -> Hello {
    Hello::kept(5, id).will(message("wills", id, 1).with(Property::Number(0x18, seconds)))
}

#[test]
fn a_will_is_published_unless_the_client_says_disconnect() {
    let server = start();
    let mut watcher = subscriber(&server, Hello::clean(5, ""), "wills", 1);
    let with_will = |version, id: &str| {
        connect(&server, Hello::clean(version, id).will(message("wills", id, 1).retained()))
    };
    with_will(4, "polite").disconnect();
    drop(with_will(4, "dropped"));
    assert_eq!(watcher.receive().text(), "dropped");
    with_will(4, "malformed").write(&[0xff, 0]);
    assert_eq!(watcher.receive().text(), "malformed");
    with_will(5, "insisting").write(&frame(0xe0, &[4]));
    assert_eq!(watcher.receive().text(), "insisting");
    let _first = with_will(5, "replaced");
    let _second = connect(&server, Hello::clean(5, "replaced"));
    assert_eq!(watcher.receive().text(), "replaced");
    assert_eq!(retained(&server, "wills"), values(&[("wills", "replaced")]));
}

#[test]
fn a_delayed_will_is_dropped_if_its_client_returns_and_published_if_its_session_ends() {
    let server = start();
    let mut watcher = subscriber(&server, Hello::clean(5, ""), "wills", 1);
    drop(connect(&server, delayed("returns", 3000)));
    connect(&server, Hello::kept(5, "returns")).disconnect();
    connect(&server, Hello::clean(5, "returns")).disconnect();
    drop(connect(&server, delayed("restarts", 3000)));
    connect(&server, Hello::clean(5, "restarts")).disconnect();
    assert_eq!(watcher.receive().text(), "restarts");
    drop(connect(&server, Hello { properties: vec![Property::Number(0x11, 1)], ..delayed("expires", 3000) }));
    assert_eq!(watcher.receive().text(), "expires");
}

#[test]
fn wills_survive_a_restart() {
    let mut server = start();
    subscriber(&server, Hello::kept(4, "watcher"), "wills", 1).disconnect();
    let _clients = [delayed("later", 1), delayed("at once", 0)].map(|hello| connect(&server, hello));
    server.restart_on_new_port();
    let mut watcher = connect(&server, Hello::kept(4, "watcher"));
    assert_eq!([watcher.receive().text(), watcher.receive().text()], ["at once", "later"]);
}
