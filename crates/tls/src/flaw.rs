//! What is wrong with a peer's certificate: an alert for the peer, and words for the log.
//!
//! Clients match on the alert, so it is one of the three that Go sends them: `certificate_expired`, `unknown_ca`
//! if no authority has signed the certificate, and `bad_certificate` for the rest.

use rustls::CertificateError as Alert;
use webpki::Error::*;

use crate::Certificate;
use crate::certificate::Purpose;

pub(crate) const KEY_KINDS: &str = "RSA of 2048 to 8192 bits, ECDSA on P-256 or P-384, or Ed25519";
const NEEDS_LISTED_ISSUER: &str = "so it serves only if its own issuer is in ca_file";
/// rustls has no error of this name, but sends the alert for this one.
const BAD_CERTIFICATE: Alert = Alert::BadEncoding;

pub(crate) fn explain(leaf: &Certificate, purpose: Purpose, error: webpki::Error) -> (Alert, String) {
    if let Err(reason) = leaf.check_dates() {
        return (Alert::Expired, reason);
    }
    let usage = purpose.name();
    if !leaf.serves(purpose) {
        return (BAD_CERTIFICATE, format!("is not for this use: its extendedKeyUsage needs {usage}"));
    }
    match error {
        UnknownIssuer => (Alert::UnknownIssuer, "is signed by an unknown authority: see ca_file".into()),
        CaUsedAsEndEntity => (Alert::UnknownIssuer, format!("is marked CA:TRUE, {NEEDS_LISTED_ISSUER}")),
        UnsupportedCertVersion if purpose == Purpose::Server => {
            (BAD_CERTIFICATE, "is X.509 version 1, and names no host: add a subjectAltName".into())
        }
        UnsupportedCertVersion => {
            (Alert::UnknownIssuer, format!("is X.509 version 1, {NEEDS_LISTED_ISSUER}"))
        }
        RequiredEkuNotFoundContext(_) => {
            (BAD_CERTIFICATE, format!("has in its chain an extendedKeyUsage without {usage}"))
        }
        EndEntityUsedAsCa => {
            let needs = "CA:TRUE, and a keyUsage that allows it";
            (Alert::UnknownIssuer, format!("comes from one that may not issue it: an issuer needs {needs}"))
        }
        PathLenConstraintViolated => {
            (BAD_CERTIFICATE, "has more intermediates than an issuer's path length allows".into())
        }
        CertExpired { .. } | CertNotValidYet { .. } | InvalidCertValidity => {
            (Alert::Expired, "comes from an authority whose own certificate is out of date".into())
        }
        CertNotValidForName(names) => {
            let (host, own) = (names.expected.to_str(), names.presented);
            (BAD_CERTIFICATE, format!("is not valid for {host:?}: its subjectAltName has {own:?}"))
        }
        InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            let reason = format!(
                "has in its chain a signature that does not fit its issuer's key. Most likely it comes from \
                 another authority of the same name, such as one that was made anew: see ca_file. Otherwise \
                 that key is not {KEY_KINDS}"
            );
            (Alert::UnknownIssuer, reason)
        }
        UnsupportedSignatureAlgorithmContext(_) => {
            let reason = format!(
                "has in its chain a signature that cannot be checked: sign with SHA-256 or SHA-384, by a key \
                 that is {KEY_KINDS}"
            );
            (Alert::UnknownIssuer, reason)
        }
        NameConstraintViolation => {
            let reason = "has a name outside its authority's name constraints, or an e-mail address or a URI under \
                          constraints on those, which cannot be checked: issue it anew without that name";
            (BAD_CERTIFICATE, reason.into())
        }
        UnsupportedCriticalExtension => {
            (BAD_CERTIFICATE, "has a critical extension that gannet does not know".into())
        }
        other => (BAD_CERTIFICATE, format!("is not acceptable: {other}")),
    }
}
