//! The accounts that a link's messages were for, so that finding one takes no lock.

use std::sync::Arc;

use gannet_config::GLOBAL_ACCOUNT;
use hashbrown::HashMap;

use crate::account::Account;
use crate::accounts::Accounts;
use crate::matches::same_bytes;

const MOST_REMEMBERED: usize = 16 << 10;

pub(super) struct Visited {
    last: Arc<Account>,
    earlier: HashMap<Box<[u8]>, Arc<Account>>,
}

impl Visited {
    pub fn new(all: &Accounts) -> Self {
        Self { last: all.present_or_absent(GLOBAL_ACCOUNT), earlier: HashMap::new() }
    }

    #[inline(always)]
    pub fn get(&mut self, all: &Accounts, name: &[u8]) -> Option<&Arc<Account>> {
        let last = self.last.name().as_bytes();
        let is_same = last.len() == name.len() && same_bytes(last, name);
        (is_same || self.turn_to(all, name)).then_some(&self.last)
    }

    /// Says whether the account is here.
    #[inline(never)]
    fn turn_to(&mut self, all: &Accounts, name: &[u8]) -> bool {
        if let Some(earlier) = self.earlier.get(name) {
            self.last = earlier.clone();
            return true;
        }
        let Some(account) = str::from_utf8(name).ok().and_then(|name| all.get(name)) else { return false };
        if self.earlier.len() >= MOST_REMEMBERED {
            self.earlier.clear();
        }
        self.earlier.insert(name.into(), account.clone());
        self.last = account;
        true
    }
}
