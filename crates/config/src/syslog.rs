//! Where a syslog daemon listens.

use std::fmt;
use std::path::PathBuf;

use crate::Address;

const USUAL_PORT: u16 = 514;

/// The value of `remote_syslog`.
#[derive(Clone, Debug, PartialEq)]
pub enum SyslogUrl {
    Udp(Address),
    Tcp(Address),
    Unix(PathBuf),
}

impl SyslogUrl {
    /// For error messages.
    pub const FORM: &str = "udp://HOST[:PORT], tcp://HOST[:PORT] or unix:///PATH";

    /// `None` unless it has that form.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let address =
            || Address::parse(rest.trim_end_matches('/'), USUAL_PORT).filter(Address::can_be_dialled);
        match scheme.to_ascii_lowercase().as_str() {
            "udp" => address().map(Self::Udp),
            "tcp" => address().map(Self::Tcp),
            "unix" if rest.starts_with('/') => Some(Self::Unix(rest.into())),
            _ => None,
        }
    }
}

impl fmt::Display for SyslogUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(address) => write!(f, "udp://{address}"),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}
