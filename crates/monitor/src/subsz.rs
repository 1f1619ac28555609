//! `/subsz`, and the lists of subscriptions in other reports.

use std::sync::Arc;

use gannet_router::Account;
use gannet_router::census::SubscriptionReport;
use gannet_schema::Timestamp;
use gannet_subject::is_valid_subject;
use serde::Serialize;

use crate::Monitor;
use crate::accountz::name_tag;
use crate::format::{is_default, now};
use crate::page::Page;
use crate::query::{Query, Refusal};

/// How much is shown of a connection's subscriptions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Count,
    Subjects,
    Details,
}

#[derive(Serialize)]
pub(crate) enum Listing {
    #[serde(rename = "subscriptions_list")]
    Subjects(Vec<String>),
    #[serde(rename = "subscriptions_list_detail")]
    Details(Vec<Detail>),
}

impl Listing {
    pub fn new(depth: Depth, list: impl FnOnce() -> Vec<SubscriptionReport>) -> Option<Self> {
        let list = (depth != Depth::Count).then(list).filter(|list| !list.is_empty())?.into_iter();
        Some(match depth {
            Depth::Details => Self::Details(list.map(Detail::from).collect()),
            _ => Self::Subjects(list.map(|each| each.subject).collect()),
        })
    }

    /// Has the details name their account.
    pub fn within(mut self, account: &str, tag: &str) -> Self {
        if let Self::Details(details) = &mut self {
            details
                .iter_mut()
                .for_each(|each| (each.account, each.account_tag) = (account.into(), tag.into()));
        }
        self
    }
}

#[derive(Serialize)]
pub(crate) struct Detail {
    #[serde(skip_serializing_if = "is_default")]
    account: String,
    #[serde(skip_serializing_if = "is_default")]
    account_tag: String,
    subject: String,
    #[serde(skip_serializing_if = "is_default")]
    qgroup: String,
    sid: String,
    msgs: u64,
    #[serde(skip_serializing_if = "is_default")]
    max: Option<u64>,
    cid: u64,
}

impl From<SubscriptionReport> for Detail {
    fn from(
        SubscriptionReport { subject, queue, sid, delivered, limit, connection }: SubscriptionReport,
    ) -> Self {
        let (account, account_tag) = Default::default();
        Self {
            account,
            account_tag,
            subject,
            qgroup: queue,
            sid,
            msgs: delivered,
            max: limit,
            cid: connection,
        }
    }
}

/// Matches are cached by each thread and never counted, so the figures about them stay zero.
#[derive(Default, Serialize)]
pub(crate) struct Totals {
    num_subscriptions: u64,
    num_cache: u64,
    num_inserts: u64,
    num_removes: u64,
    num_matches: u64,
    cache_hit_rate: u64,
    max_fanout: u64,
    avg_fanout: u64,
}

impl Totals {
    pub fn of(accounts: &[Arc<Account>]) -> Self {
        let sum = |figure: fn(&Account) -> u64| accounts.iter().map(|account| figure(account)).sum::<u64>();
        let (num_subscriptions, num_inserts) =
            (sum(|account| account.subscription_count() as u64), sum(Account::subscriptions_ever));
        let num_removes = num_inserts.saturating_sub(num_subscriptions);
        Self { num_subscriptions, num_inserts, num_removes, ..Self::default() }
    }
}

pub(crate) struct Wish {
    account: Option<String>,
    lists: bool,
    /// Only those that a message to this subject would reach.
    test: Option<String>,
    page: Page,
}

impl Wish {
    pub fn parse(query: &Query<'_>) -> Result<Self, Refusal> {
        let test = query.text("test")?;
        if let Some(test) = test.as_ref().filter(|test| !is_valid_subject(test.as_bytes())) {
            let text = format!("invalid test subject, must be valid publish subject: {test}; correct 'test'");
            return Err(Refusal::bad_request(text));
        }
        Ok(Self {
            account: query.text(query.name("acc", "account"))?,
            lists: query.flag(query.name("subs", "subscriptions"))?,
            test,
            page: Page::parse(query)?,
        })
    }
}

#[derive(Serialize)]
pub(crate) struct Subsz<'a> {
    server_id: &'a str,
    now: Timestamp,
    #[serde(flatten)]
    totals: Totals,
    total: usize,
    #[serde(flatten)]
    page: Page,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<Detail>,
}

impl Monitor {
    pub(crate) fn subsz(&self, wish: &Wish) -> Subsz<'_> {
        let accounts = match &wish.account {
            Some(name) => self.router.account(name).into_iter().collect(),
            None => self.router.accounts(),
        };
        let listed = if wish.lists { &accounts[..] } else { &[] };
        let mut found = self.router.subscriptions(listed, wish.test.as_deref().map(str::as_bytes));
        let total = found.len();
        wish.page
            .cut(&mut found, |(a, of_a), (b, of_b)| (a.rank(), of_a.name()).cmp(&(b.rank(), of_b.name())));
        let details = found.into_iter().map(|(subscription, account)| Detail {
            account: account.name().into(),
            account_tag: name_tag(account),
            ..subscription.report().into()
        });
        Subsz {
            server_id: self.router.server_id(),
            now: now(),
            totals: Totals::of(&accounts),
            total,
            page: wish.page,
            subscriptions_list: details.collect(),
        }
    }
}
