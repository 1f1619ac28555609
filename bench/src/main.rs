//! Runs the same workloads on a candidate and a reference server and compares them.

mod chart;
mod client;
mod lab;
mod load;
mod metrics;
mod options;
mod os;
mod rounds;
mod server;
mod table;
mod targets;
mod topology;
mod workloads;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    if options.list {
        options.workloads().for_each(|workload| println!("{:28}{}", workload.name, workload.about));
        return ExitCode::SUCCESS;
    }
    match run(&options) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("yardstick: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Whether every workload ran and every target was met.
fn run(options: &Options) -> Result<bool> {
    for workload in options.workloads() {
        let name = workload.name;
        ensure!(!options.columns(workload).is_empty(), "{name} needs --candidate or --reference");
    }
    let targets = match &options.check {
        Some(path) => targets::load(path, options).with_context(|| path.display().to_string())?,
        None => Vec::new(),
    };
    ensure!(
        !os::is_in_memory(&options.dir)?,
        "{} is in memory, where fsync is free: give --dir a folder on a disk",
        options.dir.display()
    );
    os::raise_open_file_limit()?;
    os::catch_signals()?;

    let outcomes = rounds::run(options)?;
    table::print(&outcomes);
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&outcomes)).with_context(|| path.display().to_string())?;
    }

    let failures: Vec<String> = outcomes.iter().flat_map(rounds::Outcome::failures).collect();
    let shortfalls: Vec<String> = targets.iter().filter_map(|target| target.shortfall(&outcomes)).collect();
    for line in failures.iter().chain(&shortfalls) {
        println!("{line}");
    }
    let passed = failures.is_empty() && shortfalls.is_empty();
    let failed = outcomes.iter().filter(|outcome| outcome.failures().next().is_some()).count();
    let mut summary = format!("{} of {} workloads ran", outcomes.len() - failed, outcomes.len());
    if options.check.is_some() {
        summary += &format!(", {} of {} targets met", targets.len() - shortfalls.len(), targets.len());
    }
    let verdict = if passed { "PASS" } else { "FAIL" };
    println!("{verdict}: {summary} (scale: {}, rounds: {})", options.scale, options.rounds);
    Ok(passed)
}
