//! The HTTP request that opens a WebSocket, and its answer.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_config::{CookieNames, Origin, WebSocketOptions};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{Agent, DEFLATE_HEADER, Terms};

/// The most bytes of a request. Browsers send every cookie of the site.
pub const LARGEST_REQUEST: usize = 64 << 10;
pub(super) const MOST_HEADERS: usize = 128;
/// Only so many characters of a stranger's text go into the log.
const LONGEST_QUOTE: usize = 200;
const ACCEPT_SUFFIX: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// What the client will speak, by the path that it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Nats,
    Mqtt,
    Leaf,
}

/// The values of the configured cookies; empty where there is none. They are secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Cookies {
    pub jwt: String,
    pub user: String,
    pub password: String,
    pub token: String,
}

/// A request that is granted.
pub struct Upgrade {
    pub protocol: Protocol,
    pub terms: Terms,
    pub cookies: Cookies,
    /// What `X-Forwarded-For` claims. Anybody can send that, so it is only for the log.
    pub forwarded_for: Option<IpAddr>,
    pub response: String,
}

/// Why a request is refused, for the log. The client learns only the status.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the request is not HTTP ({0}); check that this is a WebSocket client, and whether it uses TLS")]
    NotHttp(httparse::Error),
    #[error("the request has over {LARGEST_REQUEST} bytes or {MOST_HEADERS} headers; send fewer cookies")]
    TooLarge,
    #[error("request method must be GET")]
    NotGet,
    #[error("invalid value for header '{0}'; a proxy in between must pass it on")]
    BadHeader(&'static str),
    #[error("client sent data before handshake is complete")]
    EarlyData,
    #[error(
        "origin not allowed: {0:?} is not the server's own; serve the page from there, or drop same_origin"
    )]
    NotSameOrigin(String),
    #[error("origin not allowed: {0:?} is not in the allowed list; add it to allowed_origins if it is yours")]
    UnlistedOrigin(String),
    #[error("mqtt websocket endpoint not enabled; add an mqtt block with a port")]
    NoMqtt,
    #[error("leafnode websocket endpoint not enabled; add a leafnodes block with a port")]
    NoLeaves,
}

impl Rejection {
    /// The whole HTTP response.
    pub fn response(&self) -> String {
        let (code, text) = match self {
            Self::NotHttp(_) | Self::BadHeader(_) | Self::EarlyData => (400, "Bad Request"),
            Self::NotSameOrigin(_) | Self::UnlistedOrigin(_) => (403, "Forbidden"),
            Self::NoMqtt | Self::NoLeaves => (404, "Not Found"),
            Self::NotGet => (405, "Method Not Allowed"),
            Self::TooLarge => (431, "Request Header Fields Too Large"),
        };
        format!(
            "HTTP/1.1 {code} {text}\r\nContent-Type: text/plain; charset=utf-8\r\nSec-Websocket-Version: 13\r\n\
             Connection: close\r\nContent-Length: {}\r\n\r\n{text}\n",
            text.len() + 1
        )
    }
}

