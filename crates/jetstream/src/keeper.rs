//! The thread that makes checkpoints and keeps the store tidy.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gannet_router::Publisher;
use gannet_schema::{Event, Reply};
use gannet_store::{FileChanges, GroupCheckpoint, GroupId, Keeper, Round, Ticket};

use crate::context::Context;
use crate::tenant::Tenant;
use crate::{catalog, worker};

const TIDY_EVERY: Duration = Duration::from_secs(1);
/// A checkpoint has the whole catalog, so those for deletions take only one part in so many of the time.
const DELETIONS_SHARE: u32 = 20;
const RETRY: Duration = Duration::from_millis(100);

/// The answer to the deletion of a message that was to be erased.
pub(crate) struct Erasure {
    pub tenant: Arc<Tenant>,
    pub reply: Box<[u8]>,
    pub answer: Vec<u8>,
}

/// What one thread's groups add to a checkpoint.
#[derive(Default)]
pub(crate) struct Share {
    pub groups: Vec<GroupCheckpoint>,
    pub deleted: Vec<(GroupId, FileChanges)>,
    /// The entries that were written again.
    pub ticket: Ticket,
    /// Everyone must be asked again, as when a group could not write its segment and the journal is its only copy.
    pub is_incomplete: bool,
}

pub(crate) fn run(mut keeper: Keeper, context: &Context) {
    let (mut publisher, mut was_full) = (context.router.publisher(), false);
    let mut deletions_wait_until = Instant::now();
    loop {
        keeper.tidy();
        announce_full_disk(context, &mut publisher, &mut was_full);
        let pause =
            context.has_deletions.load(Ordering::Relaxed).then(|| deletions_wait_until - Instant::now());
        let (is_asked_for, began) = (keeper.wait(pause.unwrap_or(TIDY_EVERY)), Instant::now());
        let deletes = began >= deletions_wait_until && context.has_deletions.swap(false, Ordering::Relaxed);
        let is_last = context.is_closed.load(Ordering::Acquire);
        let erasures = std::mem::take(&mut *context.erasures.lock());
        let erases = context.must_erase.swap(false, Ordering::Relaxed) || !erasures.is_empty();
        if (is_asked_for || deletes || is_last || erases)
            && checkpoint(&mut keeper, context, erases).is_none()
        {
            return log::warn!(
                "JetStream stops without a last checkpoint. Nothing is lost: the next start replays the journal"
            );
        }
        if deletes {
            deletions_wait_until = began + (began.elapsed() * DELETIONS_SHARE).min(TIDY_EVERY);
        }
        for Erasure { tenant, reply, answer } in erasures {
            tenant.answer(&mut publisher, &reply, Reply::MessageDelete, Ok(answer));
        }
        publisher.flush();
        if is_last {
            return;
        }
    }
}

fn announce_full_disk(context: &Context, publisher: &mut Publisher, was_full: &mut bool) {
    let is_full = context.has_met_full_disk.swap(false, Ordering::Relaxed)
        || context.disk.fault().is_some_and(|fault| fault.is_full);
    if let Some(system) = context.system.as_ref().filter(|_| is_full && !*was_full) {
        let (server, server_id) = (context.router.server_name(), context.router.server_id());
        let cluster = &context.cluster.name();
        system.announce(
            publisher,
            Event::OutOfStorage { server, server_id, stream: "", cluster },
            crate::now(),
        );
        publisher.flush();
    }
    *was_full = is_full;
}

/// Tries until it succeeds, or the server stops.
fn persist<T>(context: &Context, mut attempt: impl FnMut() -> io::Result<T>) -> Option<T> {
    loop {
        match attempt() {
            Ok(value) => return Some(value),
            Err(_) if context.is_closed.load(Ordering::Acquire) => return None,
            Err(_) => std::thread::sleep(RETRY),
        }
    }
}

fn checkpoint(keeper: &mut Keeper, context: &Context, erases: bool) -> Option<()> {
    let mut round = persist(context, || if erases { keeper.begin_erasing() } else { Ok(keeper.begin()) })?;
    persist(context, || gather(&mut round, context))?;
    persist(context, || {
        // A follower's entries that are not applied yet are written again, and the journal's thread has ended.
        if context.is_closed.load(Ordering::Acquire) && context.journal.appended() > context.journal.durable()
        {
            context.journal.write_gathered().and_then(|()| context.journal.vouch())?;
        }
        keeper.commit(&mut round)
    })?;
    if context.cluster.is_clustered() {
        context.catalog.post(catalog::Mail::CheckpointIsOnDisk);
        context.workers.iter().for_each(|worker| worker.post(worker::Mail::CheckpointIsOnDisk));
    }
    Some(())
}

/// The catalog goes first. Whatever it has applied, it has told the workers by then, so no checkpoint
/// has a stream's creation or deletion without that stream's own share.
fn gather(round: &mut Round, context: &Context) -> io::Result<()> {
    let (sender, shares) = mpsc::channel();
    let (mut is_incomplete, covered) = (false, round.covers());
    let mut add = |count: usize| {
        for share in shares.iter().take(count) {
            let Share { groups, deleted, ticket, .. } = share;
            is_incomplete |= share.is_incomplete;
            groups.into_iter().for_each(|group| round.add(group));
            deleted.into_iter().for_each(|(group, files)| round.delete(group, files));
            round.wait_for(ticket);
        }
    };
    context.catalog.post(catalog::Mail::Checkpoint(covered, sender.clone()));
    add(1);
    context.workers.iter().for_each(|worker| worker.post(worker::Mail::Checkpoint(covered, sender.clone())));
    add(context.workers.len());
    if is_incomplete { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
}
