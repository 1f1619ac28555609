//! The NATS client protocol.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};

use super::json;
use super::subjects::trailing_number;
use super::wire::Wire;
use crate::client::excerpt;

const CONNECT: &str = "CONNECT {\"verbose\":false,\"pedantic\":false,\"protocol\":1,\"headers\":true,\
                       \"no_responders\":true,\"lang\":\"rust\",\"version\":\"0.1.0\"}\r\n";

pub struct Message<'a> {
    /// Subject, subscription id and any reply subject; split only on demand.
    route: &'a [u8],
    headers: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    fn word(&self, index: usize) -> Option<&'a [u8]> {
        self.route.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).nth(index)
    }

    pub fn subject(&self) -> &'a [u8] {
        self.word(0).unwrap_or_default()
    }

    pub fn subscription(&self) -> Option<u64> {
        Some(trailing_number(self.word(1)?)?.1)
    }

    /// The number that ends the subject of an answer.
    pub fn token(&self) -> Option<u64> {
        Some(trailing_number(self.subject())?.1)
    }

    /// Fails on a status message, such as 503 for no responders.
    pub fn ensure_no_status(&self) -> Result<()> {
        let plain = self.headers.is_empty() || self.headers.starts_with(b"NATS/1.0\r");
        ensure!(plain, "the server answered {}", excerpt(self.headers));
        Ok(())
    }

    /// Publishes to the reply subject. `size` is the length of `payload`, as " 4\r\n".
    pub fn respond(&self, output: &mut Vec<u8>, size: &[u8], payload: &[u8]) -> Result<()> {
        let reply = self.word(2).context("a message came without its reply subject")?;
        for part in [b"PUB ", reply, size, payload, b"\r\n"] {
            output.extend_from_slice(part);
        }
        Ok(())
    }
}

enum Frame<'a> {
    Message(Message<'a>),
    Info(&'a [u8]),
    Pong,
}

/// Hands each message that has arrived to `handle`, with the wire's output buffer.
#[inline]
pub fn messages(wire: &mut Wire, mut handle: impl FnMut(Message, &mut Vec<u8>) -> Result<()>) -> Result<()> {
    frames(wire, |frame, output| match frame {
        Frame::Message(message) => handle(message, output),
        Frame::Info(_) | Frame::Pong => Ok(()),
    })
}

#[inline]
fn frames(wire: &mut Wire, mut handle: impl FnMut(Frame, &mut Vec<u8>) -> Result<()>) -> Result<()> {
    wire.read(|input, output| {
        let Some(end) = memchr::memchr(b'\n', input) else { return Ok(0) };
        let (line, body) = (input[..end].trim_ascii_end(), &input[end + 1..]);
        if line.starts_with(b"MSG ") || line.starts_with(b"HMSG ") {
            let Some((route, headers, total)) = sizes(line) else { bail!("malformed: {}", excerpt(line)) };
            let Some(ending) = body.get(total..total + 2) else { return Ok(0) };
            ensure!(ending == b"\r\n", "wrong size in: {}", excerpt(line));
            let (headers, payload) = body[..total].split_at(headers);
            handle(Frame::Message(Message { route, headers, payload }), output)?;
            return Ok(end + 1 + total + 2);
        }
        match line {
            b"PING" => output.extend_from_slice(b"PONG\r\n"),
            b"PONG" => handle(Frame::Pong, output)?,
            _ if line.starts_with(b"INFO ") => handle(Frame::Info(line), output)?,
            _ => bail!("the server sent: {}", excerpt(line)),
        }
        Ok(end + 1)
    })
}

/// Splits a MSG or HMSG line into its route, the size of the headers and the total size.
#[inline]
fn sizes(line: &[u8]) -> Option<(&[u8], usize, usize)> {
    let (rest, total) = trailing_number(line)?;
    let (rest, headers) = if line[0] == b'H' { trailing_number(rest.trim_ascii_end())? } else { (rest, 0) };
    (headers <= total).then_some((rest.get(4..)?, headers as usize, total as usize))
}

/// Sends nothing unless the greeting names the server that was started here.
pub fn handshake(mut wire: Wire, server_name: &str) -> Result<Wire> {
    let mut greeting = None;
    while greeting.is_none() {
        wire.wait()?;
        frames(&mut wire, |frame, _| {
            if let Frame::Info(line) = frame {
                greeting = Some(String::from_utf8_lossy(line).into_owned());
            }
            Ok(())
        })?;
    }
    let name = greeting.as_deref().and_then(|greeting| json::text(greeting, "server_name"));
    ensure!(name == Some(server_name), "INFO gave the server_name {name:?}, not {server_name}");
    wire.queue(CONNECT);
    ping(&mut wire)?;
    Ok(wire)
}

/// Waits until the server has handled all that was sent. No message may come in the meantime.
pub fn ping(wire: &mut Wire) -> Result<()> {
    wire.queue("PING\r\n");
    let mut answered = false;
    while !answered {
        wire.wait()?;
        frames(wire, |frame, _| {
            if let Frame::Message(message) = &frame {
                bail!("an extra message came on {}", excerpt(message.subject()));
            }
            answered |= matches!(frame, Frame::Pong);
            Ok(())
        })?;
    }
    Ok(())
}

/// `subject` may be followed by a queue group.
pub fn subscribe(wire: &mut Wire, subject: &str) -> Result<()> {
    wire.queue(&format!("SUB {subject} 1\r\n"));
    ping(wire)
}

/// Subscribes to a new inbox, as long as the official clients', and returns its prefix, dot included.
pub fn inbox(wire: &mut Wire) -> Result<String> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let prefix = format!("_INBOX.{:022}.", NEXT.fetch_add(1, Relaxed));
    subscribe(wire, &format!("{prefix}*"))?;
    Ok(prefix)
}
