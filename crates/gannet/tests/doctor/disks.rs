//! Findings about a real file system that fills up and stalls.

use gannet_testkit::Cluster;

use crate::cluster::{make_leader, settled_leader, wait_for_catalog};
use crate::disk::{Disk, MIB};
use crate::support::*;

fn start(disk: &Disk) -> Server {
    let server = gannet("").jetstream_in(disk.path().join("store")).start();
    create_stream(&server, json!({"num_replicas": 1}));
    publish(&server, 1..=1);
    server
}

#[test]
fn a_disk_about_to_fill_is_reported_until_there_is_room() {
    let Some(disk) = Disk::new(64 * MIB) else { return };
    let server = start(&disk);
    expect_none(&server, BRIEF);
    disk.fill(4 * MIB);
    expect(&server, USUAL, &["disk-full", "MiB are free", "largest stream here is $G > S"]);
    disk.free();
    expect_none(&server, BRIEF);
}

#[test]
fn a_stalled_disk_is_reported_while_it_stalls_and_for_a_while_after() {
    let Some((under, disk)) = Disk::nested() else { return };
    let server = start(&disk);
    under.frozen(|| {
        let mut client = server.client();
        client.publish("s.a", "x");
        expect(&server, USUAL, &["critical slow-disk", "has not ended"]);
        assert!(metric(&server, "gannet_journal_write_age_seconds") >= Some(2.0));
        wait_until("a failing probe", || server.get("/healthz").status == 503);
        assert_has(&server.get("/healthz").body, &["disk has stalled"]);
        // A restart would not help, and core messaging goes on.
        for probe in
            ["/healthz?js-enabled-only=true", "/healthz?js-server-only=true", "/varz", "/console/overview"]
        {
            assert_eq!(server.get(probe).status, 200, "{probe}");
        }
    });
    wait_until("a passing probe", || server.get("/healthz").status == 200);
    expect(&server, USUAL, &["warning slow-disk", "the longest took"]);
    expect_none(&server, BRIEF);
}

#[test]
fn a_replica_that_its_full_disk_holds_back_is_reported_by_the_leader() {
    let Some(disk) = Disk::new(32 * MIB) else { return };
    let servers = Cluster::start(3, |index| match gannet("jetstream { max_file_store: 1GB }") {
        builder if index == 2 => builder.jetstream_in(disk.path().join("store")),
        builder => builder,
    });
    wait_for_catalog(&servers.iter().collect::<Vec<_>>());
    create_stream(&servers[0], json!({}));
    make_leader(&servers[0], 0);
    settled_leader(&servers[0], 3);
    disk.fill(0);
    crate::cluster::flood(&servers[0], 1);
    let mut client = servers[0].client();
    // What comes together is one entry, so each waits for its ack.
    (0..1010).for_each(|_| _ = client.request("s.a", "x"));
    expect(
        &servers[0],
        USUAL,
        &["lagging-replica: stream $G > S", "on server n2 is", "run gannet doctor on n2"],
    );
    expect(&servers[2], USUAL, &["critical disk-full"]);
    disk.free();
    servers.iter().for_each(|server| expect_none(server, BRIEF));
}
