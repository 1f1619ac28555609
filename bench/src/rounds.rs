//! Runs every workload in every column, round after round, and keeps the figures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::lab::{Column, Lab};
use crate::metrics::{self, Better, Metric, Readings};
use crate::options::Options;
use crate::os;
use crate::workloads::Workload;

/// All that was learnt about one workload.
pub struct Outcome {
    pub workload: &'static Workload,
    readings: Vec<(Column, Metric, f64)>,
    failures: Vec<(Column, String)>,
}

pub fn run(options: &Options) -> Result<Vec<Outcome>> {
    let mut outcomes: Vec<Outcome> = options.workloads().map(Outcome::new).collect();
    for round in 1..=options.rounds {
        for outcome in &mut outcomes {
            let mut columns = options.columns(outcome.workload);
            columns.retain(|&column| !outcome.failed(column));
            if round % 2 == 0 {
                columns.reverse();
            }
            for column in columns {
                let started = Instant::now();
                let result = trial(outcome.workload, &Lab::new(options, column)?);
                ensure!(!os::interrupted(), "interrupted");
                eprintln!(
                    "round {round}/{}  {:28}{:10}{:5.1} s{}",
                    options.rounds,
                    outcome.workload.name,
                    column.name(),
                    started.elapsed().as_secs_f64(),
                    if result.is_ok() { "" } else { "  FAILED" },
                );
                outcome.record(column, result);
            }
        }
    }
    Ok(outcomes)
}

fn trial(workload: &Workload, lab: &Lab) -> Result<Readings> {
    os::restart_trial_clock(lab.scale);
    catch_unwind(AssertUnwindSafe(|| (workload.run)(lab)))
        .unwrap_or_else(|_| Err(anyhow!("the yardstick itself panicked")))
        .map_err(|error| anyhow!("{error:#}{}", lab.log_tails()))
}

impl Outcome {
    pub fn new(workload: &'static Workload) -> Self {
        Self { workload, readings: Vec::new(), failures: Vec::new() }
    }

    /// One failed round voids the whole column.
    pub fn record(&mut self, column: Column, result: Result<Readings>) {
        match result {
            Ok(readings) => {
                self.readings.extend(readings.into_iter().map(|(metric, value)| (column, metric, value)));
            }
            Err(error) => {
                self.readings.retain(|reading| reading.0 != column);
                self.failures.push((column, error.to_string()));
            }
        }
    }

    pub fn failed(&self, column: Column) -> bool {
        self.failures.iter().any(|failure| failure.0 == column)
    }

    pub fn failures(&self) -> impl Iterator<Item = String> {
        let name = self.workload.name;
        self.failures.iter().map(move |(column, error)| format!("FAILED {name} ({}): {error}", column.name()))
    }

    /// The metrics that were read, those with a ratio first.
    pub fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for (_, metric, _) in &self.readings {
            if !metrics.contains(metric) {
                metrics.push(*metric);
            }
        }
        metrics.sort_by_key(|metric| metric.better == Better::Neither);
        metrics
    }

    pub fn median(&self, column: Column, metric: Metric) -> Option<f64> {
        metrics::median(self.values(column, metric))
    }

    pub fn ratio(&self, baseline: Column, metric: Metric) -> Option<f64> {
        metric.ratio(self.median(Column::Candidate, metric)?, self.median(baseline, metric)?)
    }

    /// The range over the rounds, as a share of the median.
    pub fn spread(&self, column: Column, metric: Metric) -> Option<f64> {
        let mut values = self.values(column, metric);
        values.sort_by(f64::total_cmp);
        let [least, .., most] = values[..] else { return None };
        Some((most - least) / metrics::median(values)?)
    }

    fn values(&self, column: Column, metric: Metric) -> Vec<f64> {
        let readings = self.readings.iter().filter(|reading| (reading.0, reading.1) == (column, metric));
        readings.map(|reading| reading.2).collect()
    }
}
