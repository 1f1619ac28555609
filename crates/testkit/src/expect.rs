//! How a server turns a client away: its last line to the client, and its line in the log.

use crate::{RawClient, Server, is_overridden};

/// The next line that is neither a PING nor an INFO, or `None` if the connection closes.
#[track_caller]
pub fn next_line(client: &mut RawClient) -> Option<String> {
    std::iter::from_fn(|| client.try_read_line()).find(|line| line != "PING" && !line.starts_with("INFO "))
}

/// Asserts that the [`next_line`] is an `-ERR` with this text, and that the connection then closes.
#[track_caller]
pub fn expect_closed_with(client: &mut RawClient, text: &str) {
    assert_eq!(next_line(client), Some(format!("-ERR '{text}'")));
    assert_eq!(next_line(client), None);
}

/// Waits for the log line with the first text, and checks that it has the others too. The words are
/// gannet's own, so nothing is asked of another server.
#[track_caller]
pub fn expect_log(server: &Server, texts: &[&str]) {
    if !is_overridden() {
        let line = server.wait_for_log(texts[0]);
        assert!(texts.iter().all(|text| line.contains(text)), "{line:?} lacks one of {texts:?}");
    }
}
