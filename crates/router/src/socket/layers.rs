//! From the outside in: TLS with a proxy, TLS, S2 and WebSocket, any of them, over one TCP connection. S2 goes
//! round WebSocket's frames, and not into them, because that is where nats-server has it.
//!
//! Bytes are encoded a batch at a time, and a batch's last byte counts as written only once TCP has taken all
//! of it. Until then the outbox has a backlog, so its bounds and deadlines need to know nothing of layers.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use gannet_transport::websocket::mask;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::held::Held;
use super::s2::S2;
use super::tcp::Tcp;
use super::tls::Tls;
use super::websocket::WebSocket;
use super::{MAX_WRITE_SLICES, must_retry};

/// Large enough to make the system call cheap, and small enough to stay in the processor's cache.
const LARGEST_BATCH: usize = 128 << 10;
/// A client that pings on while so many bytes of pongs wait for it is not reading.
const MOST_PONG_BYTES: usize = 16 << 10;

/// A batch at each stage of its encoding.
#[derive(Default)]
struct Scratch {
    gathered: Vec<u8>,
    frames: Vec<u8>,
    outer: Outer,
}

/// The stages that come after WebSocket's.
#[derive(Default)]
struct Outer {
    masked: Vec<u8>,
    chunks: Vec<u8>,
    records: Vec<u8>,
    tunnelled: Vec<u8>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Layers {
    pub tunnel: Option<Box<Tls>>,
    pub tls: Option<Box<Tls>>,
    pub s2: Option<Box<S2>>,
    pub websocket: Option<WebSocket>,
    /// What a handshake has looked at, and left unread.
    pub peeked: Mutex<Held>,
    outflow: Mutex<Outflow>,
    /// The outbox knows nothing of pongs, so the reader sees them out.
    owes_pongs: AtomicBool,
}

#[derive(Default)]
struct Outflow {
    /// What is encoded, and has not been taken by TCP.
    unsent: Held,
    /// How many bytes at the start of the next write have been encoded already.
    encoded_ahead: usize,
    /// How many bytes of pongs have joined `unsent` since it was last empty.
    pong_bytes: usize,
    is_closed: bool,
}

impl Outflow {
    fn flush(&mut self, tcp: &Tcp) -> io::Result<()> {
        while !self.unsent.is_empty() {
            self.unsent.consume(tcp.write(&[IoSlice::new(self.unsent.bytes())])?);
        }
        self.pong_bytes = 0;
        Ok(())
    }

    /// Keeps what TCP does not take. There must be nothing unsent.
    fn send(&mut self, tcp: &Tcp, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = tcp.write(&[IoSlice::new(bytes)]).inspect_err(|_| self.unsent.push(bytes))?;
            bytes = &bytes[written..];
        }
        Ok(())
    }
}

impl Layers {
    /// Whether S2 really compresses now.
    pub fn squeezes(&self) -> bool {
        self.s2.as_deref().is_some_and(S2::compresses)
    }

    pub fn poll_readable(&self, tcp: &Tcp, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.owes_pongs.load(Relaxed) && self.poll_flush(tcp, cx).is_ready() {
            self.owes_pongs.store(false, Relaxed);
        }
        if self.websocket.as_ref().is_some_and(WebSocket::is_ready)
            || self.s2.as_deref().is_some_and(S2::is_ready)
            || self.tls.iter().chain(&self.tunnel).any(|tls| tls.is_ready())
            || !self.peeked.lock().is_empty()
        {
            // One read of compressed frames can be a thousand reads of work.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            return Poll::Ready(Ok(()));
        }
        tcp.poll_readable(cx)
    }

    pub fn read(&self, tcp: &Tcp, buffer: &mut [u8]) -> io::Result<usize> {
        let mut peeked = self.peeked.lock();
        if let count @ 1.. = peeked.bytes().read(buffer)? {
            peeked.consume(count);
            return Ok(count);
        }
        let read_tunnel = |buffer: &mut [u8]| match &self.tunnel {
            Some(tunnel) => tunnel.read(|space| tcp.read(space), buffer),
            None => tcp.read(buffer),
        };
        let decrypt = |buffer: &mut [u8]| match &self.tls {
            Some(tls) => tls.read(read_tunnel, buffer),
            None => tcp.read(buffer),
        };
        let read_below = |buffer: &mut [u8]| match &self.s2 {
            Some(s2) => s2.read(decrypt, buffer),
            None => decrypt(buffer),
        };
        let Some(websocket) = &self.websocket else { return read_below(buffer) };
        let mut pongs = Vec::new();
        let result = websocket.read(read_below, buffer, &mut pongs);
        if !pongs.is_empty() {
            self.queue_pongs(&pongs)?;
        }
        result
    }

