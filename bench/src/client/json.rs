//! Finds a field in a JSON reply by its key. Only for keys that occur once, at any depth.
//! A search costs the load far less than parsing each acknowledgement would.

/// The text of each value with this key: a string without its quotes, or a number or boolean.
pub fn all<'a>(json: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let bytes = json.as_bytes();
    (1..bytes.len()).filter(move |&at| bytes[at - 1] == b'"').filter_map(move |at| {
        let value = json[at..].strip_prefix(key)?.strip_prefix('"')?.trim_start().strip_prefix(':')?;
        match value.trim_start().strip_prefix('"') {
            Some(string) => string.split('"').next(),
            None => value.split([',', '}', ']']).next().map(str::trim),
        }
    })
}

pub fn text<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    all(json, key).next()
}

pub fn number(json: &str, key: &str) -> Option<u64> {
    text(json, key)?.parse().ok()
}

pub fn is_error(json: &str) -> bool {
    text(json, "error").is_some_and(|error| error != "null")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_whatever_the_spacing_and_the_neighbours() {
        let json = r#"{"last_seq":9, "kind":"seq", "seq" : 12 ,"state":{"leader": "n1"}}"#;
        assert_eq!(number(json, "seq"), Some(12));
        assert_eq!(text(json, "leader"), Some("n1"));
        assert!(!is_error(json));
        assert!(is_error(r#"{"error":{"code":503},"seq":0}"#));
    }
}
