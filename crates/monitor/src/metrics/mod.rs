//! `/metrics`. Everything is read from what the server counts anyway, when it is asked for.

mod links;
mod page;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use gannet_jetstream::checkup::{Checkup, ConsumerVitals, DiskVitals, StreamVitals};

use crate::doctor::{Kind, Look, Severity, WINDOW, certificates};
use crate::links::{KINDS, Links, Traffic};
use crate::query::{Query, Refusal};
use crate::response::{self, Response};
use crate::{Monitor, Phase, usage};
use page::Page;

/// So many links, streams, consumers and accounts' limits get series of their own, unless the query says otherwise.
const USUAL_TOP: usize = 100;
const MOST_TOP: usize = 10_000;

/// A metric's name and help, and how to read it.
type Figure<T> = (&'static str, &'static str, fn(&T) -> u64);

/// The first `count` in falling order of `weight`.
fn heaviest<T>(all: impl Iterator<Item = T>, count: usize, weight: impl Fn(&T) -> u64) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|each| Reverse(weight(each)));
    all.truncate(count);
    all
}

impl Monitor {
    pub(crate) async fn metrics(&self, query: &Query<'_>) -> Result<Response, Refusal> {
        let top = query.count_up_to("top", USUAL_TOP, MOST_TOP)?;
        let (look, mut page) = (self.look().await, Page::default());
        self.write_process(&mut page);
        let links = self.links();
        self.write_traffic(&mut page, &links);
        links::write(&mut page, &links, self.router.refusals(), top);
        self.write_findings(&mut page, look.as_ref());
        if let Some(Look { disk, checkup }) = look {
            page.metric("jetstream_responsive", "Whether JetStream's threads answered this scrape.")
                .value(u8::from(checkup.is_some()));
            write_disk(&mut page, &disk);
            if let Some(checkup) = checkup {
                write_storage(&mut page, &checkup, top);
                write_streams(&mut page, &checkup, top);
                write_consumers(&mut page, &checkup, top);
                write_replicas(&mut page, &checkup);
            }
        }
        Ok(response::private("text/plain; version=0.0.4; charset=utf-8", page.text))
    }

