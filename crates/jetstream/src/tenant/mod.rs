//! An account as JetStream sees it: its limits, what it uses, and how it is answered.

mod quota;
mod roster;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use gannet_reason::{Code, Refusal, Throttle};
use gannet_router::{Account, Batch, Message, Profile, Publisher};
use gannet_schema::{Advisory, ClientInfo, Event, Reply, Storage, Timestamp};
use gannet_subject::short_hash;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::cluster::homeward::Homeward;
pub(crate) use quota::{Quota, Share};
pub(crate) use roster::{MOST_TENANTS, News, Roster};
pub(crate) use terms::{Terms, Tier, storage_limit};

/// Beyond this many open requests, some go without their audit.
const MOST_AUDITED: usize = 1000;

pub(crate) struct Tenant {
    /// Its place among the server's tenants.
    pub index: usize,
    pub account: Arc<Account>,
    server_name: String,
    /// May be empty.
    pub domain: String,
    /// What stands before the stream's name in the second form of ack subjects.
    pub ack_scope: String,
    /// `None` while it may not use JetStream.
    terms: RwLock<Option<Arc<Terms>>>,
    shares: [Share; Tier::ALL.len()],
    /// Its snapshots and restores under way.
    pub transfers: AtomicUsize,
    pub requests: AtomicU64,
    pub refusals: AtomicU64,
    warnings: Mutex<Throttle>,
    /// The open requests by their reply subjects, while someone listens for audits.
    audited: Mutex<BTreeMap<Box<[u8]>, Audited>>,
    homeward: Arc<Homeward>,
}

struct Audited {
    subject: String,
    request: String,
    client: ClientInfo,
}

/// The client behind a request. It travels with the request between servers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sender {
    server: String,
    id: u64,
    host: String,
    name: String,
    lang: String,
    ver: String,
    user: String,
    client_type: String,
}

impl Sender {
    pub fn of(batch: &Batch, server: &str) -> Option<Self> {
        let (id, address, protocol, Profile { name, lang, version, user }) = batch.sender()?;
        let [name, lang, ver, user] = [name, lang, version, user].map(String::from);
        let (host, client_type) = (address.ip().to_string(), protocol.name().to_owned());
        Some(Self { server: server.to_owned(), id, host, name, lang, ver, user, client_type })
    }
}

/// Twenty-two letters and digits.
pub(crate) fn unique_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(22).collect()
}

/// A limit as the API writes it.
pub(crate) fn or_unlimited(limit: Option<u64>) -> i64 {
    limit.map_or(-1, |limit| i64::try_from(limit).unwrap_or(i64::MAX))
}

impl Tenant {
    fn new(
        index: usize,
        account: Arc<Account>,
        server_name: String,
        domain: String,
        homeward: Arc<Homeward>,
    ) -> Self {
        let ack_scope =
            format!("{}.{}.", if domain.is_empty() { "_" } else { &domain }, short_hash(account.name()));
        let (terms, shares, transfers, requests, refusals, warnings, audited) = Default::default();
        Self {
            index,
            account,
            server_name,
            domain,
            ack_scope,
            terms,
            shares,
            transfers,
            requests,
            refusals,
            warnings,
            audited,
            homeward,
        }
    }

    /// `None` while it may not use JetStream.
    pub fn terms(&self) -> Option<Arc<Terms>> {
        self.terms.read().clone()
    }

    pub fn is_served(&self) -> bool {
        self.terms.read().is_some()
    }

    pub fn require_terms(&self) -> Result<Arc<Terms>, Refusal> {
        self.terms().ok_or_else(|| {
            Refusal::new(Code::NotEnabledForAccount)
                .cause(format_args!("account '{}' has no jetstream setting", self.name()))
                .fix("give the account a jetstream block, or JetStream limits in its JWT")
        })
    }

    /// A tier that the terms lack gets no room, which spares each publish a look at them.
    fn set_terms(&self, terms: Option<Terms>) {
        for (terms, tier) in terms.iter().flat_map(|terms| Tier::ALL.map(|tier| (terms, tier))) {
            // Streams count in a tier of the other kind until their threads have heard of the change.
            if terms.tier(tier.index()) != tier {
                continue;
            }
            for storage in [Storage::File, Storage::Memory] {
                let limit = terms.limits_of(tier).map_or(Some(0), |limits| storage_limit(&limits, storage));
                self.share(tier)
                    .quota(storage)
                    .set_limit(limit.unwrap_or(u64::MAX).saturating_mul(tier.scale()));
            }
        }
        *self.terms.write() = terms.map(Arc::new);
    }

    pub fn share(&self, tier: Tier) -> &Share {
        &self.shares[tier.index()]
    }

    /// The bytes in all its tiers.
    pub fn used(&self, storage: Storage) -> u64 {
        self.shares.iter().map(|share| share.quota(storage).used()).fold(0, u64::saturating_add)
    }

