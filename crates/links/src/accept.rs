//! The handshake of a connection that a peer has opened.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use gannet_config::User;
use gannet_transport::s2::Accord;
use gannet_wire::route::{Connect, Info};

use crate::fault::Fault;
use crate::greeting::{agree, check_peer, own_info, read_info};
use crate::member::Arrival;
use crate::node::Node;
use crate::pass::Pass;
use crate::plumbing::{Caller, Stream, in_time};
use crate::pool::Layout;
use crate::route::Route;

enum Purpose {
    Route { info: Box<Info>, accord: Accord, layout: Layout, lane: usize },
    SideChannel(String),
}

pub(crate) async fn serve(node: Arc<Node>, Caller { mut stream, address, turn }: Caller) {
    let mut pass = match secure(&node, &mut stream).await {
        Ok(pass) => pass,
        Err(fault) => return note_refusal(&node, address, &fault),
    };
    let (fault, is_gannet) = match in_time(pass.settings.patience(), greet(&node, &mut stream, &mut pass))
        .await
    {
        Ok(Purpose::Route { info, accord, layout, lane }) => {
            let is_gannet = !info.gannet_version.is_empty();
            let arrival = Arrival { stream, address, info: *info, dialled: None, pass, accord, layout, lane };
            match node.members.admit(&node, arrival) {
                Ok(admitted) => {
                    drop(turn);
                    return Route::serve(node, admitted).await;
                }
                Err((fault, returned)) => {
                    stream = returned;
                    (fault, is_gannet)
                }
            }
        }
        Ok(Purpose::SideChannel(server_id)) => match node.side_channels.reserve() {
            Some(place) => {
                if stream.send(b"+OK\r\n").await.is_ok() {
                    place.send((server_id, pass.into_side_channel(node, stream)));
                }
                return;
            }
            None => (Fault::NoSideChannels, true),
        },
        Err(fault) => (fault, false),
    };
    note_refusal(&node, address, &fault);
    if let Some(line) = fault.wire_line(is_gannet) {
        stream.refuse(&line).await;
    }
}

fn note_refusal(node: &Node, address: SocketAddr, fault: &Fault) {
    // A lane may come just after its route has ended.
    if fault.is_routine() || matches!(fault, Fault::NoRoute) {
        log::debug!("{address} - Router connection closed: {fault}");
    } else {
        node.complaints.report(address, fault);
    }
}

/// Unlike a client's connection, a route starts with the TLS handshake, if it has one.
async fn secure(node: &Node, stream: &mut Stream) -> Result<Pass, Fault> {
    let mut pass = Pass { settings: node.settings(), peer: None, login: None };
    if let Some(tls) = &pass.settings.gate.tls {
        pass.peer = Some(stream.accept_tls(tls).await?);
    }
    Ok(pass)
}

async fn greet(node: &Node, stream: &mut Stream, pass: &mut Pass) -> Result<Purpose, Fault> {
    let asked = Instant::now();
    stream.send(&own_info(node, &pass.settings.info.compression)).await?;
    let connect = stream.expect("CONNECT", Connect::parse).await?;
    if !connect.lang.is_empty() || !connect.gateway.is_empty() {
        return Err(Fault::WrongPort);
    }
    pass.login = Some(User::new(connect.user, connect.pass));
    pass.check().await?;
    node.members.agree_on_cluster(&connect.cluster, connect.cluster_dynamic)?;
    if connect.gannet_side_channel {
        return Ok(Purpose::SideChannel(connect.name));
    }
    let layout = Layout::chosen(connect.gannet_pool).ok_or(Fault::Expected("a pool within its bounds"))?;
    let mut info = read_info(stream).await?;
    check_peer(node, &info)?;
    let accord = agree(pass, &info, asked)?;
    if accord.is_on() {
        stream.compress(&accord);
        stream.send(&own_info(node, accord.announced())).await?;
        info = read_info(stream).await?;
        check_peer(node, &info)?;
    }
    Ok(Purpose::Route { info: Box::new(info), accord, layout, lane: connect.gannet_lane.unwrap_or(0) })
}
