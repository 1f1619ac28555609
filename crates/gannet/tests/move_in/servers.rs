//! Stores that real servers write while the tests run.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use gannet_testkit::{RawClient, Server, seeds, wait_until};
use serde_json::{Value, json};

use crate::scenario::{self, add_consumer, add_stream, await_last_seq, minor_version};
use crate::support::*;

/// The reference comes first.
fn servers() -> Vec<PathBuf> {
    let Some(reference) = env::var_os("GANNET_REFERENCE_SERVER") else {
        eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
        return Vec::new();
    };
    let older = env::var_os("GANNET_OLDER_SERVERS").unwrap_or_default();
    let older = env::split_paths(&older).filter(|path| !path.as_os_str().is_empty());
    std::iter::once(reference.into()).chain(older).collect()
}

fn configs() -> [(&'static str, String); 3] {
    [("plain", String::new()), ("chacha", encrypted("right", "chacha")), ("aes", encrypted("right", "aes"))]
}

fn save_fixture(name: &str, store: &Store, account: &Survey) {
    pack(&store.theirs(), &fixtures().join(format!("{name}.tar.s2")));
    put(&fixtures().join(format!("{name}.json")), json!(account).to_string());
}

#[test]
fn one_of_everything_moves_in_from_each_version_and_cipher() {
    for (binary, (cipher, config)) in
        servers().iter().flat_map(|binary| configs().map(|config| (binary, config)))
    {
        let store = Store::empty();
        let mut old = store.served_by(binary, &config).start();
        let mut client = old.client();
        scenario::write(&mut client);
        let (before, name) = (survey(&mut client), format!("2.{}-{cipher}", minor_version(&client)));
        old.stop();
        let before = with_stored_times(before, binary, &store, &config);
        if env::var_os("GANNET_WRITE_FIXTURES").is_some() && FIXTURES.contains(&name.as_str()) {
            save_fixture(&name, &store, &before);
        }
        let new = store.start(&config);
        assert_has_all(&survey(&mut new.client()), &before, &name);
        assert!(!new.log().contains("[WRN]"), "{name}: {}", new.log());
        scenario::assert_goes_on(&mut new.client());
    }
}

/// Random publishes, deletions, purges and acks, on streams with small blocks.
fn churn(client: &mut RawClient, rng: &mut Rng) {
    let streams = [
        ("PLAIN", json!({})),
        ("FEW", json!({"max_msgs": 40})),
        ("KEYS", json!({"max_msgs_per_subject": 2, "allow_rollup_hdrs": true})),
        ("JOBS", json!({"retention": "workqueue"})),
    ];
    for (name, mut config) in streams.clone() {
        config["max_bytes"] = json!(125_000);
        if minor_version(client) >= 10 && rng.bool() {
            config["compression"] = json!("s2");
        }
        add_stream(client, name, config);
    }
    add_consumer(client, "JOBS", "C", json!({}));
    let mut jobs_done = 0;
    for _ in 0..rng.u32(200..1200) {
        let name = streams[rng.usize(..streams.len())].0;
        let subject = format!("{}.{}", name.to_lowercase(), rng.u32(..20));
        let last = state(client, name)["last_seq"].as_u64().unwrap();
        let recent = rng.u64(last.saturating_sub(60)..=last).max(1);
        match (rng.u32(..100), name) {
            (0..30, "JOBS") => {
                if let Some(ack) = pull(client, name, "C").reply.filter(|_| rng.u32(..10) > 0) {
                    client.request(&ack, "+ACK");
                    jobs_done += 1;
                    wait_until("an ack to remove its message", || {
                        state(client, name)["messages"] == last - jobs_done
                    });
                }
            }
            (_, "JOBS") => _ = publish(client, &subject, &[], "j".repeat(rng.usize(..600))),
            (0..12, _) => {
                _ = try_call(
                    client,
                    &format!("STREAM.MSG.DELETE.{name}"),
                    json!({"seq": recent, "no_erase": true}),
                )
            }
            (12, _) => {
                let purges =
                    [Value::Null, json!({"filter": subject}), json!({"seq": recent}), json!({"keep": 10})];
                call(client, &format!("STREAM.PURGE.{name}"), rng.choice(purges).unwrap());
            }
            (13..16, "KEYS") => _ = publish(client, &subject, &[("Nats-Rollup", "sub")], ""),
            _ => _ = publish(client, &subject, &[], "x".repeat(rng.usize(..3000))),
        }
    }
}

fn survey_by(binary: &Path, store: &Store, config: &str) -> Survey {
    survey(&mut store.served_by(binary, config).start().client())
}

/// nats-server may store another time of creation than it tells until it is restarted.
fn with_stored_times(mut survey: Survey, binary: &Path, store: &Store, config: &str) -> Survey {
    survey.extend(
        survey_by(binary, &store.copy(), config).into_iter().filter(|(name, _)| name.ends_with(" created")),
    );
    survey
}

/// What clients saw last, what the same server shows after a restart, and what gannet shows.
fn three_views(binary: &Path, seed: u64, end: fn(&mut Server)) -> [Survey; 3] {
    let (store, mut rng) = (Store::empty(), Rng::with_seed(seed));
    let (_, config) = rng.choice(configs()).unwrap();
    let mut old = store.served_by(binary, &config).start();
    churn(&mut old.client(), &mut rng);
    let before = survey(&mut old.client());
    end(&mut old);
    [before, survey_by(binary, &store.copy(), &config), store.survey(&config)]
}

#[test]
fn a_store_that_was_stopped_moves_in_as_its_own_server_shows_it() {
    for (binary, seed) in servers().iter().flat_map(|binary| seeds(2).map(move |seed| (binary, seed))) {
        let [mut expected, restarted, imported] = three_views(binary, seed, |old| _ = old.stop());
        // Where nats-server disagrees with itself, either view is right.
        expected.retain(|name, _| imported.get(name) != restarted.get(name));
        assert_has_all(&imported, &expected, &format!("{binary:?}, seed {seed}"));
    }
}

#[test]
fn a_store_that_was_killed_keeps_each_message_and_invents_none() {
    let message = |name: &str| {
        name.split_once(" #").map(|(stream, seq)| (stream.to_owned(), seq.parse::<u64>().unwrap()))
    };
    for (binary, seed) in servers().iter().flat_map(|binary| seeds(2).map(move |seed| (binary, seed))) {
        let ([mut expected, restarted, imported], context) =
            (three_views(binary, seed, Server::kill), format!("{binary:?}, seed {seed}"));
        // A kill undoes the removals that were not on disk yet. What comes back may push older messages over a limit.
        let revived: Vec<_> = imported
            .keys()
            .filter(|name| !expected.contains_key(*name))
            .filter_map(|name| message(name))
            .collect();
        assert!(
            revived
                .iter()
                .all(|(stream, seq)| Some(*seq) <= expected[&format!("{stream} last_seq")].as_u64()),
            "{context}"
        );
        expected.retain(|name, _| match message(name) {
            Some((stream, seq)) => {
                restarted.contains_key(name)
                    && !revived.iter().any(|(other, later)| *other == stream && *later > seq)
            }
            None => name.ends_with("last_seq"),
        });
        assert_has_all(&imported, &expected, &context);
    }
}

#[test]
fn lifetimes_schedules_and_sources_keep_their_places() {
    let Some(reference) = servers().into_iter().next() else { return };
    let store = Store::empty();
    let mut old = store.served_by(&reference, "").start();
    let client = &mut old.client();
    add_stream(client, "CLOCK", json!({"allow_msg_ttl": true, "allow_msg_schedules": true}));
    publish(client, "clock.brief", &[("Nats-TTL", "3s")], "");
    publish(
        client,
        "clock.rule",
        &[("Nats-Schedule", "@every 1s"), ("Nats-Schedule-Target", "clock.tick")],
        "",
    );
    // Only `sources.db` is left to say that the first two were copied.
    add_stream(client, "ORIGIN", json!({}));
    add_stream(client, "DRAINED", json!({"sources": [{"name": "ORIGIN"}]}));
    (0..2).for_each(|_| _ = publish(client, "origin.a", &[], "old"));
    await_last_seq(client, "DRAINED", 2);
    call(client, "STREAM.PURGE.DRAINED", Value::Null);
    old.stop();

    let new = store.start("");
    let client = &mut new.client();
    let ticks = state(client, "CLOCK")["last_seq"].as_u64().unwrap();
    await_last_seq(client, "CLOCK", ticks + 2);
    wait_until("the first message to expire", || state(client, "CLOCK")["first_seq"] == 2);
    publish(client, "origin.a", &[], "next");
    await_last_seq(client, "DRAINED", 3);
    assert_eq!(call(client, "STREAM.MSG.GET.DRAINED", json!({"seq": 3}))["message"]["data"], "bmV4dA==");
}

#[test]
fn a_store_whose_key_nats_server_has_changed_opens_with_the_new_one() {
    let Some(reference) = servers().into_iter().next() else { return };
    let store = Store::empty();
    let mut old = store.served_by(&reference, &encrypted("first", "aes")).start();
    add_stream(&mut old.client(), "VAULT", json!({}));
    publish(&mut old.client(), "vault.a", &[], "one");
    old.set_config("jetstream { key: second, prev_key: first, cipher: chacha }");
    old.restart_on_new_port();
    publish(&mut old.client(), "vault.a", &[], "two");
    let before = survey(&mut old.client());
    old.stop();
    assert_eq!(before["VAULT messages"], 2);
    let config = encrypted("second", "chacha");
    assert_has_all(
        &store.survey(&config),
        &with_stored_times(before, &reference, &store, &config),
        "the new key",
    );
}

#[test]
fn going_back_to_nats_server_finds_its_store_whole_and_is_noticed_afterwards() {
    let Some(reference) = servers().into_iter().next() else { return };
    let (store, before) = Store::fixture("2.15-plain");
    publish(&mut store.start("").client(), "new.a", &[], "only in gannet");
    let mut old = store.served_by(&reference, "").start();
    assert_has_all(&survey(&mut old.client()), &before, "nats-server");
    publish(&mut old.client(), "orders.0", &[], "only in nats-server");
    old.stop();
    assert_says(&store.refusal(""), &["has changed since it was imported", "'$G > ORDERS'"]);
    fs::rename(store.ours(), store.path().join("gannet.old")).unwrap();
    assert_eq!(store.survey("")["ORDERS last_seq"], 13);
}
