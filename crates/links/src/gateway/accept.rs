//! The handshake of a connection that another cluster has opened.

use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::User;

use super::Node;
use super::fault::Fault;
use super::hello::{Connect, Info};
use super::link::{self, Arrival, Badge};
use crate::plumbing::{Caller, Stream, in_time};

enum Purpose {
    /// What the peer has said of itself, and what it was told.
    Link(Box<[Info; 2]>),
    SideChannel(String),
}

pub(super) async fn serve(node: Arc<Node>, Caller { mut stream, address, turn }: Caller) {
    let settings = node.settings();
    let fault = match in_time(settings.patience(&settings.gate), greet(&node, &mut stream)).await {
        Ok((badge, Purpose::Link(infos))) => {
            drop(turn);
            let [info, sent] = *infos;
            return link::serve(&node, Arrival { stream, address, info, sent, badge, dialled: None }).await;
        }
        Ok((badge, Purpose::SideChannel(server_id))) => match node.side_channels.reserve() {
            Some(place) => {
                if stream.send(b"+OK\r\n").await.is_ok() {
                    place.send((server_id, badge.into_side_channel(node.clone(), stream)));
                }
                return;
            }
            None => Fault::NoSideChannels,
        },
        Err(fault) => fault,
    };
    note_refusal(&node, address, &fault);
    stream.refuse(&fault.wire_line(&settings.options.name)).await;
}

fn note_refusal(node: &Node, address: SocketAddr, fault: &Fault) {
    if fault.is_routine() {
        log::debug!("{address} - Gateway connection closed: {fault}");
    } else {
        node.complaints.report(format_args!("{address} - gateway"), fault);
    }
}

async fn greet(node: &Node, stream: &mut Stream) -> Result<(Badge, Purpose), Fault> {
    let settings = node.settings();
    let peer = match &settings.gate.tls {
        Some(tls) => Some(stream.accept_tls(tls).await?),
        None => None,
    };
    let sent = node.directory.info();
    stream.send(&sent.to_line()).await?;
    let Connect { user, pass, name, gateway: cluster, gannet_side_channel, .. } =
        stream.expect("CONNECT", Connect::parse).await?;
    if cluster.is_empty() {
        return Err(Fault::NotAGateway);
    }
    let badge = Badge { settings, cluster, peer, login: Some(User::new(user, pass)) };
    badge.check(node).await?;
    if gannet_side_channel {
        return Ok((badge, Purpose::SideChannel(name)));
    }
    let info = stream.expect("INFO", Info::parse).await?;
    if info.gateway != badge.cluster {
        return Err(Fault::BadName);
    }
    node.directory.check_peer(&info)?;
    Ok((badge, Purpose::Link(Box::new([info, sent]))))
}
