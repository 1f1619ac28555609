//! The links of a server that is leaving.

use gannet_testkit::Signal;
use gannet_testkit::links::{Plan, supercluster, wait_for_link};

use crate::gannet;

#[test]
fn links_outlast_lame_duck_mode_and_carry_what_was_published_before_the_end() {
    let leaving = gannet().config("lame_duck_duration: '2m', lame_duck_grace_period: '1m'");
    let [mut a, b] = supercluster([Plan::new("A", leaving), Plan::new("B", gannet())]);
    let (mut publisher, mut subscriber) = (a[0].client(), b[0].client());
    subscriber.subscribe("news", "1");
    wait_for_link(&mut publisher, &mut subscriber);
    a[0].signal(Signal::USR2);
    a[0].wait_for_log("Entering lame duck mode");
    (0..500).for_each(|number| publisher.publish("news", format!("{number:1000}")));
    publisher.send("PING\r\n");
    while publisher.read_line() != "PONG" {}
    drop(publisher);
    (0..500).for_each(|number| assert_eq!(subscriber.next_message_on("1").text(), format!("{number:1000}")));
    assert!(a[0].wait_for_exit().success());
    b[0].wait_for_log("inbound) - Gateway connection closed");
}
