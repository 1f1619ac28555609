//! A cluster on simulated disks, links and clocks, which a seed drives through faults.
//!
//! `GANNET_SEEDS=5000` runs that many seeds, and `GANNET_SEEDS=17..18` runs those. `GANNET_TRACE=1` prints
//! what happens.

mod catalog;
mod clients;
mod damage;
mod directed;
mod ending;
mod faults;
mod forgery;
mod host;
mod keeper;
mod network;
mod plan;
mod referee;
mod sabotage;
mod server;
mod trace;
mod watch;
mod wire;
mod worker;
mod world;

use std::panic::catch_unwind;

use gannet_testkit::seeds;
use plan::Plan;
use sabotage::Sabotage;
use world::World;

/// What the run has panicked with.
fn failure_of(seed: u64, run: fn(u64)) -> Option<String> {
    let panic = catch_unwind(|| run(seed)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Some(text.unwrap_or_default().lines().next().unwrap_or_default().to_owned())
}

fn for_each_seed(seeds: impl Iterator<Item = u64>, run: fn(u64)) {
    let failures = seeds.filter_map(|seed| Some(format!("seed {seed}: {}", failure_of(seed, run)?)));
    let failures: Vec<_> = failures.take(20).collect();
    assert!(failures.is_empty(), "these have failed:\n{}", failures.join("\n"));
}

fn run(plan: Plan) -> World {
    let mut world = World::new(plan);
    world.suffer();
    world.recover();
    world
}

#[test]
fn a_cluster_keeps_its_promises_through_faults() {
    for_each_seed(seeds(24), |seed| drop(run(Plan::new(seed))));
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..3 {
        let [first, second] = [(); 2].map(|()| run(Plan::new(seed)).fingerprint());
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn no_letter_panics_a_server() {
    for_each_seed(seeds(24), |seed| World::new(Plan::new(seed).with_forgeries()).suffer());
}

fn assert_is_caught(run: fn(u64), complaint: &str) {
    let is_caught = |seed| failure_of(seed, run).is_some_and(|failure| failure.contains(complaint));
    assert!((0..200).any(is_caught), "no seed has said: {complaint}");
}

#[test]
fn a_removed_sync_is_caught() {
    assert_is_caught(|seed| drop(run(Plan::new(seed).with(Sabotage::RemovedSync))), "acknowledged");
}

#[test]
fn a_forgotten_vote_is_caught() {
    assert_is_caught(|seed| drop(run(Plan::new(seed).with(Sabotage::ForgottenVote))), "its vote");
}
