//! A non-blocking loopback connection with buffers. One thread drives any number of them.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::libc::linger;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{setsockopt, sockopt};

use crate::os;

/// A server that owes an answer and is silent for this long has lost it.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const LARGEST_READ: usize = 256 << 10;

pub struct Wire {
    socket: TcpStream,
    input: Vec<u8>,
    filled: usize,
    readable: bool,
    /// Append here to send.
    pub output: Vec<u8>,
    written: usize,
}

impl Wire {
    pub fn connect(port: u16) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), SILENCE_LIMIT)?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        // Closing then leaves nothing in TIME_WAIT, where thousands of sockets would use up the local ports.
        setsockopt(&socket, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 })?;
        Ok(Self { socket, input: vec![0; 1024], filled: 0, readable: false, output: Vec::new(), written: 0 })
    }

    pub fn queue(&mut self, text: &str) {
        self.output.extend_from_slice(text.as_bytes());
    }

    /// Writes as much as the socket takes now.
    pub fn flush(&mut self) -> Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        match self.socket.write(&self.output[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => bail!("the server closed a connection: {error}"),
        }
        if self.written >= self.output.len() - self.written {
            self.output.drain(..self.written);
            self.written = 0;
        }
        Ok(())
    }

    /// Offers what has arrived to `take`, again and again. `take` also gets the output buffer, and
    /// returns how many bytes it used: 0 when it wants no more for now.
    #[inline]
    pub fn read(&mut self, mut take: impl FnMut(&[u8], &mut Vec<u8>) -> Result<usize>) -> Result<()> {
        if std::mem::take(&mut self.readable) {
            self.fill()?;
        }
        let mut start = 0;
        while start < self.filled {
            match take(&self.input[start..self.filled], &mut self.output)? {
                0 => break,
                used => start += used,
            }
        }
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        ensure!(self.filled < LARGEST_READ, "the server sent a frame of over {LARGEST_READ} bytes");
        match self.socket.read(&mut self.input[self.filled..]) {
            Ok(0) => bail!("the server closed a connection"),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => bail!("the server closed a connection: {error}"),
        }
        if self.filled == self.input.len() {
            self.input.resize((self.filled * 4).min(LARGEST_READ), 0);
        }
        Ok(())
    }

    fn wish(&self) -> PollFd<'_> {
        let writing = if self.output.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | writing)
    }

    pub fn wait(&mut self) -> Result<()> {
        wait(std::slice::from_mut(self))
    }

    pub fn wait_for(&mut self, timeout: Duration) -> Result<bool> {
        wait_for(std::slice::from_mut(self), timeout)
    }
}

/// Flushes every wire, then waits until one has something to read or room for unsent output.
pub fn wait(wires: &mut [Wire]) -> Result<()> {
    ensure!(wait_for(wires, SILENCE_LIMIT)?, "the server owed messages and was silent for {SILENCE_LIMIT:?}");
    Ok(())
}

fn wait_for(wires: &mut [Wire], timeout: Duration) -> Result<bool> {
    wires.iter_mut().try_for_each(Wire::flush)?;
    let mut sockets: Vec<PollFd> = wires.iter().map(Wire::wish).collect();
    let ready = os::poll(&mut sockets, timeout)?;
    let is_readable =
        |socket: &PollFd| socket.revents().is_none_or(|events| !PollFlags::POLLOUT.contains(events));
    let readable: Vec<bool> = sockets.iter().map(is_readable).collect();
    wires.iter_mut().zip(readable).for_each(|(wire, readable)| wire.readable = readable);
    Ok(ready)
}
