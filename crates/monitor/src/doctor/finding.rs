//! Findings, the report that holds them, and the words that they share.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A report lists so many of one kind, and counts the rest.
const MOST_OF_A_KIND: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A healthy server has it too.
    Note,
    Warning,
    /// Something is refused, lost or out of reach.
    Critical,
}

impl Severity {
    pub(crate) fn name(self) -> &'static str {
        ["note", "warning", "critical"][self as usize]
    }
}

macro_rules! kinds {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Kind { $($variant,)* }

        impl Kind {
            pub const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

kinds! {
    NotReady = "not-ready",
    Refusals = "refusals",
    SlowConsumer = "slow-consumer",
    LinkDown = "link-down",
    FlappingLink = "flapping-link",
    Certificate = "certificate",
    Limit = "limit",
    DiskFull = "disk-full",
    SlowDisk = "slow-disk",
    Damage = "damage",
    StuckConsumer = "stuck-consumer",
    FailingSource = "failing-source",
    Unavailable = "unavailable",
    OfflineServer = "offline-server",
    LaggingReplica = "lagging-replica",
    MqttStream = "mqtt-stream",
    Migration = "migration",
}

impl Kind {
    pub fn finding(
        self,
        severity: Severity,
        about: impl Display,
        cause: impl Display,
        fix: impl Display,
    ) -> Finding {
        let kind = Self::NAMES[self as usize].to_owned();
        Finding { severity, kind, about: about.to_string(), cause: cause.to_string(), fix: fix.to_string() }
    }

    pub fn warning(self, about: impl Display, cause: impl Display, fix: impl Display) -> Finding {
        self.finding(Severity::Warning, about, cause, fix)
    }

    pub fn critical(self, about: impl Display, cause: impl Display, fix: impl Display) -> Finding {
        self.finding(Severity::Critical, about, cause, fix)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: String,
    pub about: String,
    /// With the numbers.
    pub cause: String,
    pub fix: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub examined: String,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// How many more there are, of kinds that are listed.
    pub omitted: usize,
}

impl Report {
    pub(crate) fn new(examined: String, mut findings: Vec<Finding>) -> Self {
        findings.sort_by(|a, b| (b.severity, &a.kind).cmp(&(a.severity, &b.kind)));
        let (total, mut listed) = (findings.len(), std::collections::HashMap::new());
        findings.retain(|finding| {
            *listed.entry(finding.kind.clone()).and_modify(|count| *count += 1).or_insert(1) <= MOST_OF_A_KIND
        });
        Self { examined, omitted: total - findings.len(), findings }
    }

    pub fn gravest(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

/// For a terminal, which a client's text must not steer.
impl Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |text: &str| -> String {
            let is_plain =
                |letter: char| matches!(letter, '"' | '\'' | '\\') || letter.escape_debug().len() == 1;
            text.chars()
                .map(
                    |letter| if is_plain(letter) { letter.into() } else { letter.escape_debug().to_string() },
                )
                .collect()
        };
        for Finding { severity, kind, about, cause, fix } in &self.findings {
            let (severity, [kind, about, cause, fix]) =
                (severity.name().to_uppercase(), [kind, about, cause, fix].map(|text| plain(text)));
            writeln!(formatter, "{severity} {kind}: {about}\n  Cause: {cause}\n  Fix:   {fix}\n")?;
        }
        let examined = plain(&self.examined);
        match (self.findings.iter().filter(|finding| finding.severity > Severity::Note).count(), self.omitted)
        {
            (0, _) => writeln!(formatter, "No findings in {examined}."),
            (count, 0) => writeln!(formatter, "{} in {examined}.", counted(count as u64, "finding")),
            (count, more) => {
                writeln!(formatter, "{count} findings in {examined}, and {more} more of the same kinds.")
            }
        }
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) as usize {
        0 => counted(bytes, "byte"),
        power => {
            format!("{:.1} {}iB", bytes as f64 / 1024f64.powi(power as i32), &"KMGTPE"[power - 1..power])
        }
    }
}

pub(super) fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// A `nats` command in backticks, which someone will paste into a shell. Clients choose the names, so one
/// must be neither shell code, nor a flag, nor the `@file` that `nats` reads arguments from.
pub(super) fn nats(verb: &str, names: &[&str], flags: &str) -> String {
    let word = |name: &&str| {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if is_plain { (*name).to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) }
    };
    let words = names.iter().map(word).collect::<Vec<_>>().join(" ");
    let mut parts = match names.iter().any(|name| name.starts_with(['-', '@'])) {
        true => vec![verb, flags, "--", &words],
        false => vec![verb, &words, flags],
    };
    parts.retain(|part| !part.is_empty());
    format!("`nats {}`", parts.join(" "))
}

/// How grave it is that `used` is near `limit`, if it is.
pub(super) fn fullness(used: u64, limit: u64) -> Option<Severity> {
    match u128::from(used) * 100 / u128::from(limit.max(1)) {
        ..90 => None,
        90..99 => Some(Severity::Warning),
        _ => Some(Severity::Critical),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_bounded_and_keeps_the_gravest_of_each_kind() {
        let mut findings: Vec<_> = (0..100).map(|number| Kind::Limit.warning(number, "", "")).collect();
        findings.extend([Kind::Limit.critical("last", "", ""), Kind::Refusals.warning("other", "", "")]);
        let report = Report::new(String::new(), findings);
        assert_eq!((report.findings.len(), report.omitted), (MOST_OF_A_KIND + 1, 81));
        assert_eq!([&report.findings[0].about, &report.findings[MOST_OF_A_KIND].about], ["last", "other"]);
    }

    #[test]
    fn a_name_steers_neither_a_terminal_nor_a_shell() {
        let report = Report::new(String::new(), vec![Kind::Limit.warning("\x1b[2J\n\u{202e}é'", "", "")]);
        assert!(report.to_string().starts_with("WARNING limit: \\u{1b}[2J\\n\\u{202e}é'\n"));
        assert_eq!(nats("rm", &["a-1", "$(a)'b"], ""), r"`nats rm a-1 '$(a)'\''b'`");
        assert_eq!(
            nats("edit", &["S", "--context=b"], "--wait 1s"),
            "`nats edit --wait 1s -- S '--context=b'`"
        );
        assert_eq!(nats("rm", &["@file"], ""), "`nats rm -- '@file'`");
    }
}
