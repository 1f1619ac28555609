//! Opening listening sockets.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use gannet_config::{Address, HandshakeFirst, Options, WebSocketOptions};
use tokio::net::{TcpListener, TcpSocket};

use crate::Error;

/// The kernel lowers this to its own limit. After a restart, all clients come back at once.
const BACKLOG: u32 = 65535;

/// `host:port`, with brackets around an IPv6 address.
pub(crate) fn host_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Listens on `host`, and notes the port that it has got. The error starts with `failure`, and has the address,
/// the cause and, where there is one, the fix.
pub(crate) fn listen(host: &str, port: &mut u16, failure: &str) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = bind(host, *port).and_then(|listener| listener.local_addr().map(|addr| (listener, addr)));
    let (listener, addr) = bound.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "; stop the program that has this port, or choose another",
            ErrorKind::AddrNotAvailable => "; use one of this machine's addresses, or 0.0.0.0 for all",
            ErrorKind::PermissionDenied => "; a port below 1024 needs privileges",
            _ => "",
        };
        Error::new(format!("{failure}: {}, {error}{advice}", host_port(host, *port)))
    })?;
    *port = addr.port();
    Ok((listener, addr))
}

/// Logs where clients connect, and how.
pub(crate) fn announce(options: &Options) {
    if let Some(WebSocketOptions { host, port, tls, .. }) = &options.transport.websocket {
        let scheme = if tls.is_some() { "wss" } else { "ws" };
        log::info!("Listening for websocket clients on {scheme}://{}", host_port(host, *port));
        if tls.is_none() {
            log::warn!("Websocket not configured with TLS. DO NOT USE IN PRODUCTION!");
        }
    }
    log::info!("Listening for client connections on {}", host_port(&options.host, options.port));
    if options.transport.proxy_protocol {
        log::info!("PROXY protocol enabled for client connections");
    }
    match options.tls.client.as_ref().map(|tls| tls.handshake_first) {
        None => {}
        Some(HandshakeFirst::Always) => {
            log::info!("TLS required for client connections");
            log::warn!("Clients that are not using \"TLS Handshake First\" option will fail to connect");
        }
        Some(_) if options.transport.allow_non_tls => log::info!("TLS available for client connections"),
        Some(_) => log::info!("TLS required for client connections"),
    }
}

/// Where clients on other machines reach the server, as `host:port`.
pub(crate) fn client_urls(options: &Options) -> Vec<String> {
    urls(options.client_advertise.as_deref(), &options.host, options.port)
}

/// Where WebSocket clients do.
pub(crate) fn websocket_urls(options: &Options) -> Vec<String> {
    let websocket = options.transport.websocket.iter();
    websocket.flat_map(|it| urls(it.advertise.as_deref(), &it.host, it.port)).collect()
}

/// The one address at which other servers are told to find a port.
pub(crate) fn peer_address(advertised: Option<&Address>, host: &str, port: u16) -> Address {
    match advertised {
        Some(Address { host, port: 0 }) => Address { host: host.clone(), port },
        Some(address) => address.clone(),
        None => {
            let first = urls(None, host, port).first().and_then(|url| Address::parse(url, port));
            first.unwrap_or_else(|| Address { host: Ipv4Addr::LOCALHOST.to_string(), port })
        }
    }
}

fn urls(advertised: Option<&str>, host: &str, port: u16) -> Vec<String> {
    if let Some(advertised) = advertised {
        return Address::parse(advertised.trim(), port).iter().map(Address::to_string).collect();
    }
    if !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return vec![host_port(host, port)];
    }
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let reachable = interfaces.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    reachable.map(|interface| SocketAddr::new(interface.ip(), port).to_string()).collect()
}

fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    let resolved = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let mut addr = resolved.ok_or_else(|| io::Error::other("the name has no address"))?;
    // As in nats-server, 0.0.0.0 takes IPv6 too where the machine has it: `localhost` may be ::1.
    let dual_stack = addr.ip().is_unspecified().then(dual_stack_socket).and_then(Result::ok);
    let socket = match dual_stack {
        Some(socket) => {
            addr.set_ip(Ipv6Addr::UNSPECIFIED.into());
            socket
        }
        None if addr.is_ipv4() => TcpSocket::new_v4()?,
        None => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    socket.listen(BACKLOG)
}

fn dual_stack_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v6()?;
    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    Ok(socket)
}
