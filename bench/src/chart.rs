//! The README's chart: a bar for each headline ratio, on a logarithmic scale.

use crate::lab::Column;
use crate::metrics::{Metric, P50, RATE, RSS, TIME};
use crate::rounds::Outcome;

/// Those where the candidate loses belong here too.
const HEADLINES: [(&str, Metric, &str); 13] = [
    ("core.pubsub-16b", RATE, "Core messages, 16 B"),
    ("core.pubsub-1k", RATE, "Core messages, 1 KiB"),
    ("core.connections", RSS, "Memory for 10,000 connections"),
    ("links.leaf", RATE, "Across a leaf link"),
    ("stream.pipelined", RATE, "Stream publishes, 1,000 in flight"),
    ("stream.publish-64", RATE, "Stream publishes, 64 waiting clients"),
    ("stream.publish-1", P50, "Stream publishes, one at a time"),
    ("stream.pipelined-4k", RATE, "Stream publishes, 4 KiB"),
    ("stream.pull", RATE, "Pull and ack"),
    ("stream.restart", TIME, "Restart after a kill"),
    ("mqtt.qos1", RATE, "MQTT at QoS 1"),
    ("cluster.pipelined", RATE, "Replicated publishes, 1,000 in flight"),
    ("cluster.failover", TIME, "Failover"),
];

const WIDTH: usize = 760;
const ROW: usize = 24;
const TOP: usize = 44;
const LABELS_END: f64 = 250.0;
/// Where a ratio of 1 lies.
const PAR: f64 = 420.0;
const PER_DOUBLING: f64 = 36.0;

pub fn draw(outcomes: &[Outcome]) -> String {
    let ratio = |name: &str, metric| {
        outcomes.iter().find(|outcome| outcome.workload.name == name)?.ratio(Column::Default, metric)
    };
    let rows = HEADLINES.iter().filter_map(|&(name, metric, label)| Some((label, ratio(name, metric)?)));
    let bars: Vec<String> = rows.enumerate().map(|(row, (label, ratio))| bar(row, label, ratio)).collect();
    let bottom = TOP + bars.len() * ROW;
    let (height, bars) = (bottom + 12, bars.concat());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{PAR}" y="24" text-anchor="middle" font-weight="bold">gannet, which syncs, as a multiple of nats-server, which does not</text>
{bars}<path d="M{PAR} {TOP}V{bottom}" stroke="#333"/>
</svg>
"##
    )
}

fn bar(row: usize, label: &str, ratio: f64) -> String {
    let end = PAR + PER_DOUBLING * ratio.log2().clamp(-3.0, 8.0);
    let (top, baseline) = (TOP + row * ROW + 3, TOP + row * ROW + 17);
    let (colour, figure_at, anchor) =
        if ratio >= 1.0 { ("#1f77b4", end + 6.0, "start") } else { ("#d9730d", end - 6.0, "end") };
    let decimals = usize::from(ratio < 10.0);
    format!(
        r#"<text x="{LABELS_END}" y="{baseline}" text-anchor="end">{label}</text>
<path d="M{PAR} {top}H{end:.1}v18H{PAR}z" fill="{colour}"/>
<text x="{figure_at:.1}" y="{baseline}" text-anchor="{anchor}">{ratio:.decimals$}×</text>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads;

    #[test]
    fn each_measured_headline_has_a_bar_on_its_side_of_par() {
        let measured = |&(name, metric, _): &(&str, Metric, &str)| {
            let mut outcome = Outcome::new(workloads::all().find(|it| it.name == name).expect(name));
            outcome.record(Column::Candidate, Ok(vec![(metric, 4.0)]));
            outcome.record(Column::Default, Ok(vec![(metric, 1.0)]));
            outcome
        };
        let outcomes: Vec<Outcome> = HEADLINES.iter().map(measured).collect();
        let chart = draw(&outcomes[1..3]);
        assert_eq!(chart.matches('×').count(), 2);
        assert!(chart.contains("H492.0") && chart.contains(">4.0×"), "a rate four times as high wins");
        assert!(chart.contains("H348.0") && chart.contains(">0.2×"), "four times the memory loses");
    }
}
