//! Entries, blocks, arrays, includes and variables, by recursive descent.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::scalar::{self, Malformed, Scalar};
use super::{MAX_DEPTH, MAX_EXPANDED_BYTES, Map, Node, Value};
use crate::diagnostic::{Diagnostic, Position, Source};
use crate::excerpt::{is_conventional_variable, names_secret};

/// What opening a file counts for against `MAX_EXPANDED_BYTES`, so that empty ones are bounded too.
const FILE_COST: usize = 4096;

type Parsed<T> = Result<T, Diagnostic>;

/// What the parsers of one configuration's files and environment variables share.
#[derive(Default)]
pub(super) struct Context {
    depth: usize,
    expanded_bytes: usize,
    /// The environment variables being resolved, outermost first.
    resolving: Vec<String>,
}

/// Reads one file, or one environment variable.
pub(super) struct Parser<'a> {
    source: Arc<Source>,
    offset: usize,
    /// Where includes are looked for.
    folder: Option<&'a Path>,
    /// The open blocks, outermost first.
    scopes: Vec<Map>,
    /// For an environment variable, the reference to it, which messages show in place of its text.
    reference: Option<Position>,
    context: &'a mut Context,
}

impl<'a> Parser<'a> {
    pub fn new(source: Arc<Source>, folder: Option<&'a Path>, context: &'a mut Context) -> Self {
        Self { source, offset: 0, folder, scopes: vec![Map::default()], reference: None, context }
    }

    /// The whole text: entries, of which any may be in braces, as in JSON.
    pub fn document(mut self) -> Parsed<Map> {
        loop {
            self.skip_space();
            let start = self.offset;
            // nats-server lets one closing brace too many pass at the end of a line or the file.
            if self.rest().is_empty()
                || self.rest().strip_prefix('}').is_some_and(|rest| rest.trim().is_empty())
            {
                return Ok(self.scopes.swap_remove(0));
            } else if self.eat(&['{']) {
                self.entries(start)?;
            } else {
                self.entry(false)?;
                if !self.separator(&[',', ';']) && !self.eat(&['}']) {
                    return Err(self.unterminated_value());
                }
            }
        }
    }

    /// The entries after the brace at `open`, and its closing brace.
    fn entries(&mut self, open: usize) -> Parsed<()> {
        loop {
            self.skip_space();
            if self.eat(&['}']) {
                return Ok(());
            } else if self.rest().is_empty() {
                return Err(self.error(open, "this '{' is never closed"));
            }
            self.entry(true)?;
            if !self.separator(&[',', ';']) && !self.rest().starts_with('}') {
                return Err(self.unterminated_value());
            }
        }
    }

    fn entry(&mut self, in_braces: bool) -> Parsed<()> {
        let start = self.offset;
        let is_bare = !self.rest().starts_with(['"', '\'']);
        let key = self.name(|c| c.is_whitespace() || matches!(c, ':' | '=' | '{' | '}' | ']'))?;
        if is_bare && key.is_empty() {
            return Err(self.error(start, "expected a key here"));
        }
        if is_bare && key.eq_ignore_ascii_case("include") && self.rest().starts_with(char::is_whitespace) {
            return self.include(start);
        }
        self.skip_while(char::is_whitespace);
        self.eat(&[':', '=']);
        self.skip_while(|c| c.is_whitespace() && (in_braces || c != '\n'));
        let ends_early = if in_braces { &[',', '}'][..] } else { &['\n'] };
        if self.rest().is_empty() || self.rest().starts_with(ends_early) {
            return Err(self.error(start, "this key has no value; for an empty string write \"\""));
        }
        let node = Node { value: self.value(&key)?, at: self.position(start) };
        self.scope().insert(key, node);
        Ok(())
    }

