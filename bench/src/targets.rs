//! The targets file: lines of `workload metric baseline minimum-ratio`.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use crate::lab::Column;
use crate::options::Options;
use crate::rounds::Outcome;
use crate::workloads::{self, Workload};

pub struct Target {
    workload: &'static Workload,
    metric: String,
    baseline: Column,
    minimum: f64,
}

/// The targets for the workloads and columns of this run.
pub fn load(path: &Path, options: &Options) -> Result<Vec<Target>> {
    let mut targets = parse(&std::fs::read_to_string(path)?)?;
    targets.retain(|target| {
        options.workloads().any(|workload| workload.name == target.workload.name)
            && options.columns(target.workload).contains(&target.baseline)
    });
    ensure!(!targets.is_empty(), "there is no target for the chosen workloads");
    Ok(targets)
}

fn parse(text: &str) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        if !words.is_empty() {
            targets.push(Target::new(&words).map_err(|error| anyhow!("line {number}: {error}"))?);
        }
    }
    Ok(targets)
}

impl Target {
    fn new(words: &[&str]) -> Result<Self> {
        let &[name, metric, baseline, minimum] = words else {
            bail!("expected: workload metric baseline minimum-ratio");
        };
        let Some(workload) = workloads::all().find(|workload| workload.name == name) else {
            bail!("no workload is called {name}");
        };
        let usable = |column: &Column| column.name() == baseline && workload.columns().contains(column);
        let Some(baseline) = Column::BASELINES.into_iter().find(usable) else {
            bail!("{name} has no baseline called {baseline}");
        };
        let minimum = minimum.parse().map_err(|_| anyhow!("{minimum} is not a number"))?;
        Ok(Self { workload, metric: metric.into(), baseline, minimum })
    }

    /// A line to print if the target was missed. A ratio that could not be measured is a miss.
    pub fn shortfall(&self, outcomes: &[Outcome]) -> Option<String> {
        let found = match self.ratio(outcomes) {
            Some(ratio) if ratio >= self.minimum => return None,
            Some(ratio) => format!("{ratio:.3}"),
            None => "not measured".into(),
        };
        let Self { workload, metric, baseline, minimum } = self;
        Some(format!("SHORT {} {metric} {}: {found}, wanted {minimum}", workload.name, baseline.name()))
    }

    fn ratio(&self, outcomes: &[Outcome]) -> Option<f64> {
        let outcome = outcomes.iter().find(|outcome| outcome.workload.name == self.workload.name)?;
        let metric = outcome.metrics().into_iter().find(|metric| metric.name == self.metric)?;
        outcome.ratio(self.baseline, metric)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::RATE;

    #[test]
    fn the_shipped_targets_parse() {
        assert!(!parse(include_str!("../targets.txt")).unwrap().is_empty());
    }

    #[test]
    fn mistakes_are_refused() {
        for line in ["core.nothing rate default 1", "core.fan-out rate sync 1", "core.fan-out rate default"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn low_ratios_unknown_metrics_and_failed_rounds_fall_short() {
        let text = "core.fan-out rate default 2\ncore.fan-out rate default 2.1\ncore.fan-out rat default 0";
        let targets = parse(text).unwrap();
        let met = |outcomes: &[Outcome]| -> Vec<bool> {
            targets.iter().map(|target| target.shortfall(outcomes).is_none()).collect()
        };
        let mut outcomes = [Outcome::new(targets[0].workload)];
        outcomes[0].record(Column::Candidate, Ok(vec![(RATE, 200.0)]));
        outcomes[0].record(Column::Default, Ok(vec![(RATE, 100.0)]));
        assert_eq!(met(&outcomes), [true, false, false]);
        outcomes[0].record(Column::Candidate, Err(anyhow!("lost a message")));
        assert_eq!(met(&outcomes), [false, false, false]);
    }
}
