//! `tls` blocks, `https` and OCSP.

mod algorithms;
mod ocsp;

use std::path::PathBuf;
use std::time::Duration;

use super::endpoint::{address, port};
use super::{Block, Checked, Field, set, set_some};
use crate::diagnostic::{Diagnostic, Position};
use crate::syntax::Value;
use crate::{CertFiles, Draft, HandshakeFirst, TlsOptions, TlsVersion, Verify, parse_duration};

/// What `handshake_first: auto` waits for a client's handshake.
const AUTO_FALLBACK: Duration = Duration::from_millis(50);

/// What has been read of these keys, and what flags say. Flags leave the rest of the block in force.
#[derive(Clone, Default)]
pub struct TlsDraft {
    /// `--tls`.
    pub is_on: Option<bool>,
    /// `--tlscert`.
    pub cert_file: Option<PathBuf>,
    /// `--tlskey`.
    pub key_file: Option<PathBuf>,
    /// `--tlscacert`.
    pub ca_file: Option<PathBuf>,
    /// `--tlsverify`.
    pub verify: Option<Verify>,
    /// The monitoring port, which switches monitoring over TLS on.
    pub https_port: Option<u16>,
    cache: ocsp::CacheDraft,
    at: Option<Position>,
}

pub(super) const SERVER: Block<Draft> = Block {
    keys: &[
        ("tls", |d, f| {
            d.tls.at = Some(f.at());
            set(&mut d.options.tls.client, Some(block(f)?))
        }),
        ("https", |d, f| {
            (d.http_host, d.tls.https_port) = address(f)?;
            Ok(())
        }),
        ("https_port", |d, f| set(&mut d.tls.https_port, port(f)?)),
        ("ocsp", |d, f| ocsp::stapling(&mut d.options.tls.stapling, f)),
        ("ocsp_cache", |d, f| ocsp::cache(&mut d.tls.cache, f)),
    ],
    not_built: "",
};

#[derive(Default)]
struct BlockDraft {
    options: TlsOptions,
    pair: PairDraft,
    allows_insecure_suites: bool,
}

#[derive(Default)]
struct PairDraft {
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

const BLOCK: Block<BlockDraft> = Block {
    keys: &[
        ("cert_file", |b, f| set(&mut b.pair.cert_file, f.path()?)),
        ("key_file", |b, f| set(&mut b.pair.key_file, f.path()?)),
        ("certs certificates", |b, f| {
            set(&mut b.options.certs, f.items()?.map(pair).collect::<Checked<_>>()?)
        }),
        ("ca_file", |b, f| set(&mut b.options.ca_file, f.path()?)),
        ("verify", |b, f| set(&mut b.options.verify, verify(f)?)),
        ("verify_and_map", |b, f| set(&mut b.options.map, f.bool()?)),
        ("verify_cert_and_check_known_urls", |b, f| set(&mut b.options.check_known_urls, f.bool()?)),
        ("insecure", |b, f| set(&mut b.options.insecure, f.bool()?)),
        ("timeout", |b, f| set_some(&mut b.options.timeout, f.seconds()?)),
        ("min_version", |b, f| set(&mut b.options.min_version, version(f)?)),
        ("cipher_suites", |b, f| set(&mut b.options.cipher_suites, algorithms::suites(f)?)),
        ("allow_insecure_cipher_suites", |b, f| set(&mut b.allows_insecure_suites, f.bool()?)),
        ("curve_preferences", |b, f| set(&mut b.options.curves, algorithms::curves(f)?)),
        ("pinned_certs", |b, f| {
            set(&mut b.options.pinned_certs, f.items()?.map(pin).collect::<Checked<_>>()?)
        }),
        ("connection_rate_limit", |b, f| set(&mut b.options.connection_rate_limit, f.positive_limit()?)),
        ("handshake_first first immediate", |b, f| set(&mut b.options.handshake_first, first(f)?)),
        ("ocsp_peer", |b, f| set(&mut b.options.ocsp_peer, ocsp::peer(f)?)),
        ("cert_store cert_match_by cert_match cert_match_skip_invalid ca_certs_match", |_, f| {
            let advice = "export the certificate as PEM, and use cert_file, key_file and ca_file";
            Err(f.error(format!("{:?} needs the certificate store of Windows: {advice}", f.key)))
        }),
    ],
    not_built: "",
};

const PAIR: Block<PairDraft> = Block {
    keys: &[
        ("cert_file", |p, f| set(&mut p.cert_file, f.path()?)),
        ("key_file", |p, f| set(&mut p.key_file, f.path()?)),
    ],
    not_built: "",
};

/// Reads the `tls` block of any listener for clients, or `resolver_tls`.
pub(super) fn block(field: Field) -> Checked<TlsOptions> {
    let options = read(field)?;
    if options.check_known_urls {
        return Err(field
            .error("verify_cert_and_check_known_urls belongs in the cluster's tls block, or the gateway's"));
    }
    Ok(options)
}

/// Reads the block of the cluster or of a gateway. Servers always check each other's certificates.
pub(super) fn route_block(field: Field) -> Checked<TlsOptions> {
    Ok(TlsOptions { verify: Verify::Required, ..read(field)? })
}

fn read(field: Field) -> Checked<TlsOptions> {
    let mut draft = BlockDraft::default();
    BLOCK.read(&mut draft, field)?;
    let BlockDraft { mut options, pair, allows_insecure_suites } = draft;
    if let Some(files) = pair.finish().map_err(|problem| field.error(problem))? {
        if !options.certs.is_empty() {
            return Err(field.error("cannot combine 'cert_file' option with 'certs' option"));
        }
        options.certs.push(files);
    }
    if options.map || options.check_known_urls {
        if options.verify == Verify::Optional {
            let problem = "cannot combine 'verify: optional' with options requiring client certificates";
            return Err(field.error(problem));
        }
        options.verify = Verify::Required;
    }
    match options.cipher_suites.iter().find(|suite| algorithms::is_insecure(suite)) {
        Some(suite) if !allows_insecure_suites => Err(field.error(format!(
            "insecure cipher suites configured without 'allow_insecure_cipher_suites' option set: {suite}"
        ))),
        _ => Ok(options),
    }
}

impl PairDraft {
    fn finish(self) -> Result<Option<CertFiles>, &'static str> {
        match (self.cert_file, self.key_file) {
            (Some(cert_file), Some(key_file)) => Ok(Some(CertFiles { cert_file, key_file })),
            (Some(_), None) => Err("missing 'key_file' in TLS configuration; it may be the same file"),
            (None, Some(_)) => Err("missing 'cert_file' in TLS configuration"),
            (None, None) => Ok(None),
        }
    }
}

