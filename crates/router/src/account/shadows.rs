//! Stream imports. A subscription that an import can feed casts a *shadow* in the exporting account.
//!
//! So a message is matched once, in the account that it was published in, and crosses a route once, for that
//! account. A shadow casts no shadow, so what an account imports it does not pass on, and no loop can form.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gannet_subject::{Renaming, intersection};
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::Account;
use crate::subscription::{Crossing, Subscription, Target};

/// The server takes orders on these, and no exporter may give any.
const SERVICES_OF_THE_SERVER: [&[u8]; 7] =
    [b"$JS.API.", b"$JS.ACK.", b"$JS.FC.", b"$JS.SNAPSHOT.", b"$SYS.REQ.", b"$SYS._INBOX.", b"$MQTT."];

pub(crate) struct StreamImport {
    pub exporter: Arc<Account>,
    pub importer: Arc<Account>,
    pub subjects: Renaming,
    pub allows_traces: AtomicBool,
}

/// Stands in the exporting account for a subscription of the importing one.
pub(crate) struct Shadow {
    pub original: Arc<Subscription>,
    pub import: Arc<StreamImport>,
    /// The original is the server's, which would answer a reply subject in the importer's name.
    pub answers_itself: bool,
}

impl StreamImport {
    fn shadow_of(self: &Arc<Self>, original: &Arc<Subscription>) -> Option<Arc<Subscription>> {
        let common = intersection(&original.filter, self.subjects.local().as_bytes())?;
        let answers_itself = match &original.target {
            Target::Inbox(target) => !target.inbox.upgrade()?.inbox.is_a_subscriber(),
            _ => false,
        };
        let takes_orders = SERVICES_OF_THE_SERVER.iter().any(|prefix| common.starts_with(prefix));
        if answers_itself && (takes_orders || self.importer.is_system) {
            return None;
        }
        let mut filter = Vec::new();
        self.subjects.to_remote(&common, &mut filter);
        if let Some(leaf) = original.remote() {
            return Some(leaf.shadow(self).subscription(&filter, &original.queue));
        }
        let shadow = Shadow { original: original.clone(), import: self.clone(), answers_itself };
        Some(Crossing::Shadow(shadow).subscription(&filter, &original.queue))
    }

    pub fn withdraw(shadow: Arc<Subscription>) {
        shadow.import().iter().for_each(|import| import.exporter.remove(&shadow));
    }
}

type Cast = SmallVec<[Arc<Subscription>; 1]>;

/// One account's stream imports, and its subscriptions' shadows.
#[derive(Default)]
pub(super) struct Shadows {
    imports: Vec<Arc<StreamImport>>,
    /// By the original's address, which its shadows keep from being used again.
    by_original: HashMap<usize, Cast>,
}

fn is_through(shadow: &Subscription, import: &Arc<StreamImport>) -> bool {
    shadow.import().is_some_and(|own| Arc::ptr_eq(own, import))
}

impl Shadows {
    pub fn cast(&mut self, original: &Arc<Subscription>) {
        for place in 0..self.imports.len() {
            self.cast_through(place, original);
        }
    }

    /// A subscription that races with an import is offered twice, and one that races with its removal is closed.
    fn cast_through(&mut self, place: usize, original: &Arc<Subscription>) {
        let import = &self.imports[place];
        let Some(shadow) = import.shadow_of(original).filter(|_| original.is_open()) else { return };
        let cast = self.by_original.entry(Arc::as_ptr(original).addr()).or_default();
        if !cast.iter().any(|earlier| is_through(earlier, import)) {
            import.exporter.add(&shadow);
            cast.push(shadow);
        }
    }

    pub fn add_import(&mut self, import: &Arc<StreamImport>, originals: &[Arc<Subscription>]) {
        self.imports.push(import.clone());
        originals.iter().for_each(|original| self.cast_through(self.imports.len() - 1, original));
    }

    pub fn of(&self, original: &Arc<Subscription>) -> impl Iterator<Item = (&StreamImport, &Subscription)> {
        let cast = self.by_original.get(&Arc::as_ptr(original).addr()).into_iter().flatten();
        cast.filter_map(|shadow| Some((&**shadow.import()?, &**shadow)))
    }

    /// The caller withdraws them.
    pub fn take_of(&mut self, original: &Arc<Subscription>) -> Cast {
        self.by_original.remove(&Arc::as_ptr(original).addr()).unwrap_or_default()
    }

    /// The caller withdraws them.
    pub fn take_import(&mut self, import: &Arc<StreamImport>) -> Vec<Arc<Subscription>> {
        self.imports.retain(|other| !Arc::ptr_eq(other, import));
        let mut taken = Vec::new();
        self.by_original.retain(|_, cast| {
            taken.extend(cast.iter().position(|shadow| is_through(shadow, import)).map(|at| cast.remove(at)));
            !cast.is_empty()
        });
        taken
    }
}
