//! A socket while another server shakes hands on it, and its layers are put on one by one.

use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use gannet_transport::s2::Accord;
use gannet_transport::websocket::Grant;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{S2, Socket, Tls, WebSocket, must_retry};

/// The room for a read is cleared first, so it is not made larger than this.
const LARGEST_READ: usize = 64 << 10;

impl Socket {
    /// Waits for bytes, and leaves them unread. 0 means that the peer has closed.
    pub async fn peek(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(layers) = &self.layers else { return self.tcp.stream().peek(buffer).await };
        if let count @ 1.. = layers.peeked.lock().bytes().read(buffer)? {
            return Ok(count);
        }
        let count = self.receive(buffer).await?;
        layers.peeked.lock().push(&buffer[..count]);
        Ok(count)
    }

    /// From here on, the bytes are encrypted by a session whose handshake this socket has just carried.
    /// One that was there before is with a proxy, and stays round it.
    pub fn secure(&mut self, session: rustls::Connection) {
        let layers = self.layers.get_or_insert_default();
        assert!(layers.tunnel.is_none(), "a link has TLS with a proxy and with its peer at most");
        layers.tunnel = layers.tls.replace(Box::new(Tls::new(session)));
    }

    /// From here on, this is the client of a WebSocket.
    pub fn open_websocket(&mut self, Grant { terms, masks }: Grant) {
        let layers = self.layers.get_or_insert_default();
        let early = std::mem::take(layers.peeked.get_mut());
        // Inflating takes no memory, and a server puts all that it has pending into one message.
        layers.websocket = Some(WebSocket::new(terms, usize::MAX, masks, early));
    }

    /// Whether it is a WebSocket with compression of its own.
    pub fn is_deflated(&self) -> bool {
        self.websocket().is_some_and(WebSocket::compresses)
    }

    /// From here on, both directions are S2 streams.
    pub fn compress(&mut self, accord: Accord) {
        let layers = self.layers.get_or_insert_default();
        let early = match &mut layers.websocket {
            Some(websocket) => websocket.take_undecoded(),
            None => std::mem::take(layers.peeked.get_mut()),
        };
        layers.s2 = Some(Box::new(S2::new(accord, early.bytes())));
    }

    /// Whether the peer's S2 stream, if there is one, is held to the small chunks that a login needs.
    pub fn set_wary(&mut self, is_wary: bool) {
        self.layers.iter_mut().flat_map(|layers| &mut layers.s2).for_each(|s2| s2.set_wary(is_wary));
    }

    /// The connection itself, unless there are layers on it.
    pub fn into_tcp(self) -> Result<TcpStream, Self> {
        if self.is_layered() { Err(self) } else { Ok(self.tcp.into_stream()) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_readable(cx))?;
            match self.read(buffer.initialize_unfilled_to(buffer.remaining().min(LARGEST_READ))) {
                Err(error) if must_retry(&error) => {}
                result => return Poll::Ready(result.map(|count| buffer.advance(count))),
            }
        }
    }
}

/// A write must start with the bytes that the one before did not take. Nothing that counts as written is held back.
impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.tcp.poll_write(cx, || self.write(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.tcp.end_output())
    }
}
