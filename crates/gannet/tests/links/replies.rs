//! Answers that must cross a gateway before the interest in them has.

use gannet_testkit::links::{Cable, Plan, Site, Way, delivered, wait_for_interest};

use crate::accounts::accounts;
use crate::support::{
    NOTHING, UNPOOLED, answered, behind_cable, cluster, leaf, login, pairings, plan, seen, settle,
};

/// Stalling the cable's way back keeps the east's new interest from the west, and nothing else.
fn east_and_west(east: Plan, west: Plan) -> (Site, Site, Cable) {
    let (east, cable) = behind_cable(east);
    let east = east.gateway_to("W", west.gateway_urls(), "").start();
    (east, west.gateway_to("E", [cable.url()], "").start(), cable)
}

#[test]
fn an_answer_finds_an_inbox_that_its_cluster_has_not_heard_of() {
    pairings(|a, b| {
        let (east, west, cable) = east_and_west(plan("E", a).hub(""), cluster("W", &[b, b]).hub(""));
        let (near, far) = (leaf("L", b, &east, 0), leaf("M", a, &west, 1));
        for (from, to) in
            [(&east[0], &west[0]), (&east[0], &west[1]), (&near[0], &west[0]), (&near[0], &far[0])]
        {
            let (mut requester, mut responder) = (from.client(), to.client());
            responder.subscribe("help", "1");
            settle([&mut requester, &mut responder]);
            cable.stall_one(Way::Back);
            assert_eq!(answered(&mut requester, "help", &mut responder), "help");
            cable.restore();
            responder.send("UNSUB 1\r\n");
            assert_eq!(seen(&mut responder, &mut requester), NOTHING);
        }
    });
}

#[test]
fn an_answer_finds_its_way_back_through_an_import() {
    pairings(|a, b| {
        let config =
            accounts("exports: [{ service: help }]", "imports: [{ service: { account: A, subject: help } }]");
        let (east, west, cable) =
            east_and_west(Plan::new("E", a.server(&config)), Plan::new("W", b.server(&config)));
        let (mut requester, mut responder) = (login(&east[0], "b"), login(&west[0], "a"));
        responder.subscribe("help", "1");
        settle([&mut login(&east[0], "a"), &mut responder]);
        cable.stall_one(Way::Back);
        assert_eq!(answered(&mut requester, "help", &mut responder), "help");
    });
}

#[test]
fn an_answer_reaches_the_asking_server_once_whichever_server_it_enters_by() {
    pairings(|a, b| {
        let plans = [cluster("E", &[a, b, a]).cluster(UNPOOLED), plan("W", b)];
        let [east, west] = gannet_testkit::links::supercluster(plans);
        let mut responder = west[0].client();
        responder.subscribe("help", "1");
        for server in east.iter() {
            let mut requester = server.client();
            wait_for_interest(&mut requester, &mut responder);
            wait_for_interest(&mut responder, &mut requester);
            let inbox = requester.new_inbox();
            requester.publish_with("help", Some(&inbox), &[], "");
            let reply = responder.next_message().reply.unwrap();
            ["one", "two"].iter().for_each(|text| responder.publish(&reply, text));
            let answers = delivered(&mut responder, &mut requester);
            assert_eq!(answers.iter().map(|each| each.text()).collect::<Vec<_>>(), ["one", "two"]);
        }
    });
}

#[test]
fn a_client_cannot_publish_on_the_prefix_of_routed_answers() {
    pairings(|a, b| {
        let [east, _west] = gannet_testkit::links::supercluster([plan("E", a), plan("W", b)]);
        let mut client = east[0].client();
        client.publish("_GR_.abcdef.ghijkl.inbox", "");
        let line = client.read_line();
        assert!(line.starts_with("-ERR 'Permissions Violation for Publish to"), "{line}");
    });
}
