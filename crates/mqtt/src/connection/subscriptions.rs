//! A connection's subscriptions, and what they together grant a message.

use std::collections::BTreeMap;
use std::sync::Arc;

use gannet_router::census::SubscriptionRoll;
use gannet_router::{Account, InboxHandle, InternalSubscription};
use gannet_subject::Trie;
use smallvec::SmallVec;

use crate::packet::{Options, Qos};
use crate::topic::Filter;

/// Numbers a subscription. Later ones have higher numbers, from 1.
pub(super) type Tag = u64;

/// How a message goes to the client.
#[derive(Clone, Default)]
pub(super) struct Grant {
    pub qos: Qos,
    pub keeps_retain: bool,
    pub is_shared: bool,
    pub is_queued: bool,
    pub ids: SmallVec<[u32; 2]>,
}

impl Grant {
    pub fn of(options: Options) -> Self {
        let mut grant = Self::default();
        grant.add(options);
        grant
    }

    #[inline]
    fn add(&mut self, options: Options) {
        self.qos = self.qos.max(options.qos);
        self.keeps_retain |= options.keeps_retain;
        self.is_queued |= options.is_queued();
        if let Some(id) = options.id {
            self.ids.push(id);
        }
    }
}

pub(super) struct Subscription {
    pub tag: Tag,
    pub filter: Filter,
    pub options: Options,
    _routes: SmallVec<[InternalSubscription; 1]>,
}

#[derive(Clone, Copy)]
struct Candidate {
    tag: Tag,
    options: Options,
    skips_dollars: bool,
}

pub(super) struct Subscriptions {
    account: Arc<Account>,
    inbox: InboxHandle,
    roll: SubscriptionRoll,
    by_filter: BTreeMap<String, Subscription>,
    /// Those that are not shared.
    plain: Trie<SmallVec<[Candidate; 1]>>,
    shared: BTreeMap<Tag, (Options, bool)>,
    last_tag: Tag,
    /// The length of all filters together.
    pub bytes: usize,
}

impl Subscriptions {
    pub fn new(account: Arc<Account>, inbox: InboxHandle, roll: SubscriptionRoll) -> Self {
        let (by_filter, plain, shared) = Default::default();
        Self { account, inbox, roll, by_filter, plain, shared, last_tag: 0, bytes: 0 }
    }

    pub fn get(&self, text: &str) -> Option<&Subscription> {
        self.by_filter.get(text)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&String, &Subscription)> {
        self.by_filter.iter()
    }

    /// Adds a subscription, or changes its options without a gap in its messages.
    pub fn put(&mut self, text: &str, filter: Filter, options: Options) -> &Subscription {
        let subscription = self.by_filter.entry(text.to_owned()).or_insert_with(|| {
            (self.last_tag, self.bytes) = (self.last_tag + 1, self.bytes + text.len());
            let (inbox, tag) = (&self.inbox, self.last_tag);
            let except: &[&str] = if filter.skips_dollars() { &["$"] } else { &[] };
            let group = filter.share.as_deref().unwrap_or_default().as_bytes();
            let route = |subject: &str| {
                self.roll.enter(self.account.subscribe_inside(subject.as_bytes(), group, except, inbox, tag))
            };
            Subscription { tag, _routes: filter.subjects().map(route).collect(), filter, options }
        });
        subscription.options = options;
        let (tag, skips_dollars) = (subscription.tag, subscription.filter.skips_dollars());
        if subscription.filter.share.is_some() {
            self.shared.insert(tag, (options, skips_dollars));
            return subscription;
        }
        for subject in subscription.filter.subjects() {
            self.plain.update(subject.as_bytes(), |candidates| {
                let candidates = candidates.get_or_insert_default();
                candidates.retain(|candidate| candidate.tag != tag);
                candidates.push(Candidate { tag, options, skips_dollars });
            });
        }
        subscription
    }

    pub fn remove(&mut self, text: &str) -> Option<Tag> {
        let Subscription { tag, filter, .. } = self.by_filter.remove(text)?;
        self.bytes -= text.len();
        self.shared.remove(&tag);
        for subject in filter.subjects() {
            self.plain.update(subject.as_bytes(), |candidates| {
                candidates
                    .iter_mut()
                    .for_each(|candidates| candidates.retain(|candidate| candidate.tag != tag));
                candidates.take_if(|candidates| candidates.is_empty());
            });
        }
        Some(tag)
    }

    /// What a shared subscription grants a message that matches its subjects.
    #[inline]
    pub fn shared_grant(&self, tag: Tag, subject: &[u8]) -> Option<Grant> {
        let &(options, skips_dollars) = self.shared.get(&tag)?;
        (!skips_dollars || !subject.starts_with(b"$"))
            .then(|| Grant { is_shared: true, ..Grant::of(options) })
    }

    /// What the subscriptions that are not shared grant together, and the earliest of them. A client gets
    /// one copy of a message, however many of these match.
    #[inline]
    pub fn grant(&self, subject: &[u8], is_own: bool) -> Option<(Tag, Grant)> {
        let (mut earliest, mut grant) = (Tag::MAX, Grant::default());
        self.plain.visit_matches(subject, |candidates| {
            for &Candidate { tag, options, skips_dollars } in candidates {
                if !(is_own && options.no_local || skips_dollars && subject.starts_with(b"$")) {
                    earliest = earliest.min(tag);
                    grant.add(options);
                }
            }
        });
        (earliest < Tag::MAX).then_some((earliest, grant))
    }
}
