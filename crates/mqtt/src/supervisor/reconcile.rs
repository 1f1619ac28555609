//! Makes the consumers fit the sessions, and removes what belongs to no session. The gates of both streams
//! are closed meanwhile, so nothing is acknowledged that a session's missing consumer would have kept.
//! This is for a lone server, which knows of every session that is in use.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use gannet_reason::Code;
use gannet_stream::errand::{Done, Edit, Edits, Errand, Returned, Surveyed};

use super::api::Stream;
use crate::fault::Failure;
use crate::session::{self, Found, Key, Record};
use crate::stores::Store;
use crate::tenant::Tenant;

/// How many consumers are put at once.
const AT_ONCE: usize = 1024;

pub(super) struct Streams<'a> {
    pub sessions: &'a Stream,
    pub messages: &'a Stream,
    pub held: Option<&'a Stream>,
    pub releases: Option<&'a Stream>,
}

/// A consumer as it should be. Without filters it should not be.
#[derive(Default)]
pub(super) struct Wanted {
    pub filters: Vec<String>,
    /// nats-server's consumers that it takes over from.
    pub theirs: Vec<String>,
}

/// What the streams should hold.
#[derive(Default)]
pub(super) struct Plan {
    pub sessions: HashSet<Key>,
    pub consumers: HashMap<String, Wanted>,
    pub shares: HashMap<String, BTreeSet<Key>>,
    pub records: Edits,
    /// A newer gannet has stored sessions, which may need any consumer.
    pub has_unknown_sessions: bool,
}

impl Plan {
    pub fn add(&mut self, key: Key, record: &Record, theirs: Vec<String>) {
        self.sessions.extend(record.is_written().then_some(key));
        match record.consumer_filters() {
            filters if filters.is_empty() => {
                self.consumers.extend(theirs.into_iter().map(|name| (name, Wanted::default())))
            }
            filters => _ = self.consumers.insert(key.consumer(), Wanted { filters, theirs }),
        }
        for (name, filters) in record.shares() {
            self.shares.entry(name.clone()).or_default().insert(key);
            self.consumers.insert(name, Wanted { filters, theirs: Vec::new() });
        }
    }
}

/// `is_first` says that no client has been served since the server started.
pub(super) async fn run(tenant: &Tenant, streams: Streams<'_>, is_first: bool) -> Result<(), Failure> {
    let Streams { sessions, messages, held, releases } = streams;
    let mut plan = read_sessions(tenant, sessions).await?;
    let survey = messages.ask(Errand::Survey).await?;
    for Surveyed { name, filters, .. } in
        survey.consumers.into_iter().filter(|each| session::is_our_consumer(&each.name))
    {
        if is_first && plan.shares.contains_key(&name) {
            // The members that had these deliveries are gone.
            let consumer = Arc::from(&*name);
            drop(messages.ask(|done| Errand::Settle {
                consumer,
                acked: Vec::new(),
                returned: Returned::All,
                done,
            }));
        }
        match plan.consumers.get(&name) {
            Some(wanted) if wanted.filters == filters && wanted.theirs.is_empty() => {
                _ = plan.consumers.remove(&name)
            }
            None if !plan.has_unknown_sessions => _ = plan.consumers.insert(name, Wanted::default()),
            Some(_) | None => {}
        }
    }
    let follow = |name: &str, wanted: &Wanted, done| {
        session::follow(tenant, name, &wanted.filters, &wanted.theirs, done)
    };
    put_consumers(tenant, messages, plan.consumers, follow).await?;
    // Only now, since nats-server's records name the consumers that had to be taken over.
    sessions.edit(plan.records).await?;
    tenant.shares.replace(plan.shares);

    let is_alive = |key: Key| plan.sessions.contains(&key) || tenant.seats.is_in_use(key);
    if let Some(releases) = releases {
        tidy_releases(releases, |key, _| is_alive(key)).await?;
    }
    let Some(held) = held else { return Ok(()) };
    let tokens = tidy_held(held, |key, _| is_alive(key)).await?;
    let mut unclaims = Edits::default();
    for claim in survey.claims.into_iter().filter(|claim| !tokens.contains(claim)) {
        unclaims.push(Edit::Unclaim(claim), &[], b"", b"");
    }
    messages.edit(unclaims).await
}

/// Shows `visit` each stored session with its sequence, and nats-server's with the names of their consumers.
/// With `only`, it is those with these subjects.
pub(super) async fn for_each_record(
    tenant: &Tenant,
    sessions: &Stream,
    only: Option<Vec<String>>,
    mut visit: impl FnMut(&mut Plan, Key, u64, Record, Option<Vec<String>>),
) -> Result<Plan, Failure> {
    let (mut plan, mut from, prefix) = (Plan::default(), 0, tenant.prefix(Store::Sessions));
    let filters = only.unwrap_or_else(|| vec![format!("{prefix}*")]);
    while !filters.is_empty()
        && let Some(page) = sessions.next_page_of(&filters, &mut from).await?
    {
        for (stamp, message) in page.messages.iter() {
            let Some(key) = message.subject.get(prefix.len()..).and_then(Key::parse) else { continue };
            match Record::decode(message.payload) {
                Ok(Found::Ours(record)) => visit(&mut plan, key, stamp.seq, record, None),
                Ok(Found::Theirs(record, theirs)) => visit(&mut plan, key, stamp.seq, record, Some(theirs)),
                _ if tenant.seats.is_in_use(key) => {}
                Ok(Found::Newer(_)) => {
                    plan.sessions.insert(key);
                    plan.has_unknown_sessions = true;
                }
                Err(error) => {
                    let (seq, account, store, error) =
                        (stamp.seq, tenant.name(), sessions.store, error.to_string());
                    log::warn!(
                        "MQTT cannot read session {seq} of '{account} > {store}', whose client gets a new one: {error:?}"
                    );
                }
            }
        }
    }
    Ok(plan)
}

