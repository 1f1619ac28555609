//! SUBSCRIBE and UNSUBSCRIBE. All that have come in a row are stored together, and only then take effect.

use foldhash::HashMap;
use futures_util::future::try_join_all;

use super::Connection;
use super::access::check_subscription;
use super::flights::Origin;
use super::queues::{OWN, Parting, Queue};
use crate::fault::{Failure, Fault, Shown};
use crate::packet::PacketError::Forbidden;
use crate::packet::{Options, Packet, Qos, Reason, Retained, Wish};
use crate::publication::INTERNAL;
use crate::session::Owed;
use crate::topic::{Filter, SHARE};

/// The length of a session's filters together, which its record and its consumer must hold.
const MOST_FILTER_BYTES: usize = 1 << 20;

struct Change<'a> {
    text: &'a str,
    filter: Filter,
    /// `None` to unsubscribe.
    wish: Option<Wish>,
    /// Whether there is such a subscription when its turn comes.
    exists: bool,
}

struct Request<'a> {
    id: u16,
    is_subscribe: bool,
    changes: Vec<Result<Change<'a>, Fault>>,
}

/// The subscriptions as the requests so far would leave them.
struct Draft<'a> {
    changed: HashMap<&'a str, Option<Options>>,
    count: usize,
    bytes: usize,
    /// Whether the session's record or any consumer is concerned.
    is_stored: bool,
}

fn needs_a_consumer(filter: &Filter, options: Options) -> bool {
    filter.share.is_some() || options.is_queued()
}

impl Connection {
    pub(super) async fn change_subscriptions(&mut self) -> Result<(), Fault> {
        let input = std::mem::take(&mut self.input);
        let is_pruning = std::mem::take(&mut self.awaits_pruning);
        let lost = if is_pruning { self.lost_subscriptions() } else { Vec::new() };
        let mut draft = Draft {
            changed: HashMap::default(),
            count: self.subscriptions.iter().len(),
            bytes: self.subscriptions.bytes,
            is_stored: self.session.record().is_stored() || (is_pruning && self.tenant.is_clustered()),
        };
        lost.iter().try_for_each(|(text, _)| self.plan(&mut draft, text, None).map(drop))?;
        let (mut rest, mut requests) = (&input[..], Vec::new());
        while let Ok(Some((packet, length))) = self.next_packet(rest) {
            let (id, is_subscribe, asked): (_, _, Vec<_>) = match packet {
                Packet::Subscribe { id, filters } => {
                    (id, true, filters.into_iter().map(|(text, wish)| (text, Some(wish))).collect())
                }
                Packet::Unsubscribe { id, filters } => {
                    (id, false, filters.into_iter().map(|text| (text, None)).collect())
                }
                _ => break,
            };
            if asked
                .iter()
                .any(|(text, wish)| text.starts_with(SHARE) && wish.is_some_and(|wish| wish.options.no_local))
            {
                return Err(Forbidden("a shared subscription has No Local").into());
            }
            let changes = asked.into_iter().map(|(text, wish)| self.plan(&mut draft, text, wish)).collect();
            requests.push(Request { id, is_subscribe, changes });
            rest = &rest[length..];
        }
        self.input = rest.to_vec();

        let refusal = if draft.is_stored { self.store(draft).await? } else { None };
        let (subscribes, mut partings) = (requests.iter().any(|request| request.is_subscribe), Vec::new());
        for (text, fault) in &lost {
            self.report(fault);
            partings.extend(self.unsubscribe(text));
        }
        let answered = requests
            .into_iter()
            .try_for_each(|request| self.answer(request, refusal.as_ref(), &mut partings));
        self.follow_subscriptions();
        try_join_all(partings).await?;
        answered?;
        // The answers are not sent before this.
        if subscribes {
            self.tenant.spread_interest().await;
            self.scans.end_here(&self.tenant).await?;
        }
        Ok(())
    }