    /// A key or a path: in quotes without escapes, or up to a character that `ends` it.
    fn name(&mut self, ends: impl Fn(char) -> bool) -> Parsed<String> {
        let rest = self.rest();
        let (name, length) = if rest.starts_with(['"', '\'']) {
            scalar::raw(rest).map_err(|malformed| self.malformed(malformed))?
        } else {
            let length = rest.find(ends).unwrap_or(rest.len());
            (&rest[..length], length)
        };
        let name = name.to_owned();
        self.take(length)?;
        Ok(name)
    }

    fn value(&mut self, key: &str) -> Parsed<Value> {
        let start = self.offset;
        self.charge(start, size_of::<Node>())?;
        if self.eat(&['[']) {
            return self.nested(start, |parser| parser.array(start, key));
        }
        if self.eat(&['{']) {
            self.scopes.push(Map::default());
            self.nested(start, |parser| parser.entries(start))?;
            return Ok(Value::Map(Rc::new(self.scopes.pop().expect("pushed above"))));
        }
        let source = self.source.clone();
        let (scalar, length) =
            scalar::scalar(&source.text[start..]).map_err(|error| self.malformed(error))?;
        self.take(length)?;
        match scalar {
            Scalar::Value(value) => Ok(value),
            Scalar::Variable(name) => self.variable(start, name, key),
        }
    }

    fn array(&mut self, open: usize, key: &str) -> Parsed<Value> {
        let mut items = Vec::new();
        loop {
            self.skip_space();
            let start = self.offset;
            if self.eat(&[']']) {
                return Ok(Value::Array(items.into()));
            } else if self.rest().is_empty() || self.rest().starts_with('}') {
                return Err(self.error(open, "this '[' is never closed"));
            } else if self.rest().starts_with([',', ';']) {
                return Err(self.error(start, "expected a value here"));
            }
            items.push(Node { value: self.value(key)?, at: self.position(start) });
            if !self.separator(&[',']) && !self.rest().starts_with([']', '}']) {
                return Err(self.error(self.offset, "expected ',', ']' or a new line after the value"));
            }
        }
    }

    fn include(&mut self, start: usize) -> Parsed<()> {
        self.skip_while(|c| c.is_whitespace() && c != '\n');
        let name = self.name(|c| c.is_whitespace() || matches!(c, ';' | '}'))?;
        let Some(folder) = self.folder else {
            return Err(self.error(start, "only a file can include another"));
        };
        if name.is_empty() {
            return Err(self.error(start, "include needs a path"));
        }
        // As in nats-server, even a path that starts with a slash is below the including file's folder.
        let path = folder.join(name.trim_start_matches("./").trim_start_matches('/'));
        let source = super::read(&path).map_err(|error| {
            self.error(start, format!("cannot include {path:?}: {error}; the path is relative to this file"))
        })?;
        self.charge(start, FILE_COST + source.text.len())?;
        let included =
            self.nested(start, |parser| Parser::new(source, path.parent(), parser.context).document())?;
        self.scope().append(included);
        Ok(())
    }

    fn variable(&mut self, start: usize, name: &str, key: &str) -> Parsed<Value> {
        let Some(entry) = self.scopes.iter().rev().find_map(|scope| scope.get(name)) else {
            return self.environment(start, name, key);
        };
        entry.is_variable.set(true);
        let value = entry.node.value.clone();
        let (bytes, depth) = value.extent();
        self.charge(start, bytes)?;
        self.check_depth(start, depth)?;
        Ok(value)
    }

    fn environment(&mut self, start: usize, name: &str, key: &str) -> Parsed<Value> {
        if self.context.resolving.iter().any(|outer| outer == name) {
            return Err(self.error(start, format!("variable reference cycle for {name:?}")));
        }
        let Some(text) = std::env::var_os(name) else { return Err(self.undefined(start, name, key)) };
        self.charge(start, text.len())?;
        let source = super::source(name.into(), text.to_string_lossy().trim_start());
        let reference = Some(self.position(start));
        self.context.resolving.push(name.into());
        let value = self.nested(start, |outer| {
            let mut parser = Parser { reference, ..Parser::new(source, None, outer.context) };
            let value = parser.value(key)?;
            parser.separator(&[',', ';']);
            if parser.rest().is_empty() { Ok(value) } else { Err(parser.unterminated_value()) }
        })?;
        self.context.resolving.pop();
        Ok(value)
    }

