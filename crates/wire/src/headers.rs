//! Reads a header block: `NATS/1.0[ code[ text]]`, then `Name: value` lines and an empty line.
//!
//! Clients may send any bytes as a block, so nothing here fails: a line without a colon is skipped.

/// Each header's name and trimmed value, in order, repeats included.
pub fn iter(block: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut line_start = 0;
    memchr::memchr_iter(b'\n', block)
        .map(move |line_end| &block[std::mem::replace(&mut line_start, line_end + 1)..line_end])
        .skip(1)
        .filter_map(|line| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            Some((&line[..colon], line[colon + 1..].trim_ascii()))
        })
}

/// The first value of the header with exactly this name; letter case matters.
pub fn get<'a>(block: &'a [u8], name: &str) -> Option<&'a [u8]> {
    iter(block).find(|&(found, _)| found == name.as_bytes()).map(|(_, value)| value)
}
