//! Keeps the table in step with the page, and with what the other crates' code says.

use std::fs;
use std::path::{Path, PathBuf};

use gannet_reason::{Explanation, Topic, errors_page, explain};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn the_page_is_the_table() {
    let page = fs::read_to_string(root().join("docs/errors.md")).unwrap();
    assert!(page == errors_page(), "run: cargo run -- explain --markdown > docs/errors.md");
}

fn sources(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.extension() {
            None if path.is_dir() => sources(&path, found),
            Some(extension) if extension == "rs" => found.push(path),
            _ => {}
        }
    }
}

/// The first string in `code`, with its continued lines joined and a `#` for each placeholder.
fn first_string(code: &str) -> String {
    let (mut text, mut letters) =
        (String::new(), code.chars().skip_while(|&letter| letter != '"').skip(1).peekable());
    while let Some(letter) = letters.next().filter(|&letter| letter != '"') {
        match letter {
            '\\' if letters.peek() == Some(&'\n') => {
                while letters.next_if(char::is_ascii_whitespace).is_some() {}
            }
            '\\' => text.extend(letters.next()),
            '{' => text.extend(letters.find(|&letter| letter == '}').map(|_| '#')),
            _ => text.push(letter),
        }
    }
    text
}

/// What a file logs as a warning or an error, closes connections for, and answers as a status.
fn emitted(path: &Path) -> Vec<String> {
    let code = fs::read_to_string(path).unwrap();
    let code = code.split("#[cfg(test)]").next().unwrap();
    let behind = |opening: &'static str| code.split(opening).skip(1);
    let mut texts: Vec<_> =
        ["warn!(", "error!(", "log!("].into_iter().flat_map(behind).map(first_string).collect();
    if path.ends_with("fault.rs") || path.ends_with("router/src/accept/refusal.rs") {
        texts.extend(behind("#[error(").filter(|rest| !rest.starts_with("transparent")).map(first_string));
        let on_the_wire =
            behind("fn wire_").flat_map(|rest| rest.split("\n    }").next().unwrap().split("=> ").skip(1));
        texts.extend(on_the_wire.filter(|arm| arm.starts_with('"')).map(first_string));
    }
    let statuses = behind("Status::new(").filter_map(|rest| {
        let (status, rest) =
            rest.trim_start().split_once(',').filter(|(status, _)| status.parse::<u16>().is_ok())?;
        rest.trim_start().starts_with('"').then(|| format!("{status} {}", first_string(rest)))
    });
    texts.extend(statuses);
    let is_status = |text: &String| {
        text.split_once(' ').is_some_and(|(status, _)| status.len() == 3 && status.parse::<u16>().is_ok())
    };
    texts.extend(code.match_indices("\"4").map(|(place, _)| first_string(&code[place..])).filter(is_status));
    // One that only passes on another's text has few words of its own.
    texts.retain(|text| text.chars().filter(char::is_ascii_alphabetic).count() > "JetStream for".len());
    texts
}

#[test]
fn every_warning_protocol_error_and_status_in_the_code_has_a_row() {
    let (mut files, mut lacking, mut count) = (Vec::new(), Vec::new(), 0);
    for name in fs::read_dir(root().join("crates")).unwrap().map(|entry| entry.unwrap().file_name()) {
        if name != "testkit" && name != "reason" {
            sources(&root().join("crates").join(name).join("src"), &mut files);
        }
    }
    for path in files {
        // The ledger looks for a connection's fault only among the rows of its own kind.
        let own = [
            ("router/src", Topic::Client),
            ("mqtt/src", Topic::Mqtt),
            ("links/src", Topic::Route),
            ("links/src/plumbing", Topic::Route),
            ("links/src/leaf", Topic::Leaf),
            ("links/src/gateway", Topic::Gateway),
        ];
        let own = own.into_iter().find(|(folder, _)| path.ends_with(format!("{folder}/fault.rs")));
        for text in emitted(&path) {
            count += 1;
            let has_words = |row: &Explanation| row.texts().iter().any(|words| text.contains(words));
            let is_recognized = own.is_none_or(|(_, topic)| topic.recognize(&text).is_some());
            if !(explain(&text).iter().any(has_words) && (is_recognized || !text.contains(';'))) {
                lacking.push(format!("{}: {text}", path.strip_prefix(root()).unwrap().display()));
            }
        }
    }
    assert!(count > 150, "only {count} texts were found, so the search is broken");
    assert!(lacking.is_empty(), "add these to crates/reason/src/notice:\n{}", lacking.join("\n"));
}
