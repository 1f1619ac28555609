//! Routes between the servers of a cluster. Internal to gannet, with no stable API.
//!
//! Each connection has one task. It starts in `accept` or `dial`, which see the handshake through and ask
//! `members` for the peer's place, and goes on in `route`, which carries frames to and from the router.

mod accept;
mod dial;
mod fault;
mod greeting;
mod input;
mod members;
mod mesh;
mod node;
mod report;
mod route;

pub use mesh::{Mesh, MeshView, RoutePeer, SideChannels};
pub use report::{MeshReport, RouteReport, Vitals};
