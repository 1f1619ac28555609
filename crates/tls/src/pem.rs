//! PEM files, as editors and scripts leave them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::*;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Certificate;

/// A system's whole bundle of authorities is a twentieth of this.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// A file's text, tidied, and its name for messages.
pub(crate) struct PemFile {
    pub text: String,
    pub name: String,
}

impl PemFile {
    /// `key` is the setting that names the file.
    pub fn read(key: &str, path: &Path) -> Result<Self, String> {
        let name = format!("{key} {path:?}");
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        let problem = match bytes[..] {
            _ if bytes.len() as u64 > MAX_FILE_BYTES => "is over 4 MiB, and so no PEM file",
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is UTF-16: save it as UTF-8",
            [0x30, 0x80..=0x84, ..] => "is binary (DER or PKCS #12): convert it to PEM with openssl",
            _ => return Ok(Self { text: tidy(&String::from_utf8_lossy(&bytes)), name }),
        };
        Err(format!("{name} {problem}"))
    }

    /// At least one. Keys and other sections are passed over.
    pub fn certificates(&self) -> Result<Vec<Certificate>, String> {
        let parse = |(index, der): (usize, Result<CertificateDer, _>)| {
            let parsed =
                der.map_err(|_| "its PEM is cut short or damaged".into()).and_then(Certificate::parse);
            parsed.map_err(|problem| {
                format!("certificate {} of {}: {problem}. Mend it or take it out", index + 1, self.name)
            })
        };
        let sections = CertificateDer::pem_slice_iter(self.text.as_bytes());
        let certificates: Vec<_> = sections.enumerate().map(parse).collect::<Result<_, _>>()?;
        if certificates.is_empty() {
            return Err(format!("{} has no section that starts -----BEGIN CERTIFICATE-----", self.name));
        }
        Ok(certificates)
    }

    /// The first key, in PKCS #1, PKCS #8 or SEC 1.
    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let Self { text, name } = self;
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(format!("{name} is encrypted: take its passphrase off with `openssl pkey`"));
        }
        // The parser's own error may quote a line of the key.
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| match text.contains("PRIVATE KEY") {
            true => format!("the key in {name} is cut short, damaged, or not PKCS #1, PKCS #8 or SEC 1"),
            false => format!("{name} has no private key; are cert_file and key_file swapped?"),
        })
    }
}

pub(crate) fn as_pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// `cat` joins files without a line break, and leaves each one's byte order mark.
fn tidy(text: &str) -> String {
    let text = text.replace('\u{feff}', "").replace("----------BEGIN", "-----\n-----BEGIN");
    text.split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}
