//! One X.509 certificate, and the facts that are asked of it.

use std::fmt::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_OCSP;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509Version};

use crate::names::Subject;

/// RFC 7633: the extension that lists the TLS features that a server must offer.
const TLS_FEATURES: &str = "1.3.6.1.5.5.7.1.24";
const STATUS_REQUEST: u32 = 5;

/// The end of a connection that a certificate is shown for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Client,
    Server,
}

impl Purpose {
    /// As openssl names it.
    pub fn name(self) -> &'static str {
        if self == Self::Client { "clientAuth" } else { "serverAuth" }
    }
}

/// A certificate that is well-formed. It is kept as its bytes, since most are never looked at again.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate(CertificateDer<'static>);

impl Certificate {
    /// The error says what is wrong with the bytes.
    pub fn parse(der: CertificateDer) -> Result<Self, String> {
        X509Certificate::from_der(&der).map_err(|error| format!("it is not valid X.509 ({error})"))?;
        Ok(Self(der.into_owned()))
    }

    pub(crate) fn x509(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.0).expect("it was parsed when it was made").1
    }

    /// Its bytes.
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0
    }

    /// Its bytes as a PEM section.
    pub fn pem(&self) -> String {
        let lines: Vec<_> = self.0.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }

    /// Its subject as nats-server shows it, such as `CN=ada,O=Acme`.
    pub fn subject(&self) -> String {
        Subject::of(self.x509().subject()).to_string()
    }

    /// Who issued it, in the same form.
    pub fn issuer(&self) -> String {
        Subject::of(self.x509().issuer()).to_string()
    }

    /// The hash of its public key in hex, which is what `pinned_certs` lists.
    pub fn key_sha256(&self) -> String {
        sha256_hex(&self.public_key())
    }

    /// The hash of its bytes in hex.
    pub fn sha256(&self) -> String {
        sha256_hex(&self.0)
    }

    /// When it expires.
    pub fn not_after(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.x509().validity().not_after.timestamp().try_into().unwrap_or(0))
    }

    /// Why it is not valid at present, if its dates are the reason.
    pub(crate) fn check_dates(&self) -> Result<(), String> {
        let x509 = self.x509();
        match x509.validity() {
            dates if dates.is_valid() => Ok(()),
            dates if self.not_after() < SystemTime::now() => Err(format!("expired on {}", dates.not_after)),
            dates => Err(format!("is not valid before {}", dates.not_before)),
        }
    }

    /// Whether its extended key usage, if it has one, allows that.
    pub(crate) fn serves(&self, purpose: Purpose) -> bool {
        self.x509().extended_key_usage().is_ok_and(|usage| {
            usage.map(|usage| usage.value).is_none_or(|usage| {
                usage.any || if purpose == Purpose::Client { usage.client_auth } else { usage.server_auth }
            })
        })
    }

    /// How many authorities may stand between it and a peer. `None` if it may vouch for nobody.
    pub(crate) fn reach(&self) -> Option<usize> {
        let x509 = self.x509();
        let reach = match x509.basic_constraints().ok()?.map(|found| found.value) {
            Some(own) => own.ca.then(|| own.path_len_constraint.map_or(usize::MAX, |most| most as usize)),
            None => self.is_version_1().then_some(usize::MAX),
        };
        reach.filter(|_| {
            x509.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
        })
    }

    pub(crate) fn is_version_1(&self) -> bool {
        let x509 = self.x509();
        x509.version() == X509Version::V1 && x509.extensions().is_empty()
    }

    pub(crate) fn public_key(&self) -> SubjectPublicKeyInfoDer<'_> {
        self.x509().tbs_certificate.subject_pki.raw.into()
    }

    /// Whether its key made `signature` by one of `algorithms`.
    pub(crate) fn has_signed(
        &self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        webpki::RawPublicKeyEntity::try_from(&self.public_key()).is_ok_and(|key| {
            algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
        })
    }

    /// Its alternative names of one kind.
    pub(crate) fn alternative_names(&self, pick: fn(&GeneralName) -> Option<String>) -> Vec<String> {
        let x509 = self.x509();
        let names = x509.subject_alternative_name().ok().flatten();
        names.iter().flat_map(|names| &names.value.general_names).filter_map(pick).collect()
    }

    /// The web addresses of those who know whether it is revoked.
    pub(crate) fn responders(&self) -> Vec<String> {
        let x509 = self.x509();
        let accesses = x509.extensions().iter().flat_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityInfoAccess(access) => &access.accessdescs[..],
            _ => &[],
        });
        let urls = accesses.filter_map(|access| match access.access_location {
            GeneralName::URI(url) if access.access_method == OID_PKIX_ACCESS_DESCRIPTOR_OCSP => Some(url),
            _ => None,
        });
        let is_web = |url: &&str| url.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http"));
        urls.filter(is_web).map(String::from).collect()
    }

    pub(crate) fn must_staple(&self) -> bool {
        use x509_cert::der::Decode;
        self.x509().extensions().iter().any(|extension| {
            extension.oid.to_id_string() == TLS_FEATURES
                && <Vec<u32> as Decode>::from_der(extension.value)
                    .is_ok_and(|all| all.contains(&STATUS_REQUEST))
        })
    }

    pub(crate) fn is_issued_by(&self, issuer: &Self) -> bool {
        let (own, issuer) = (self.x509(), issuer.x509());
        own.issuer().as_raw() == issuer.subject().as_raw()
            && own.verify_signature(Some(issuer.public_key())).is_ok()
    }
}

/// The subject in quotes, safe for a log.
impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.subject().chars().take(256).collect::<String>())
    }
}

fn sha256_hex(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
