//! A route after its handshake: what its frames mean, and how it ends.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_reason::Topic;
use gannet_router::{Control, Link, LinkEnd};
use gannet_wire::route::Info;
use tokio::task::JoinSet;

use crate::dial::keep_lane;
use crate::fault::Fault;
use crate::member::{Admitted, Member};
use crate::node::Node;
use crate::plumbing::{Carrier, LONGEST_LINE, Mishap, Pulse, Timing, pump};

pub(crate) struct Route {
    link: Link,
    seat: Occupancy,
}

/// Gives the peer's place up however the task ends.
struct Occupancy {
    node: Arc<Node>,
    member: Arc<Member>,
    /// The peer is to be dialled again.
    is_wanted: bool,
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        self.node.members.remove(&self.node, &self.member, self.is_wanted);
    }
}

impl fmt::Display for Occupancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { address, gauge, info, .. } = &*self.member;
        write!(f, "{address} - rid:{} - {:?}", gauge.stats().rid, info.server_name)
    }
}

impl Route {
    /// Carries the route until it ends. If this server has dialled it, it sees to its lanes too.
    pub async fn serve(node: Arc<Node>, admitted: Admitted) {
        let (member, mut lanes) = (&admitted.member, JoinSet::new());
        if member.has_dialled {
            for lane in 1..member.layout.lanes() {
                lanes.spawn(keep_lane(node.clone(), member.clone(), lane));
            }
        }
        Self::serve_lane(node, admitted).await
    }

    /// Carries one connection until it ends.
    pub async fn serve_lane(node: Arc<Node>, Admitted { link, pass, member, lane_of: _lane_of }: Admitted) {
        // A login ends in a PING.
        let pulse = Pulse::new(member.vitals.clone(), member.accord.clone(), member.has_dialled.into());
        let seat = Occupancy { node: node.clone(), member, is_wanted: true };
        log::info!("{seat} - Route connection created");
        let mut route = Self { link, seat };
        let fault = tokio::select! {
            biased;
            fault = pump(&mut route, pulse, node.max_pending) => fault,
            fault = pass.revocation(node.clone()) => fault,
        };
        route.close(fault).await;
    }

    async fn close(self, fault: Fault) {
        let Self { link, mut seat, .. } = self;
        let Occupancy { node, member, is_wanted } = &mut seat;
        let fault = match fault {
            Fault::Link(Mishap::Dismissed) if node.members.is_closed() => Fault::Shutdown,
            Fault::Link(Mishap::Dismissed) => member.expulsion.lock().take().unwrap_or(Fault::Replaced),
            _ => fault,
        };
        *is_wanted = !matches!(fault, Fault::Removed);
        if let Fault::Link(mishap) = &fault {
            node.slow_routes.fetch_add(mishap.is_slow().into(), Relaxed);
            node.stale_routes.fetch_add(mishap.is_stale().into(), Relaxed);
        }
        // When a route ends, so do its lanes.
        if !(fault.is_deliberate() || member.lane > 0 && fault.is_routine()) {
            node.router.refusals().note_break(
                Topic::Route,
                &format!("{:?}", member.info.server_name),
                &fault,
            );
        }
        let level = if fault.is_routine() { log::Level::Info } else { log::Level::Warn };
        log::log!(level, "{seat} - Router connection closed: {fault}");
        if let Some(line) = fault.wire_line(seat.member.is_gannet()) {
            link.conduit().gauge().send(line.as_bytes());
        }
        // A shutdown waits for the seats, and so for what is pending. Any other end is news at once.
        let seat = seat.node.members.is_closed().then_some(seat);
        link.into_conduit().close().await;
        if let Some(seat) = seat {
            seat.member.open_lanes.closed().await;
        }
    }

    fn handle(&self, control: Control<'_>, pulse: &mut Pulse) -> Result<(), Fault> {
        match control {
            Control::Ping => self.link.conduit().gauge().send(b"PONG\r\n"),
            Control::Info(json) if json.len() > LONGEST_LINE => return Err(Mishap::LineTooLong.into()),
            Control::Info(json) => {
                self.handle_info(Info::parse(json).ok_or(Fault::Expected("JSON after INFO"))?)?
            }
            Control::Error(text) => return Err(Mishap::reported(text).into()),
            Control::Pong => pulse.pong(),
        }
        Ok(())
    }

    fn handle_info(&self, info: Info) -> Result<(), Fault> {
        let Occupancy { node, member, .. } = &self.seat;
        match () {
            () if !info.gateway.is_empty() => _ = node.gateway_news.send((info.gateway, info.gateway_urls)),
            () if !info.route_account.is_empty() => {}
            () if info.server_id != member.info.server_id => node.members.hear_of(node, info),
            // It has forgotten the interest that its old rule refused.
            () if info.export != member.info.export => return Err(Fault::NewPermissions),
            () => node.members.note_news(info),
        }
        Ok(())
    }
}

impl Carrier for Route {
    type End = Link;
    type Fault = Fault;

    fn end(&mut self) -> &mut Link {
        &mut self.link
    }

    fn timing(&self) -> Timing {
        self.seat.node.settings.borrow().timing
    }

    fn handle_input(&mut self, mut input: &[u8], pulse: &mut Pulse) -> Result<usize, Fault> {
        while let Some(control) = self.link.handle_frames(&mut input)? {
            self.handle(control, pulse)?;
        }
        Ok(input.len())
    }

    fn pinged(&mut self) {
        if self.seat.member.lane == 0 {
            self.seat.node.members.remind(&self.seat.member);
        }
    }
}
