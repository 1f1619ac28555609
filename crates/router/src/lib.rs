//! Accounts, subscriptions, delivery and client connections. Internal to gannet, with no stable API.
//!
//! A message's path: a connection parses a read in place and gives each message to a [`Publisher`], which
//! matches it in the [`Account`] and stages the encoded bytes for each receiver. At the end of the read the
//! publisher hands [`Batch`]es to the [`Inbox`]es inside the server, and then writes to the receivers' sockets
//! itself. Only what a socket does not take goes to that client's outbox, for its own task to write.

mod accept;
mod account;
mod accounts;
mod advertised;
pub mod census;
mod client;
mod connection;
mod description;
mod fault;
mod inbox;
mod laggards;
mod lingering;
mod link;
mod logins;
mod mappings;
mod matches;
mod membership;
mod neighbour;
mod outbox;
mod path_trace;
mod publisher;
mod relay;
mod remote;
mod reserved;
mod router;
mod shared;
mod socket;
mod stage;
mod subscription;
mod trace;
mod values;
mod visitor;
mod watch;

pub use account::{Account, InternalSubscription};
pub use accounts::{AccountWatcher, Unsettled};
pub use client::Profile;
pub use description::Description;
pub use gannet_wire::Message;
pub use inbox::{Batch, Inbox, InboxHandle, Receipt};
pub use lingering::{Lingering, linger_for_an_answer};
pub use link::{
    Backlog, Conduit, Control, GatewayTerms, InboundGateway, LeafLink, LeafTerms, Link, LinkEnd, LinkError,
    LinkGauge, LinkPeer, LinkStats, OutboundGateway,
};
pub use logins::{LeafDenial, LeafPass};
pub use membership::Membership;
pub use neighbour::{AccountFilter, LeafRole};
pub use path_trace::Encoded;
pub use publisher::{Delivery, Interest, Publisher};
pub use relay::{Relay, Settling};
pub use router::{Router, Stats};
pub use socket::Socket;
pub use subscription::Spread;
pub use visitor::{Dismissal, Visitor};
pub use watch::InterestWatch;

/// The version of nats-server that `INFO` gives, since clients switch features by it.
pub const NATS_VERSION: &str = gannet_schema::COMPATIBLE_VERSION;
/// The level of the JetStream API that `INFO` gives.
pub const API_LEVEL: u32 = 5;
