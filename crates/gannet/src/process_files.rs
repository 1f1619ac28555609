//! The pid file and the ports file, by which launchers find a server.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use gannet_config::Options;
use serde_json::Value;

use crate::Error;
use crate::server::Ports;

/// The name that the program was started by, which may be a link's.
pub(crate) fn program_name() -> OsString {
    let invoked = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    invoked.file_name().map_or_else(|| "gannet".into(), OsString::from)
}

/// Writes the process id, without a newline. The file stays after the server has ended.
pub(crate) fn write_pid_file(path: &Path) -> Result<(), Error> {
    fs::write(path, process::id().to_string())
        .map_err(|error| Error::new(format!("Could not write pidfile {path:?}: {error}")))
}

/// `<program>_<pid>.ports`, which lists the server's URLs until it is dropped.
pub(crate) struct PortsFile(PathBuf);

impl PortsFile {
    pub fn create(folder: &Path, bound: Ports<SocketAddr>, options: &Options) -> io::Result<Self> {
        let needs_tls = options.tls.client.is_some() && !options.transport.allow_non_tls;
        let routes_have_tls = options.cluster.as_ref().is_some_and(|it| it.tls.is_some());
        let websocket_has_tls = options.transport.websocket.as_ref().is_some_and(|it| it.tls.is_some());
        let listeners = [
            ("nats", if needs_tls { "tls" } else { "nats" }, Some(bound.client)),
            ("monitoring", if options.tls.https { "https" } else { "http" }, bound.monitor),
            ("cluster", if routes_have_tls { "tls" } else { "nats" }, bound.routes),
            ("websocket", if websocket_has_tls { "wss" } else { "ws" }, bound.websocket),
        ];
        let ports: Value =
            listeners.into_iter().filter_map(|(key, scheme, at)| Some((key, urls(scheme, at?)))).collect();
        let mut name = program_name();
        name.push(format!("_{}.ports", process::id()));
        // Launchers poll for the file, so it must appear whole.
        let partial = folder.join(format!(".{}.partial", process::id()));
        let path = folder.join(name);
        fs::write(&partial, ports.to_string())?;
        fs::rename(&partial, &path)?;
        Ok(Self(path))
    }
}

impl Drop for PortsFile {
    fn drop(&mut self) {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                log::error!("Error cleaning up ports file {:?}: {error}", self.0);
            }
            _ => {}
        }
    }
}

/// A listener's URLs: one for each of the machine's addresses if it has them all, loopback first.
fn urls(scheme: &str, listener: SocketAddr) -> Vec<String> {
    let mut ips = vec![listener.ip()];
    if listener.ip().is_unspecified() {
        let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        let others = if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(|interface| interface.ip());
        ips = vec![loopback];
        ips.extend(others.filter(|ip| *ip != loopback && (ip.is_ipv4() || listener.is_ipv6())));
    }
    ips.into_iter().map(|ip| format!("{scheme}://{}", SocketAddr::new(ip, listener.port()))).collect()
}
