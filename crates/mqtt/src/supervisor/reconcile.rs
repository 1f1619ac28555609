//! Makes the consumers fit the sessions, and removes what belongs to no session. The gates of both streams
//! are closed meanwhile, so nothing is acknowledged that a session's missing consumer would have kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use gannet_reason::Code;
use gannet_stream::errand::{Edit, Edits, Errand, Returned};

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
struct Wanted {
    filters: Vec<String>,
    /// nats-server's consumers that it takes over from.
    theirs: Vec<String>,
}

/// What the streams should hold.
#[derive(Default)]
struct Plan {
    sessions: HashSet<Key>,
    consumers: HashMap<String, Wanted>,
    shares: HashMap<String, BTreeSet<Key>>,
    records: Edits,
    /// A newer gannet has stored sessions, which may need any consumer.
    has_unknown_sessions: bool,
}

impl Plan {
    fn add(&mut self, key: Key, record: &Record, theirs: Vec<String>) {
        self.sessions.extend(record.is_stored().then_some(key));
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
    for (name, filters) in survey.consumers.into_iter().filter(|(name, _)| session::is_our_consumer(name)) {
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
    put_consumers(tenant, messages, plan.consumers).await?;
    // Only now, since nats-server's records name the consumers that had to be taken over.
    sessions.edit(plan.records).await?;
    tenant.shares.replace(plan.shares);

    let is_alive = |key: Key| plan.sessions.contains(&key) || tenant.seats.is_in_use(key);
    if let Some(releases) = releases {
        tidy_releases(releases, is_alive).await?;
    }
    let Some(held) = held else { return Ok(()) };
    let tokens = tidy_held(held, is_alive).await?;
    let mut unclaims = Edits::default();
    for claim in survey.claims.into_iter().filter(|claim| !tokens.contains(claim)) {
        unclaims.push(Edit::Unclaim(claim), &[], b"", b"");
    }
    messages.edit(unclaims).await
}

async fn read_sessions(tenant: &Tenant, sessions: &Stream) -> Result<Plan, Failure> {
    // A seat's record is the later word: what it changes is posted already, or waits at the gate.
    let mut seated = tenant.seats.records();
    let (mut plan, mut from, prefix) = (Plan::default(), 0, tenant.prefix(Store::Sessions));
    while let Some(page) = sessions.next_page(&format!("{prefix}*"), &mut from).await? {
        for (stamp, message) in page.messages.iter() {
            let Some(key) = Key::parse(&message.subject[prefix.len()..]) else { continue };
            let (record, theirs) = match (seated.get(&key), Record::decode(message.payload)) {
                (Some(seat), Ok(Found::Ours(stored))) if **seat == stored => (stored, Vec::new()),
                (Some(_), _) => continue,
                (None, Ok(Found::Ours(record))) => (record, Vec::new()),
                (None, Ok(Found::Theirs(record, theirs))) => {
                    session::push_record(&mut plan.records, tenant, key, &record);
                    (record, theirs)
                }
                (None, Ok(Found::Newer(_))) => {
                    plan.sessions.insert(key);
                    plan.has_unknown_sessions = true;
                    continue;
                }
                (None, Err(error)) => {
                    let (seq, account, store, error) =
                        (stamp.seq, tenant.name(), sessions.store, error.to_string());
                    log::warn!(
                        "MQTT cannot read session {seq} of '{account} > {store}', whose client gets a new one: {error:?}"
                    );
                    continue;
                }
            };
            seated.remove(&key);
            session::set_deadline(tenant, key, &record);
            plan.add(key, &record, theirs);
        }
    }
    for (key, record) in seated {
        plan.add(key, &record, Vec::new());
        session::push_record(&mut plan.records, tenant, key, &record);
    }
    Ok(plan)
}

async fn put_consumers(
    tenant: &Tenant,
    messages: &Stream,
    consumers: HashMap<String, Wanted>,
) -> Result<(), Failure> {
    let put = |(name, Wanted { filters, theirs }): (String, Wanted)| async move {
        messages.ask(|done| session::follow(tenant, &name, &filters, &theirs, done)).await
    };
    let outcomes = stream::iter(consumers).map(put).buffer_unordered(AT_ONCE);
    let failures: Vec<Failure> =
        outcomes.filter_map(|outcome| std::future::ready(outcome.err())).collect().await;
    // Waiting would not lift a limit, and would keep every other session from its messages.
    let is_a_limit = |failure: &Failure| matches!(failure, Failure::Refused(_, why) if why.code() == Code::MaximumConsumersLimit);
    if let Some(failure) = failures.iter().find(|failure| !is_a_limit(failure)) {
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
async fn tidy_releases(releases: &Stream, is_alive: impl Fn(Key) -> bool) -> Result<(), Failure> {
    let (prefix, mut from) = (format!("{}pubrel.", Store::Releases.prefix()), 0);
    while let Some(page) = releases.next_page(&format!("{prefix}>"), &mut from).await? {
        let mut edits = Edits::default();
        for (stamp, message) in page.messages.iter() {
            let mut tokens = gannet_subject::tokens(&message.subject[prefix.len()..]);
            let key = tokens.next().and_then(Key::parse).filter(|&key| is_alive(key));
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
async fn tidy_held(held: &Stream, is_alive: impl Fn(Key) -> bool) -> Result<HashSet<u64>, Failure> {
    let (mut tokens, mut from) = (HashSet::default(), 0);
    while let Some(page) = held.next_page(">", &mut from).await? {
        let mut edits = Edits::default();
        for (stamp, message) in page.messages.iter() {
            if Key::of_held(message.subject).is_some_and(&is_alive) {
                tokens.insert(page.epoch.token(stamp.seq));
            } else {
                edits.push(Edit::Remove(stamp.seq), &[], b"", b"");
            }
        }
        held.edit(edits).await?;
    }
    Ok(tokens)
}
