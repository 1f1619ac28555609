//! The supervisor's ways to the streams, which pass no gate.

use std::sync::Arc;

use gannet_reason::Code;
use gannet_router::{Batch, Inbox, Publisher};
use gannet_schema::StreamConfig;
use gannet_stream::errand::{Done, Edit, Edits, Errand, Page, Selection};
use gannet_wire::Message;
use tokio::sync::{mpsc, oneshot};

use crate::fault::Failure;
use crate::stores::{self, Store};
use crate::tenant::{Tenant, Way};

#[derive(Clone)]
pub(super) struct Stream {
    pub store: Store,
    pub config: StreamConfig,
    pub handle: Way,
    /// The server's tenure, in a cluster.
    pub pass: Option<u64>,
}

/// In the order of [`Store::ALL`].
pub(super) async fn look_up(tenant: &Tenant) -> [Option<Stream>; Store::ALL.len()] {
    let mut found = [const { None }; Store::ALL.len()];
    let Some(jetstream) = tenant.broker.jetstream.upgrade() else { return found };
    // No stream holds this claim.
    let pass = tenant.pass().unwrap_or(Some(0));
    for (config, handle) in jetstream.streams(tenant.name(), stores::PREFIX).await {
        if let Some(store) = Store::named(&config.name) {
            found[store as usize] = Some(Stream { store, config, handle: Way::Here(handle), pass });
        }
    }
    found
}

impl Stream {
    /// Posts the errand at once.
    pub fn ask<T, F: FnOnce(Done<T>) -> Errand>(
        &self,
        make: F,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, F> {
        self.ask_with(self.pass, make)
    }

    fn ask_with<T, F: FnOnce(Done<T>) -> Errand>(
        &self,
        pass: Option<u64>,
        make: F,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, F> {
        let (store, is_clustered, (done, outcome)) = (self.store, self.pass.is_some(), oneshot::channel());
        self.handle.send(make(done), pass);
        async move {
            match outcome.await {
                Ok(outcome) => outcome.map_err(|refusal| Failure::of(store, refusal)),
                Err(_) if is_clustered => Err(Failure::Leaderless(store)),
                Err(_) => Err(Failure::Missing(store, "has been deleted".into())),
            }
        }
    }

    /// Has the stream hold the server's tenure. If it `has_held` it, this only finds out that it still does.
    pub async fn claim(&self, has_held: bool) -> Result<(), Failure> {
        let mut edits = Edits::default();
        edits.push(Edit::Claim(self.pass.filter(|&pass| pass > 0).ok_or(Failure::Deposed)?), &[], b"", b"");
        self.ask_with(self.pass.filter(|_| has_held), |done| Errand::Edit(Arc::new(edits), done))
            .await
            .map(drop)
    }

    pub async fn edit(&self, edits: Edits) -> Result<(), Failure> {
        if edits.is_empty() {
            return Ok(());
        }
        let edited = self.ask(|done| Errand::Edit(Arc::new(edits), done)).await?;
        edited.first_refusal().map_or(Ok(()), |refusal| Err(Failure::Refused(self.store, refusal)))
    }

    /// The next page of the messages that match, which moves `from` on. `None` after the last.
    pub async fn next_page(&self, filter: &str, from: &mut u64) -> Result<Option<Page>, Failure> {
        self.next_page_of(&[filter.to_owned()], from).await
    }

    pub async fn next_page_of(&self, filters: &[String], from: &mut u64) -> Result<Option<Page>, Failure> {
        let selection = Selection::Oldest { filters: filters.into(), from: *from, through: u64::MAX };
        let page = self.ask(|done| Errand::Scan(selection, done)).await?;
        let Some((last, _)) = page.messages.iter().next_back() else { return Ok(None) };
        *from = last.seq + 1;
        Ok(Some(page))
    }
}

struct Answer(mpsc::Sender<Batch>);

impl Inbox for Answer {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        _ = self.0.try_send(batch);
    }

    fn is_congested(&self) -> bool {
        false
    }
}

/// Why the API has not put a stream.
pub(super) struct Unput {
    pub why: String,
    /// A cluster cannot tell for now whether the stream exists.
    pub is_undecided: bool,
}

/// Creates or updates a stream through the API, as any client would.
pub(super) async fn put_stream(tenant: &Tenant, operation: &str, config: &StreamConfig) -> Result<(), Unput> {
    let (router, (sender, mut answers)) = (&tenant.broker.router, mpsc::channel(1));
    let inbox = router.register_inbox(Arc::new(Answer(sender)));
    let (subject, reply) = (
        format!("$JS.API.STREAM.{operation}.{}", config.name),
        format!("$MQTT.JSA.{:016x}", fastrand::u64(..)),
    );
    let _subscription = tenant.account.subscribe(reply.as_bytes(), &[], &inbox, 0);
    let payload = &serde_json::to_vec(config).expect("plain data");
    let mut relay = router.relay();
    relay.publish(
        &tenant.account,
        Message { subject: subject.as_bytes(), reply: reply.as_bytes(), headers: b"", payload },
    );
    drop(relay.finish());

    let patience = tenant.broker.options.js_api_timeout;
    let answer = tokio::time::timeout(patience, answers.recv()).await.ok().flatten();
    let answer = answer.ok_or_else(|| Unput {
        why: format!("JetStream did not answer within {patience:?}; check the disk"),
        is_undecided: tenant.is_clustered(),
    })?;
    let Some((_, Message { headers, payload, .. })) = answer.iter().next() else { return Ok(()) };
    let reply: serde_json::Value = serde_json::from_slice(payload).unwrap_or_default();
    let Some(description) = reply["error"]["description"].as_str() else { return Ok(()) };
    let reason = gannet_wire::headers::get(headers, gannet_reason::HEADER_NAME).unwrap_or_default();
    Err(Unput {
        why: format!("{}: {}", description.escape_debug(), String::from_utf8_lossy(reason)),
        is_undecided: tenant.is_clustered() && reply["error"]["err_code"] == Code::ClusterNotAvail.err_code(),
    })
}