    pub fn name(&self) -> &str {
        self.account.name()
    }

    pub fn reply(&self, publisher: &mut Publisher, to: &[u8], headers: &[u8], payload: &[u8]) {
        if !to.is_empty() {
            publisher.publish(&self.account, to, Message { subject: to, reply: b"", headers, payload });
        }
    }

    /// Answers an API request, and counts it.
    pub fn answer(
        &self,
        publisher: &mut Publisher,
        to: &[u8],
        kind: Reply,
        answer: Result<Vec<u8>, Refusal>,
    ) {
        // As in nats-server, reading a message is not counted.
        let count = u64::from(!to.is_empty() && kind != Reply::MessageGet);
        self.requests.fetch_add(count, Relaxed);
        let (headers, payload) = match answer {
            Ok(payload) => (Vec::new(), payload),
            Err(refusal) => {
                self.refusals.fetch_add(count, Relaxed);
                self.log(&refusal);
                publisher.note_refusal(&self.account, "", to, &refusal);
                (refusal.header_block(), kind.error(&refusal))
            }
        };
        self.send_answer(publisher, to, &headers, &payload);
    }

    /// Sends the answer to an API request, and its audit.
    pub fn send_answer(&self, publisher: &mut Publisher, to: &[u8], headers: &[u8], payload: &[u8]) {
        let answer = Message { subject: to, reply: b"", headers, payload };
        if let Some(to) = self.homeward.send(publisher, self.name(), answer) {
            self.reply(publisher, to, headers, payload);
        }
        let audited = self.audited.lock().remove(to);
        if let Some(Audited { subject, request, client }) = &audited {
            let (server, response) = (&self.server_name, &String::from_utf8_lossy(payload));
            self.announce(
                publisher,
                Event::ApiAudit { server, client, subject, request, response },
                crate::now(),
            );
        }
    }

    /// Keeps a request for the advisory that follows its answer, if anyone listens.
    pub fn audit(
        &self,
        publisher: &mut Publisher,
        request: Message<'_>,
        sender: impl FnOnce() -> Option<Sender>,
    ) {
        if !request.reply.is_empty()
            && publisher.interest(&self.account, Event::API_AUDIT_SUBJECT.as_bytes()).any()
        {
            let mut audited = self.audited.lock();
            if audited.len() >= MOST_AUDITED {
                audited.pop_first();
            }
            let [subject, body] =
                [request.subject, request.payload].map(|text| String::from_utf8_lossy(text).into_owned());
            audited.insert(
                request.reply.into(),
                Audited { subject, request: body, client: self.client_info(request.headers, sender) },
            );
        }
    }

    /// What advisories say of whoever sent a request with these headers. Of another account's client they say
    /// only what its import has shared.
    pub fn client_info(&self, headers: &[u8], sender: impl FnOnce() -> Option<Sender>) -> ClientInfo {
        let caller = gannet_wire::headers::get(headers, "Nats-Request-Info");
        if let Some(json) = caller.filter(|_| self.account.vouches_for_callers()) {
            let caller: ClientInfo = serde_json::from_slice(json).unwrap_or_default();
            return ClientInfo { svc: self.name().to_owned(), ..caller };
        }
        let here = ClientInfo {
            acc: self.name().to_owned(),
            server: self.server_name.clone(),
            ..ClientInfo::default()
        };
        let Some(Sender { server, id, host, name, lang, ver, user, client_type }) = sender() else {
            return here;
        };
        let kind = "Client".to_owned();
        ClientInfo { server, id, host, name, lang, ver, user, kind, client_type, ..here }
    }

    /// A limit is the operator's business. The rest, such as asking for what is not there, is the client's.
    fn log(&self, refusal: &Refusal) {
        let is_notable = refusal.limit_hit().is_some() || refusal.code() == Code::StreamStoreFailed;
        let level = match is_notable && self.warnings.lock().admit_nanos(crate::now() as u64).is_some() {
            true => log::Level::Warn,
            false => log::Level::Debug,
        };
        log::log!(level, "JetStream refused a request of '{}': {refusal}", self.name());
    }

    /// Publishes an advisory, if anyone listens.
    pub fn announce(&self, publisher: &mut Publisher, event: Event<'_>, now: i64) {
        self.announce_for("", publisher, event, now);
    }

    /// As [`Self::announce`], about a stream of another `account`.
    pub fn announce_for(&self, account: &str, publisher: &mut Publisher, event: Event<'_>, now: i64) {
        let subject = event.subject();
        if publisher.interest(&self.account, subject.as_bytes()).any() {
            let id = unique_id();
            let advisory =
                Advisory { id: &id, timestamp: Timestamp(now), account, event, domain: &self.domain };
            self.reply(publisher, subject.as_bytes(), b"", &advisory.payload());
        }
    }
}
