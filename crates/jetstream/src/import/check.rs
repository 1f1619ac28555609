//! Reads all that an import would, writes nothing, and tells what it would come to.

use std::fmt::{self, Display};
use std::path::Path;

use gannet_config::{JetStreamOptions, Options};
use gannet_formats::filestore::block::record_size;
use gannet_formats::folder::{Findings, Kind, Size};

use super::marker::{self, State};
use super::plan::{self, Plan};
use super::settle::{self, Held};
use super::{Consent, Error, Folders, Verdict, keys_of};

/// What [`check`] has found. It is displayed as lines of text.
#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    obstacles: Vec<Error>,
}

impl Report {
    /// By the first obstacle that was found.
    pub fn verdict(&self) -> Verdict {
        self.obstacles.first().map_or(Verdict::Ready, Error::verdict)
    }

    fn say(&mut self, line: impl Display) {
        self.lines.push(line.to_string());
    }
}

impl Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))?;
        self.obstacles.iter().try_for_each(|error| writeln!(formatter, "The import would stop: {error}"))
    }
}

/// It takes no lock, so a server may be running. It blocks.
pub fn check(options: &Options, jetstream: &JetStreamOptions, consent: Consent) -> Report {
    let mut report = Report::default();
    if let Err(error) = fill(&mut report, options, jetstream, consent) {
        report.obstacles.push(error);
    }
    report
}

fn fill(
    report: &mut Report,
    options: &Options,
    jetstream: &JetStreamOptions,
    consent: Consent,
) -> Result<(), Error> {
    let folders = Folders::within(&jetstream.store_dir);
    let (mut store, theirs) = (folders.list_theirs()?, &folders.theirs);
    let is_begun = match marker::state(&folders, &store)? {
        State::Nothing => {
            store.findings.0.iter().for_each(|finding| report.say(format_args!("Note: {finding}")));
            report.say(format_args!("{theirs:?} has no streams, so there is nothing to import."));
            return Ok(());
        }
        State::Finished(marker) => {
            marker.confirm(&folders, &store)?;
            report.say(format_args!("{theirs:?} has been imported, and has not changed since."));
            return Ok(());
        }
        State::Unfinished(_) => true,
        State::NotBegun => false,
    };
    let (keys, mut findings) = (keys_of(jetstream), std::mem::take(&mut store.findings));
    let streams = plan::describe(&store, &keys, consent.keeps_replicas(options), &mut findings);
    let mut plans: Vec<_> = streams.iter().map(|stream| Plan::open(stream, &mut findings)).collect();
    report.say(format_args!("nats-server's store in {theirs:?}:\n"));
    let held = list_streams(report, &mut plans, &mut findings);

    let segments = segment_bytes(&folders.ours);
    let needed = plan::space_needed(&plans, jetstream).saturating_sub(if is_begun { segments } else { 0 });
    let free = free_bytes(&folders.ours)?;
    report.say(format_args!("\nIt needs about {needed} bytes in {:?}, and {free} are free.", folders.ours));
    if is_begun {
        report.say("An import has begun, and the next start goes on with it.");
    }
    settle::remarks(options, &held).iter().for_each(|remark| report.say(format_args!("Note: {remark}")));
    let bytes = held.iter().map(|stream| stream.bytes).fold(0, u64::saturating_add);
    if let Some(most) = jetstream.max_file_store.filter(|&most| bytes > most) {
        report.say(format_args!(
            "Note: The streams have {bytes} bytes, above the max_file_store of {most}. All are imported, and \
             publishes are refused until messages are removed or the limit is raised"
        ));
    }
    for finding in &findings.0 {
        report.say(format_args!(
            "{}: {finding}",
            if finding.kind == Kind::Notice { "Note" } else { "Unreadable" }
        ));
    }

    findings.0.retain(|finding| finding.kind > consent.accepted());
    report.obstacles.extend(Error::of_findings(&folders, findings.0));
    report.obstacles.extend((needed > free).then(|| Error::NoSpace {
        folders: folders.clone(),
        needed,
        free,
    }));
    report.obstacles.extend(
        (store.is_clustered && !consent.takes_a_clusters(options)).then(|| Error::Clustered(folders.clone())),
    );
    // Opening gannet's store would write to it, so only its messages can be seen from here.
    report.obstacles.extend((!is_begun && segments > 0).then_some(Error::Occupied(folders)));
    if report.obstacles.is_empty() {
        report.say("It is ready to be imported.");
    }
    Ok(())
}

/// Reads every message, and makes a table.
fn list_streams(report: &mut Report, plans: &mut [Plan<'_>], findings: &mut Findings) -> Vec<Held> {
    let width = plans.iter().map(|plan| plan.stream.label().chars().count()).fold(20, usize::max);
    let mut row = |label: &str, messages: &dyn Display, bytes: &dyn Display, consumers: &dyn Display| {
        report.say(format_args!("{label:width$} {messages:>13} {bytes:>16} {consumers:>10}"))
    };
    row("Account > stream", &"Messages", &"Bytes", &"Consumers");
    let (mut held, mut total, mut consumers) = (Vec::new(), Size::default(), 0);
    for Plan { stream, contents } in plans {
        let mut size = Size::default();
        while let Some(batch) = contents.messages.next_batch(findings) {
            batch.messages().for_each(|message| size.add(Size { messages: 1, bytes: record_size(&message) }));
        }
        row(&stream.label(), &size.messages, &size.bytes, &contents.consumers.len());
        held.push(Held { account: stream.definition.account.clone(), bytes: size.bytes });
        total.add(size);
        consumers += contents.consumers.len();
    }
    row(&format!("{} streams", held.len()), &total.messages, &total.bytes, &consumers);
    held
}

fn segment_bytes(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let segments = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"segment-"));
    segments.filter_map(|entry| entry.metadata().ok()).map(|facts| facts.len()).sum()
}

/// On the file system that the folder is on, or would be made on.
fn free_bytes(folder: &Path) -> std::io::Result<u64> {
    let folder = std::path::absolute(folder)?;
    let figures = rustix::fs::statvfs(folder.ancestors().find(|path| path.exists()).unwrap_or(&folder))?;
    Ok(figures.f_bavail.saturating_mul(figures.f_frsize))
}