    fn queue_pongs(&self, pongs: &[u8]) -> io::Result<()> {
        let mut outflow = self.outflow.lock();
        if outflow.pong_bytes > MOST_PONG_BYTES {
            let cause =
                format!("the client pings on while over {MOST_PONG_BYTES} bytes of pongs wait for it");
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
        outflow.pong_bytes += pongs.len();
        self.owes_pongs.store(true, Relaxed);
        outflow.unsent.push(self.protect(pongs, &mut Outer::default())?);
        Ok(())
    }

    pub fn write(&self, tcp: &Tcp, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut outflow = self.outflow.lock();
        if outflow.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let slices = &slices[..slices.len().min(MAX_WRITE_SLICES)];
        let total: usize = slices.iter().map(|slice| slice.len()).sum();
        let unsent = outflow.unsent.bytes().len();
        if let Err(error) = outflow.flush(tcp) {
            // On a slow network a batch can outlast the write deadline, so progress within it has to show.
            let progress = unsent - outflow.unsent.bytes().len();
            let credit = progress.min(outflow.encoded_ahead.saturating_sub(1)).min(total);
            outflow.encoded_ahead -= credit;
            return if credit > 0 && must_retry(&error) { Ok(credit) } else { Err(error) };
        }
        let mut written = outflow.encoded_ahead.min(total);
        outflow.encoded_ahead -= written;
        // The caller has more to do than to compress all that is pending.
        let total = if self.squeezes() { total.min(written + LARGEST_BATCH) } else { total };
        while written < total {
            let length = LARGEST_BATCH.min(total - written);
            let batch = cut(slices, written, length);
            match SCRATCH.with_borrow_mut(|scratch| outflow.send(tcp, self.encode(&batch, scratch)?)) {
                Ok(()) => written += length,
                Err(error) => {
                    outflow.encoded_ahead = length;
                    return if written > 0 && must_retry(&error) { Ok(written) } else { Err(error) };
                }
            }
        }
        Ok(written)
    }

    /// Queues each layer's last words. Later writes fail.
    pub fn close(&self) {
        let (mut outflow, mut outer) = (self.outflow.lock(), Outer::default());
        outflow.is_closed = true;
        if let Some(websocket) = &self.websocket {
            // A session that has failed takes no more.
            outflow.unsent.push(self.protect(websocket.close_frame(), &mut outer).unwrap_or_default());
        }
        if let Some(tls) = &self.tls {
            outer.records.clear();
            tls.close(&mut outer.records);
            outflow
                .unsent
                .push(encrypt(&self.tunnel, &outer.records, &mut outer.tunnelled).unwrap_or_default());
        }
    }

    /// Ready when nothing is unsent, or nothing more can be sent.
    pub fn poll_flush(&self, tcp: &Tcp, cx: &mut Context<'_>) -> Poll<()> {
        tcp.poll_write(cx, || self.outflow.lock().flush(tcp).map(|()| 0)).map(drop)
    }

    fn encode<'a>(&self, batch: &[IoSlice<'_>], scratch: &'a mut Scratch) -> io::Result<&'a [u8]> {
        let Scratch { gathered, frames, outer } = scratch;
        let Some(websocket) = &self.websocket else {
            let Outer { chunks, records, tunnelled, .. } = outer;
            if let Some(s2) = &self.s2 {
                chunks.clear();
                s2.encode(batch, chunks);
                return encrypt(&self.tunnel, encrypt(&self.tls, chunks, records)?, tunnelled);
            }
            records.clear();
            self.tls.iter().try_for_each(|tls| tls.encrypt(batch, records))?;
            return encrypt(&self.tunnel, records, tunnelled);
        };
        let bytes: &[u8] = match batch {
            [only] => only,
            _ => {
                gathered.clear();
                batch.iter().for_each(|slice| gathered.extend_from_slice(slice));
                gathered
            }
        };
        frames.clear();
        websocket.encoder.encode(bytes, frames);
        self.protect(frames, outer)
    }

    /// WebSocket's frames as they go to TCP.
    fn protect<'a>(&self, mut frames: &'a [u8], outer: &'a mut Outer) -> io::Result<&'a [u8]> {
        let Outer { masked, chunks, records, tunnelled } = outer;
        if self.websocket.as_ref().is_some_and(|websocket| websocket.masks) {
            masked.clear();
            mask(frames, masked);
            frames = masked;
        }
        if let Some(s2) = &self.s2 {
            chunks.clear();
            s2.encode(&[IoSlice::new(frames)], chunks);
            frames = chunks;
        }
        encrypt(&self.tunnel, encrypt(&self.tls, frames, records)?, tunnelled)
    }
}

/// The bytes in records, if there is a session. `space` is for those.
fn encrypt<'a>(tls: &Option<Box<Tls>>, bytes: &'a [u8], space: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    let Some(tls) = tls else { return Ok(bytes) };
    space.clear();
    tls.encrypt(&[IoSlice::new(bytes)], space)?;
    Ok(space)
}

/// `length` bytes of the slices, from `start` on.
fn cut<'a>(slices: &'a [IoSlice<'_>], mut start: usize, mut length: usize) -> SmallVec<[IoSlice<'a>; 8]> {
    let parts = slices.iter().map(|slice| {
        let rest = &slice[start.min(slice.len())..];
        let part = &rest[..length.min(rest.len())];
        (start, length) = (start - (slice.len() - rest.len()), length - part.len());
        IoSlice::new(part)
    });
    parts.filter(|part| !part.is_empty()).collect()
}
