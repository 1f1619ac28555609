//! Moves the retained messages of nats-server 2.9, which are all on one subject, to a subject for each topic.
//!
//! It goes from the newest to the oldest, and copies a value only if its topic has none: so whatever is newer
//! wins, be it a later record or a client's message. A record is removed behind its copy in the same log, so
//! what is left on the old subject is all the state that the migration has.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use gannet_schema::format_duration;
use gannet_stream::errand::{Edit, Edits, Errand, Page, Selection};
use gannet_wire::Message;

use super::api::{self, Stream};
use crate::fault::Failure;
use crate::retained::{self, Legacy};
use crate::stores::Store;
use crate::tenant::Tenant;

const OLD_SUBJECT: &str = "$MQTT.rmsgs";
const RETRY: Duration = Duration::from_secs(2);

/// What has been done since a moment.
struct Count {
    since: Instant,
    processed: usize,
    transferred: usize,
}

impl Count {
    fn new() -> Self {
        Self { since: Instant::now(), processed: 0, transferred: 0 }
    }

    fn figures(&self) -> (usize, usize, String) {
        (self.processed, self.transferred, format_duration(crate::nanos(self.since.elapsed())))
    }
}

pub(super) async fn has_work(stream: &Stream) -> Result<bool, Failure> {
    Ok(stream.next_page(OLD_SUBJECT, &mut 0).await?.is_some())
}

/// Ends when the work is done or the stream is out of reach. The supervisor starts it again if need be.
pub(super) async fn run(tenant: Arc<Tenant>, stream: Stream) {
    let (mut total, mut last_complaint) = (Count::new(), String::new());
    loop {
        let outcome = match migrate(&tenant, &stream, &mut total).await {
            Ok(()) => finish(&tenant, &stream).await,
            Err(Failure::Missing(..) | Failure::Leaderless(_) | Failure::Deposed) => return,
            Err(failure) => Err(failure.to_string()),
        };
        let Err(complaint) = outcome else { break };
        if complaint != last_complaint {
            log::error!(
                "Transferring retained messages from '{OLD_SUBJECT}' is held up, and goes on by itself: {complaint}"
            );
        }
        last_complaint = complaint;
        tokio::time::sleep(RETRY).await;
    }
    if let (processed @ 1.., transferred, time) = total.figures() {
        log::info!(
            "Processed {processed} messages from '{OLD_SUBJECT}', successfully transferred {transferred} in {time}"
        );
    }
}

async fn migrate(tenant: &Tenant, stream: &Stream, total: &mut Count) -> Result<(), Failure> {
    let (mut through, mut pass) = (u64::MAX, Count::new());
    loop {
        let selection = Selection::Newest { filter: OLD_SUBJECT.to_owned(), through };
        let page = stream.ask(|done| Errand::Scan(selection, done)).await?;
        let Some((oldest, _)) = page.messages.get(0) else { return Ok(()) };
        if pass.processed > 0 && pass.since.elapsed() >= tenant.broker.options.retained_msgs_migration_timeout
        {
            let (processed, transferred, time) = std::mem::replace(&mut pass, Count::new()).figures();
            log::info!(
                "timed out while transferring retained messages from '{OLD_SUBJECT}' after {time}, {processed} processed, \
                 {transferred} successfully transferred"
            );
        }
        let (edits, transferred) = convert(&page);
        stream.edit(edits).await?;
        for count in [&mut pass, &mut *total] {
            count.processed += page.messages.len();
            count.transferred += transferred;
        }
        through = oldest.seq - 1;
    }
}

/// Also gives how many of the records could be read.
fn convert(page: &Page) -> (Edits, usize) {
    let (mut edits, mut headers, mut readable) = (Edits::default(), Vec::new(), 0);
    let mut subjects = HashSet::default();
    for (stamp, message) in page.messages.iter().rev() {
        match Legacy::decode(message.payload).and_then(|value| Ok((value.subject()?, value))) {
            // It must not be copied even if the copy of the newer one is refused, as on a full disk.
            Ok((subject, _)) if subjects.contains(&subject) => {
                edits.push(Edit::Remove(stamp.seq), &[], b"", b"");
                readable += 1;
            }
            Ok((subject, value)) => {
                let message = Message { subject: &subject, payload: &value.msg, ..Message::default() };
                retained::start_headers(&mut headers, message, value.qos()).finish();
                edits.push(
                    Edit::Move(stamp.seq),
                    &[Store::Retained.prefix().as_bytes(), &subject],
                    &headers,
                    &value.msg,
                );
                subjects.insert(subject);
                readable += 1;
            }
            Err(why) => {
                log::warn!(
                    "Unable to unmarshal retained message with sequence {}, skipping: {why:.200}",
                    stamp.seq
                );
                edits.push(Edit::Remove(stamp.seq), &[], b"", b"");
            }
        }
    }
    (edits, readable)
}

/// Leaves each topic its latest value, and then removes the empty ones that stood for cleared topics.
async fn finish(tenant: &Tenant, stream: &Stream) -> Result<(), String> {
    let filter = format!("{}>", Store::Retained.prefix());
    let current = api::look_up(tenant).await[Store::Retained as usize].take();
    let Some(Stream { mut config, .. }) =
        current.filter(|found| found.handle.epoch() == stream.handle.epoch())
    else {
        return Ok(());
    };
    config.subjects.retain(|subject| subject != OLD_SUBJECT);
    Store::Retained.settle(&mut config, &filter);
    let updated = api::put_stream(tenant, "UPDATE", &config).await;
    tenant.is_migrating.send_replace(false);
    updated.map_err(|unput| unput.why)?;
    remove_empty_values(stream, &filter).await.map_err(|failure| failure.to_string())
}

async fn remove_empty_values(stream: &Stream, filter: &str) -> Result<(), Failure> {
    let mut from = 0;
    while let Some(page) = stream.next_page(filter, &mut from).await? {
        let mut edits = Edits::default();
        for (stamp, _) in page.messages.iter().filter(|(_, message)| message.payload.is_empty()) {
            edits.push(Edit::Remove(stamp.seq), &[], b"", b"");
        }
        stream.edit(edits).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use gannet_stream::errand::Stamp;

    use super::*;

    #[test]
    fn only_a_topics_newest_record_is_offered_for_copying() {
        let mut page = Page { epoch: Default::default(), messages: Default::default(), last_seq: 3 };
        for (seq, topic) in [(1, "a"), (2, "b"), (3, "a")] {
            let record = format!(r#"{{"topic":"{topic}","msg":"dg=="}}"#);
            page.messages.push(Stamp { seq, time: 0, is_redelivery: false }, &[], b"", record.as_bytes());
        }
        let (edits, readable) = convert(&page);
        let edits: Vec<_> = edits.iter().map(|(edit, _)| edit).collect();
        assert_eq!((&edits[..], readable), (&[Edit::Move(3), Edit::Move(2), Edit::Remove(1)][..], 3));
    }
}
