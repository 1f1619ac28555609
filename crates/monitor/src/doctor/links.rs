//! Findings about routes, leaf nodes and gateways.

use std::time::Duration;

use gannet_reason::{Breaks, Case, Ledger, Topic};

use super::finding::{counted, span};
use super::{Finding, Kind};
use crate::links::{Links, Outage};

/// Fewer may be a restart, and another after a correction.
const MANY_BREAKS: usize = 3;
/// A cluster may tell of any number.
const MOST_URLS: usize = 4;

pub(super) fn examine(links: &Links, ledger: &Ledger, window: Duration, found: &mut Vec<Finding>) {
    found.extend(links.outages().map(down));
    found.extend(
        ledger.breaks(window).iter().filter(|breaks| breaks.times.len() >= MANY_BREAKS).map(flapping),
    );
}

/// Whether these are attempts to dial that say nothing new: the link is reported as down, or its peer has
/// only started later.
pub(super) fn is_outage(links: &Links, case: &Case) -> bool {
    let id = case.reason.id();
    ["leaf-unreachable", "gateway-unreachable", "link-dial-timeout"].contains(&&*id)
        || links
            .outages()
            .any(|outage| outage.kind == case.reason.topic() && case.cause.contains(outage.fault))
}

/// The table's advice, unless the fault is one that only says that the link has ended.
fn advice(kind: Topic, fault: &str) -> Option<&'static str> {
    kind.recognize(fault).filter(|notice| !notice.is_routine).map(|notice| notice.fix)
}

fn down(Outage { kind, scope, urls, since, failures, fault }: Outage<'_>) -> Finding {
    let more = if urls.len() > MOST_URLS { ", ..." } else { "" };
    let urls = urls[..urls.len().min(MOST_URLS)].join(", ") + more;
    let about = match kind {
        Topic::Leaf => format!("the leaf remote of account {scope} at {urls}"),
        _ => format!("the gateway to cluster {scope:?} at {urls}"),
    };
    let (down_for, attempts) =
        (since.and_then(|since| since.elapsed().ok()), counted(failures.into(), "attempt"));
    Kind::LinkDown.warning(
        about,
        format_args!(
            "it has been down for {}, with {attempts} failed; the last fault: {}",
            span(down_for.unwrap_or_default()),
            kind.without_input(fault)
        ),
        advice(kind, fault)
            .unwrap_or("start the server there, or correct the URL, and check the network's firewalls"),
    )
}

fn flapping(Breaks { topic, peer, times, cause }: &Breaks) -> Finding {
    let [first, last] = [times[0], times[times.len() - 1]].map(|time| span(time.elapsed()));
    Kind::FlappingLink.warning(
        format_args!("the {} link with {peer}", topic.name()),
        format_args!("it has broken {} times in {first}, last {last} ago: {cause}", times.len()),
        advice(*topic, cause).unwrap_or(
            "see whether the peer's log has restarts or faults; otherwise mend the network, and lower ping_interval \
             if a firewall or a proxy on the way ends quiet connections",
        ),
    )
}
