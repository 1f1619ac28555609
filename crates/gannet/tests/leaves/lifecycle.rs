//! Finding a hub's servers, and living without them.

use gannet_testkit::Signal;

use super::*;

#[test]
fn a_leaf_works_alone_until_its_hub_comes_and_after_it_goes() {
    pairings(|a, b| {
        let plan = Plan::new("H", a.server("")).hub("");
        let leaf = leaf("L", b.server(""), plan.leaf_url(0), "");
        leaf[0].wait_for_log("Error trying to connect as leafnode to remote server");
        exchange(&leaf[0], &leaf[0]);
        let mut subscriber = leaf[0].client();
        subscriber.subscribe("news", "1");
        let mut hub = plan.start();
        for _ in 0..2 {
            let mut publisher = hub[0].client();
            wait_for_interest(&mut publisher, &mut subscriber);
            publisher.publish("news", "");
            assert_eq!(delivered(&mut publisher, &mut subscriber).len(), 1);
            hub[0].stop();
            wait_for_links(&leaf[0], 0);
            exchange(&leaf[0], &leaf[0]);
            hub[0].restart();
        }
    });
}

#[test]
fn urls_are_tried_in_their_order_and_share_a_login() {
    pairings(|kind, _| {
        let ports = [(); 3].map(|()| MockPort::new());
        let urls = [ports[0].url(), format!("nats://u:p@{}", ports[1].addr()), ports[2].url()];
        let keys = "no_randomize: true, first_info_timeout: '20s'";
        let _leaf = Plan::new("L", kind.server("")).remote(urls, keys).start();
        for port in ports.iter().cycle().take(5) {
            assert_has(&port.greet().1, json!({"user": "u", "pass": "p"}));
        }
    });
}

#[test]
fn a_hub_tells_its_leaves_of_its_clusters_leaf_ports_as_they_come_and_go() {
    pairings(|a, b| {
        let kinds = [a, b];
        let plan = Plan::new("H", a.server("")).servers(2).each(|index, _| kinds[index].server(""));
        let mut hub = plan.cluster("pool_size: -1").hub("").start();
        let mut mock = knock(&hub, |_| json!({}));
        let mut wait_for_urls = |mut wanted: Vec<String>| {
            wanted.sort();
            let told = |line: String| {
                let info: Value = serde_json::from_str(line.strip_prefix("INFO ")?).unwrap();
                let mut urls: Vec<String> = serde_json::from_value(info["leafnode_urls"].clone()).unwrap();
                urls.sort();
                Some(urls)
            };
            while told(mock.read_line()).as_ref() != Some(&wanted) {}
        };
        let both = [0, 1].map(|index| hub.plan.leaf_addr(index).to_string());
        wait_for_urls(both.to_vec());
        hub[1].kill();
        wait_for_urls(both[..1].to_vec());
        hub[1].restart();
        wait_for_urls(both.to_vec());
    });
}

#[test]
fn a_hub_advertises_another_address_or_none() {
    pairings(|kind, _| {
        let told = |keys| RawClient::open(hub(kind.server(""), keys).plan.leaf_addr(0)).info().clone();
        let wanted = json!({"leafnode_urls": ["hub.test:443"], "host": "hub.test", "port": 443});
        assert_has(&told("advertise: 'hub.test:443'"), wanted);
        assert_has(&told("no_advertise: true"), json!({"leafnode_urls": null}));
    });
}

#[test]
fn a_leaf_dials_what_it_has_been_told_of_unless_it_ignores_that() {
    pairings(|kind, _| {
        for ignores in [false, true] {
            let (configured, discovered) = (MockPort::new(), MockPort::new());
            let keys = format!("ignore_discovered_servers: {ignores}, first_info_timeout: '20s'");
            let _leaf = leaf("L", kind.server(""), format!("nats://u:p@{}", configured.addr()), &keys);
            let mut end = configured.greet().0;
            end.send_info(json!({"connect_info": true, "remote_account": "$G"}));
            end.send_info(json!({"leafnode_urls": [configured.addr(), discovered.addr()]}));
            end.ping();
            drop(end);
            if ignores {
                (0..3).for_each(|_| drop(configured.greet()));
                assert!(!discovered.is_called());
            } else {
                assert_has(&discovered.greet().1, json!({"user": "u", "pass": "p"}));
                configured.greet();
            }
        }
    });
}

#[test]
fn a_lame_duck_sends_its_leaves_to_the_rest_of_its_cluster() {
    pairings(|a, b| {
        let config = "lame_duck_grace_period: '100ms', lame_duck_duration: '30s'";
        let mut hub = Plan::new("H", a.server(config)).servers(2).hub("").start();
        wait_for_link(&mut hub[0].client(), &mut hub[1].client());
        let leaf = leaf("L", b.server(""), hub.leaf_url(0), "");
        link_to(&leaf[0], "H0");
        hub[0].signal(Signal::USR2);
        link_to(&leaf[0], "H1");
        exchange(&hub[1], &leaf[0]);
        assert!(hub[0].wait_for_exit().success());
    });
}

#[test]
fn a_lame_leaf_keeps_its_hub_for_its_clients_and_sends_their_last_messages() {
    let hub = hub(gannet(""), "");
    let mut leaf = leaf("L", gannet("lame_duck_grace_period: '25s'"), hub.leaf_url(0), "");
    let (mut publisher, mut subscriber) = (leaf[0].client(), hub[0].client());
    subscriber.subscribe("last", "1");
    wait_for_interest(&mut publisher, &mut subscriber);
    leaf[0].signal(Signal::USR2);
    leaf[0].wait_for_log("Entering lame duck mode");
    (0..1000).for_each(|_| publisher.publish("last", [0; 1000]));
    publisher.flush();
    drop(publisher);
    assert!(leaf[0].wait_for_exit().success());
    (0..1000).for_each(|_| drop(subscriber.next_message_on("1")));
}
