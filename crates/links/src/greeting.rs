//! What both ends of a route's handshake do.

use std::time::Instant;

use gannet_transport::s2::Accord;
use gannet_wire::route::Info;

use crate::fault::Fault;
use crate::node::{Node, WITH_ACCOUNTS};
use crate::pass::Pass;
use crate::plumbing::{Mishap, Stream};

pub(crate) async fn read_info(stream: &mut Stream) -> Result<Info, Fault> {
    Ok(stream.expect("INFO", |json| Info::parse(json).filter(|info| !info.server_id.is_empty())).await?)
}

/// `asked` is when the exchange began that has brought `info`. It stands in for the round trip until a `PONG`.
pub(crate) fn agree(pass: &Pass, info: &Info, asked: Instant) -> Result<Accord, Mishap> {
    Ok(Accord::agree(&pass.settings.options.compression, &info.compression, asked.elapsed())?)
}

/// This server's `INFO` with that mode. A reload in the middle of a handshake must not change it.
pub(crate) fn own_info(node: &Node, compression: &str) -> Vec<u8> {
    Info { compression: compression.into(), ..node.info() }.to_line()
}

/// What a peer's first `INFO` must satisfy, whoever dialled.
pub(crate) fn check_peer(node: &Node, info: &Info) -> Result<(), Fault> {
    match () {
        () if !info.route_account.is_empty() => Err(Fault::ForOneAccount),
        () if info.tls_required && node.settings().gate.tls.is_none() => Err(Fault::TlsRequired),
        () if info.proto < WITH_ACCOUNTS => Err(Fault::NoRoutePort),
        () if info.server_id == node.router.server_id() => Err(Fault::Duplicate),
        () if info.server_name == node.router.server_name() => Err(Fault::SameName(info.server_name.clone())),
        () => Ok(()),
    }
}
