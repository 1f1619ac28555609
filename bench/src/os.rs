//! Signals, waiting, and what Linux knows of a process.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::time::clock_getcpuclockid;
use nix::unistd::{Pid, alarm};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM};

/// The longest that one workload may take on one server at the usual scale, set-up and verification included.
const TRIAL_LIMIT_S: f64 = 300.0;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static OVERDUE: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns signals into errors from `keep_going`, so that destructors stop servers and remove stores.
pub fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    signal_hook::flag::register(SIGALRM, OVERDUE.clone())?;
    Ok(())
}

pub fn restart_trial_clock(scale: f64) {
    alarm::set((TRIAL_LIMIT_S * scale.max(1.0)) as u32);
    OVERDUE.store(false, Relaxed);
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

/// Every loop that waits calls this.
pub fn keep_going() -> Result<()> {
    ensure!(!interrupted(), "interrupted");
    ensure!(!OVERDUE.load(Relaxed), "the trial's time is up");
    Ok(())
}

/// Whether any socket became ready in time.
pub fn poll(sockets: &mut [PollFd], timeout: Duration) -> Result<bool> {
    loop {
        keep_going()?;
        match nix::poll::poll(sockets, PollTimeout::try_from(timeout)?) {
            Err(Errno::EINTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

pub fn raise_open_file_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

pub fn is_in_memory(folder: &Path) -> Result<bool> {
    Ok(statfs(folder).with_context(|| folder.display().to_string())?.filesystem_type() == TMPFS_MAGIC)
}

/// User plus system time of a process, its ended threads included.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()));
    Ok(clock.and_then(|clock| clock.now()).context("the server is gone")?.into())
}

/// A memory figure from /proc/PID/status, such as VmRSS, in MiB.
pub fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find(|line| line.starts_with(field)).context("the server is gone")?;
    Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
}
