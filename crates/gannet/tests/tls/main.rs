//! Certificates, OCSP, and TLS between servers.
//!
//! `GANNET_REFERENCE_SERVER=/path/to/nats-server` adds it to the clusters in `routes`.

mod clients;
mod files;
mod issuers;
mod listeners;
mod names;
mod peer_checks;
mod replication;
mod routes;
mod stapling;

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use gannet_testkit::certs::rustls::{ClientConfig, ClientConnection, StreamOwned};
use gannet_testkit::certs::{Authority, Leaf};
use gannet_testkit::{Builder, PATIENCE, Server};

type Secured = StreamOwned<ClientConnection, TcpStream>;

fn server(config: &str) -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet")).config(config)
}

/// For what nats-server does differently, or words differently.
fn gannet(config: &str) -> Builder {
    Builder::exactly(env!("CARGO_BIN_EXE_gannet")).config(config)
}

/// A `tls` block with this certificate, its root as `ca_file`, and `more` keys.
fn tls(leaf: &Leaf, more: &str) -> String {
    format!("tls {{ {}, timeout: 10, {more} }}\n", leaf.config())
}

fn socket(addr: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(addr)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}

fn secure(socket: TcpStream, config: impl Into<Arc<ClientConfig>>, host: &str) -> Secured {
    StreamOwned::new(
        ClientConnection::new(config.into(), host.to_owned().try_into().unwrap()).unwrap(),
        socket,
    )
}

/// Connects to the client port, and goes as far as the first `PONG`.
fn enter(server: &Server, config: impl Into<Arc<ClientConfig>>, host: &str) -> io::Result<Secured> {
    let socket = socket(server.addr())?;
    BufReader::new(&socket).read_line(&mut String::new())?;
    let mut stream = secure(socket, config, host);
    stream.write_all(b"CONNECT {\"verbose\":false}\r\n")?;
    ping(&mut stream).map(|()| stream)
}

fn ping(stream: &mut Secured) -> io::Result<()> {
    stream.write_all(b"PING\r\n")?;
    let mut lines = BufRead::lines(stream);
    match lines.find(|line| !line.as_ref().is_ok_and(|line| line.starts_with("INFO") || line == "PING")) {
        Some(Ok(line)) if line == "PONG" => Ok(()),
        other => Err(io::Error::other(format!("{other:?}"))),
    }
}

/// Whether a client that trusts `authority` and shows `identity` gets in.
fn admits(server: &Server, authority: &Authority, identity: Option<&Leaf>) -> bool {
    let outcome = enter(server, authority.client_config(identity), "localhost");
    assert!(!outcome.as_ref().is_err_and(|error| error.to_string().contains("WouldBlock")), "it hangs");
    outcome.is_ok()
}

/// The output of a server that must refuse to start.
#[track_caller]
fn refusal(builder: Builder) -> String {
    let (status, output) = builder.run_to_exit();
    assert_eq!(status.code(), Some(1), "{output}");
    output
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}
