//! This server's own certificates and keys, and the choice among them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use gannet_config::CertFiles;
use parking_lot::RwLock;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use sec1::EcPrivateKey;
use sec1::der::Encode;

use crate::Certificate;
use crate::pem::{PemFile, as_pem};

/// A certificate with its chain and key.
#[derive(Debug)]
pub(crate) struct Identity {
    pub file: PathBuf,
    /// Never empty.
    pub chain: Vec<Certificate>,
    /// The same for ureq, which has types of its own.
    pub for_http: ureq::tls::ClientCert,
    offer: RwLock<Offer>,
}

#[derive(Clone, Debug)]
struct Offer {
    key: Arc<CertifiedKey>,
    /// When its staple ends.
    until: Option<SystemTime>,
}

impl Identity {
    pub fn read(files: &CertFiles, warnings: &mut Vec<String>) -> Result<Self, String> {
        let cert_file = PemFile::read("cert_file", &files.cert_file)?;
        let key_file = PemFile::read("key_file", &files.key_file)?;
        let chain = cert_file.certificates()?;
        let unusable = || {
            let kinds = "RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519";
            format!("the key in {} is damaged, or of none of the kinds that serve: {kinds}", key_file.name)
        };
        let given = key_file.private_key()?;
        let completed = with_public_point(&given, &chain[0]);
        let pem = completed.as_ref().map(|der| as_pem("EC PRIVATE KEY", der));
        let der = completed.map_or(given, |der| PrivateKeyDer::Sec1(der.into()));
        let key = any_supported_type(&der).map_err(|_| unusable())?;
        if key.public_key().is_none_or(|public| public.as_ref() != chain[0].x509().public_key().raw) {
            return Err(format!(
                "private key does not match public key: {} is not the key of {:?}, which comes first in {}",
                key_file.name, chain[0], cert_file.name
            ));
        }
        for certificate in &chain {
            if let Err(reason) = certificate.check_dates() {
                warnings.push(format!(
                    "certificate {certificate:?} in {} {reason}: peers will refuse it",
                    cert_file.name
                ));
            }
        }
        let http_chain: Vec<_> =
            chain.iter().map(|own| ureq::tls::Certificate::from_der(own.der()).to_owned()).collect();
        let http_key = ureq::tls::PrivateKey::from_pem(pem.as_ref().unwrap_or(&key_file.text).as_bytes())
            .map_err(|_| unusable())?;
        let key = Arc::new(CertifiedKey::new(chain.iter().map(|own| own.der().clone()).collect(), key));
        Ok(Self {
            file: files.cert_file.clone(),
            chain,
            for_http: ureq::tls::ClientCert::new_with_certs(&http_chain, http_key),
            offer: RwLock::new(Offer { key, until: None }),
        })
    }

    pub fn leaf(&self) -> &Certificate {
        &self.chain[0]
    }

    /// From now on the certificate is shown with `staple`, and after `until` not at all.
    pub fn staple(&self, staple: Vec<u8>, until: Option<SystemTime>) {
        let mut offer = self.offer.write();
        *offer = Offer { key: Arc::new(CertifiedKey { ocsp: Some(staple), ..(*offer.key).clone() }), until };
    }

    fn offer(&self, schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let Offer { key, until } = self.offer.read().clone();
        let is_current = until.is_none_or(|until| SystemTime::now() <= until);
        (is_current && key.key.choose_scheme(schemes).is_some()).then_some(key)
    }

    fn is_for(&self, host: &ServerName) -> bool {
        let leaf = webpki::EndEntityCert::try_from(self.leaf().der());
        leaf.is_ok_and(|leaf| leaf.verify_is_valid_for_subject_name(host).is_ok())
    }

    fn is_from(&self, authorities: &[&[u8]]) -> bool {
        self.chain.iter().any(|link| authorities.contains(&link.x509().issuer().as_raw()))
    }
}

/// An ECDSA key in SEC 1 with the certificate's public point, if it has no uncompressed one. That is optional, and
/// Java leaves it out, but ring needs it. ring checks that the two belong together.
fn with_public_point(key: &PrivateKeyDer, certificate: &Certificate) -> Option<Vec<u8>> {
    const UNCOMPRESSED: u8 = 4;
    let key = match key {
        PrivateKeyDer::Pkcs8(_) => pkcs8::PrivateKeyInfo::try_from(key.secret_der()).ok()?.private_key,
        _ => key.secret_der(),
    };
    let (key, certificate) = (EcPrivateKey::try_from(key).ok()?, certificate.x509());
    if key.public_key.is_some_and(|point| point.first() == Some(&UNCOMPRESSED)) {
        return None;
    }
    EcPrivateKey { public_key: Some(&certificate.public_key().subject_public_key.data), ..key }.to_der().ok()
}

/// The certificates of one block.
#[derive(Debug)]
pub(crate) struct Identities(pub Vec<Arc<Identity>>);

impl Identities {
    /// The first that is asked for, or else the first of all, of those that the peer can check.
    fn choose(
        &self,
        schemes: &[SignatureScheme],
        is_wanted: impl Fn(&Identity) -> bool,
    ) -> Option<Arc<CertifiedKey>> {
        let wanted = self.0.iter().filter(|identity| self.0.len() > 1 && is_wanted(identity));
        wanted.chain(&self.0).find_map(|identity| identity.offer(schemes))
    }
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        self.choose(hello.signature_schemes(), |identity| {
            host.as_ref().is_some_and(|host| identity.is_for(host))
        })
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(&self, authorities: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.choose(schemes, |identity| identity.is_from(authorities))
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}