    fn plan<'a>(
        &self,
        draft: &mut Draft<'a>,
        text: &'a str,
        mut wish: Option<Wish>,
    ) -> Result<Change<'a>, Fault> {
        let filter = Filter::new(text).map_err(|error| Fault::Filter(Shown::new(text), error))?;
        let old =
            draft.changed.get(text).copied().unwrap_or_else(|| Some(self.subscriptions.get(text)?.options));
        if let Some(Wish { options, .. }) = &mut wish {
            check_subscription(&self.sender.visitor, text, &filter)?;
            // A message at QoS 2 could not go to another member once its first had left.
            if filter.share.is_some() || self.tenant.broker.options.downgrade_qos2_subscribe {
                options.qos = options.qos.min(Qos::AtLeastOnce);
            }
            options.keeps_queue = options.qos == Qos::AtMostOnce && old.is_some_and(Options::is_queued);
            if old.is_none() {
                self.check_room(draft, text, &filter)?;
                (draft.count, draft.bytes) = (draft.count + 1, draft.bytes + text.len());
            }
        } else if old.is_some() {
            (draft.count, draft.bytes) = (draft.count - 1, draft.bytes - text.len());
        }
        let new = wish.map(|wish| wish.options);
        draft.is_stored |= old.into_iter().chain(new).any(|options| needs_a_consumer(&filter, options));
        draft.changed.insert(text, new);
        Ok(Change { text, filter, wish, exists: old.is_some() })
    }

    fn check_room(&self, draft: &Draft<'_>, text: &str, filter: &Filter) -> Result<(), Fault> {
        let (server, subject) = (self.sender.visitor.options(), filter.subjects().next().unwrap_or_default());
        if subject.starts_with(INTERNAL) {
            return Err(Fault::ReservedTopic(Shown::new(text)));
        }
        let limits = [
            ("max_subscriptions", draft.count + 1, Some(self.sender.visitor.max_subscriptions())),
            ("max_sub_tokens", subject.split('.').count(), server.max_sub_tokens),
            ("the bytes of a session's filters", draft.bytes + text.len(), Some(MOST_FILTER_BYTES)),
        ];
        let hit = limits
            .into_iter()
            .find_map(|(what, needed, limit)| Some((what, limit.filter(|&limit| needed > limit)?)));
        hit.map_or(Ok(()), |(what, limit)| {
            Err(Fault::SubscriptionLimit { filter: Shown::new(text), what, limit })
        })
    }

    /// Gives the refusal, if the streams have refused and are as before.
    async fn store(&mut self, draft: Draft<'_>) -> Result<Option<Fault>, Fault> {
        let (before, mut next) = (self.session.record().clone(), self.session.record().clone());
        next.last_will = self.last_will();
        for (text, options) in draft.changed {
            match options {
                Some(options) => next.filters.insert(text.to_owned(), options),
                None => next.filters.remove(text),
            };
        }
        match self.session.change(next).await {
            Ok(()) => Ok(None),
            Err(refusal @ Failure::Refused(..)) => {
                // What had been refused then need not be undone, and may well be refused again.
                _ = self.session.change(before).await;
                Ok(Some(refusal.into()))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    fn answer(
        &mut self,
        Request { id, is_subscribe, changes }: Request<'_>,
        refusal: Option<&Fault>,
        partings: &mut Vec<Parting>,
    ) -> Result<(), Fault> {
        let (mut granted, mut removed, mut why) = (Vec::new(), Vec::new(), String::new());
        for change in changes {
            match refusal.map_or(change, |refusal| Err(refusal.clone())) {
                Ok(Change { text, filter, wish: Some(wish), exists }) => {
                    let subscription = self.subscriptions.put(text, filter, wish.options);
                    let wants_retained =
                        wish.retained == Retained::Always || (wish.retained == Retained::IfNew && !exists);
                    if wants_retained && subscription.filter.share.is_none() {
                        self.scans.add(subscription, Owed::default(), !exists);
                    }
                    self.open_queue(text);
                    granted.push(Ok(wish.options.qos));
                }
                Ok(Change { text, wish: None, exists, .. }) => {
                    partings.extend(self.unsubscribe(text));
                    removed.push(if exists { Reason::Success } else { Reason::NoSubscriptionExisted });
                }
                // MQTT 3.1.1 has no way to refuse an UNSUBSCRIBE.
                Err(fault @ Fault::Store(_)) if !is_subscribe => return Err(fault),
                Err(fault) => {
                    self.report(&fault);
                    why = fault.explanation();
                    granted.push(Err(fault.reason()));
                    removed.push(fault.reason());
                }
            }
        }
        if is_subscribe {
            self.sender.writer.suback(id, &granted, &why)
        } else {
            self.sender.writer.unsuback(id, &removed)
        }
        Ok(())
    }

    /// Starts reading the consumer of a subscription that has one.
    pub(super) fn open_queue(&mut self, text: &str) {
        let Some(subscription) = self.subscriptions.get(text) else { return };
        self.has_no_local |= subscription.options.no_local;
        match &subscription.filter.share {
            Some(consumer) => {
                self.queues.entry(subscription.tag).or_insert_with(|| Queue::new(consumer)).open()
            }
            None if !subscription.options.is_queued() => {}
            None => self.queues.get_mut(&OWN).into_iter().for_each(Queue::open),
        }
    }

    fn unsubscribe(&mut self, text: &str) -> Option<Parting> {
        let tag = self.subscriptions.remove(text)?;
        self.scans.remove(tag);
        self.queues.get_mut(&tag)?.close(&self.tenant, std::iter::empty())
    }

    /// Lets go of the queues that no subscription needs any more.
    fn follow_subscriptions(&mut self) {
        let is_in_flight = |tag| self.flights.unreceived().any(|flight| flight.origin == Origin::Queue(tag));
        self.queues
            .retain(|&tag, queue| tag == OWN || queue.is_open || queue.has_acks() || is_in_flight(tag));
        if let Some(own) = self.queues.get_mut(&OWN).filter(|own| own.is_open) {
            let mut all = self.subscriptions.iter();
            own.is_open = all.any(|(_, each)| each.filter.share.is_none() && each.options.is_queued());
        }
    }
}
