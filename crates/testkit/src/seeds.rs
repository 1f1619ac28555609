//! Which seeds the random tests run.

use std::ops::Range;

/// `0..usual`, unless `GANNET_SEEDS` gives a count such as `5000`, or a range such as `17..18`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("GANNET_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("GANNET_SEEDS is COUNT or FIRST..END");
    number(first)..number(end)
}
