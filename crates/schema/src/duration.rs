//! Go's text for durations, such as `1h2m3.5s`.

const MICROSECOND: i64 = 1_000;
/// In nanoseconds.
pub const MILLISECOND: i64 = 1_000_000;
/// In nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// Later digits are worth less than a nanosecond in any unit.
const MAX_FRACTION_DIGITS: usize = 18;

/// Reads an optional sign, then numbers that each have a unit: `ns`, `us`, `µs`, `ms`, `s`, `m` or `h`.
pub fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total: i128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.checked_add(scaled(number, unit_nanos(unit)?)?)?;
        rest = tail;
        if rest.is_empty() {
            return (if text.starts_with('-') { -total } else { total }).try_into().ok();
        }
    }
}

fn unit_nanos(unit: &str) -> Option<i64> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return None,
    })
}

/// `number` has only digits and points.
fn scaled(number: &str, unit: i64) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(MAX_FRACTION_DIGITS)];
    let value =
        |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok().map(i128::from) };
    let unit = i128::from(unit);
    Some(value(whole)? * unit + value(fraction)? * unit / 10_i128.pow(fraction.len() as u32))
}

/// Writes nanoseconds as Go does: `0s`, `1.5ms`, `2m0s`.
pub fn format_duration(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let size = i128::from(nanos).abs();
    let [microsecond, millisecond, second, minute, hour] =
        [MICROSECOND, MILLISECOND, SECOND, MINUTE, HOUR].map(i128::from);
    let seconds = decimal(size % minute, second);
    match size {
        0 => "0s".to_owned(),
        _ if size < microsecond => format!("{sign}{size}ns"),
        _ if size < millisecond => format!("{sign}{}\u{b5}s", decimal(size, microsecond)),
        _ if size < second => format!("{sign}{}ms", decimal(size, millisecond)),
        _ if size < minute => format!("{sign}{seconds}s"),
        _ if size < hour => format!("{sign}{}m{seconds}s", size / minute),
        _ => format!("{sign}{}h{}m{seconds}s", size / hour, size % hour / minute),
    }
}

/// `size / unit` with no trailing zeros; `unit` is a power of ten.
fn decimal(size: i128, unit: i128) -> String {
    let text = format!("{}.{:0width$}", size / unit, size % unit, width = unit.ilog10() as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_written_as_go_writes_it() {
        for (nanos, text) in [
            (0, "0s"),
            (999, "999ns"),
            (1_500, "1.5µs"),
            (100 * MILLISECOND, "100ms"),
            (10 * SECOND, "10s"),
            (2 * MINUTE, "2m0s"),
            (-HOUR - 500 * MILLISECOND, "-1h0m0.5s"),
            (i64::MAX, "2562047h47m16.854775807s"),
            (i64::MIN, "-2562047h47m16.854775808s"),
        ] {
            assert_eq!(format_duration(nanos), text);
            assert_eq!(parse_duration(text), Some(nanos));
        }
    }

    #[test]
    fn other_spellings_are_read() {
        for (text, nanos) in [("-0", 0), ("+5s", 5 * SECOND), (".5m", 30 * SECOND), ("1.s1us", SECOND + 1000)]
        {
            assert_eq!(parse_duration(text), Some(nanos), "{text}");
        }
        assert_eq!(parse_duration("0.33333333333333333333333333333333333333333s"), Some(333_333_333));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "-", "5", "s", ".s", "1d", "1 s", "1s2", "1.2.3s", "--1s", "1S", "2562048h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
