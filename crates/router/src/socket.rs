//! A connection's byte stream. Nothing else in the crate knows whether TLS, S2 or WebSocket carries it.

mod handshake;
mod held;
mod layers;
mod s2;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod websocket;

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use gannet_transport::websocket::Terms;
use tokio::net::TcpStream;
use tokio::task::coop::poll_proceed;
use tokio::time::timeout;

use crate::census::CloseReason;
use held::Held;
use layers::Layers;
use s2::S2;
use tcp::Tcp;
use tls::Tls;
use websocket::WebSocket;

/// How long a closing connection waits for the peer to close its side.
const LINGER: Duration = Duration::from_millis(250);
/// The most slices that one write takes; systems allow at least as many.
pub(crate) const MAX_WRITE_SLICES: usize = 1024;
/// A write that compresses counts as so many of the operations that tokio lets a task do before others run.
const COST_OF_COMPRESSING: usize = 16;

/// One task reads it, and one thread at a time writes it.
pub struct Socket {
    tcp: Tcp,
    /// `None` for plain TCP.
    layers: Option<Box<Layers>>,
}

impl Socket {
    /// Plain TCP.
    pub fn new(stream: TcpStream) -> Self {
        Self { tcp: Tcp::new(stream), layers: None }
    }

    /// TLS, after its handshake.
    pub(crate) fn secured(stream: TcpStream, session: rustls::Connection) -> Self {
        let mut socket = Self::new(stream);
        socket.secure(session);
        socket
    }

    /// From here on, the bytes travel in WebSocket frames.
    pub(crate) fn upgrade(&mut self, terms: Terms, largest_inflated: usize) {
        let websocket = WebSocket::new(terms, largest_inflated, false, Held::default());
        self.layers.get_or_insert_default().websocket = Some(websocket);
    }

    /// Whether it has more to say at its end than TCP's FIN, so that [`Socket::linger`] is always due.
    pub(crate) fn is_layered(&self) -> bool {
        self.layers.is_some()
    }

    /// Whether a write costs so much that no publisher should pay for it.
    pub(crate) fn compresses(&self) -> bool {
        self.layers.as_ref().is_some_and(|layers| layers.squeezes() || self.is_deflated())
    }

    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.layers {
            None => self.tcp.poll_readable(cx),
            Some(layers) => layers.poll_readable(&self.tcp, cx),
        }
    }

    /// Whether the system has bytes or an end for it, which tokio may not have heard of yet.
    pub(crate) fn has_arrivals(&self) -> bool {
        self.tcp.has_arrivals()
    }

    /// Reads what has arrived, without waiting. A peer that breaks the rules of a layer gives `InvalidData`.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.layers {
            None => self.tcp.read(buffer),
            Some(layers) => layers.read(&self.tcp, buffer),
        }
    }

    /// Writes what the socket takes, without waiting. Works on any thread.
    ///
    /// The next write must start with the bytes that this one did not take: some may be encoded already.
    pub(crate) fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.layers {
            None => self.tcp.write(slices),
            Some(layers) => layers.write(&self.tcp, slices),
        }
    }

    /// Waits for room, then lets `write` use it. It is tried again after `WouldBlock`.
    pub(crate) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        write: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if self.layers.as_ref().is_some_and(|layers| layers.squeezes()) {
            for _ in 0..COST_OF_COMPRESSING {
                ready!(poll_proceed(cx)).made_progress();
            }
        }
        self.tcp.poll_write(cx, write)
    }

    /// Waits for some bytes. For handshakes.
    pub(crate) async fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            poll_fn(|cx| self.poll_readable(cx)).await?;
            match self.read(buffer) {
                Err(error) if must_retry(&error) => {}
                result => return result,
            }
        }
    }

    /// Writes all the bytes. For handshakes, which have no outbox.
    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes =
                &bytes[poll_fn(|cx| self.poll_write(cx, || self.write(&[IoSlice::new(bytes)]))).await?..];
        }
        Ok(())
    }

    /// Gives a WebSocket's close frame its content, unless its client has given the cause.
    pub(crate) fn explain_closing(&self, reason: CloseReason) {
        self.websocket().iter().for_each(|websocket| websocket.explain_closing(reason));
    }

    /// Ends each layer in its own way, and gives the peer a moment to read that.
    pub(crate) async fn linger(&self) {
        if let Some(layers) = &self.layers {
            layers.close();
            _ = timeout(LINGER, poll_fn(|cx| layers.poll_flush(&self.tcp, cx))).await;
        }
        self.tcp.linger().await;
    }

    /// Closes a connection that never got an outbox.
    pub async fn dismiss(&self, last_words: &[u8]) {
        _ = timeout(LINGER, self.send(last_words)).await;
        self.linger().await;
    }

    fn websocket(&self) -> Option<&WebSocket> {
        self.layers.as_ref()?.websocket.as_ref()
    }
}

/// Whether the error says nothing about the connection.
pub(crate) fn must_retry(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
