//! Health checks, and the catalog's own group as monitoring shows it.

use std::sync::Arc;

use gannet_schema::ClusterInfo;
use parking_lot::Mutex;

use super::merging::MERGING;
use super::{CATALOG, Catalog, Listing};
use crate::cluster::CatalogInfo;
use crate::context::Context;
use crate::{Scope, Trouble, worker};

type Conclusion = Box<dyn FnOnce(Vec<Trouble>) + Send>;

/// Answers when the last thread lets go of it.
struct Check {
    context: Arc<Context>,
    scope: Scope,
    found: Vec<Trouble>,
    answer: Mutex<Option<Conclusion>>,
}

impl Drop for Check {
    fn drop(&mut self) {
        let streams = self.context.troubles.lock().values().cloned().collect::<Vec<_>>();
        let found = std::mem::take(&mut self.found).into_iter().chain(streams);
        let troubles = found.filter(|trouble| self.scope.includes(trouble)).collect();
        if let Some(answer) = self.answer.get_mut().take() {
            answer(troubles);
        }
    }
}

impl Catalog {
    /// `None` for a lone server.
    pub fn describe(&self) -> Option<CatalogInfo> {
        let info = self.context.cluster.describe(CATALOG, &self.replica, None)?;
        // A follower cannot tell how far the others are. Without a leader it can at least say who is down.
        let follows = self.reign.is_none() && !info.leader.is_empty();
        let replicas = if follows { Vec::new() } else { info.replicas };
        let cluster = ClusterInfo { replicas, raft_group: String::new(), ..info };
        Some(CatalogInfo { cluster, size: self.listings.members().count() })
    }

    fn cluster_trouble(&self) -> Option<String> {
        let own = self.listings.status_of(self.context.cluster.node());
        Some(match () {
            () if !self.is_clustered() => return None,
            () if self.catalog_id().is_none() => format!("JetStream {}", self.why_not_founded()),
            () if own.is_some_and(|status| !status.belongs()) => {
                "JetStream has been removed from its cluster; restart the server to join again".to_owned()
            }
            () if self.context.cluster.leader_of(CATALOG).is_none() => {
                "JetStream has not established contact with a meta leader".to_owned()
            }
            () if !self.is_admitted || !self.replica.is_current() => {
                "JetStream is not current with the meta leader".to_owned()
            }
            () if self.listings.heir.is_some() => format!("JetStream {MERGING}"),
            () => self.joining.rival.clone()?,
        })
    }

    pub fn check_health(&self, scope: Scope, answer: impl FnOnce(Vec<Trouble>) + Send + 'static) {
        let context = self.context.clone();
        let fault = context.disk.fault().map(|fault| format!("JetStream {fault}"));
        let offered =
            self.adoptions.orphans.values().map(|orphan| (&orphan.offer.listing, orphan.refusal.clone()));
        let set_aside =
            self.listings.set_aside.values().filter(|listing| self.hosted.contains(&listing.group));
        let set_aside = set_aside.map(|listing| (listing, self.check_no_clash(&listing.definition).err()));
        let orphans = offered.chain(set_aside).map(|(Listing { definition, .. }, refusal)| {
            let error = refusal.map_or("is being adopted by the cluster".to_owned(), |refusal| {
                format!("is kept on this server, and cannot be adopted by the cluster: {refusal}")
            });
            Trouble::Stream {
                account: definition.account.clone(),
                stream: definition.config.name.clone(),
                error,
            }
        });
        let found =
            fault.into_iter().chain(self.cluster_trouble()).map(Trouble::Store).chain(orphans).collect();

        let account = scope.account.as_ref();
        let has_no_account = account.is_some_and(|account| context.tenant(account).is_none());
        let listing =
            account.zip(scope.stream.as_ref()).map(|(account, name)| self.listings.get(account, name));
        let own = context.cluster.node();
        let group = listing.map(|listing| {
            listing
                .filter(|listing| listing.assignment.holders().any(|node| node == own))
                .map(|listing| listing.group)
        });
        let (consumer, for_consumer) = (scope.consumer.clone(), context.clone());
        let conclude = move |troubles: Vec<Trouble>| match (group, consumer) {
            _ if !troubles.is_empty() => answer(troubles),
            _ if has_no_account => answer(vec![Trouble::AccountNotFound]),
            (Some(None), _) => answer(vec![Trouble::StreamNotFound]),
            (Some(Some(group)), Some(consumer)) => for_consumer.inspect(group, move |stream| {
                let exists = stream.consumer_configs().any(|config| config.name == consumer);
                answer(if exists { Vec::new() } else { vec![Trouble::ConsumerNotFound] });
            }),
            _ => answer(Vec::new()),
        };
        let answer: Conclusion = Box::new(conclude);
        let check = Arc::new(Check { context: context.clone(), scope, found, answer: Some(answer).into() });
        // A replica that has just been ordered is not in order before its worker has looked at it.
        if self.is_clustered() && check.found.is_empty() {
            context.workers.iter().for_each(|worker| worker.post(worker::Mail::AfterTurn(check.clone())));
        }
    }
}
