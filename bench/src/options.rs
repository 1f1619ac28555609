//! The command line.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::lab::Column;
use crate::workloads::{self, Workload};

/// Runs the same workloads on two servers and compares them. A ratio above 1 means that the candidate is better.
#[derive(Parser)]
#[command(arg_required_else_help = true)]
pub struct Options {
    /// The server to judge, which runs with its defaults
    #[arg(long, value_name = "BIN", value_parser = existing)]
    candidate: Option<PathBuf>,
    /// The nats-server to compare it with
    #[arg(long, value_name = "BIN", value_parser = existing)]
    reference: Option<PathBuf>,
    /// Adds a Mosquitto column to the mqtt group
    #[arg(long, value_name = "BIN", value_parser = existing)]
    mosquitto: Option<PathBuf>,
    /// Only this group or workload (may be repeated)
    #[arg(long, value_name = "NAME", value_parser = known)]
    only: Vec<String>,
    /// Lists the workloads
    #[arg(long)]
    pub list: bool,
    /// Rounds to take medians over
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Multiplies counts and times, from 0.1 (to see that all runs) to 10 (to see how costs grow)
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    pub scale: f64,
    /// Compares the ratios with the targets in this file
    #[arg(long, value_name = "FILE")]
    pub check: Option<PathBuf>,
    /// Draws the headline ratios into this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Where stores go, which must be on a disk
    #[arg(long, value_name = "FOLDER", value_parser = existing, default_value_os_t = std::env::temp_dir())]
    pub dir: PathBuf,
}

impl Options {
    pub fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        let is_wanted = |workload: &Workload| self.only.iter().any(|name| workload.answers_to(name));
        workloads::all().filter(move |workload| self.only.is_empty() || is_wanted(workload))
    }

    pub fn binary(&self, column: Column) -> Option<&Path> {
        match column {
            Column::Candidate => self.candidate.as_deref(),
            Column::Default | Column::Sync => self.reference.as_deref(),
            Column::Mosquitto => self.mosquitto.as_deref(),
            Column::Machine => None,
        }
    }

    /// The columns in which a workload is run: those whose server was named.
    pub fn columns(&self, workload: &Workload) -> Vec<Column> {
        let mut columns = workload.columns();
        columns.retain(|&column| column == Column::Machine || self.binary(column).is_some());
        columns
    }
}

fn existing(path: &str) -> Result<PathBuf> {
    Ok(std::fs::canonicalize(path)?)
}

fn known(name: &str) -> Result<String> {
    ensure!(workloads::all().any(|workload| workload.answers_to(name)), "--list shows the names");
    Ok(name.into())
}

fn scale(text: &str) -> Result<f64> {
    let scale = text.parse()?;
    ensure!((0.1..=10.0).contains(&scale), "it must be from 0.1 to 10");
    Ok(scale)
}
