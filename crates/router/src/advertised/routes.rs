//! Routes are told of this server's interest and of its leaves', since a message makes one hop in a cluster.

use std::sync::Arc;

use gannet_auth::Rights;
use gannet_wire::route::{Dialect, Interest};
use hashbrown::HashMap;

use super::{Change, Key, Source, count, interest_key, interest_of, introduce, tell};
use crate::client::Client;
use crate::neighbour::AccountFilter;

#[derive(Clone)]
pub(crate) struct RouteListener {
    pub link: Arc<Client>,
    pub dialect: Dialect,
    pub carries: Option<AccountFilter>,
    /// The cluster's permissions, if it has any. What may be imported is what the peer may publish.
    pub rights: Option<Arc<Rights>>,
}

impl RouteListener {
    fn write(&self, interest: &Interest<'_>, out: &mut Vec<u8>) {
        match self.dialect {
            _ if self.rights.as_ref().is_some_and(|rights| !rights.may_publish(interest.filter).0) => {}
            Dialect::OlderRoute => interest.write_older(out),
            _ => interest.write(out),
        }
    }
}

#[derive(Default)]
pub(super) struct ToRoutes {
    counts: HashMap<Key, u64>,
    pub listeners: Vec<RouteListener>,
}

impl ToRoutes {
    pub fn apply(&mut self, account: &[u8], change: Change<'_>) {
        let origin = match change.source {
            Source::Here => b"",
            Source::Leaf(cluster) => cluster,
            _ => return,
        };
        let key = interest_key(change.filter, change.queue, origin);
        let count = count(&mut self.counts, &key, change.by);
        if change.is_news(count) {
            let (interest, mut line) = (interest_of(account, &key, count), Vec::with_capacity(64));
            for listener in &self.listeners {
                line.clear();
                listener.write(&interest, &mut line);
                tell(&listener.link, &line);
            }
        }
    }

    pub fn attach(&mut self, account: &[u8], listener: RouteListener) {
        let mut lines = Vec::new();
        for (key, &count) in &self.counts {
            listener.write(&interest_of(account, key, count), &mut lines);
        }
        introduce(&listener.link, &lines);
        self.listeners.push(listener);
    }
}
