//! Further connections to a gannet, so that accounts neither share one task nor wait behind each other.
//!
//! Each connection is a *lane* with a number. Lane 0 is the route itself. Then come the lanes that the accounts
//! are spread over, and then one for each pinned account. An account's interest is told only on its lane, and
//! its messages follow the interest. The server that has dialled the route chooses the layout from both
//! servers' wishes, and dials the lanes. A lane is made again by itself, and all end with the route.

use std::sync::Arc;

use gannet_config::RoutePool;
use gannet_wire::route::{Info, Pool};
use xxhash_rust::xxh3::xxh3_64;

use crate::settings::Settings;

/// Which lane each account takes.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layout(Arc<Pool>);

impl Layout {
    /// For a route that this server dials. `theirs` is the peer's first `INFO`.
    pub fn choose(ours: &Settings, theirs: &Info) -> Self {
        let (Some(ours), Some(theirs)) = (&ours.info.gannet_pool, &theirs.gannet_pool) else {
            return Self::default();
        };
        let all = ours.accounts.iter().chain(theirs.accounts.iter().take(RoutePool::MOST));
        let mut accounts: Vec<_> = all.filter(|name| **name != ours.system_account).cloned().collect();
        accounts.sort();
        accounts.dedup();
        let size = ours.size.max(theirs.size).min(RoutePool::MOST);
        Self(Arc::new(Pool { size, accounts, system_account: ours.system_account.clone() }))
    }

    /// What a peer has chosen, unless no gannet would.
    pub fn chosen(pool: Option<Pool>) -> Option<Self> {
        let pool = pool.unwrap_or_default();
        let is_bounded = pool.size <= RoutePool::MOST && pool.accounts.len() <= 2 * RoutePool::MOST;
        (is_bounded && pool.accounts.is_sorted()).then(|| Self(Arc::new(pool)))
    }

    pub fn to_wire(&self) -> Option<Pool> {
        (self.lanes() > 1).then(|| Pool::clone(&self.0))
    }

    pub fn lanes(&self) -> usize {
        1 + self.0.size + self.0.accounts.len()
    }

    pub fn lane_of(&self, account: &str) -> usize {
        let Pool { size, accounts, system_account } = &*self.0;
        match accounts.binary_search_by(|name| name.as_str().cmp(account)) {
            Ok(place) => 1 + size + place,
            Err(_) if *size == 0 || account == system_account => 0,
            Err(_) => 1 + (xxh3_64(account.as_bytes()) % *size as u64) as usize,
        }
    }

    /// The account that has this lane to itself.
    pub fn account_of(&self, lane: usize) -> Option<&str> {
        let Pool { size, accounts, system_account } = &*self.0;
        let name = match lane {
            0 => Some(system_account).filter(|name| *size > 0 && !name.is_empty()),
            _ => accounts.get(lane.checked_sub(1 + size)?),
        };
        name.map(String::as_str)
    }
}
