//! Log lines for a syslog daemon. A thread of their own sends them, so a slow daemon holds up no client.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::{Duration, Instant};

use gannet_config::{Address, SyslogUrl};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Severity, to_stderr};
use crate::Error;
use crate::process_files::program_name;

const LOCAL_SOCKET: &str = if cfg!(target_os = "macos") { "/var/run/syslog" } else { "/dev/log" };
/// More lines than this go to standard error instead.
const WAITING_LINES: usize = 4096;
/// Longer texts are cut, since a datagram that is too large is not sent at all.
const LONGEST_TEXT: usize = 8000;
/// The limit on a connect or a write, the pause between two connects, and the wait for the last lines.
const PATIENCE: Duration = Duration::from_secs(1);
const DAEMON_FACILITY: u8 = 3 << 3;

enum Errand {
    Send(String),
    /// Dropped when all before it is sent.
    Flush(#[expect(dead_code)] SyncSender<()>),
}

pub(super) struct Syslog {
    errands: SyncSender<Errand>,
    /// `None` for this machine's daemon, which adds the name itself.
    host: Option<String>,
    tag: String,
    zone: TimeZone,
}

impl Syslog {
    /// Connects to the daemon at `remote`, or else to this machine's.
    pub fn open(remote: Option<&SyslogUrl>) -> Result<Self, Error> {
        let url = remote.cloned().unwrap_or_else(|| SyslogUrl::Unix(LOCAL_SOCKET.into()));
        let problem = format!("error connecting to syslog at {url}");
        let explain = |error| Error::new(format!("{problem}: {error}; start the daemon, or log elsewhere"));
        let (channel, (errands, waiting)) =
            (Channel::connect(&url).map_err(explain)?, sync_channel(WAITING_LINES));
        let sender = std::thread::Builder::new().name("gannet-syslog".into());
        sender.spawn(move || send_all(&url, channel, waiting)).map_err(explain)?;
        Ok(Self {
            errands,
            host: remote.map(|_| rustix::system::uname().nodename().to_string_lossy().into()),
            tag: format!("{}[{}]", program_name().to_string_lossy(), std::process::id()),
            zone: TimeZone::system(),
        })
    }

    /// `text` is one line. The header is nats-server's, which names no facility to a remote daemon.
    pub fn write(&self, severity: Severity, text: &str) {
        let code = match severity {
            Severity::Fatal => 2,
            Severity::Error => 3,
            Severity::Warning => 4,
            Severity::Info | Severity::Trace => 5,
            Severity::Debug => 7,
        };
        let (now, tag) = (Timestamp::now().to_zoned(self.zone.clone()), &self.tag);
        let text = &text[..text.floor_char_boundary(LONGEST_TEXT)];
        let line = match &self.host {
            Some(host) => format!("<{code}>{} {host} {tag}: {text}\n", now.strftime("%Y-%m-%dT%H:%M:%S%:z")),
            None => format!("<{}>{} {tag}: {text}\n", DAEMON_FACILITY | code, now.strftime("%b %e %H:%M:%S")),
        };
        if let Err(TrySendError::Full(errand) | TrySendError::Disconnected(errand)) =
            self.errands.try_send(Errand::Send(line))
            && let Errand::Send(line) = errand
        {
            to_stderr(&line);
        }
    }

    /// Waits briefly until the lines so far are sent.
    pub fn flush(&self) {
        let (marker, dropped) = sync_channel(0);
        _ = self.errands.try_send(Errand::Flush(marker));
        _ = dropped.recv_timeout(PATIENCE);
    }
}

/// A line that cannot be sent goes to standard error.
fn send_all(url: &SyslogUrl, channel: Channel, errands: Receiver<Errand>) {
    let (mut channel, mut next_attempt) = (Some(channel), Instant::now());
    for errand in errands {
        let Errand::Send(line) = errand else { continue };
        channel = channel.filter(|channel| channel.send(&line).is_ok());
        if channel.is_none() && Instant::now() >= next_attempt {
            channel = Channel::connect(url).ok().filter(|channel| channel.send(&line).is_ok());
            next_attempt = Instant::now() + PATIENCE;
        }
        if channel.is_none() {
            to_stderr(&line);
        }
    }
}

enum Channel {
    Udp(UdpSocket),
    Tcp(TcpStream),
    Datagram(UnixDatagram),
    Stream(UnixStream),
}

impl Channel {
    fn connect(url: &SyslogUrl) -> io::Result<Self> {
        match url {
            SyslogUrl::Udp(address) => at_any(address, Self::udp),
            SyslogUrl::Tcp(address) => at_any(address, Self::tcp),
            // A path does not say which of the two kinds its socket is.
            SyslogUrl::Unix(path) => Self::datagram(path).or_else(|_| Self::stream(path)),
        }
    }

    fn udp(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        };
        socket.connect(address).map(|()| Self::Udp(socket))
    }

    fn tcp(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_write_timeout(Some(PATIENCE)).map(|()| Self::Tcp(socket))
    }

    fn datagram(path: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.connect(path).map(|()| Self::Datagram(socket))
    }

    fn stream(path: &Path) -> io::Result<Self> {
        let socket = UnixStream::connect(path)?;
        socket.set_write_timeout(Some(PATIENCE)).map(|()| Self::Stream(socket))
    }

    fn send(&self, line: &str) -> io::Result<()> {
        match self {
            Self::Udp(socket) => socket.send(line.as_bytes()).map(drop),
            Self::Datagram(socket) => socket.send(line.as_bytes()).map(drop),
            Self::Tcp(socket) => (&*socket).write_all(line.as_bytes()),
            Self::Stream(socket) => (&*socket).write_all(line.as_bytes()),
        }
    }
}

fn at_any(address: &Address, connect: fn(SocketAddr) -> io::Result<Channel>) -> io::Result<Channel> {
    let mut addresses = (address.host.as_str(), address.port).to_socket_addrs()?;
    let first = connect(addresses.next().ok_or(io::ErrorKind::NotFound)?);
    addresses.fold(first, |outcome, next| outcome.or_else(|_| connect(next)))
}
