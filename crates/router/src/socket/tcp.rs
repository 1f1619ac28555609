//! The TCP connection at the bottom of every socket.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::Shutdown;
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{LINGER, MAX_WRITE_SLICES, must_retry};

pub(super) struct Tcp(TcpStream);

impl Tcp {
    pub fn new(stream: TcpStream) -> Self {
        // This fails only on a socket that is already dead, which the first read reports.
        let _ = stream.set_nodelay(true);
        Self(stream)
    }

    pub fn stream(&self) -> &TcpStream {
        &self.0
    }

    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    pub fn end_output(&self) -> io::Result<()> {
        SockRef::from(&self.0).shutdown(Shutdown::Write)
    }

    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_read_ready(cx)
    }

    /// Unlike a read, this does not take the socket's lock from the core that delivers to it.
    pub fn has_arrivals(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    /// Reads what has arrived, without waiting.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut short_read = None;
        let result = self.0.try_io(Interest::READABLE, || {
            let count = (&*SockRef::from(&self.0)).read(buffer)?;
            if count == 0 || count == buffer.len() {
                return Ok(count);
            }
            // The socket is drained. Telling tokio so now saves the system call that would find that out.
            short_read = Some(count);
            Err(ErrorKind::WouldBlock.into())
        });
        short_read.map_or(result, Ok)
    }

    /// Writes what the socket takes, without waiting. Works on any thread.
    pub fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match slices {
            [only] => SockRef::from(&self.0).send(only),
            _ => SockRef::from(&self.0).send_vectored(&slices[..slices.len().min(MAX_WRITE_SLICES)]),
        }
    }

    /// Waits for room, then lets `write` use it. It is tried again after `WouldBlock`.
    pub fn poll_write(
        &self,
        cx: &mut Context<'_>,
        mut write: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(cx))?;
            match self.0.try_io(Interest::WRITABLE, &mut write) {
                Err(error) if must_retry(&error) => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// Ends our side, then discards input for a moment. Closing with unread input would send a reset, which
    /// can make the peer lose the error that explains the closing.
    pub async fn linger(&self) {
        let _ = self.end_output();
        let discard_input = async {
            while std::future::poll_fn(|cx| self.poll_readable(cx)).await.is_ok() {
                match self.read(&mut [0; 16 << 10]) {
                    Ok(1..) => {}
                    Err(error) if must_retry(&error) => {}
                    Ok(0) | Err(_) => break,
                }
            }
        };
        let _ = tokio::time::timeout(LINGER, discard_input).await;
    }
}
