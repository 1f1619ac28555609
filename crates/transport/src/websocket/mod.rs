//! Both sides of RFC 6455, with the compression of RFC 7692.
//!
//! The codec is our own because the crates for it (tungstenite, soketto, yawc) own the socket and gather whole
//! messages. Here any thread frames its bytes, and input streams through the caller's buffer: whatever length
//! a frame declares, nothing is reserved for it, and an idle connection holds no buffer and no zlib state.

mod decode;
mod encode;
mod inflate;
mod offer;
mod upgrade;

use ring::rand::{SecureRandom, SystemRandom};

pub use decode::{Decoder, End, Violation};
pub use encode::{Encoder, Status, close_frame, mask};
pub use offer::{BadAnswer, Grant, Offer, Request};
pub use upgrade::{Cookies, LARGEST_REQUEST, Protocol, Rejection, Upgrade};

/// The bit of a frame's first byte that ends a message.
const FINAL: u8 = 0x80;
/// The bit that marks a message as compressed.
const COMPRESSED: u8 = 0x40;
/// The bit of its second byte that announces a mask.
const MASKED: u8 = 0x80;

const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

/// The longest payload of a close, ping or pong.
const LARGEST_CONTROL: usize = 125;
/// What a flush of deflate ends with, and the wire leaves out.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

/// The header that offers compression of each message by itself, and the one that agrees to it.
const DEFLATE_HEADER: &str = "Sec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover; \
    client_no_context_takeover\r\n";

/// What the handshake settled about frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// Messages may be compressed, each by itself.
    pub compresses: bool,
    /// The other end need not mask its frames.
    pub allows_unmasked: bool,
    pub agent: Agent,
}

/// What the client's `User-Agent` says, as far as frames are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Agent {
    #[default]
    Library,
    /// It gets small frames.
    Browser,
    /// So does Safari, but it cannot read a compressed message in fragments.
    Safari,
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has random bytes");
    bytes
}
