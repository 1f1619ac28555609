//! Findings about clients: what they were refused, how many they are, and the certificates that they see.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use gannet_reason::{Case, Topic};
use gannet_router::Router;
use jiff::Timestamp;

use super::finding::{counted, fullness, span};
use super::links::is_outage;
use super::{Finding, Kind, Severity};
use crate::links::Links;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Let's Encrypt's are renewed with 30 days left.
const CERTIFICATE_NOTICE: Duration = DAY.saturating_mul(14);

pub(super) fn examine(router: &Router, links: &Links, window: Duration, found: &mut Vec<Finding>) {
    let mut cases = router.refusals().recent(window);
    cases.retain(|case| !is_outage(links, case));
    cases.sort_by_key(|case| std::cmp::Reverse(case.last));
    found.extend(cases.iter().map(refusals));
    found.extend(certificates(router).into_iter().filter_map(|((file, subject), end)| {
        let left = end.duration_since(SystemTime::now()).unwrap_or_default();
        let date = Timestamp::try_from(end).unwrap_or_default();
        (left < CERTIFICATE_NOTICE).then(|| {
            Kind::Certificate.finding(
                if left < 2 * DAY { Severity::Critical } else { Severity::Warning },
                format_args!("certificate {subject:?} in {file:?}"),
                match left {
                    Duration::ZERO => format!("it expired at {date}, and peers refuse it"),
                    _ => format!("it expires in {}, at {date}", span(left)),
                },
                "put a renewed certificate in that file, and run `gannet --signal reload`; connections stay open",
            )
        })
    }));
    let (open, most) = (router.stats().connections, router.options().max_connections as u64);
    found.extend(fullness(open, most).map(|severity| {
        Kind::Limit.finding(
            severity,
            "the server's connections",
            format_args!("{open} are open, and max_connections is {most}"),
            "close some, or raise max_connections and run `gannet --signal reload`",
        )
    }));
}

/// When each certificate in use ends, by its file and subject.
pub(crate) fn certificates(router: &Router) -> BTreeMap<(PathBuf, String), SystemTime> {
    let blocks = router.keyring().all();
    let all = blocks.iter().flat_map(|(_, tls)| tls.certificates());
    all.map(|(file, certificate)| ((file.to_owned(), certificate.subject()), certificate.not_after()))
        .collect()
}

fn refusals(
    Case { reason, account, stream, count, first, last, cause, fix, culprits, .. }: &Case,
) -> Finding {
    let id = reason.id();
    let kind = if id.ends_with("slow-consumer") { Kind::SlowConsumer } else { Kind::Refusals };
    let about = match reason.topic() {
        Topic::Client => format!("{id}, for NATS clients"),
        Topic::Mqtt => format!("{id}, for MQTT clients"),
        Topic::Route => format!("{id}, for routes"),
        Topic::Leaf => format!("{id}, for leaf nodes"),
        Topic::Gateway => format!("{id}, for gateways"),
        _ if stream.is_empty() => format!("error {id} in account {account}"),
        _ => format!("error {id} on stream {account} > {stream}"),
    };
    let when = match count {
        1 => format!("Once, {} ago", span(last.elapsed())),
        _ => format!(
            "{} in {}, last {} ago",
            counted(*count, "time"),
            span(first.elapsed()),
            span(last.elapsed())
        ),
    };
    let severity = if reason.is_routine() { Severity::Note } else { Severity::Warning };
    kind.finding(severity, about, format_args!("{cause}. {when}, for {}", culprits.join("; ")), fix)
}
