//! Reloads at either end.

use gannet_testkit::certs::Authority;

use super::*;

/// The number of the link to this server, once that is no longer `old`.
#[track_caller]
fn renewed(server: &Server, name: &str, old: &Value) -> Value {
    wait_for("a new link", || Some(link_to(server, name)["id"].clone()).filter(|id| id != old))
}

#[test]
fn remotes_are_added_disabled_and_removed_while_the_others_stay() {
    pairings(|a, b| {
        let [first, second] =
            ["A", "B"].map(|name| Plan::new(name, a.server("").monitoring()).hub("").start());
        let mut leaf = leaf("L", b.server(""), first.leaf_url(0), "");
        let kept = link_to(&leaf[0], "A0")["id"].clone();
        for (keys, count) in [
            (Some("disabled: true"), 0),
            (Some(""), 1),
            (Some("disabled: true"), 0),
            (Some(""), 1),
            (None, 0),
        ] {
            leaf.reload(|plan| {
                let plan = plan.without_remotes().remote([first.leaf_url(0)], "");
                keys.into_iter().fold(plan, |plan, keys| plan.remote([second.leaf_url(0)], keys))
            });
            wait_for_links(&second[0], count);
            wait_for_links(&leaf[0], 1 + count);
        }
        exchange(&first[0], &leaf[0]);
        assert_eq!(link_to(&leaf[0], "A0")["id"], kept);
    });
}

#[test]
fn a_server_without_remotes_gets_one_and_its_lists_change() {
    let (hub, mut leaf) = (hub(gannet(""), ""), Plan::new("L", gannet("").monitoring()).start());
    let (mut publisher, mut subscriber, mut id) = (leaf[0].client(), hub[0].client(), Value::Null);
    subscriber.subscribe("*", "1");
    for (denied, passes) in [("x", "y"), ("y", "x")] {
        leaf.reload(|plan| {
            plan.without_remotes().remote([hub.leaf_url(0)], &format!("deny_exports: [{denied}]"))
        });
        id = renewed(&leaf[0], "H0", &id);
        wait_for_link(&mut publisher, &mut subscriber);
        ["x", "y"].into_iter().for_each(|subject| publisher.publish(subject, ""));
        let subjects: Vec<_> =
            delivered(&mut publisher, &mut subscriber).into_iter().map(|it| it.subject).collect();
        assert_eq!(subjects, [passes]);
    }
}

#[test]
fn a_new_level_of_compression_keeps_the_link_and_switching_it_off_renews_it() {
    pairings(|a, b| {
        let mut hub = hub(a.server(""), "compression: s2_fast");
        let mut leaf = leaf("L", b.server(""), hub.leaf_url(0), "compression: s2_fast");
        let (id, url) = (link_to(&hub[0], "L0")["id"].clone(), hub.leaf_url(0));
        hub.reload(|plan| plan.hub("compression: s2_better"));
        exchange(&hub[0], &leaf[0]);
        assert_has(&link_to(&hub[0], "L0"), json!({"id": id, "compression": "s2_better"}));
        leaf.reload(|plan| plan.without_remotes().remote([url], "compression: off"));
        renewed(&hub[0], "L0", &id);
        exchange(&hub[0], &leaf[0]);
        assert_eq!(link_to(&hub[0], "L0")["compression"], "off");
    });
}

#[test]
fn new_certificates_serve_the_next_connection() {
    pairings(|a, b| {
        let [old, new] = ["old", "new"].map(Authority::new);
        let (serving, trusting) = (
            |authority: &Authority| format!("tls {{ {} }}", authority.server().config()),
            |authority: &Authority| format!("tls {{ ca_file: {:?} }}", authority.file()),
        );
        let mut hub = hub(a.server(""), &serving(&old));
        let [_stays, mut waits] = [("S", &old), ("W", &new)]
            .map(|(name, ca)| leaf(name, b.server(""), hub.leaf_url(0), &trusting(ca)));
        let id = link_to(&hub[0], "S0")["id"].clone();
        waits[0].wait_for_log("handshake error");
        waits.reload(|plan| plan.without_remotes().remote([hub.leaf_url(0)], &trusting(&old)));
        link_to(&hub[0], "W0");
        hub.reload(|plan| plan.hub(&serving(&new)));
        let _late = leaf("N", b.server(""), hub.leaf_url(0), &trusting(&new));
        link_to(&hub[0], "N0");
        assert_eq!(link_to(&hub[0], "S0")["id"], id);
    });
}

#[test]
fn a_link_ends_when_its_key_is_no_longer_pinned_or_tls_is_required() {
    let authority = Authority::new("ca");
    let [own, edge] = [authority.server(), authority.leaf("CN=edge").issue()];
    let pinning = |pin: String| format!("tls {{ {}, verify: true, pinned_certs: [{pin:?}] }}", own.config());
    let mut hub = hub(gannet(""), "");
    let mut plain = knock(&hub, |_| json!({}));
    answer(&mut plain).unwrap();
    hub.reload(|plan| plan.hub(&pinning(edge.pin())));
    last_words(&mut plain);
    let _leaf = leaf("L", gannet(""), hub.leaf_url(0), &format!("tls {{ {} }}", edge.config()));
    link_to(&hub[0], "L0");
    hub.reload(|plan| plan.hub(&pinning(own.pin())));
    wait_for_links(&hub[0], 0);
}

#[test]
fn a_link_ends_with_its_login_and_is_renewed_for_new_permissions() {
    let users =
        |others: &str| format!("accounts {{ A {{ users: [{{ user: stays, password: p }}, {others}] }} }}");
    let before =
        users("{ user: gone, password: p }, { user: other, password: p }, { user: bound, password: p }");
    let mut hub = hub(gannet(&before), "");
    let join = |hub: &Site, name: &str| {
        let mut mock = knock(hub, |_| json!({"name": name, "user": name, "pass": "p"}));
        (answer(&mut mock), mock)
    };
    let [_stays, ends @ ..] = ["stays", "gone", "other", "bound"].map(|name| join(&hub, name).1);
    let after =
        users("{ user: other, password: q }, { user: bound, password: p, permissions: { publish: x } }");
    hub.reload(|plan| plan.each(|_, builder| builder.config(&after)));
    assert_eq!(ends.map(|mut mock| last_words(&mut mock)), [&[][..], &[VIOLATION], &[]]);
    wait_for_links(&hub[0], 1);
    assert_eq!(join(&hub, "bound").0.unwrap()["export"], json!({"allow": ["x"]}));

    // From here on the block's own users are the only ones.
    hub.reload(|plan| plan.hub("authorization { users: [{ user: edge, password: p, account: A }] }"));
    wait_for_links(&hub[0], 0);
    let (welcome, mut moved) = join(&hub, "edge");
    assert_eq!(welcome.unwrap()["remote_account"], "A");
    hub.reload(|plan| plan.hub("authorization { users: [{ user: edge, password: p }] }"));
    last_words(&mut moved);
    assert_eq!(join(&hub, "edge").0.unwrap()["remote_account"], "$G");
}
