//! Further connections between two gannets, for a protocol other than the link's.

use std::io;
use std::pin::Pin;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use crate::plumbing::Stream;

/// Accepted side channels that nobody has taken yet. More are refused.
const WAITING_SIDE_CHANNELS: usize = 64;

/// The half of a side channel that reads.
pub type SideReader = Box<dyn AsyncRead + Send + Unpin>;
/// The half that writes. A write must start with the bytes that the one before did not take.
pub type SideWriter = Box<dyn AsyncWrite + Send + Unpin>;

/// Side channels that peers have opened, each with the id of its server.
pub type SideChannels = mpsc::Receiver<(String, SideChannel)>;
type SideSender = mpsc::Sender<(String, SideChannel)>;

/// It is logged in and encrypted as a route or a gateway link is, and no byte of the handshake is left in it.
pub struct SideChannel {
    pub reader: SideReader,
    pub writer: SideWriter,
    /// Ends when a reload refuses the peer. The channel must be dropped then.
    pub revocation: Pin<Box<dyn Future<Output = io::Error> + Send>>,
}

impl SideChannel {
    pub(crate) fn new(stream: Stream, revocation: impl Future<Output = io::Error> + Send + 'static) -> Self {
        let (reader, writer) = match stream.into_socket().into_tcp() {
            Ok(plain) => boxed(plain.into_split()),
            Err(layered) => boxed(tokio::io::split(layered)),
        };
        Self { reader, writer, revocation: Box::pin(revocation) }
    }
}

/// Where accepted side channels go, and the other end until it is taken.
pub(crate) struct SideQueue(Mutex<(SideSender, Option<SideChannels>)>);

impl Default for SideQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(WAITING_SIDE_CHANNELS);
        Self(Mutex::new((sender, Some(receiver))))
    }
}

impl SideQueue {
    /// `None` if it is full, or its taker has gone.
    pub fn reserve(&self) -> Option<mpsc::OwnedPermit<(String, SideChannel)>> {
        self.0.lock().0.clone().try_reserve_owned().ok()
    }

    /// A later call takes the channels from an earlier one.
    pub fn take(&self) -> SideChannels {
        let (sender, untaken) = &mut *self.0.lock();
        untaken.take().unwrap_or_else(|| {
            let (new_sender, receiver) = mpsc::channel(WAITING_SIDE_CHANNELS);
            *sender = new_sender;
            receiver
        })
    }
}

fn boxed(
    (reader, writer): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
) -> (SideReader, SideWriter) {
    (Box::new(reader), Box::new(writer))
}
