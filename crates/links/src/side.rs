//! Further connections between two gannets, for a protocol other than the route's.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use crate::node::Node;
use crate::pass::Pass;
use crate::plumbing::Stream;

/// Accepted side channels that nobody has taken yet. More are refused.
pub(crate) const WAITING_SIDE_CHANNELS: usize = 64;

/// The half of a side channel that reads.
pub type SideReader = Box<dyn AsyncRead + Send + Unpin>;
/// The half that writes. A write must start with the bytes that the one before did not take.
pub type SideWriter = Box<dyn AsyncWrite + Send + Unpin>;

/// Side channels that peers have opened, each with the id of its server.
pub type SideChannels = mpsc::Receiver<(String, SideChannel)>;

/// It is logged in and encrypted as a route is, and no byte of the handshake is left in it.
pub struct SideChannel {
    pub reader: SideReader,
    pub writer: SideWriter,
    /// Ends when a reload refuses the peer. The channel must be dropped then.
    pub revocation: Pin<Box<dyn Future<Output = io::Error> + Send>>,
}

impl SideChannel {
    pub(crate) fn new(node: Arc<Node>, stream: Stream, pass: Pass) -> Self {
        let (reader, writer) = match stream.into_socket().into_tcp() {
            Ok(plain) => boxed(plain.into_split()),
            Err(layered) => boxed(tokio::io::split(layered)),
        };
        Self { reader, writer, revocation: Box::pin(async { io::Error::other(pass.revocation(node).await) }) }
    }
}

fn boxed(
    (reader, writer): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
) -> (SideReader, SideWriter) {
    (Box::new(reader), Box::new(writer))
}
