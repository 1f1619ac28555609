//! Someone outside the configuration whose word admits a client: an operator, or an auth callout.

use std::pin::Pin;
use std::sync::Arc;

use gannet_config::ConnectionType;

use crate::{Applicant, Denial, Identity};

/// What a client has said of itself; empty for what it left out. None of it is proof of anything.
#[derive(Clone, Debug, Default)]
pub struct Introduction {
    pub name: String,
    pub lang: String,
    pub version: String,
    pub protocol: i64,
    pub tls_required: bool,
    pub mqtt_client_id: String,
}

/// A login that an authority is to judge.
pub struct Petition {
    pub applicant: Arc<Applicant>,
    pub introduction: Introduction,
    /// A configured proxy has signed its nonce.
    pub is_from_trusted_proxy: bool,
    /// What the configured logins make of it.
    pub configured: Result<Identity, Denial>,
}

/// It has the last word on every login, and nobody gets in without one.
pub trait Authority: Send + Sync {
    /// Each identity of its own making must have a `grant`. The future is dropped if it takes too long.
    fn judge(
        self: Arc<Self>,
        petition: Petition,
    ) -> Pin<Box<dyn Future<Output = Result<Identity, Denial>> + Send>>;

    /// Judges a live connection again, without blocking. It gets the identity that it made, or else the one
    /// that the configured logins give now.
    fn review(&self, identity: &Identity, way: ConnectionType) -> Result<Identity, Denial>;

    /// Puts an account that the configuration names in force, if accounts are its to find.
    fn fetch_account(
        self: Arc<Self>,
        _name: String,
    ) -> Pin<Box<dyn Future<Output = Result<(), Denial>> + Send>> {
        Box::pin(async { Ok(()) })
    }
}
