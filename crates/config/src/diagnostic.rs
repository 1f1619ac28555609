//! Places in a configuration, and the messages that point at them.

use std::fmt;
use std::sync::Arc;

use crate::excerpt::{Excerpt, Masking};

/// The most messages printed at once; later ones usually follow from the first.
const MAX_SHOWN: usize = 20;

/// One file's text, with `\n` line ends.
pub(crate) struct Source {
    pub name: String,
    pub text: String,
}

/// A byte in a source.
#[derive(Clone)]
pub(crate) struct Position {
    pub source: Arc<Source>,
    pub offset: usize,
}

impl Position {
    /// The text of this position's line, and the position's offset in it.
    fn in_line(&self) -> (&str, usize) {
        let text = &self.source.text;
        let start = text[..self.offset].rfind('\n').map_or(0, |newline| newline + 1);
        (text[start..].lines().next().unwrap_or(""), self.offset - start)
    }

    fn line_number(&self) -> usize {
        self.source.text[..self.offset].matches('\n').count() + 1
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, offset) = self.in_line();
        write!(f, "{}:{}:{}", self.source.name, self.line_number(), line[..offset].chars().count() + 1)
    }
}

/// One error or warning, with its place when it has one.
#[derive(Clone)]
pub(crate) struct Diagnostic {
    message: String,
    at: Option<Position>,
    masking: Masking,
}

impl Diagnostic {
    pub fn new(at: Option<&Position>, message: impl Into<String>) -> Self {
        Self { message: message.into(), at: at.cloned(), masking: Masking::Values }
    }

    /// In a line that does not parse, nobody knows where a secret ends.
    pub fn syntax(at: Position, message: impl Into<String>) -> Self {
        // nats-server's words, which launchers look for.
        Self {
            message: format!("{} (Parse error)", message.into()),
            at: Some(at),
            masking: Masking::RestOfLine,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(at) = &self.at else { return f.write_str(&self.message) };
        let (line, offset) = at.in_line();
        let Excerpt { text, caret } = Excerpt::new(line, offset, self.masking);
        let number = at.line_number().to_string();
        let margin = number.len();
        write!(f, "{at}: {}\n {number} | {text}\n {:margin$} | {:caret$}^", self.message, "", "")
    }
}

/// Errors or warnings about a configuration. Each prints as `file:line:column: message`, followed
/// by the line itself without its secrets.
#[derive(Clone, Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether a further message would only be counted.
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_SHOWN
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.0.iter().take(MAX_SHOWN).map(Diagnostic::to_string).collect();
        f.write_str(&shown.join("\n"))?;
        match self.0.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostics {}
