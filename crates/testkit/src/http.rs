//! Just enough HTTP for the monitoring port.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;
use crate::client::header_value;

/// A whole HTTP response.
#[derive(Debug)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    /// The body.
    pub body: String,
}

impl HttpResponse {
    /// The first value of a header, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        header_value(&self.head, |found| found.eq_ignore_ascii_case(name))
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {:?}", self.body))
    }
}

/// Sends one GET. It speaks HTTP/1.0, so the body is never chunked.
#[track_caller]
pub fn http_get(addr: SocketAddr, path: &str) -> HttpResponse {
    let mut socket = TcpStream::connect(addr).expect("connecting to the HTTP port");
    socket.set_read_timeout(Some(PATIENCE)).expect("setting a timeout");
    let request = format!("GET {path} HTTP/1.0\r\nHost: {addr}\r\n\r\n");
    socket.write_all(request.as_bytes()).expect("sending the request");
    let mut text = String::new();
    socket.read_to_string(&mut text).expect("reading the response");
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("not HTTP: {text:?}"));
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).expect("a status code");
    HttpResponse { status, head: head.to_owned(), body: body.to_owned() }
}