    fn write_process(&self, page: &mut Page) {
        let labels = [("version", env!("CARGO_PKG_VERSION")), ("server", self.router.server_name())];
        page.metric("info", "The release, and the server's name.").sample(&labels, 1);
        page.metric("ready", "Whether it has started, and is not stopping.")
            .value(u8::from(*self.phase.lock() == Phase::Ready));
        page.metric("start_time_seconds", "When it started.").value(self.start.as_second());
        page.metric("cpu_seconds_total", "Processor time.").value(usage::cpu_time().as_secs_f64());
        if let Some(bytes) = usage::resident_bytes() {
            page.metric("resident_memory_bytes", "Resident memory.").value(bytes);
        }
        let import = self.import_gauge().read();
        page.metric("import_bytes", "How much of nats-server's store this start has had to import.")
            .value(import.total);
        page.metric("import_remaining_bytes", "What is still to be copied of that.").value(import.remaining);
        page.metric("certificate_expiry_time_seconds", "When each certificate in use ends.");
        for ((file, subject), end) in certificates(&self.router) {
            let labels = [("file", &*file.to_string_lossy()), ("subject", &subject)];
            page.sample(&labels, end.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
        }
    }

    fn write_traffic(&self, page: &mut Page, links: &Links) {
        let stats = self.router.stats();
        page.metric("connections", "Open client connections.").value(stats.connections);
        page.metric("connections_limit", "The server's max_connections.")
            .value(self.router.options().max_connections);
        page.metric("accepted_connections_total", "Client connections, refused ones included.")
            .value(stats.total_connections);
        page.metric("subscriptions", "Subscriptions, the server's own included.").value(stats.subscriptions);
        page.metric("publisher_stalls_total", "Times that a publisher waited for a slow subscriber.")
            .value(stats.stalled_clients);
        let [received, sent] = Traffic::of(&stats);
        let messages =
            |traffic: &Traffic| (traffic.clients.messages, traffic.links.map(|flow| flow.messages));
        let bytes = |traffic: &Traffic| (traffic.clients.bytes, traffic.links.map(|flow| flow.bytes));
        let (slow, stale) = ((stats.slow_consumers, links.slow()), (stats.stale_connections, links.stale()));
        for (name, help, (clients, of_links)) in [
            ("received_messages_total", "Messages received.", messages(&received)),
            ("received_bytes_total", "Their headers and payloads.", bytes(&received)),
            ("sent_messages_total", "Messages sent.", messages(&sent)),
            ("sent_bytes_total", "Their headers and payloads.", bytes(&sent)),
            ("slow_consumers_total", "Connections closed for reading too slowly.", slow),
            ("stale_connections_total", "Connections closed for not answering.", stale),
        ] {
            page.metric(name, help).sample(&[("peer", "client")], clients);
            KINDS
                .iter()
                .zip(of_links)
                .for_each(|(kind, count)| _ = page.sample(&[("peer", kind.name())], count));
        }
    }

    fn write_findings(&self, page: &mut Page, look: Option<&Look>) {
        page.metric("refusals_total", "Refusals and closed connections, by what `gannet explain` takes.");
        for (reason, total) in self.router.refusals().totals() {
            let routine = if reason.is_routine() { "true" } else { "false" };
            page.sample(
                &[("source", reason.topic().name()), ("reason", &reason.id()), ("routine", routine)],
                total,
            );
        }
        page.metric("findings", "What `gannet doctor` finds.");
        let findings = self.findings(look, WINDOW);
        for (&kind, severity) in
            Kind::NAMES.iter().flat_map(|kind| [(kind, Severity::Warning), (kind, Severity::Critical)])
        {
            let count =
                findings.iter().filter(|found| found.severity == severity && found.kind == kind).count();
            page.sample(&[("kind", kind), ("severity", severity.name())], count);
        }
    }
}

fn write_disk(page: &mut Page, disk: &DiskVitals) {
    page.histogram("journal_sync_seconds", "Each write to the journal, with its sync.", &disk.syncs);
    page.histogram(
        "commit_seconds",
        "From a leader's proposal until it is applied; one at a time for each stream.",
        &disk.commits,
    );
    page.metric("journal_write_age_seconds", "How long the write under way has taken.")
        .value(disk.writing_for.as_secs_f64());
    page.metric("repaired_messages_total", "Damaged messages fetched from other replicas.")
        .value(disk.damage.repaired);
    page.metric("lost_messages_total", "Damaged messages that no replica had.").value(disk.damage.lost);
}

fn write_storage(page: &mut Page, checkup: &Checkup, top: usize) {
    if let Some(space) = checkup.space {
        page.metric("disk_free_bytes", "What is free on the store's file system.").value(space.free);
        page.metric("disk_size_bytes", "The size of the store's file system.").value(space.total);
    }
    let (of_server, of_accounts): (Vec<_>, Vec<_>) =
        checkup.allowances.iter().partition(|each| each.account.is_none());
    let fullest =
        heaviest(of_accounts.into_iter(), top, |each| each.used.saturating_mul(1000) / each.limit.max(1));
    for (name, help, is_limit) in [
        (
            "storage_used_bytes",
            "Stored bytes of the server, and of the accounts nearest their limits.",
            false,
        ),
        ("storage_limit_bytes", "The limits on those.", true),
    ] {
        page.metric(name, help);
        for each in of_server.iter().chain(&fullest) {
            let (storage, tier) = (
                each.storage.to_string().to_lowercase(),
                each.tier.map_or(String::new(), |tier| format!("R{tier}")),
            );
            let labels =
                [("storage", &*storage), ("account", each.account.as_deref().unwrap_or("")), ("tier", &tier)];
            page.sample(&labels, if is_limit { each.limit } else { each.used });
        }
    }
}

fn write_streams(page: &mut Page, checkup: &Checkup, top: usize) {
    let sums: [Figure<StreamVitals>; 7] = [
        ("streams", "Streams with a replica here.", |_| 1),
        ("led_streams", "Streams that this server leads.", |stream| stream.is_led_here.into()),
        ("ailing_streams", "Replicas here that are paused, damaged, being copied or leaderless.", |stream| {
            stream.ailment.is_some().into()
        }),
        ("consumers", "Consumers of the streams that this server leads.", |stream| {
            stream.consumers.len() as u64
        }),
        ("stored_messages", "Messages in all replicas here.", |stream| stream.messages),
        ("damaged_messages", "Messages that wait for another replica's copy.", |stream| stream.damaged),
        (
            "mqtt_migration_remaining_messages",
            "Retained messages of nats-server 2.9 still to be moved.",
            |stream| stream.old_retained,
        ),
    ];
    for (name, help, figure) in sums {
        page.metric(name, help).value(checkup.streams.iter().map(figure).sum::<u64>());
    }
    let each: [Figure<StreamVitals>; 3] = [
        ("stream_messages", "Messages in each of the largest streams.", |stream| stream.messages),
        ("stream_bytes", "Their bytes.", |stream| stream.bytes),
        ("stream_last_sequence", "Their last sequence, whose rise is the rate of storing.", |stream| {
            stream.last_seq
        }),
    ];
    let largest = heaviest(checkup.streams.iter(), top, |stream| stream.bytes);
    for (name, help, figure) in each {
        page.metric(name, help);
        for stream in &largest {
            page.sample(&[("account", &stream.account), ("stream", &stream.name)], figure(stream));
        }
    }
}

fn write_consumers(page: &mut Page, checkup: &Checkup, top: usize) {
    let all = || {
        checkup
            .streams
            .iter()
            .flat_map(|stream| stream.consumers.iter().map(move |consumer| (stream, consumer)))
    };
    page.metric("pending_messages", "Messages that all consumers here have yet to deliver.")
        .value(all().map(|(_, each)| each.backlog).sum::<u64>());
    let each: [Figure<ConsumerVitals>; 3] = [
        (
            "consumer_pending_messages",
            "Messages yet to be delivered, for the consumers furthest behind.",
            |each| each.backlog,
        ),
        ("consumer_unacked_messages", "Their deliveries that await an ack.", |each| each.unacked),
        ("consumer_redelivered_messages", "Those of them that were delivered more than once.", |each| {
            each.redelivered
        }),
    ];
    let furthest = heaviest(all(), top, |(_, consumer)| consumer.backlog + consumer.unacked);
    for (name, help, figure) in each {
        page.metric(name, help);
        for (stream, consumer) in &furthest {
            page.sample(
                &[("account", &stream.account), ("stream", &stream.name), ("consumer", &consumer.name)],
                figure(consumer),
            );
        }
    }
}

fn write_replicas(page: &mut Page, checkup: &Checkup) {
    let led = checkup.streams.iter().filter(|stream| stream.is_led_here).flat_map(|stream| &stream.cluster);
    let mut servers = BTreeMap::new();
    for peer in led
        .chain(checkup.catalog.iter().map(|catalog| &catalog.cluster))
        .flat_map(|cluster| &cluster.replicas)
    {
        let (lag, behind) = servers.entry(&peer.name).or_insert((0, 0));
        (*lag, *behind) = (peer.lag.max(*lag), *behind + u64::from(!peer.current));
    }
    page.metric(
        "replica_lag_entries",
        "How far each server is behind at most, in the groups that this one leads.",
    );
    servers.iter().for_each(|(name, (lag, _))| _ = page.sample(&[("peer", name)], lag));
    page.metric("replicas_not_current", "How many of its replicas in those groups are not current.");
    servers.iter().for_each(|(name, (_, behind))| _ = page.sample(&[("peer", name)], behind));
}
