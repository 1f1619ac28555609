//! The three files that describe a stream or a consumer.

use super::tree::Tree;
use super::{Findings, Keys, Kind};
use crate::filestore::crypto::FileKey;
use crate::filestore::meta::verify;
use crate::{Fault, limits};

pub(super) const FILES: [&str; 3] = ["meta.inf", "meta.sum", "meta.key"];
/// What encryption adds to a document, and more.
const SLACK: u64 = 1024;

/// Whose folder it is.
pub(super) struct Owner<'a> {
    pub account: &'a str,
    pub stream: &'a str,
    pub consumer: Option<&'a str>,
}

impl Owner<'_> {
    fn noun(&self) -> &'static str {
        if self.consumer.is_some() { "consumer" } else { "stream" }
    }

    fn joined(&self, separator: &str) -> String {
        std::iter::once(self.stream).chain(self.consumer).collect::<Vec<_>>().join(separator)
    }

    /// What `meta.inf` says, and the key of the folder's files if they have one.
    pub fn read<T>(
        &self,
        tree: &Tree,
        keys: &Keys,
        parse: impl FnOnce(&[u8]) -> Result<T, Fault>,
        findings: &mut Findings,
    ) -> Option<(T, Option<FileKey>)> {
        let [document, sum, key] = FILES;
        let (noun, cost) = (self.noun(), format!("leaves the {} out", self.noun()));
        let read = |name| tree.read(name, limits::DOCUMENT + SLACK);
        let stored =
            read(document).map_err(|fault| findings.fault(&tree.path.join(document), &fault, &cost)).ok()?;
        let Some(stored) = stored else {
            let text = format_args!(
                "it has no {document}, as when nats-server is stopped while it creates or deletes a {noun}. \
                 nats-server would not load it, and it is left out"
            );
            findings.notice(&tree.path, text);
            return None;
        };

        let unwrap = |file: Vec<u8>| keys.unwrap(self.account, &self.joined("."), &file);
        let file_key = read(key).and_then(|file| file.map(unwrap).transpose());
        let file_key = file_key.map_err(|fault| match fault {
            Fault::Key if keys.is_empty() => {
                findings.add(Kind::Key, &tree.path, "it is encrypted, and no `key` is configured")
            }
            // Once a stream's key has fitted, the configured one is right.
            Fault::Key if self.consumer.is_none() => findings.add(Kind::Key, &tree.path.join(key), fault),
            _ => findings.fault(&tree.path.join(key), &fault, &cost),
        });
        let file_key = file_key.ok()?;

        let verdict = read(sum)
            .and_then(|sum| sum.ok_or_else(|| Fault::invalid("the file is missing")))
            .and_then(|sum| verify(&self.joined("/"), &stored, &sum));
        let json = match &file_key {
            Some(key) => key.decrypt(&stored),
            None => Ok(stored),
        };
        let parsed = json.and_then(|json| parse(&json));
        let parsed = parsed.map_err(|fault| findings.fault(&tree.path.join(document), &fault, &cost)).ok()?;
        if let Err(fault) = verdict {
            findings.fault(&tree.path.join(sum), &fault, format_args!("takes {document} as it is"));
        }
        Some((parsed, file_key))
    }
}