impl Upgrade {
    /// Judges what a client has sent so far. `None` if the request is not whole yet. `extras` are served
    /// beside NATS.
    pub fn judge(
        bytes: &[u8],
        options: &WebSocketOptions,
        extras: &[Protocol],
    ) -> Result<Option<Self>, Rejection> {
        let mut slots = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut slots);
        let length = match request.parse(bytes) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if bytes.len() < LARGEST_REQUEST => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(Rejection::TooLarge);
            }
            Err(error) => return Err(Rejection::NotHttp(error)),
        };
        let path = request.path.and_then(|target| target.split('?').next()).unwrap_or_default();
        let protocol = match path.rsplit_once('/') {
            Some((_, "leafnode")) if extras.contains(&Protocol::Leaf) => Protocol::Leaf,
            Some((_, "leafnode")) => return Err(Rejection::NoLeaves),
            Some((_, "mqtt")) if extras.contains(&Protocol::Mqtt) => Protocol::Mqtt,
            Some((_, "mqtt")) => return Err(Rejection::NoMqtt),
            _ => Protocol::Nats,
        };
        if request.method != Some("GET") {
            return Err(Rejection::NotGet);
        }
        let headers = Headers(request.headers);
        let key = headers.check_upgrade()?;
        headers.check_origin(options)?;
        if length < bytes.len() {
            return Err(Rejection::EarlyData);
        }
        let terms = Terms {
            compresses: options.compression
                && headers.items("Sec-WebSocket-Extensions").any(is_deflate_offer),
            allows_unmasked: headers.first("Nats-No-Masking") == "true",
            agent: agent_of(headers.first("User-Agent")),
        };
        Ok(Some(Self {
            protocol,
            terms,
            cookies: headers.cookies(&options.cookies),
            forwarded_for: headers.items("X-Forwarded-For").next().and_then(|ip| ip.parse().ok()),
            response: respond(key, protocol, terms, options),
        }))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Headers<'a>(pub &'a [httparse::Header<'a>]);

impl<'a> Headers<'a> {
    fn values(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    }

    /// Empty if there is none, or it is not text.
    pub fn first(self, name: &str) -> &'a str {
        self.values(name).next().and_then(|value| str::from_utf8(value).ok()).unwrap_or_default()
    }

    /// The parts that are text. Another application's cookie need not be.
    fn parts(self, name: &str, separator: u8) -> impl Iterator<Item = &'a str> {
        let parts = self.values(name).flat_map(move |value| value.split(move |byte| *byte == separator));
        parts.filter_map(|part| str::from_utf8(part.trim_ascii()).ok())
    }

    pub fn items(self, name: &str) -> impl Iterator<Item = &'a str> {
        self.parts(name, b',')
    }

    /// Gives the client's key.
    fn check_upgrade(self) -> Result<&'a str, Rejection> {
        if self.first("Host").is_empty() || self.values("Host").count() > 1 {
            return Err(Rejection::BadHeader("Host"));
        }
        for (name, wanted) in
            [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Version", "13")]
        {
            if !self.items(name).any(|item| item.eq_ignore_ascii_case(wanted)) {
                return Err(Rejection::BadHeader(name));
            }
        }
        let key = self.first("Sec-WebSocket-Key");
        let is_valid = BASE64_STANDARD.decode(key).is_ok_and(|bytes| bytes.len() == 16);
        if is_valid { Ok(key) } else { Err(Rejection::BadHeader("Sec-WebSocket-Key")) }
    }

    /// A request without an origin is not a web page's, and passes: its sender could claim any.
    fn check_origin(self, options: &WebSocketOptions) -> Result<(), Rejection> {
        let own = Origin::of_host(options.tls.is_some(), self.first("Host"));
        for claim in
            self.values("Origin").chain(self.values("Sec-WebSocket-Origin")).filter(|claim| !claim.is_empty())
        {
            let text = String::from_utf8_lossy(claim);
            let (origin, quote) = (Origin::parse(&text), || text.chars().take(LONGEST_QUOTE).collect());
            if options.same_origin && (origin.is_none() || origin != own) {
                return Err(Rejection::NotSameOrigin(quote()));
            }
            let listed = &options.allowed_origins;
            if !listed.is_empty() && !origin.is_some_and(|origin| listed.contains(&origin)) {
                return Err(Rejection::UnlistedOrigin(quote()));
            }
        }
        Ok(())
    }

    /// Of several with one name, the last counts.
    fn cookies(self, names: &CookieNames) -> Cookies {
        let value_of = |wanted: &Option<String>| {
            let all = self.parts("Cookie", b';').filter_map(|cookie| cookie.split_once('='));
            let value = all.filter(|(name, _)| Some(name.trim_end()) == wanted.as_deref()).last()?.1;
            Some(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value).to_owned())
        };
        let [jwt, user, password, token] = [&names.jwt, &names.user, &names.password, &names.token]
            .map(|name| value_of(name).unwrap_or_default());
        Cookies { jwt, user, password, token }
    }
}

/// An offer that asks the server for a smaller window than its compressor has is passed over.
fn is_deflate_offer(offer: &str) -> bool {
    let mut parts = offer.split(';').map(str::trim);
    let narrows_window = |part: &str| {
        part.split_once('=').is_some_and(|(name, bits)| {
            name.trim().eq_ignore_ascii_case("server_max_window_bits")
                && bits.trim_matches([' ', '"']) != "15"
        })
    };
    parts.next().is_some_and(|name| name.eq_ignore_ascii_case("permessage-deflate"))
        && !parts.any(narrows_window)
}

fn agent_of(user_agent: &str) -> Agent {
    match user_agent.starts_with("Mozilla/") {
        false => Agent::Library,
        // Chrome calls itself Safari too, but gives no `Version`.
        true if user_agent.contains("Safari/") && user_agent.contains("Version/") => Agent::Safari,
        true => Agent::Browser,
    }
}

/// How a server proves that it has read the request with this key.
pub(super) fn acceptance(key: &str) -> String {
    BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, [key, ACCEPT_SUFFIX].concat().as_bytes()))
}

fn respond(key: &str, protocol: Protocol, terms: Terms, options: &WebSocketOptions) -> String {
    let accept = acceptance(key);
    let mut response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {accept}\r\n"
    );
    if terms.compresses {
        response += DEFLATE_HEADER;
    }
    if terms.allows_unmasked {
        response += "Nats-No-Masking: true\r\n";
    }
    if protocol == Protocol::Mqtt {
        response += "Sec-Websocket-Protocol: mqtt\r\n";
    }
    response.extend(options.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    response + "\r\n"
}
