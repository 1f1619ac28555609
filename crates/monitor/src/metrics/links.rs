//! The metrics of routes, leaf nodes and gateways.

use std::collections::BTreeMap;

use gannet_reason::{Ledger, Topic};

use super::heaviest;
use super::page::Page;
use crate::links::{KINDS, Link, Links};

/// A metric's name and help, and how to read it.
type Figure = (&'static str, &'static str, fn(&Link<'_>) -> f64);

const FIGURES: [Figure; 7] = [
    ("link_received_messages_total", "Messages from each of the busiest links.", |link| {
        link.stats.in_msgs as f64
    }),
    ("link_received_bytes_total", "Their headers and payloads.", |link| link.stats.in_bytes as f64),
    ("link_sent_messages_total", "Messages to those links.", |link| link.stats.out_msgs as f64),
    ("link_sent_bytes_total", "Their headers and payloads.", |link| link.stats.out_bytes as f64),
    ("link_pending_bytes", "What waits to be written to them.", |link| link.stats.pending_size as f64),
    ("link_subscriptions", "What their peers listen to.", |link| link.stats.subscriptions as f64),
    ("link_round_trip_seconds", "The time of their last PING.", |link| {
        link.vitals.round_trip.unwrap_or_default().as_secs_f64()
    }),
];

pub(super) fn write(page: &mut Page, links: &Links, ledger: &Ledger, top: usize) {
    let up: Vec<_> = links.up().collect();
    let mut by_kind = |name, help, count: &dyn Fn(Topic) -> u64| {
        page.metric(name, help);
        KINDS.iter().for_each(|&kind| _ = page.sample(&[("kind", kind.name())], count(kind)));
    };
    by_kind("links", "Links to other servers.", &|kind| {
        up.iter().filter(|link| link.kind == kind).count() as u64
    });
    by_kind("link_breaks_total", "Links that have ended against this server's will.", &|kind| {
        ledger.total_breaks(kind)
    });
    page.metric("links_down", "Leaf remotes and gateways that are dialled in vain.");
    for kind in [Topic::Leaf, Topic::Gateway] {
        page.sample(&[("kind", kind.name())], links.outages().filter(|outage| outage.kind == kind).count());
    }

    // The routes of a pool have the same labels, and so may leaves, which choose their names.
    let mut busiest = BTreeMap::<_, Vec<_>>::new();
    let weight =
        |link: &Link<'_>| link.stats.in_bytes + link.stats.out_bytes + link.stats.pending_size as u64;
    for link in heaviest(up.into_iter(), top, weight) {
        let way = if link.has_dialled { "out" } else { "in" };
        let labels =
            [("kind", link.kind.name()), ("server", link.server), ("scope", link.scope), ("way", way)];
        busiest.entry(labels).or_default().push(link);
    }
    for (name, help, figure) in FIGURES {
        page.metric(name, help);
        let join = if name.ends_with("_seconds") { f64::max } else { |a, b| a + b };
        for (labels, links) in &busiest {
            page.sample(labels, links.iter().map(figure).fold(0.0, join));
        }
    }
}
