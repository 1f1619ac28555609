//! The HTTP `CONNECT` that has a proxy pass a connection on.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_config::Address;

const MOST_HEADERS: usize = 128;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the answer is not HTTP; check the proxy's URL, and whether it is http or https")]
    NotHttp,
    #[error("407 Proxy Authentication Required; correct the proxy's username and password")]
    Login,
    #[error("the answer has the status {0}; check that the proxy may and can reach the hub")]
    Status(u16),
}

/// `login` is a user and a password, so the text is a secret.
pub fn request(target: &Address, login: Option<(&str, &str)>) -> String {
    let credentials = login.map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")));
    let header = credentials.map(|basic| format!("Proxy-Authorization: Basic {basic}\r\n"));
    format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", header.unwrap_or_default())
}

/// Judges the whole head of the proxy's answer.
pub fn judge(head: &[u8]) -> Result<(), Denial> {
    let mut slots = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut response = httparse::Response::new(&mut slots);
    let is_whole = response.parse(head).is_ok_and(|status| status.is_complete());
    match response.code.filter(|_| is_whole) {
        Some(200..300) => Ok(()),
        Some(407) => Err(Denial::Login),
        Some(code) => Err(Denial::Status(code)),
        None => Err(Denial::NotHttp),
    }
}
