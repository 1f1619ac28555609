//! A connection during its handshakes. No line is read past its end, since what follows may belong to
//! another layer or to the link.

use gannet_config::Address;
use gannet_router::Socket;
use gannet_tls::{Peer, Tls};
use gannet_transport::s2::Accord;
use gannet_transport::tunnel;
use gannet_transport::websocket::Offer;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::Mishap;

/// The longest line before a peer has logged in, and the longest head of an HTTP answer.
pub(crate) const LONGEST_LINE: usize = 64 << 10;

pub(crate) struct Stream(Socket);

/// One operation of a handshake.
pub(crate) struct Line(Vec<u8>);

impl Line {
    /// What follows the verb, if it is that one.
    pub fn argument(&self, verb: &str) -> Option<&[u8]> {
        let (start, rest) = self.0.split_at_checked(verb.len())?;
        let is_whole = rest.first().is_none_or(|next| next.is_ascii_whitespace() || *next == b'{');
        (is_whole && start.eq_ignore_ascii_case(verb.as_bytes())).then(|| rest.trim_ascii())
    }

    pub fn is(&self, verb: &str) -> bool {
        self.argument(verb).is_some()
    }
}

impl From<Socket> for Stream {
    fn from(socket: Socket) -> Self {
        Self(socket)
    }
}

impl Stream {
    pub fn new(stream: TcpStream) -> Self {
        Self(Socket::new(stream))
    }

    /// Ends the handshakes.
    pub fn into_socket(mut self) -> Socket {
        self.0.set_wary(false);
        self.0
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Mishap> {
        Ok(self.0.send(bytes).await?)
    }

    /// The next byte, which stays unread.
    pub async fn peek(&mut self) -> Result<u8, Mishap> {
        let mut byte = [0];
        if self.0.peek(&mut byte).await? == 0 { Err(Mishap::Closed) } else { Ok(byte[0]) }
    }

    /// The next line but for pings, which are answered. An `-ERR` is the error.
    pub async fn read_line(&mut self) -> Result<Line, Mishap> {
        loop {
            let mut line = Line(Vec::new());
            self.append_line(&mut line.0).await?;
            if let Some(text) = line.argument("-ERR") {
                return Err(Mishap::reported(text));
            } else if !line.is("PING") {
                return Ok(line);
            }
            self.send(b"PONG\r\n").await?;
        }
    }

    /// The next line must have this verb, and an argument that `parse` makes something of.
    pub async fn expect<T>(
        &mut self,
        verb: &'static str,
        parse: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T, Mishap> {
        self.read_line().await?.argument(verb).and_then(parse).ok_or(Mishap::Expected(verb))
    }

    /// Waits for the answer to a login that was followed by `PING`. Anything but an error means yes, and stays unread.
    pub async fn await_welcome(&mut self) -> Result<(), Mishap> {
        if self.peek().await? == b'-' { self.expect("-ERR", |_| None).await } else { Ok(()) }
    }

    pub async fn accept_tls(&mut self, tls: &Tls) -> Result<Peer, Mishap> {
        let (stream, peer) = Box::pin(tls.accept(&mut self.0)).await?;
        let (socket, session) = stream.into_inner();
        socket.secure(session.into());
        Ok(peer)
    }

    /// The peer's certificate must have one of `names`.
    pub async fn connect_tls(&mut self, tls: &Tls, names: &[String]) -> Result<Peer, Mishap> {
        let (stream, peer) = Box::pin(tls.connect(&mut self.0, names)).await?;
        let (socket, session) = stream.into_inner();
        socket.secure(session.into());
        Ok(peer)
    }

    /// Has the HTTP proxy at the other end pass the connection on.
    pub async fn tunnel(&mut self, target: &Address, login: Option<(&str, &str)>) -> Result<(), Mishap> {
        Ok(tunnel::judge(&self.ask_http(&tunnel::request(target, login)).await?)?)
    }

    pub async fn open_websocket(&mut self, offer: &Offer<'_>) -> Result<(), Mishap> {
        let request = offer.request();
        let grant = request.judge(&self.ask_http(&request.text).await?)?;
        self.0.open_websocket(grant);
        Ok(())
    }

    /// Whether it is a WebSocket with compression of its own, which rules S2 out.
    pub fn is_deflated(&self) -> bool {
        self.0.is_deflated()
    }

    /// Switches both directions to S2, if that is agreed.
    pub fn compress(&mut self, accord: &Accord) {
        if accord.is_on() {
            self.0.compress(accord.clone());
        }
    }

    /// The same for a caller that has not logged in, whose chunks must be small while the handshakes last.
    pub fn compress_with_stranger(&mut self, accord: &Accord) {
        self.compress(accord);
        self.0.set_wary(true);
    }

    /// Closes it so that the peer can still read the line.
    pub async fn refuse(self, line: &str) {
        self.0.dismiss(line.as_bytes()).await;
    }

    /// Gives the head of the answer, or its first line if that is not HTTP's.
    async fn ask_http(&mut self, request: &str) -> Result<Vec<u8>, Mishap> {
        self.send(request.as_bytes()).await?;
        let mut head = Vec::new();
        loop {
            let start = head.len();
            self.append_line(&mut head).await?;
            if head[start..].trim_ascii().is_empty() || !head.starts_with(b"HTTP/") {
                return Ok(head);
            }
        }
    }

    async fn append_line(&mut self, text: &mut Vec<u8>) -> Result<(), Mishap> {
        let mut chunk = [0; 1024];
        while text.len() < LONGEST_LINE {
            let arrived = self.0.peek(&mut chunk).await?;
            if arrived == 0 {
                return Err(Mishap::Closed);
            }
            let end = chunk[..arrived].iter().position(|&byte| byte == b'\n');
            let part = &mut chunk[..end.map_or(arrived, |end| end + 1)];
            self.0.read_exact(part).await?;
            text.extend_from_slice(part);
            if end.is_some() {
                return Ok(());
            }
        }
        Err(Mishap::LineTooLong)
    }
}
