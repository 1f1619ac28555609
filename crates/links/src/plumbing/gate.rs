//! Who may have a route or a gateway link. A peer is judged at the handshake, and again after each reload.

use std::net::IpAddr;
use std::sync::Arc;

use gannet_auth::Verdict;
use gannet_config::{RouteUrl, TlsOptions, User};
use gannet_tls::{Peer, Tls};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Mishap, cut};

pub(crate) struct Gate {
    pub tls: Option<Arc<Tls>>,
    login: User,
    /// For `verify_cert_and_check_known_urls`.
    known_hosts: Vec<String>,
    /// One thread at a time compares bcrypt hashes.
    slow_logins: Arc<Semaphore>,
}

impl Gate {
    pub fn new<'a>(
        tls: Option<Arc<Tls>>,
        login: &User,
        urls: impl IntoIterator<Item = &'a RouteUrl>,
    ) -> Self {
        let known_hosts = urls.into_iter().map(|url| url.address.host.clone()).collect();
        Self { tls, login: login.clone(), known_hosts, slow_logins: Arc::new(Semaphore::new(1)) }
    }

    /// A peer that this server has dialled has no `login`.
    pub async fn check(&self, peer: Option<&Peer>, login: Option<&User>) -> Result<(), Mishap> {
        let secured = match (&self.tls, peer) {
            (Some(_), None) => return Err(Mishap::NotEncrypted),
            (Some(tls), Some(peer)) if !tls.admits(peer) => return Err(Mishap::NotPinned),
            (tls, peer) => tls.as_ref().map(|tls| tls.options()).zip(peer),
        };
        match (login, secured) {
            (None, _) => Ok(()),
            (Some(_), Some((tls, peer))) if tls.map || tls.check_known_urls => self.check_names(tls, peer),
            (Some(login), _) => self.check_password(login).await,
        }
    }

    /// The certificate stands in for the password.
    fn check_names(&self, tls: &TlsOptions, peer: &Peer) -> Result<(), Mishap> {
        let is_user = tls.map && peer.user_among([self.login.name.as_str()]).is_some();
        let is_known = tls.check_known_urls && self.known_hosts.iter().any(|host| peer.is_named(host));
        if is_user || is_known {
            return Ok(());
        }
        Err(Mishap::Unnamed(peer.certificate().map(|own| format!("{own:?}")).unwrap_or_default()))
    }

    async fn check_password(&self, User { name, password, .. }: &User) -> Result<(), Mishap> {
        let outcome = match gannet_auth::check_route_login(&self.login, name, password.expose()) {
            Verdict::Known(outcome) => outcome,
            Verdict::Slow(check) => {
                let turn = self.slow_logins.clone().acquire_owned().await;
                let comparison = spawn_blocking(move || {
                    let _turn = turn;
                    check.run()
                });
                comparison.await.map_err(|_| Mishap::Dismissed)?
            }
        };
        outcome.map(drop).map_err(|_| Mishap::Denied(cut(name)))
    }
}

/// The names of which the certificate at `host` must have one. Peers are introduced by their IP addresses,
/// which few certificates list, so there any of the `known` names serves too.
pub(crate) fn names_for<'a>(host: &'a str, known: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_ip = |host: &str| host.parse::<IpAddr>().is_ok();
    known.filter(|name| is_ip(host) && !is_ip(name)).chain([host]).map(String::from).collect()
}
