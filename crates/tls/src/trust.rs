//! The authorities that vouch for peers.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::DistinguishedName;
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage, RequiredEkuNotFoundContext, VerifiedPath};

use crate::Certificate;
use crate::certificate::Purpose;
use crate::pem::PemFile;

/// A handshake has room for 64 KiB of authorities' names. With none, a peer shows what it has.
const MAX_HINT_BYTES: usize = 16 << 10;

static SYSTEM: LazyLock<Arc<Authorities>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    found.errors.iter().for_each(|error| log::warn!("Cannot read the system's certificates: {error}"));
    let certificates = found.certs.into_iter().filter_map(|der| Certificate::parse(der).ok());
    Arc::new(Authorities { hints: Vec::new(), ..Authorities::new(certificates) })
});

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];
/// From a peer's certificate to one of the authorities.
type Chain = Vec<Arc<Certificate>>;

#[derive(Debug)]
pub(crate) struct Authorities {
    pub certificates: Vec<Arc<Certificate>>,
    /// One for each certificate, in the same order.
    anchors: Vec<TrustAnchor<'static>>,
    /// Their names, by which a peer with several certificates picks one.
    pub hints: Vec<DistinguishedName>,
}

impl Authorities {
    /// Read at the first call.
    pub fn of_system() -> Arc<Self> {
        SYSTEM.clone()
    }

    pub fn read(path: &Path) -> Result<Arc<Self>, String> {
        let file = PemFile::read("ca_file", path)?;
        let authorities = Self::new(file.certificates()?);
        if authorities.anchors.is_empty() {
            return Err(format!("no certificate in {} can serve as an authority", file.name));
        }
        Ok(Arc::new(authorities))
    }

    fn new(certificates: impl IntoIterator<Item = Certificate>) -> Self {
        let with_anchor = |certificate: Certificate| {
            let anchor = webpki::anchor_from_trusted_cert(certificate.der()).ok()?.to_owned();
            Some((Arc::new(certificate), anchor))
        };
        let (certificates, anchors): (Vec<_>, Vec<_>) =
            certificates.into_iter().filter_map(with_anchor).unzip();
        let mut hints: Vec<_> =
            anchors.iter().map(|anchor| DistinguishedName::in_sequence(&anchor.subject)).collect();
        if hints.iter().map(|hint| hint.as_ref().len()).sum::<usize>() > MAX_HINT_BYTES {
            hints.clear();
        }
        Self { certificates, anchors, hints }
    }

    pub fn chain(
        &self,
        leaf: &Arc<Certificate>,
        intermediates: &[CertificateDer],
        purpose: Purpose,
        algorithms: Algorithms,
    ) -> Result<Chain, Error> {
        let refusal = match self.find_path(leaf, intermediates, purpose, algorithms) {
            Ok(chain) => return Ok(chain),
            Err(refusal) => refusal,
        };
        let is_understood = leaf.is_version_1() || EndEntityCert::try_from(leaf.der()).is_ok();
        if !is_understood || !leaf.serves(purpose) || leaf.check_dates().is_err() {
            return Err(refusal);
        }
        match refusal {
            // Whoever lists a peer's own certificate trusts it.
            _ if self.certificates.contains(leaf) => Ok(vec![leaf.clone()]),
            // webpki refuses what openssl makes by default and nats-server accepts: version 1 from `x509 -req`,
            // and CA:TRUE from `req -x509`. Nor does it know anyExtendedKeyUsage.
            Error::UnsupportedCertVersion
            | Error::CaUsedAsEndEntity
            | Error::RequiredEkuNotFoundContext(_) => {
                self.find_issuer(leaf, purpose, algorithms).unwrap_or(Err(refusal))
            }
            _ => Err(refusal),
        }
    }

    fn find_path(
        &self,
        leaf: &Arc<Certificate>,
        intermediates: &[CertificateDer],
        purpose: Purpose,
        algorithms: Algorithms,
    ) -> Result<Chain, Error> {
        // webpki takes any anchor for an authority, even a peer's certificate, and looks at no key usage.
        let complete = |path: &VerifiedPath| {
            let mut chain = vec![leaf.clone()];
            for link in path.intermediate_certificates() {
                let link = Certificate::parse(link.der()).map_err(|_| Error::BadDer)?;
                chain.push(check_issuer(&Arc::new(link), purpose, chain.len() - 1)?);
            }
            let listed = self.listed().filter(|(anchor, _)| *anchor == path.anchor());
            let outcomes = listed.map(|(_, own)| check_issuer(own, purpose, chain.len() - 1));
            let authority = outcomes.reduce(Result::or).unwrap_or(Err(Error::UnknownIssuer))?;
            Ok([chain, vec![authority]].concat())
        };
        let (end, check) =
            (EndEntityCert::try_from(leaf.der())?, |path: &VerifiedPath| complete(path).map(drop));
        let now = UnixTime::now();
        complete(&end.verify_for_usage(
            algorithms,
            &self.anchors,
            intermediates,
            now,
            usage(purpose),
            None,
            Some(&check),
        )?)
    }

    /// A chain of one step. `None` if no authority has the name of the issuer.
    fn find_issuer(
        &self,
        leaf: &Arc<Certificate>,
        purpose: Purpose,
        algorithms: Algorithms,
    ) -> Option<Result<Chain, Error>> {
        let x509 = leaf.x509();
        let named = self.listed().filter(|(_, own)| own.x509().subject().as_raw() == x509.issuer().as_raw());
        let outcomes = named.map(|(anchor, own)| {
            if !own.has_signed(algorithms, x509.tbs_certificate.as_ref(), &x509.signature_value.data) {
                return Err(Error::InvalidSignatureForPublicKey);
            }
            // Only webpki can check them.
            if anchor.name_constraints.is_some() {
                return Err(Error::NameConstraintViolation);
            }
            Ok(vec![leaf.clone(), check_issuer(own, purpose, 0)?])
        });
        outcomes.reduce(Result::or)
    }

    fn listed(&self) -> impl Iterator<Item = (&TrustAnchor<'static>, &Arc<Certificate>)> {
        self.anchors.iter().zip(&self.certificates)
    }
}

fn check_issuer(
    issuer: &Arc<Certificate>,
    purpose: Purpose,
    between: usize,
) -> Result<Arc<Certificate>, Error> {
    issuer.check_dates().map_err(|_| Error::InvalidCertValidity)?;
    match issuer.reach() {
        None => Err(Error::EndEntityUsedAsCa),
        Some(most) if between > most => Err(Error::PathLenConstraintViolated),
        Some(_) if issuer.serves(purpose) => Ok(issuer.clone()),
        Some(_) => {
            let context = RequiredEkuNotFoundContext { required: usage(purpose), present: Vec::new() };
            Err(Error::RequiredEkuNotFoundContext(context))
        }
    }
}

fn usage(purpose: Purpose) -> KeyUsage {
    if purpose == Purpose::Client { KeyUsage::client_auth() } else { KeyUsage::server_auth() }
}
