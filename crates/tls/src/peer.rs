//! The other end of a TLS connection, and whom its certificate names.

use std::sync::Arc;

use x509_parser::extensions::GeneralName;

use crate::Certificate;
use crate::names::{DistinguishedName, Subject};

/// What a handshake has shown.
#[derive(Clone, Debug)]
pub struct Peer {
    /// `1.2` or `1.3`.
    pub version: &'static str,
    /// By its IANA name.
    pub cipher_suite: String,
    /// From the peer's certificate to the authority that vouches for it; empty if it showed none.
    /// With `insecure`, a dialled server's is its certificate alone, unchecked.
    pub chain: Vec<Arc<Certificate>>,
}

impl Peer {
    /// Its own certificate.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.chain.first().map(Arc::as_ref)
    }

    /// The user that its certificate names, for `verify_and_map`.
    ///
    /// The first to fit wins: an e-mail address, a DNS name, a URI, the subject, the subject in another
    /// order, and the subject's short form with and without its domain components.
    pub fn user_among<'a>(&self, users: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let certificate = self.certificate()?;
        let subject = Subject::of(certificate.x509().subject());
        let alternatives = [email, dns, uri].map(|kind| certificate.alternative_names(kind)).concat();
        let short_forms = [subject.with_domain(), Some(subject.to_string())];
        let sorted = subject.whole.clone().map(DistinguishedName::sorted);
        let rank = |user: &str| {
            if let Some(at) = alternatives.iter().position(|name| name == user) {
                return Some((0, at));
            }
            if let Some(name) = DistinguishedName::parse(user) {
                if Some(&name) == subject.whole.as_ref() {
                    return Some((1, 0));
                } else if Some(name.sorted()) == sorted {
                    return Some((1, 1));
                }
            }
            short_forms.iter().position(|form| form.as_deref() == Some(user)).map(|at| (2, at))
        };
        let ranked =
            users.into_iter().filter(|user| !user.is_empty()).filter_map(|user| Some((rank(user)?, user)));
        ranked.min().map(|(_, user)| user)
    }

    /// The DNS names in its certificate.
    pub fn dns_names(&self) -> Vec<String> {
        self.certificate().map(|certificate| certificate.alternative_names(dns)).unwrap_or_default()
    }

    /// Whether one of them stands for `host`. A leading `*` stands for one label.
    pub fn is_named(&self, host: &str) -> bool {
        self.dns_names().iter().any(|name| match (name.strip_prefix("*."), host.split_once('.')) {
            (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
            _ => name.eq_ignore_ascii_case(host),
        })
    }
}

fn email(name: &GeneralName) -> Option<String> {
    if let GeneralName::RFC822Name(address) = name { Some(address.to_string()) } else { None }
}

fn dns(name: &GeneralName) -> Option<String> {
    if let GeneralName::DNSName(host) = name { Some(host.to_string()) } else { None }
}

fn uri(name: &GeneralName) -> Option<String> {
    if let GeneralName::URI(uri) = name { Some(uri.to_string()) } else { None }
}