fn pair(field: Field) -> Checked<CertFiles> {
    let mut draft = PairDraft::default();
    PAIR.read(&mut draft, field)?;
    draft.finish().ok().flatten().ok_or_else(|| field.must_be("a list of { cert_file: ..., key_file: ... }"))
}

fn verify(field: Field) -> Checked<Verify> {
    match field.value() {
        Value::Bool(true) => Ok(Verify::Required),
        Value::Bool(false) => Ok(Verify::Off),
        Value::Text(text) if text.eq_ignore_ascii_case("optional") => Ok(Verify::Optional),
        _ => Err(field.must_be("true, false or \"optional\"")),
    }
}

fn version(field: Field) -> Checked<TlsVersion> {
    match field.text()? {
        "1.2" => Ok(TlsVersion::V1_2),
        "1.3" => Ok(TlsVersion::V1_3),
        _ => Err(field.must_be("\"1.2\" or \"1.3\"")),
    }
}

fn pin(field: Field) -> Checked<String> {
    let text = field.text()?.trim();
    if text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(field.must_be("a list of SHA-256 hashes of public keys (DER), each 64 hex digits"));
    }
    Ok(text.to_ascii_lowercase())
}

fn first(field: Field) -> Checked<HandshakeFirst> {
    let Value::Text(text) = field.value() else {
        return Ok(if field.bool()? { HandshakeFirst::Always } else { HandshakeFirst::No });
    };
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" => Ok(HandshakeFirst::Always),
        "false" | "off" => Ok(HandshakeFirst::No),
        "auto" | "auto_fallback" => Ok(HandshakeFirst::Fallback(AUTO_FALLBACK)),
        _ => match parse_duration(text) {
            Some(Duration::ZERO) => Ok(HandshakeFirst::Always),
            Some(delay) => Ok(HandshakeFirst::Fallback(delay)),
            None => Err(field.must_be("true, false, \"auto\" or a duration such as \"300ms\"")),
        },
    }
}

impl TlsDraft {
    fn apply_flags(&self, block: Option<TlsOptions>) -> Result<Option<TlsOptions>, &'static str> {
        let has_files = self.cert_file.is_some() || self.key_file.is_some() || self.ca_file.is_some();
        match self.is_on {
            Some(false) => return Ok(None),
            None if !has_files && self.verify.is_none() => return Ok(block),
            _ => {}
        }
        let mut block = block.unwrap_or_default();
        match (self.cert_file.clone(), self.key_file.clone()) {
            (Some(cert_file), Some(key_file)) => block.certs = vec![CertFiles { cert_file, key_file }],
            (None, None) if !block.certs.is_empty() => {}
            (None, _) => return Err("TLS Server certificate must be present and valid: pass --tlscert"),
            (_, None) => return Err("TLS Server private key must be present and valid: pass --tlskey"),
        }
        block.ca_file = self.ca_file.clone().or(block.ca_file);
        block.verify = self.verify.unwrap_or(block.verify);
        if block.map && block.verify != Verify::Required {
            return Err("verify_and_map needs every client's certificate: drop it, or drop --tlsverify");
        }
        Ok(Some(block))
    }
}

/// Checks these keys against the others, once the flags are in.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    let Draft { tls, options, http_port, store_dir, .. } = draft;
    let refuse = |problem: &str| Diagnostic::new(tls.at.as_ref(), problem);
    options.tls.client = tls.apply_flags(options.tls.client.take()).map_err(refuse)?;
    options.tls.stapling.folder = store_dir.as_ref().map(|folder| folder.join("ocsp"));
    options.tls.ocsp_cache = tls.cache.finish();
    let Some(port) = tls.https_port else { return Ok(()) };
    if http_port.replace(port).is_some() {
        return Err(Diagnostic::new(None, "can't specify both HTTP and HTTPS ports: remove one"));
    }
    if options.tls.client.is_none() {
        return Err(refuse("TLS cert and key required for HTTPS: add a top-level tls block"));
    }
    set(&mut options.tls.https, true)
}
