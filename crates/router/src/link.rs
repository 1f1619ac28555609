//! The router's ends of the links between servers: the peer's interest, its messages, and the bytes that wait
//! for it. Who the peer is, and when to give it up, is the owner's business.
//!
//! Interest and messages go opposite ways along the same paths, and no path leads back:
//!
//! | A message from | goes to routes | to leaves        | to hubs       | to gateways |
//! |----------------|----------------|------------------|---------------|-------------|
//! | this server    | yes            | yes              | yes           | yes         |
//! | a route        |                | of other origins |               |             |
//! | a leaf         | yes            | of other origins | yes           | yes         |
//! | a hub          |                | yes              | other ones    |             |
//! | a gateway      | yes            | yes              |               |             |

mod conduit;
mod customs;
mod gateway;
mod gauge;
mod leaf;
mod replies;
mod route;
mod visited;
mod wishes;

use std::net::SocketAddr;

use gannet_wire::Limits;
use gannet_wire::route::{Dialect, Error, Interest, Op, Routed, parse_in};

use crate::trace;
pub use conduit::{Backlog, Conduit};
pub(crate) use customs::Customs;
pub use gateway::{GatewayTerms, InboundGateway, OutboundGateway};
pub use gauge::{LinkGauge, LinkStats};
pub use leaf::{LeafLink, LeafTerms};
pub(crate) use replies::is_recent;
pub use route::Link;

/// The most bytes of queue groups' names in one message's line. Groups beyond them miss the message.
pub(crate) const MOST_QUEUE_NAME_BYTES: usize = 512 << 10;

/// What the router needs to know of any peer.
pub struct LinkPeer<'a> {
    pub address: SocketAddr,
    pub name: &'a str,
    /// Its `server_id`.
    pub id: &'a str,
    pub takes_headers: bool,
    /// It goes on with a message's path trace.
    pub takes_traces: bool,
    pub is_gannet: bool,
}

/// A line that is the owner's to handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    Ping,
    Pong,
    /// With its JSON.
    Info(&'a [u8]),
    /// `-ERR`, with its text.
    Error(&'a [u8]),
}

/// Input after which a link cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Malformed(#[from] Error),
    #[error("the peer's subscriptions take over {limit_bytes} bytes")]
    TooMuchInterest { limit_bytes: usize },
    #[error("the peer has more than the {limit} subscriptions that its login allows")]
    TooManySubscriptions { limit: usize },
    #[error("this server's own interest has come back over the link")]
    Loop,
    #[error("a gateway takes messages on its inbound connection and interest on its outbound one")]
    WrongDirection,
}

/// The router's end of a link. Dropping it closes the connection and forgets the peer's interest.
pub trait LinkEnd: Send + 'static {
    fn conduit(&self) -> &Conduit;

    fn conduit_mut(&mut self) -> &mut Conduit;

    /// Leaves the connection alone, for the last words.
    fn into_conduit(self) -> Conduit;

    /// Takes messages and interest off the front of `input`, and then one line that is the owner's. `None` means
    /// that the rest is no whole frame. [`Conduit::flush`] must follow before the task waits.
    fn handle_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Control<'a>>, LinkError>;
}

/// Makes a [`LinkEnd`] of an [`Intake`] with a `conduit` field. A blanket impl would be generic, and so have the
/// loop over frames compiled in the crate that calls it.
macro_rules! impl_link_end {
    ($link:ty) => {
        impl LinkEnd for $link {
            fn conduit(&self) -> &Conduit {
                &self.conduit
            }

            fn conduit_mut(&mut self) -> &mut Conduit {
                &mut self.conduit
            }

            fn into_conduit(self) -> Conduit {
                self.conduit.withdrawn()
            }

            fn handle_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Control<'a>>, LinkError> {
                self.take_frames(input)
            }
        }
    };
}
use impl_link_end;

/// What one kind of link does with a peer's frames.
trait Intake: LinkEnd {
    fn grammar(&self) -> (Dialect, Limits);

    /// The shortcut for messages without queue groups.
    #[inline(always)]
    fn parse_usual<'a>(input: &'a [u8], limits: &Limits) -> Option<(Routed<'a>, usize)> {
        gannet_wire::route::parse_usual_message(input, limits)
    }

    fn take_message(&mut self, routed: &Routed<'_>) -> Result<(), LinkError>;

    fn take_interest(&mut self, interest: &Interest<'_>) -> Result<(), LinkError>;

    #[inline(never)]
    fn take_unusual_message(&mut self, routed: &Routed<'_>) -> Result<(), LinkError> {
        self.take_message(routed)
    }

    fn take_frames<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Control<'a>>, LinkError> {
        let ((dialect, limits), mut rest) = (self.grammar(), *input);
        loop {
            while let Some((routed, length)) = Self::parse_usual(rest, &limits) {
                self.take_message(&routed)?;
                rest = &rest[length..];
            }
            *input = rest;
            let Some((op, length)) = parse_in(dialect, rest, &limits)? else { return Ok(None) };
            let frame = &rest[..length];
            rest = &rest[length..];
            *input = rest;
            match op {
                Op::Message(routed) => self.take_unusual_message(&routed)?,
                Op::Interest(interest) => {
                    if log::log_enabled!(log::Level::Trace) {
                        trace::on_link(self.conduit().client(), "<<-", frame);
                    }
                    self.take_interest(&interest)?;
                }
                Op::Ping => return Ok(Some(Control::Ping)),
                Op::Pong => return Ok(Some(Control::Pong)),
                Op::Info(json) => return Ok(Some(Control::Info(json))),
                Op::Error(text) => return Ok(Some(Control::Error(text))),
                Op::Ok | Op::Connect(_) => {}
            }
        }
    }
}
