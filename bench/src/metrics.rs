//! What is measured, and the meter that runs beside a load.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::os;
use crate::server::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Better {
    Higher,
    Lower,
    /// Shown to explain the other figures; has no ratio.
    Neither,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
}

pub const RATE: Metric = Metric { name: "rate", unit: "1/s", better: Better::Higher };
pub const BANDWIDTH: Metric = Metric { name: "bandwidth", unit: "MiB/s", better: Better::Higher };
pub const CPU: Metric = Metric { name: "cpu", unit: "us/msg", better: Better::Lower };
pub const IDLE_CPU: Metric = Metric { name: "idle-cpu", unit: "ms/s", better: Better::Lower };
pub const P50: Metric = Metric { name: "p50", unit: "us", better: Better::Lower };
pub const P99: Metric = Metric { name: "p99", unit: "us", better: Better::Lower };
pub const TIME: Metric = Metric { name: "time", unit: "ms", better: Better::Lower };
pub const RSS: Metric = Metric { name: "rss", unit: "MiB", better: Better::Lower };
pub const LOADED_RSS: Metric = Metric { name: "loaded-rss", unit: "MiB", better: Better::Lower };
pub const PEAK_RSS: Metric = Metric { name: "peak-rss", unit: "MiB", better: Better::Lower };
pub const SERVER_BUSY: Metric = Metric { name: "server-busy", unit: "cores", better: Better::Neither };
pub const LOAD_BUSY: Metric = Metric { name: "load-busy", unit: "cores", better: Better::Neither };

/// The figures of one trial.
pub type Readings = Vec<(Metric, f64)>;

impl Metric {
    /// Above 1 when the candidate is better.
    pub fn ratio(self, candidate: f64, baseline: f64) -> Option<f64> {
        match self.better {
            Better::Neither => None,
            _ if candidate == baseline => Some(1.0),
            Better::Higher => Some(candidate / baseline),
            Better::Lower => Some(baseline / candidate),
        }
    }
}

pub struct Meter<'a> {
    servers: &'a [Server],
    started: Instant,
    server_cpu: Duration,
    load_cpu: Duration,
}

impl<'a> Meter<'a> {
    pub fn start(servers: &'a [Server]) -> Result<Self> {
        let (server_cpu, load_cpu) = (cpu_time(servers)?, os::cpu_time(std::process::id())?);
        Ok(Self { servers, started: Instant::now(), server_cpu, load_cpu })
    }

    /// How many cores the servers have kept busy.
    pub fn server_busy(&self) -> Result<f64> {
        Ok((cpu_time(self.servers)? - self.server_cpu).div_duration_f64(self.started.elapsed()))
    }

    pub fn finish(self, messages: u64) -> Result<Readings> {
        let elapsed = self.started.elapsed();
        let server_cpu = cpu_time(self.servers)? - self.server_cpu;
        let load_cpu = os::cpu_time(std::process::id())? - self.load_cpu;
        Ok(vec![
            (RATE, messages as f64 / elapsed.as_secs_f64()),
            (CPU, micros(server_cpu) / messages as f64),
            (PEAK_RSS, peak_rss(self.servers)?),
            (SERVER_BUSY, server_cpu.div_duration_f64(elapsed)),
            (LOAD_BUSY, load_cpu.div_duration_f64(elapsed)),
        ])
    }
}

fn cpu_time(servers: &[Server]) -> Result<Duration> {
    servers.iter().map(|server| os::cpu_time(server.pid())).sum()
}

pub fn rss(servers: &[Server]) -> Result<f64> {
    servers.iter().map(|server| os::memory(server.pid(), "VmRSS")).sum()
}

pub fn peak_rss(servers: &[Server]) -> Result<f64> {
    servers.iter().map(|server| os::memory(server.pid(), "VmHWM")).sum()
}

pub fn percentiles(mut latencies: Vec<Duration>) -> Readings {
    latencies.sort_unstable();
    let at = |percent: usize| micros(latencies[latencies.len() * percent / 100]);
    if latencies.is_empty() { Vec::new() } else { vec![(P50, at(50)), (P99, at(99))] }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_means_the_candidate_is_better() {
        assert_eq!(RATE.ratio(200.0, 100.0), Some(2.0));
        assert_eq!(P99.ratio(50.0, 100.0), Some(2.0));
        assert_eq!(IDLE_CPU.ratio(0.0, 0.0), Some(1.0));
        assert_eq!(LOAD_BUSY.ratio(1.0, 2.0), None);
    }

    #[test]
    fn medians_of_odd_even_and_no_values() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![4.0, 1.0]), Some(2.5));
        assert_eq!(median(Vec::new()), None);
    }
}