    fn undefined(&self, start: usize, name: &str, key: &str) -> Diagnostic {
        let may_be_secret = names_secret(key) && !is_conventional_variable(name);
        let reference = if may_be_secret { String::new() } else { format!(" for {name:?}") };
        let advice =
            "define it earlier in this file or in the environment, or quote a value that starts with '$'";
        self.error(start, format!("variable reference{reference} can not be found: {advice}"))
    }

    fn nested<T>(&mut self, start: usize, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.check_depth(start, 1)?;
        self.context.depth += 1;
        let parsed = parse(self)?;
        self.context.depth -= 1;
        Ok(parsed)
    }

    fn check_depth(&self, start: usize, more: usize) -> Parsed<()> {
        if self.context.depth + more <= MAX_DEPTH {
            return Ok(());
        }
        let advice = "look for a file that includes itself";
        Err(self
            .error(start, format!("blocks, arrays and includes nest more than {MAX_DEPTH} deep; {advice}")))
    }

    fn charge(&mut self, start: usize, bytes: usize) -> Parsed<()> {
        self.context.expanded_bytes += bytes;
        if self.context.expanded_bytes <= MAX_EXPANDED_BYTES {
            return Ok(());
        }
        let limit = MAX_EXPANDED_BYTES >> 20;
        Err(self
            .error(start, format!("with its variables and includes, the configuration exceeds {limit} MiB")))
    }

    fn scope(&mut self) -> &mut Map {
        self.scopes.last_mut().expect("the outermost scope stays open")
    }

    fn rest(&self) -> &str {
        &self.source.text[self.offset..]
    }

    /// Moves past a key or a scalar, which must have been text in the file.
    fn take(&mut self, length: usize) -> Parsed<()> {
        if let Some(bad) = self.rest()[..length].find([char::REPLACEMENT_CHARACTER, '\0']) {
            return Err(self.error(self.offset + bad, "this is not UTF-8 text; save the file as UTF-8"));
        }
        self.offset += length;
        Ok(())
    }

    fn eat(&mut self, marks: &[char]) -> bool {
        let found = self.rest().starts_with(marks);
        self.offset += usize::from(found);
        found
    }

    fn skip_while(&mut self, skip: impl Fn(char) -> bool) {
        self.offset = self.source.text.len() - self.rest().trim_start_matches(skip).len();
    }

    /// Skips white space and comments.
    fn skip_space(&mut self) {
        self.skip_while(char::is_whitespace);
        while self.rest().starts_with('#') || self.rest().starts_with("//") {
            self.skip_while(|c| c != '\n');
            self.skip_while(char::is_whitespace);
        }
    }

    /// Moves past what follows a value. True if that ends it: one of `marks`, a new line or the end.
    fn separator(&mut self, marks: &[char]) -> bool {
        let start = self.offset;
        self.skip_space();
        let ended = self.rest().is_empty() || self.source.text[start..self.offset].contains('\n');
        self.eat(marks) || ended
    }

    fn position(&self, offset: usize) -> Position {
        self.reference.clone().unwrap_or_else(|| Position { source: self.source.clone(), offset })
    }

    fn error(&self, offset: usize, message: impl Into<String>) -> Diagnostic {
        let mut message = message.into();
        if self.reference.is_some() {
            message = format!("in the environment variable {:?}: {message}", self.source.name);
        }
        Diagnostic::syntax(self.position(offset), message)
    }

    fn malformed(&self, Malformed(distance, message): Malformed) -> Diagnostic {
        self.error(self.offset + distance, message)
    }

    fn unterminated_value(&self) -> Diagnostic {
        let advice = "put a string with spaces or punctuation in quotes, and no space before a unit";
        self.error(self.offset, format!("expected a new line, ',' or ';' after the value; {advice}"))
    }
}
