//! The grammar: from text to a tree, with variables and includes resolved.

mod parser;
mod scalar;
mod value;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Source};
use parser::{Context, Parser};
pub(crate) use value::{Map, Node, Value};

/// The largest file.
const MAX_FILE_BYTES: usize = 64 << 20;
/// The most bytes that files and the values of variables add up to; each can double the last.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// The most levels of blocks, arrays, includes and environment variables within each other.
const MAX_DEPTH: usize = 64;

/// Parses a file and those that it includes.
pub(crate) fn parse_file(path: &Path) -> Result<Map, Diagnostic> {
    let source = read(path)
        .map_err(|error| Diagnostic::new(None, format!("cannot read {}: {error}", path.display())))?;
    Parser::new(source, path.parent(), &mut Context::default()).document()
}

/// Parses text that is in no file, and so can include none.
pub(crate) fn parse_text(text: &str) -> Result<Map, Diagnostic> {
    Parser::new(source("configuration".into(), text), None, &mut Context::default()).document()
}

fn read(path: &Path) -> io::Result<Arc<Source>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // Lossy, because comments may be in any encoding. The parser refuses such bytes elsewhere.
    Ok(source(path.display().to_string(), &String::from_utf8_lossy(&bytes)))
}

fn source(name: String, text: &str) -> Arc<Source> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    Arc::new(Source { name, text })
}
