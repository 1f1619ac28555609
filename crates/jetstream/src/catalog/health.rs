//! Health checks, and the catalog's own group as monitoring shows it.

use gannet_schema::ClusterInfo;

use super::merging::MERGING;
use super::{CATALOG, Catalog, Listing};
use crate::checkup::Gathering;
use crate::cluster::CatalogInfo;

use crate::{Scope, Trouble, worker};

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
        let found: Vec<_> =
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
        let awaits_workers = self.is_clustered() && found.is_empty();
        let check = Gathering::new(found, move |mut troubles| {
            troubles.extend(context.troubles.lock().values().cloned());
            troubles.retain(|trouble| scope.includes(trouble));
            match (group, scope.consumer) {
                _ if !troubles.is_empty() => answer(troubles),
                _ if has_no_account => answer(vec![Trouble::AccountNotFound]),
                (Some(None), _) => answer(vec![Trouble::StreamNotFound]),
                (Some(Some(group)), Some(consumer)) => context.inspect(group, move |stream| {
                    let exists = stream.consumer_configs().any(|config| config.name == consumer);
                    answer(if exists { Vec::new() } else { vec![Trouble::ConsumerNotFound] });
                }),
                _ => answer(Vec::new()),
            }
        });
        // A replica that has just been ordered is not in order before its worker has looked at it.
        if awaits_workers {
            self.context
                .workers
                .iter()
                .for_each(|worker| worker.post(worker::Mail::AfterTurn(check.clone())));
        }
    }
}
