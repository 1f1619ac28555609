//! A peer's subscriptions, within a bound on their memory.

use std::sync::Arc;

use gannet_auth::{Access, Rights};
use gannet_subject::is_valid_filter;
use gannet_wire::route::Interest;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::LinkError;
use crate::account::Account;
use crate::accounts::Accounts;
use crate::advertised::{Key, interest_key};
use crate::neighbour::{Bond, LeafRole, Neighbour};
use crate::subscription::{RemoteTarget, Subscription};

/// The most memory for one peer's subscriptions...
const MOST_BYTES: usize = 1 << 30;
/// ...and for a leaf's, since there may be many.
const MOST_BYTES_OF_A_LEAF: usize = 256 << 20;
/// Each counts as this and three copies of its filter and names.
const SUBSCRIPTION_BYTES: usize = 256;
/// Each account that they are in counts as this and three copies of its name, since it may be kept only for them.
const ACCOUNT_BYTES: usize = 2048;

/// What a link's permissions make of a subscription.
pub(super) enum Admission {
    Full,
    /// It matches subjects that these rights keep from the peer.
    Screened(Arc<Rights>),
    /// It is kept closed and out of its account, for when the permissions change.
    Refused,
}

impl Admission {
    pub fn new(access: Access, rights: &Arc<Rights>) -> Self {
        match access {
            Access::Full => Self::Full,
            Access::Screened => Self::Screened(rights.clone()),
            Access::Refused => Self::Refused,
        }
    }

    /// Makes the subscription, and unless it is refused adds it to the account.
    fn enter(
        self,
        account: &Account,
        target: RemoteTarget,
        filter: &[u8],
        queue: &[u8],
    ) -> Arc<Subscription> {
        let is_refused = matches!(self, Self::Refused);
        let screen = if let Self::Screened(rights) = self { Some(rights) } else { None };
        let subscription = RemoteTarget { screen, ..target }.subscription(filter, queue);
        if is_refused {
            subscription.limit_to(0);
        } else {
            account.add(&subscription);
        }
        subscription
    }
}

struct AccountWishes {
    account: Arc<Account>,
    by_key: HashMap<Key, Arc<Subscription>>,
}

#[derive(Default)]
pub(super) struct Wishes {
    /// By name, each account in which the peer has any.
    accounts: HashMap<Box<str>, AccountWishes>,
    bytes: usize,
    refused: usize,
}

/// Whose wish it is, and what becomes of it.
pub(super) struct Wisher<'a> {
    pub neighbour: &'a Arc<Neighbour>,
    /// The peer leaves the leaf's cluster out when the interest ends, so that cannot tell wishes apart.
    pub omits_origin: bool,
    pub admission: Admission,
}

impl Wishes {
    /// Notes how many subscribers the peer has. In an account that is not here, that is kept until it comes.
    pub fn set(&mut self, all: &Accounts, interest: &Interest<'_>, by: Wisher<'_>) -> Result<(), LinkError> {
        let Interest { origin, account, filter, queue, weight } = *interest;
        let Some(name) = str::from_utf8(account).ok().filter(|_| is_valid_filter(filter)) else {
            return Ok(());
        };
        let account_bytes = ACCOUNT_BYTES + 3 * name.len();
        let AccountWishes { account, by_key } = match self.accounts.get_mut(name) {
            Some(known) => known,
            None if weight == 0 => return Ok(()),
            None => {
                let account = all.present_or_absent(name);
                if !account.is_present() {
                    all.look_for(name);
                }
                self.bytes += account_bytes;
                self.accounts.entry(name.into()).or_insert(AccountWishes { account, by_key: HashMap::new() })
            }
        };
        let is_a_leaf = matches!(by.neighbour.bond, Bond::Leaf { role: LeafRole::Hub, .. });
        let limit_bytes = if is_a_leaf { MOST_BYTES_OF_A_LEAF } else { MOST_BYTES };
        let key = interest_key(filter, queue, if by.omits_origin { b"" } else { origin });
        let bytes = SUBSCRIPTION_BYTES + 3 * key.len();
        match by_key.entry(key) {
            Entry::Occupied(known) if weight == 0 => {
                self.refused -= usize::from(!known.get().is_open());
                account.remove(&known.remove());
                self.bytes -= bytes;
            }
            Entry::Occupied(known) => account.subscriptions.reweigh(known.get(), weight),
            Entry::Vacant(_) if weight == 0 => {}
            Entry::Vacant(_) if self.bytes + bytes > limit_bytes => {
                return Err(LinkError::TooMuchInterest { limit_bytes });
            }
            Entry::Vacant(place) => {
                let mut target = RemoteTarget::new(by.neighbour, weight);
                if !origin.is_empty() {
                    target.leaf_cluster = Some(origin.into());
                }
                let wish = place.insert(by.admission.enter(account, target, filter, queue));
                self.refused += usize::from(!wish.is_open());
                self.bytes += bytes;
            }
        }
        if by_key.is_empty() {
            self.accounts.remove(name);
            self.bytes -= account_bytes;
        }
        Ok(())
    }

    /// Judges a leaf's wishes again. The new one comes before the old one goes, so that others hear no gap.
    pub fn review(&mut self, neighbour: &Arc<Neighbour>, admit: impl Fn(&[u8], &[u8]) -> Admission) {
        self.refused = 0;
        for AccountWishes { account, by_key } in self.accounts.values_mut() {
            for wish in by_key.values_mut() {
                let (target, filter, queue) =
                    (RemoteTarget::new(neighbour, wish.weight()), &wish.filter, &wish.queue);
                let new = admit(filter, queue).enter(account, target, filter, queue);
                self.refused += usize::from(!new.is_open());
                account.remove(&std::mem::replace(wish, new));
            }
        }
    }

    /// How many are not refused.
    pub fn granted(&self) -> usize {
        self.accounts.values().map(|wishes| wishes.by_key.len()).sum::<usize>() - self.refused
    }

    /// Those, with their accounts' names.
    pub fn by_account(&self) -> Vec<(String, Vec<Arc<Subscription>>)> {
        let granted =
            |wishes: &AccountWishes| wishes.by_key.values().filter(|wish| wish.is_open()).cloned().collect();
        self.accounts.iter().map(|(name, wishes)| (name.to_string(), granted(wishes))).collect()
    }

    pub fn withdraw(self) {
        for AccountWishes { account, by_key } in self.accounts.into_values() {
            by_key.values().for_each(|wish| account.remove(wish));
        }
    }
}
