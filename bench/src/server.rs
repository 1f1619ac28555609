//! Server processes on loopback. Dropping one kills it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::client::wire::Wire;
use crate::client::{mqtt, nats};
use crate::lab::{Column, Lab};
use crate::os;
use crate::topology::{Link, Offer, Ports, Topology};

const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Server {
    pub name: String,
    pub ports: Ports,
    /// When the process was last started.
    pub started: Instant,
    command: Command,
    child: Child,
    log: PathBuf,
}

/// Starts one server, or a cluster of `N`, and waits until each answers a client.
pub fn start<const N: usize>(lab: &Lab, offer: Offer) -> Result<[Server; N]> {
    start_linked(lab, offer, Link::Route)
}

pub fn start_linked<const N: usize>(lab: &Lab, offer: Offer, link: Link) -> Result<[Server; N]> {
    let topology = Topology::new(N, offer, link)?;
    let mut servers = Vec::new();
    for index in 0..N {
        servers.push(Server::spawn(lab, &topology, index)?);
    }
    for server in &mut servers {
        if lab.column != Column::Mosquitto {
            server.await_nats()?;
        }
        if offer == Offer::Mqtt {
            let mut wire = server.await_listener(server.ports.mqtt)?;
            mqtt::send_connect(&mut wire, "first", mqtt::Session::Clean)?;
            mqtt::await_connack(&mut wire)?;
            mqtt::disconnect(&mut wire)?;
        }
    }
    Ok(servers.try_into().ok().expect("N servers were started"))
}

impl Server {
    fn spawn(lab: &Lab, topology: &Topology, index: usize) -> Result<Self> {
        let name = format!("y{}-{index}", std::process::id());
        let folder = lab.folder.join(format!("server{index}"));
        let (config, log, store) = (folder.join("server.conf"), folder.join("log"), folder.join("store"));
        fs::create_dir_all(&store)?;
        let store = store.to_str().context("the folder's name is not UTF-8")?;
        fs::write(&config, topology.config(index, lab.column, &name, store))?;

        let output = File::options().create(true).append(true).open(&log)?;
        let mut command = Command::new(lab.binary.context("no server binary")?);
        command.arg("-c").arg(config).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let started = Instant::now();
        let child = command.spawn().map_err(|error| anyhow!("the server could not be run: {error}"))?;
        Ok(Self { name, ports: topology.ports[index], started, command, child, log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn connect(&self) -> Result<Wire> {
        nats::handshake(Wire::connect(self.ports.nats)?, &self.name)
    }

    /// SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// SIGKILL, then a new process on the same store.
    pub fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.started = Instant::now();
        self.child = self.command.spawn()?;
        self.await_nats()
    }

    fn await_nats(&mut self) -> Result<()> {
        nats::handshake(self.await_listener(self.ports.nats)?, &self.name).map(drop)
    }

    fn await_listener(&mut self, port: u16) -> Result<Wire> {
        loop {
            os::keep_going()?;
            if let Some(status) = self.child.try_wait()? {
                bail!("the server ended while starting ({status})");
            }
            if let Ok(wire) = Wire::connect(port) {
                return Ok(wire);
            }
            let waited = self.started.elapsed();
            ensure!(waited < START_LIMIT, "the server was not listening after {START_LIMIT:?}");
            // Start times come out right to about 1%, however short or long.
            std::thread::sleep((waited / 100).max(Duration::from_micros(100)));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let (Ok(Some(status)), Ok(mut log)) =
            (self.child.try_wait(), File::options().append(true).open(&self.log))
        {
            let _ = writeln!(log, "({status})");
        }
        let _ = self.kill();
    }
}