async fn read_sessions(tenant: &Tenant, sessions: &Stream) -> Result<Plan, Failure> {
    // A seat's record is the later word: what it changes is posted already, or waits at the gate.
    let mut seated = tenant.seats.records();
    let visit = |plan: &mut Plan, key, _, mut record: Record, theirs: Option<Vec<String>>| {
        if seated.get(&key).is_some_and(|seat| **seat != record || theirs.is_some()) {
            return;
        }
        seated.remove(&key);
        // The server has been in a cluster, and this session in use there.
        let was_held = record.holder.take().is_some();
        if was_held {
            record = if record.is_stored() { Record { last_will: None, ..record } } else { Record::none("") };
        }
        if was_held || theirs.is_some() {
            session::push_record(&mut plan.records, Edit::Put, tenant, key, &record);
        }
        session::set_deadline(tenant, key, &record);
        plan.add(key, &record, theirs.unwrap_or_default());
    };
    let mut plan = for_each_record(tenant, sessions, None, visit).await?;
    for (key, record) in seated {
        plan.add(key, &record, Vec::new());
        session::push_record(&mut plan.records, Edit::Put, tenant, key, &record);
    }
    Ok(plan)
}

pub(super) async fn put_consumers(
    tenant: &Tenant,
    messages: &Stream,
    consumers: HashMap<String, Wanted>,
    errand: impl Fn(&str, &Wanted, Done<()>) -> Errand,
) -> Result<(), Failure> {
    let errand = &errand;
    let put = |(name, wanted): (String, Wanted)| async move {
        messages.ask(|done| errand(&name, &wanted, done)).await
    };
    let outcomes = stream::iter(consumers).map(put).buffer_unordered(AT_ONCE);
    let failures: Vec<Failure> =
        outcomes.filter_map(|outcome| std::future::ready(outcome.err())).collect().await;
    // Waiting would not lift a limit, and would keep every other session from its messages.
    if let Some(failure) = failures.iter().find(|failure| !failure.is_refusal(Code::MaximumConsumersLimit)) {
        return Err(failure.clone());
    }
    if let Some(failure) = failures.first() {
        log::error!(
            "{} MQTT sessions of '{}' get no messages above QoS 0: {failure}",
            failures.len(),
            tenant.name()
        );
    }
    Ok(())
}

/// Also gives nats-server's PUBRELs, which are on one subject for each session, a subject each.
/// `is_alive` is given a message's session and sequence.
pub(super) async fn tidy_releases(
    releases: &Stream,
    is_alive: impl Fn(Key, u64) -> bool,
) -> Result<(), Failure> {
    let (prefix, mut from) = (format!("{}pubrel.", Store::Releases.prefix()), 0);
    while let Some(page) = releases.next_page(&format!("{prefix}>"), &mut from).await? {
        let mut edits = Edits::default();
        for (stamp, message) in page.messages.iter() {
            let mut tokens = gannet_subject::tokens(message.subject.get(prefix.len()..).unwrap_or_default());
            let key = tokens.next().and_then(Key::parse).filter(|&key| is_alive(key, stamp.seq));
            match (key, tokens.next(), crate::headers::number::<u16>(message.headers, "PubRel")) {
                (Some(_), Some(_), _) => continue,
                (Some(key), None, Some(id)) => edits.push(
                    Edit::Move(stamp.seq),
                    &[key.release_subject(id).as_bytes()],
                    message.headers,
                    b"",
                ),
                _ => edits.push(Edit::Remove(stamp.seq), &[], b"", b""),
            };
        }
        releases.edit(edits).await?;
    }
    Ok(())
}

/// Gives the tokens of the messages that stay.
pub(super) async fn tidy_held(
    held: &Stream,
    is_alive: impl Fn(Key, u64) -> bool,
) -> Result<HashSet<u64>, Failure> {
    let (mut tokens, mut from) = (HashSet::default(), 0);
    while let Some(page) = held.next_page(">", &mut from).await? {
        let mut edits = Edits::default();
        for (stamp, message) in page.messages.iter() {
            if Key::of_held(message.subject).is_some_and(|key| is_alive(key, stamp.seq)) {
                tokens.insert(page.epoch.token(stamp.seq));
            } else {
                edits.push(Edit::Remove(stamp.seq), &[], b"", b"");
            }
        }
        held.edit(edits).await?;
    }
    Ok(tokens)
}
