//! An OCSP responder on loopback. It writes its DER by hand, and so shares no code with the server.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rcgen::{CustomExtension, KeyPair, SigningKey};

use crate::certs::{Authority, Leaf, Request};

const SEQUENCE: u8 = 0x30;
const OID_OCSP: &[u8] = b"\x06\x08\x2b\x06\x01\x05\x05\x07\x30\x01";
const OID_BASIC: &[u8] = b"\x06\x09\x2b\x06\x01\x05\x05\x07\x30\x01\x01";
const ECDSA_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";

/// What it does when it is asked about a certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Good,
    Revoked,
    Unknown,
    /// Good, but ended an hour ago.
    Stale,
    /// Good, but of another serial number.
    Misdirected,
    Garbage,
    Huge,
    /// Status 503.
    Down,
    /// It never answers.
    Silent,
}

pub struct State {
    pub reply: Reply,
    /// Seconds from now to each answer's `nextUpdate`.
    pub lifetime: i64,
    pub takes_post: bool,
    pub questions: usize,
    by_serial: HashMap<Vec<u8>, Reply>,
    key: KeyPair,
    /// The signer's certificate, to go with each answer.
    enclosed: Vec<u8>,
    waiting: Vec<TcpStream>,
}

pub struct Responder {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Responder {
    /// It says that every certificate is good, and signs as `signer`.
    pub fn start(signer: &Leaf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            reply: Reply::Good,
            lifetime: 3600,
            takes_post: true,
            questions: 0,
            by_serial: HashMap::new(),
            key: KeyPair::from_pem(&signer.key.serialize_pem()).unwrap(),
            enclosed: signer.chain[0].to_vec(),
            waiting: Vec::new(),
        }));
        let shared = state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| drop(serve(socket, &shared)))
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Makes an exception for one certificate.
    pub fn set(&self, leaf: &Leaf, reply: Reply) {
        let to_be_signed = items(items(&leaf.chain[0])[0])[0];
        self.state().by_serial.insert(items(to_be_signed)[1].to_vec(), reply);
    }

    /// Has the certificate name this responder.
    pub fn name_in<'a>(&self, mut request: Request<'a>) -> Request<'a> {
        let access = der(SEQUENCE, &[&der(SEQUENCE, &[OID_OCSP, &der(0x86, &[self.url.as_bytes()])])]);
        request
            .params
            .custom_extensions
            .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 1], access));
        request
    }
}

/// Certificates for servers on loopback, and the responder that they name.
pub struct Staplers {
    pub responder: Responder,
    pub good: Leaf,
    pub revoked: Leaf,
    /// It does not ask for a staple, as the other two do.
    pub bare: Leaf,
}

impl Staplers {
    pub fn issue(ca: &Authority) -> Self {
        let responder = Responder::start(&ca.own);
        let request = || responder.name_in(ca.leaf("CN=node").loopback());
        let [good, revoked] = [(); 2].map(|()| must_staple(request()).issue());
        responder.set(&revoked, Reply::Revoked);
        Self { good, revoked, bare: request().issue(), responder }
    }
}

pub fn must_staple(mut request: Request) -> Request {
    let features = b"\x30\x03\x02\x01\x05".to_vec();
    request
        .params
        .custom_extensions
        .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 24], features));
    request
}

fn serve(mut socket: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&socket);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut request = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut request)?;
    let path = head
        .first()
        .ok_or(io::ErrorKind::UnexpectedEof)?
        .strip_prefix("GET /")
        .and_then(|rest| rest.split(' ').next());
    if let Some(path) = path {
        request =
            BASE64_STANDARD.decode(path.replace("%2B", "+").replace("%2F", "/").replace("%3D", "=")).unwrap();
    }
    // OCSPRequest, TBSRequest, the list, Request, CertID.
    let id = (0..5).fold(&request[..], |outer, _| items(outer)[0]);
    let mut state = state.lock().unwrap();
    state.questions += 1;
    let (status, body) = match *state.by_serial.get(items(id)[3]).unwrap_or(&state.reply) {
        _ if path.is_none() && !state.takes_post => (405, Vec::new()),
        Reply::Down => (503, Vec::new()),
        Reply::Garbage => (200, b"<html>".to_vec()),
        Reply::Huge => (200, vec![0; 1 << 20]),
        Reply::Silent => {
            state.waiting.push(socket);
            return Ok(());
        }
        reply => (200, state.answer(id, reply)),
    };
    drop(state);
    write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())?;
    socket.write_all(&body)
}

impl State {
    fn answer(&self, id: &[u8], reply: Reply) -> Vec<u8> {
        let time = |seconds| {
            let time = Timestamp::now() + SignedDuration::from_secs(seconds);
            der(0x18, &[time.strftime("%Y%m%d%H%M%SZ").to_string().as_bytes()])
        };
        let mut id = der(SEQUENCE, &[id]);
        *id.last_mut().unwrap() ^= u8::from(reply == Reply::Misdirected);
        let status = match reply {
            Reply::Revoked => der(0xa1, &[&time(-60)]),
            Reply::Unknown => der(0x82, &[]),
            _ => der(0x80, &[]),
        };
        let end = time(if reply == Reply::Stale { -3600 } else { self.lifetime });
        let single = der(SEQUENCE, &[&id, &status, &time(-7200), &der(0xa0, &[&end])]);
        let by_key = der(0xa2, &[&der(0x04, &[&[0; 20]])]);
        let data = der(SEQUENCE, &[&by_key, &time(0), &der(SEQUENCE, &[&single])]);
        let signature = der(0x03, &[&[0], &self.key.sign(&data).unwrap()]);
        let enclosed = der(0xa0, &[&der(SEQUENCE, &[&self.enclosed])]);
        let basic = der(SEQUENCE, &[&data, ECDSA_SHA256, &signature, &enclosed]);
        der(SEQUENCE, &[b"\x0a\x01\x00", &der(0xa0, &[&der(SEQUENCE, &[OID_BASIC, &der(0x04, &[&basic])])])])
    }
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let head = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [head, content].concat()
}

/// The contents of the values that follow each other in `bytes`.
fn items(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let [_, first, rest @ ..] = bytes {
        let (digits, rest) = rest.split_at(usize::from(first.saturating_sub(0x80)));
        let long = digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit));
        let (content, rest) = rest.split_at(if digits.is_empty() { usize::from(*first) } else { long });
        found.push(content);
        bytes = rest;
    }
    found
}
