//! Routes, leaf nodes and gateways. Internal to gannet, with no stable API.
//!
//! Each connection has one task, and `plumbing` is what all kinds share. The modules at the top are the routes'.
//! A route's task starts in `accept` or `dial`, which see the handshake through and ask
//! `members` for the peer's place, and goes on in `route`, which carries frames to and from the router.

mod accept;
mod configured;
mod dial;
mod fault;
pub mod gateway;
mod greeting;
pub mod leaf;
mod member;
mod members;
mod mesh;
mod node;
mod pass;
mod plumbing;
mod pool;
mod report;
mod route;
mod settings;
mod side;

pub use mesh::{Mesh, MeshView, RoutePeer};
pub use report::{MeshReport, RouteReport, Vitals};
pub use settings::ClientUrls;
pub use side::{SideChannel, SideChannels, SideReader, SideWriter};
