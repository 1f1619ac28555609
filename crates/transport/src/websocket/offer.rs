//! The HTTP request with which a leaf opens a WebSocket, and the hub's answer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::upgrade::{Headers, MOST_HEADERS, acceptance};
use super::{Agent, DEFLATE_HEADER, Terms, random};

/// What a leaf asks for.
pub struct Offer<'a> {
    /// With its port.
    pub host: &'a str,
    /// What comes before `/leafnode`.
    pub path: &'a str,
    pub compresses: bool,
    pub unmasked: bool,
}

/// An offer as it is made once.
pub struct Request {
    pub text: String,
    key: String,
    compresses: bool,
    unmasked: bool,
}

/// What the hub has agreed to.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub terms: Terms,
    /// This end must mask its frames.
    pub masks: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnswer {
    #[error(
        "the answer is not HTTP; check that this is the hub's WebSocket port, and whether it is ws or wss"
    )]
    NotHttp,
    #[error(
        "the answer has the status {0}; check the URL's path, whether it is ws or wss, and that the hub has a \
         leafnodes block with a port"
    )]
    Status(u16),
    #[error("the answer's header '{0}' is wrong; a proxy in between must pass it on")]
    BadHeader(&'static str),
}

impl Offer<'_> {
    pub fn request(&self) -> Request {
        let Self { host, compresses, unmasked, .. } = *self;
        let key = BASE64_STANDARD.encode(random::<16>());
        let mut text = String::from("GET ");
        for part in self.path.split('/').filter(|part| !part.is_empty()).chain(["leafnode"]) {
            text.push('/');
            for byte in part.bytes() {
                match byte {
                    b'!'..=b'~' => text.push(byte.into()),
                    _ => text += &format!("%{byte:02X}"),
                }
            }
        }
        text += &format!(
            " HTTP/1.1\r\nHost: {host}\r\nUser-Agent: gannet\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Version: 13\r\n"
        );
        if compresses {
            text += DEFLATE_HEADER;
        }
        if unmasked {
            text += "Nats-No-Masking: true\r\n";
        }
        Request { text: text + "\r\n", key, compresses, unmasked }
    }
}

impl Request {
    /// Judges the whole head of the answer.
    pub fn judge(&self, head: &[u8]) -> Result<Grant, BadAnswer> {
        let mut slots = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut response = httparse::Response::new(&mut slots);
        match (response.parse(head), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(101)) => {}
            (Ok(httparse::Status::Complete(_)), Some(code)) => return Err(BadAnswer::Status(code)),
            _ => return Err(BadAnswer::NotHttp),
        }
        let headers = Headers(response.headers);
        for (name, wanted) in [("Upgrade", "websocket"), ("Connection", "Upgrade")] {
            if !headers.items(name).any(|item| item.eq_ignore_ascii_case(wanted)) {
                return Err(BadAnswer::BadHeader(name));
            }
        }
        if headers.first("Sec-WebSocket-Accept") != acceptance(&self.key) {
            return Err(BadAnswer::BadHeader("Sec-WebSocket-Accept"));
        }
        let extension = headers.first("Sec-WebSocket-Extensions");
        let has = |word: &str| extension.split(';').any(|part| part.trim().eq_ignore_ascii_case(word));
        // Each message is inflated by itself, so none may refer to an earlier one.
        let compresses = self.compresses && has("permessage-deflate") && has("server_no_context_takeover");
        if !compresses && !extension.is_empty() {
            return Err(BadAnswer::BadHeader("Sec-WebSocket-Extensions"));
        }
        Ok(Grant {
            terms: Terms { compresses, allows_unmasked: true, agent: Agent::Library },
            masks: !(self.unmasked && headers.first("Nats-No-Masking") == "true"),
        })
    }
}
