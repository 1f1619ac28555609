//! Strings, numbers, booleans and dates. Each reader takes the text from the value's first
//! character, and returns what it read and how many bytes that took.

use super::Value;

/// What is wrong, and how far into the text.
pub(super) struct Malformed(pub usize, pub &'static str);

type Read<T> = Result<(T, usize), Malformed>;

pub(super) enum Scalar<'a> {
    Value(Value),
    Variable(&'a str),
}

pub(super) fn scalar(text: &str) -> Read<Scalar<'_>> {
    let (value, length) = match text.chars().next() {
        Some('\'') => raw(text).map(text_value)?,
        Some('"') => quoted(text).map(text_value)?,
        Some('(') => block(text).map(text_value)?,
        Some('.') => return Err(Malformed(0, "a value that starts with '.' needs quotes; a fraction, a 0")),
        Some('-' | '0'..='9') => match numeric(text)? {
            Some(read) => read,
            None => return word(text),
        },
        _ => return word(text),
    };
    Ok((Scalar::Value(value), length))
}

fn text_value((text, length): (impl AsRef<str>, usize)) -> (Value, usize) {
    (Value::Text(text.as_ref().into()), length)
}

/// Text between two of the same quote, without escapes.
pub(super) fn raw(text: &str) -> Read<&str> {
    let (quote, rest) = text.split_at(1);
    let length = rest.find(quote).ok_or(Malformed(0, "this quote is never closed"))?;
    Ok((&rest[..length], length + 2))
}

fn quoted(text: &str) -> Read<String> {
    let (content, end) = unescape(text, 1, |c| c == '"')?;
    if end == text.len() {
        return Err(Malformed(0, "this quote is never closed"));
    }
    Ok((content, end + 1))
}

fn block(text: &str) -> Read<&str> {
    let end = text.find("\n)\n").or(text.strip_suffix("\n)").map(str::len));
    let end = end.ok_or(Malformed(0, "this '(' needs a ')' on a line of its own"))?;
    Ok((&text[1..=end], end + 2))
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || matches!(c, ';' | ',' | ']' | '}')
}

fn word(text: &str) -> Read<Scalar<'_>> {
    let (content, end) = unescape(text, 0, |c| ends_word(c) || c == '\'')?;
    // nats-server drops a quote that ends a bare word; a password must mean the same here.
    let length = end + usize::from(text[end..].starts_with('\''));
    let is_plain = content.len() == length;
    let value = match content.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" if is_plain => Value::Bool(true),
        "false" | "no" | "off" if is_plain => Value::Bool(false),
        _ if is_plain && content.starts_with('$') && !content.starts_with("$2a$") => {
            return Ok((Scalar::Variable(&text[1..end]), length));
        }
        _ => Value::Text(content.into()),
    };
    Ok((Scalar::Value(value), length))
}

/// Reads from `start` up to the first unescaped character that `ends`, or the end of the text.
fn unescape(text: &str, start: usize, ends: impl Fn(char) -> bool) -> Read<String> {
    let mut bytes = Vec::new();
    let mut at = start;
    loop {
        let stop = text[at..].find(|c| c == '\\' || ends(c)).map_or(text.len(), |length| at + length);
        bytes.extend_from_slice(&text.as_bytes()[at..stop]);
        let (byte, length) = match text.as_bytes()[stop..] {
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', same @ (b'"' | b'\\'), ..] => (same, 2),
            [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (u8::from_str_radix(&text[stop + 2..stop + 4], 16).expect("two hexadecimal digits"), 4)
            }
            [b'\\', ..] => {
                let advice = r#"invalid escape: use \t, \n, \r, \", \\ or \xHH, or 'single quotes' for none"#;
                return Err(Malformed(stop, advice));
            }
            _ => {
                let content = String::from_utf8(bytes);
                return Ok((content.map_err(|_| Malformed(0, r"these \x escapes are not UTF-8"))?, stop));
            }
        };
        bytes.push(byte);
        at = stop + length;
    }
}

fn span(text: &str, start: usize, accept: impl Fn(u8) -> bool) -> usize {
    start + text.bytes().skip(start).take_while(|&byte| accept(byte)).count()
}

/// A number, size, date or IPv4 address; `None` for a word that merely starts with a digit.
fn numeric(text: &str) -> Result<Option<(Value, usize)>, Malformed> {
    let sign = usize::from(text.starts_with('-'));
    let digits = span(text, sign, |byte| byte.is_ascii_digit());
    if digits == sign {
        return Err(Malformed(0, "a value that starts with '-' must be a number, or in quotes"));
    }
    match text.as_bytes().get(digits) {
        Some(b'.') => return dotted(text, digits + 1).map(Some),
        Some(b'-') if sign == 0 => return datetime(text).map(Some),
        _ => {}
    }
    let end = span(text, digits, |byte| byte.is_ascii_alphabetic());
    let is_whole_word = sign == 1 || text[end..].chars().next().is_none_or(ends_word);
    match multiplier(&text[digits..end]) {
        Some(multiplier) if is_whole_word => {
            let number = text[..digits].parse().ok().and_then(|number: i64| number.checked_mul(multiplier));
            Ok(Some((
                Value::Integer(number.ok_or(Malformed(0, "this number does not fit in 64 bits"))?),
                end,
            )))
        }
        _ => Ok(None),
    }
}

fn multiplier(suffix: &str) -> Option<i64> {
    let suffix = suffix.to_ascii_lowercase();
    let Some((scale, base)) = suffix.split_at_checked(1) else { return Some(1) };
    let power = "kmgtpe".find(scale)? as u32 + 1;
    match base {
        "" => Some(1000_i64.pow(power)),
        "b" | "i" | "ib" => Some(1024_i64.pow(power)),
        _ => None,
    }
}

/// A fraction or an address, whose first dot ends at `start`.
fn dotted(text: &str, start: usize) -> Read<Value> {
    let end = span(text, start, |byte| byte.is_ascii_digit());
    match text.as_bytes().get(end) {
        _ if end == start => Err(Malformed(0, "a fraction needs a digit after the '.'; a string, quotes")),
        Some(b'.') => {
            let end = span(text, end, |byte| byte.is_ascii_digit() || b".:-".contains(&byte));
            Ok(text_value((&text[..end], end)))
        }
        Some(unit) if unit.is_ascii_alphabetic() => Err(Malformed(
            0,
            "a fraction takes no unit: write a size as a whole number (1536MB), and a duration in quotes",
        )),
        _ => {
            let number = text[..end].parse().ok().filter(|number: &f64| number.is_finite());
            Ok((Value::Float(number.ok_or(Malformed(0, "this number is too large"))?), end))
        }
    }
}

fn datetime(text: &str) -> Read<Value> {
    const LENGTH: usize = "2006-01-02T15:04:05Z".len();
    match text.get(..LENGTH) {
        Some(date) if jiff::civil::DateTime::strptime("%Y-%m-%dT%H:%M:%SZ", date).is_ok() => {
            Ok((Value::Datetime(date.into()), LENGTH))
        }
        _ => Err(Malformed(
            0,
            "digits and a '-' start a date like 2006-01-02T15:04:05Z; put a string in quotes",
        )),
    }
}
