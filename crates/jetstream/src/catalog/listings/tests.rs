use gannet_schema::StreamSource;
use gannet_store::encode;

use super::*;

fn server(number: u64) -> MemberId {
    MemberId::of_store(number << 40)
}

fn listing(group: u64, account: &str, config: StreamConfig, servers: &[u64]) -> Box<Listing> {
    let definition = Definition { account: account.to_owned(), created: 1, revision: 1, config };
    let assignment = Assignment::founded_by(servers.iter().copied().map(server).collect());
    Box::new(Listing::new(GroupId(group), definition, assignment))
}

fn config(name: &str, subject: &str) -> StreamConfig {
    StreamConfig { name: name.to_owned(), subjects: vec![subject.to_owned()], ..StreamConfig::default() }
}

fn apply(listings: &mut Listings, change: Change) -> Affected {
    listings.apply(&encode(&change)).unwrap()
}

fn names<'a>(listings: impl IntoIterator<Item = &'a Listing>) -> Vec<&'a str> {
    listings.into_iter().map(|listing| &*listing.definition.config.name).collect()
}

#[test]
fn subjects_and_mirrors_are_found_as_they_are_now_and_within_their_account() {
    let mirror = Some(StreamSource { name: "ORDERS".to_owned(), ..StreamSource::default() });
    let mut listings = Listings::default();
    for listing in [
        listing(1, "A", config("ORDERS", "old.>"), &[1]),
        listing(1, "A", config("ORDERS", "orders.*"), &[1]),
        listing(2, "A", config("BILLS", "bills.new"), &[1]),
        listing(3, "B", config("OTHER", ">"), &[1]),
        listing(4, "A", StreamConfig { name: "COPY".to_owned(), mirror, ..StreamConfig::default() }, &[1]),
    ] {
        apply(&mut listings, Change::Put(listing));
    }
    assert_eq!(names(listings.overlapping("A", &["*.new".to_owned()])), ["BILLS", "ORDERS"]);
    assert!(listings.overlapping("A", &["old.new".to_owned()]).is_empty());
    assert_eq!(names(listings.with_mirrors("A", "ORDERS")), ["COPY", "ORDERS"]);
    assert_eq!(names(listings.starting_with("A", "C")), ["COPY"]);

    [2, 4].into_iter().for_each(|group| _ = apply(&mut listings, Change::Delete(GroupId(group))));
    assert_eq!(names(listings.overlapping("A", &[">".to_owned()])), ["ORDERS"]);
    assert_eq!(names(listings.with_mirrors("A", "ORDERS")), ["ORDERS"]);
}

#[test]
fn sums_follow_every_change_and_survive_a_restart() {
    let (mut random, mut listings) = (fastrand::Rng::with_seed(7), Listings::default());
    for _ in 0..2000 {
        let (group, mut servers) = (random.u64(1..12), vec![1, 2, 3, 4]);
        random.shuffle(&mut servers);
        servers.truncate(random.usize(1..4));
        let config = StreamConfig {
            num_replicas: servers.len() as i64,
            max_bytes: [-1, 100, i64::MAX][random.usize(..3)],
            storage: if random.bool() { Storage::File } else { Storage::Memory },
            ..config(&group.to_string(), &format!("s.{}", random.u8(..4)))
        };
        let new = listing(group, "A", config, &servers);
        match random.u8(..10) {
            0 => listings = Listings::decode(&encode(&listings)).unwrap(),
            1 => listings.forget_memory_streams(),
            2 | 3 => _ = apply(&mut listings, new.deletion()),
            4 | 5 => _ = apply(&mut listings, Change::Assign(vec![(new.group, new.assignment)])),
            _ => _ = apply(&mut listings, Change::Put(new)),
        }

        for node in [1, 2, 3, 4].map(|number| server(number).node()) {
            let held = || listings.iter().filter(|listing| listing.assignment.wanted().contains(&node));
            let firsts = held().filter(|listing| listing.assignment.wanted()[0] == node).count();
            let replicated = held().filter(|listing| listing.replicas() > 1).count();
            let on_disk = held().filter(|listing| listing.definition.config.storage == Storage::File);
            let load = listings.load(node);
            assert_eq!(
                [load.replicas.count, load.replicas.replicated, load.firsts],
                [held().count(), replicated, firsts].map(|count| count as u64)
            );
            assert_eq!(
                listings.reserved_on(node, Storage::File),
                on_disk.map(Listing::reserved).fold(0, u64::saturating_add)
            );
        }
        let mut expected = BTreeMap::<usize, Tally>::new();
        for listing in listings.iter() {
            expected.entry(listing.replicas()).or_default().add(&listing.definition.config);
        }
        assert_eq!(BTreeMap::from_iter(listings.tallies("A")), expected);
    }
}

#[test]
fn taking_over_a_catalog_has_its_streams_followed_here() {
    let (mut older, mut younger) = (Listings::default(), Listings { id: Some(2), ..Listings::default() });
    apply(&mut older, Change::Put(listing(1, "A", config("BOTH", "a"), &[1])));
    apply(&mut younger, Change::Put(listing(2, "A", config("BOTH", "b"), &[2])));
    apply(&mut younger, Change::Put(listing(3, "A", config("ITS", "c"), &[2, 3])));

    assert_eq!(apply(&mut older, Change::Absorb(younger.into(), [GroupId(2)].into())), Affected::Everything);
    assert_eq!(names(older.overlapping("A", &["b".to_owned(), "c".to_owned()])), ["ITS"]);
    assert!(older.knows(GroupId(2)) && older.of_group(GroupId(2)).is_none());
    assert_eq!(older.load(server(2).node()).replicas.count, 1);
}
