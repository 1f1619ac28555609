//! `jetstream_cluster_migrate`: a server that is cut off from an account's hub hands that account's leads to
//! servers that are not, so that mirrors and sources go on.
//!
//! It says so by a subscription in the system account. When all are cut off, the leads stay where they are.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use gannet_links::leaf::LeavesView;
use gannet_replica::Node;
use gannet_router::{Batch, Inbox, Publisher};
use gannet_subject::short_hash;
use tokio::sync::watch;

use super::{Mail, Worker};
use crate::JetStream;
use crate::context::Context;

/// The first pause lets servers that are cut off together hear of each other. Later ones find new leads.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// No client can publish on it, and it crosses no leaf connection.
fn flag(node: Node, account: &str) -> String {
    format!("$NRG.CUT.{node}.{}", short_hash(account))
}

impl JetStream {
    /// Follows the accounts that are cut off, until the leaves go or JetStream stops.
    pub fn follow_leaves(&self, view: watch::Receiver<LeavesView>) -> impl Future<Output = ()> + use<> {
        follow(self.context.clone(), view)
    }
}

async fn follow(context: Arc<Context>, mut view: watch::Receiver<LeavesView>) {
    let Some(system) = context.system.as_ref().filter(|_| context.cluster.is_clustered()) else { return };
    let (inbox, mut _flags) = (context.router.register_inbox(Arc::new(Deaf)), Vec::new());
    while !context.is_closed.load(Acquire) {
        let accounts = view.borrow_and_update().cut_off.clone();
        let raise = |name: &String| {
            system.account.subscribe(flag(context.cluster.node(), name).as_bytes(), &[], &inbox, 0)
        };
        _flags = accounts.iter().map(raise).collect();
        loop {
            tokio::select! {
                changed = view.changed() => if changed.is_ok() { break } else { return },
                () = tokio::time::sleep(LOOK_EVERY), if !accounts.is_empty() => {}
            }
            let mut publisher = context.router.publisher();
            for tenant in accounts.iter().filter_map(|name| context.tenant(name)) {
                let mut heirs = context.cluster.others();
                heirs.retain(|&node| {
                    !publisher.interest(&system.account, flag(node, tenant.name()).as_bytes()).by_name(b"")
                });
                context
                    .workers
                    .iter()
                    .for_each(|worker| worker.post(Mail::Migrate(tenant.index, heirs.clone())));
            }
        }
    }
}

impl Worker {
    pub(super) fn migrate(&mut self, tenant: usize, heirs: &[Node]) {
        let is_concerned = |hosted: &super::Hosted| {
            hosted.lines.as_ref().is_some_and(|lines| lines.tenant.index == tenant)
                && hosted.group.reign().is_some()
                && !hosted.group.replica().is_alone()
                && !heirs.is_empty()
        };
        let led: Vec<_> =
            self.groups.iter().filter(|(_, hosted)| is_concerned(hosted)).map(|(&id, _)| id).collect();
        for id in led {
            self.touch(id);
            // A stream without a replica on any of them stays.
            _ = self.step_down(id, heirs, None);
        }
    }
}

struct Deaf;

impl Inbox for Deaf {
    fn accept(&self, _: Batch, _: &mut Publisher) {}

    fn is_congested(&self) -> bool {
        false
    }
}
