//! Reads the retained messages for new subscriptions, one subscription and one page at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gannet_stream::errand::{Epoch, Page, Selection};

use super::subscriptions::{Grant, Subscription, Tag};
use crate::fault::Failure;
use crate::session::Owed;
use crate::stores::Store;
use crate::tenant::Tenant;

pub(super) struct Scan {
    pub tag: Tag,
    pub grant: Grant,
    pub skips_dollars: bool,
    filters: Vec<String>,
    /// `from` is behind the last message that has been dealt with.
    pub owed: Owed,
    /// The stream that its first page was of.
    epoch: Option<Epoch>,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    AwaitingMigration(BoxFuture<'static, ()>),
    Reading(BoxFuture<'static, Result<Page, Failure>>),
    /// With the place of the next message to send.
    Sending(Page, usize),
}

/// The state is that of the first scan.
#[derive(Default)]
pub(super) struct Scans {
    waiting: VecDeque<Scan>,
    state: State,
}

impl Scans {
    /// Takes the place of an unfinished scan for the same subscription.
    pub fn add(&mut self, subscription: &Subscription, owed: Owed, is_new: bool) {
        if !is_new {
            self.remove(subscription.tag);
        }
        self.waiting.push_back(Scan {
            tag: subscription.tag,
            grant: Grant::of(subscription.options),
            skips_dollars: subscription.filter.skips_dollars(),
            filters: subscription.filter.subjects_in(Store::Retained),
            owed,
            epoch: None,
        });
    }

    pub fn remove(&mut self, tag: Tag) {
        if self.waiting.front().is_some_and(|first| first.tag == tag) {
            self.state = State::Idle;
        }
        self.waiting.retain(|scan| scan.tag != tag);
    }

    /// Has the scans that have not begun end where the stream does now. A scan that begins late
    /// could otherwise find what is published after the SUBACK, which would then come twice.
    pub async fn end_here(&mut self, tenant: &Tenant) -> Result<(), Failure> {
        while self.waiting.iter().any(|scan| scan.owed.through.is_none()) {
            let was_migrating = *tenant.is_migrating.borrow();
            match tenant.scan(Store::Retained, Selection::These(Vec::new())).await {
                Ok(page) if !was_migrating => self
                    .waiting
                    .iter_mut()
                    .for_each(|scan| _ = scan.owed.through.get_or_insert(page.last_seq)),
                // The supervisor had only yet to look at the stream.
                Ok(_) if !*tenant.is_migrating.borrow() => {}
                Ok(_) | Err(Failure::Missing(..)) => break,
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scan> {
        self.waiting.iter()
    }

    /// Whether other messages must wait, so that no retained value follows a newer one. They do not wait for
    /// the migration, since the scan that follows it reads what is newest then.
    pub fn holds_others_back(&self) -> bool {
        matches!(self.state, State::Reading(_) | State::Sending(..))
    }

    /// The page that is being sent, with its scan and the place in it.
    pub fn poll_page(
        &mut self,
        cx: &mut Context<'_>,
        tenant: &Arc<Tenant>,
    ) -> Result<Option<(&mut Scan, &Page, &mut usize)>, Failure> {
        loop {
            let Some(scan) = self.waiting.front_mut() else {
                self.waiting = VecDeque::new();
                return Ok(None);
            };
            self.state = match &mut self.state {
                State::Sending(page, place) if *place < page.messages.len() => break,
                State::Sending(page, _) if page.is_full() => State::Idle,
                State::Sending(..) => self.finish(),
                State::Idle => begin(scan, tenant.clone()),
                State::AwaitingMigration(end) => match end.poll_unpin(cx) {
                    Poll::Pending => return Ok(None),
                    Poll::Ready(()) => State::Idle,
                },
                State::Reading(page) => match page.poll_unpin(cx) {
                    Poll::Pending => return Ok(None),
                    Poll::Ready(Ok(page)) if *scan.epoch.get_or_insert(page.epoch) == page.epoch => {
                        scan.owed.through.get_or_insert(page.last_seq);
                        State::Sending(page, 0)
                    }
                    // The stream has been deleted, and so nothing is retained.
                    Poll::Ready(Ok(_) | Err(Failure::Missing(..))) => self.finish(),
                    Poll::Ready(Err(failure)) => {
                        self.state = State::Idle;
                        return Err(failure);
                    }
                },
            };
        }
        let (Some(scan), State::Sending(page, place)) = (self.waiting.front_mut(), &mut self.state) else {
            return Ok(None);
        };
        Ok(Some((scan, page, place)))
    }

    fn finish(&mut self) -> State {
        self.waiting.pop_front();
        State::Idle
    }
}

fn begin(scan: &Scan, tenant: Arc<Tenant>) -> State {
    let mut is_migrating = tenant.is_migrating.subscribe();
    if scan.owed.through.is_none() && *is_migrating.borrow() {
        return State::AwaitingMigration(Box::pin(async move { _ = is_migrating.wait_for(|is| !is).await }));
    }
    let through = scan.owed.through.unwrap_or(u64::MAX);
    let selection = Selection::Oldest { filters: scan.filters.clone(), from: scan.owed.from, through };
    State::Reading(Box::pin(async move { tenant.scan(Store::Retained, selection).await }))
}
