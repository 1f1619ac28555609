//! The workloads, by group.

mod cluster;
mod core;
mod floor;
mod links;
mod mqtt;
mod stream;

use anyhow::Result;

use crate::lab::{Column, Lab};
use crate::metrics::Readings;

type Run = fn(&Lab) -> Result<Readings>;

pub struct Workload {
    /// The group, a dot, and a name.
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it measures acknowledged writes, and so has the `sync` column too.
    writes: bool,
    pub run: Run,
}

const fn plain(name: &'static str, about: &'static str, run: Run) -> Workload {
    Workload { name, about, writes: false, run }
}

const fn writing(name: &'static str, about: &'static str, run: Run) -> Workload {
    Workload { name, about, writes: true, run }
}

pub fn all() -> impl Iterator<Item = &'static Workload> {
    [core::ALL, stream::ALL, mqtt::ALL, cluster::ALL, links::ALL, floor::ALL].into_iter().flatten()
}

impl Workload {
    pub fn group(&self) -> &'static str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.group() == name
    }

    pub fn columns(&self) -> Vec<Column> {
        if self.group() == "floor" {
            return vec![Column::Machine];
        }
        let mut columns = vec![Column::Candidate, Column::Default];
        columns.extend(self.writes.then_some(Column::Sync));
        columns.extend((self.group() == "mqtt").then_some(Column::Mosquitto));
        columns
    }
}
