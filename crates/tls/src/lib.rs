//! Certificates and TLS handshakes. Internal to gannet, with no stable API.
//!
//! The [`Keyring`] holds a [`Tls`] for each listener and link. A handshake gives a stream and the
//! [`Peer`] at its other end. The protocol is rustls's, and the checking of chains webpki's.

mod algorithms;
mod certificate;
mod error;
mod flaw;
mod handshake;
mod identity;
mod keyring;
mod names;
mod ocsp;
mod peer;
mod pem;
mod role;
mod trust;
mod verifier;

pub use algorithms::{cipher_suite_names, curve_names};
pub use certificate::Certificate;
pub use error::{HandshakeError, LoadError};
pub use handshake::Tls;
pub use keyring::{Keyring, Loaded};
pub use ocsp::{CacheStats, Rejection};
pub use peer::Peer;
pub use role::Role;
pub use rustls::Connection;
pub use tokio_rustls::TlsStream;
