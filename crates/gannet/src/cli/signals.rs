//! Signals: those that the server receives, and `--signal`, which sends them.

use std::process::Command;
use std::time::Duration;

use gannet_monitor::ReloadRequest;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::logger::Logger;
use crate::{Error, Server};

/// A start that takes longer than this, as an import may, no longer holds back a signal to stop.
const SHORT_START: Duration = Duration::from_secs(2);

/// The signals that a running server answers.
pub(super) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hangup: unix::Signal,
    reopen: unix::Signal,
    lame_duck: unix::Signal,
    /// A hangup came while the server was starting.
    owes_reload: bool,
}

impl Signals {
    pub fn listen() -> Result<Self, Error> {
        let listen =
            |kind| unix::signal(kind).map_err(|error| Error::new(format!("cannot trap signals: {error}")));
        // Trapped for good, so that a write past `ulimit -f` is an error and not the process's end.
        drop(listen(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: listen(SignalKind::hangup())?,
            reopen: listen(SignalKind::user_defined1())?,
            lame_duck: listen(SignalKind::user_defined2())?,
            owes_reload: false,
        })
    }

    /// Waits for a start. `None` if a signal has ended it, which the store bears at any moment.
    pub async fn unless_stopped<T>(&mut self, start: impl Future<Output = T>, logger: &Logger) -> Option<T> {
        let stopped = async {
            tokio::time::sleep(SHORT_START).await;
            while self.next(logger).await == Order::Reload {
                self.owes_reload = true;
            }
            log::info!(
                "Server Exiting.. It had not finished starting, and the next start goes on from there"
            );
        };
        tokio::select! {
            biased;
            started = start => Some(started),
            () = stopped => None,
        }
    }

    /// Answers signals and requests until a signal ends the server, and shuts it down.
    pub async fn run(
        mut self,
        mut server: Server,
        mut requests: mpsc::Receiver<ReloadRequest>,
        logger: &Logger,
        reload: impl AsyncFn(&mut Server) -> Result<(), Error>,
    ) {
        let reload = async |server: &mut Server| {
            reload(server).await.map_err(|error| error.to_string()).inspect_err(|error| {
                log::error!("Failed to reload server configuration: {error}. The old one stays in force")
            })
        };
        if self.owes_reload {
            _ = reload(&mut server).await;
        }
        let mut lame_duck = JoinSet::new();
        loop {
            let order = tokio::select! {
                order = self.next(logger) => order,
                Some(request) = requests.recv() => {
                    request.answer(reload(&mut server).await);
                    continue;
                }
                Some(_) = lame_duck.join_next() => break,
                () = server.revoked() => break,
            };
            match order {
                Order::Reload => _ = reload(&mut server).await,
                Order::Interrupt => break,
                // Only an interrupt cuts it short: orchestrators send SIGTERM right after starting it.
                Order::Terminate | Order::LameDuck if !lame_duck.is_empty() => {}
                Order::Terminate => break,
                Order::LameDuck => _ = lame_duck.spawn(server.lame_duck()),
            }
        }
        drop(requests);
        lame_duck.shutdown().await;
        server.shutdown().await;
    }

    async fn next(&mut self, logger: &Logger) -> Order {
        let trapped = |name| log::info!("Trapped \"{name}\" signal");
        let (name, order) = loop {
            tokio::select! {
                biased;
                _ = self.interrupt.recv() => break ("interrupt", Order::Interrupt),
                _ = self.lame_duck.recv() => break ("user defined signal 2", Order::LameDuck),
                _ = self.terminate.recv() => break ("terminated", Order::Terminate),
                _ = self.hangup.recv() => break ("hangup", Order::Reload),
                _ = self.reopen.recv() => {
                    trapped("user defined signal 1");
                    logger.reopen();
                }
            }
        };
        trapped(name);
        order
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Interrupt,
    Terminate,
    LameDuck,
    Reload,
}

/// Carries out `NAME`, `NAME=PID`, `NAME=PID_FILE` or `NAME=PID_PREFIX*`.
pub(super) fn send(request: &str, program: &str) -> Result<(), Error> {
    let (name, target) = request.split_once('=').map_or((request, None), |(name, pid)| (name, Some(pid)));
    let signal = match name {
        "quit" => Signal::INT,
        "term" => Signal::TERM,
        "stop" => Signal::KILL,
        "reload" => Signal::HUP,
        "reopen" => Signal::USR1,
        "ldm" => Signal::USR2,
        _ => {
            return Err(Error::new(format!(
                "unknown signal {name:?}: use quit, term, stop, ldm, reopen or reload"
            )));
        }
    };
    let pids = match target {
        None => vec![only_server(program)?],
        Some(target) => match target.strip_suffix('*') {
            Some(prefix) => servers(program, prefix)?,
            None => vec![named_pid(target)?],
        },
    };
    let failed = |pid| kill_process(pid, signal).err().map(|error| format!("signal {name:?} {pid}: {error}"));
    let failures: Vec<_> = pids.into_iter().filter_map(failed).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::new(failures.join("\n"))) }
}

/// Never 0 or negative, which would signal a whole group of processes.
fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse().ok().filter(|pid| *pid > 0)?)
}

fn named_pid(target: &str) -> Result<Pid, Error> {
    let pid = parse_pid(target).or_else(|| parse_pid(&std::fs::read_to_string(target).ok()?));
    pid.ok_or_else(|| {
        Error::new(format!("invalid pid: {target:?} is neither a process id nor a file with one"))
    })
}

fn only_server(program: &str) -> Result<Pid, Error> {
    match servers(program, "")?[..] {
        [pid] => Ok(pid),
        ref several => {
            let list: String = several.iter().map(|pid| format!("\n{pid}")).collect();
            Err(Error::new(format!("multiple {program} processes running; choose one with NAME=PID:{list}")))
        }
    }
}

/// The other processes of this program's name whose ids start with `prefix`; at least one.
fn servers(program: &str, prefix: &str) -> Result<Vec<Pid>, Error> {
    let found = Command::new("pgrep").args(["-x", "--", program]).output();
    let found = found
        .map_err(|error| Error::new(format!("unable to resolve pid, try providing one: pgrep: {error}")))?;
    let found = String::from_utf8_lossy(&found.stdout);
    let pids = found.lines().filter(|pid| pid.starts_with(prefix)).filter_map(parse_pid);
    let others: Vec<_> = pids.filter(|pid| *pid != rustix::process::getpid()).collect();
    if others.is_empty() { Err(Error::new(format!("no {program} processes running"))) } else { Ok(others) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_group_is_never_a_pid() {
        assert_eq!(["0", "-1", "-7", ""].map(parse_pid), [None; 4]);
        assert_eq!(parse_pid(" 7\n"), Pid::from_raw(7));
    }
}
