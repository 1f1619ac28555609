//! Keeps the imports that work in step with what accounts ask for and exporters allow.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_config::{Import, ImportKind, LocalName, Responses, Service};
use gannet_subject::is_valid_subject;

use super::Accounts;
use crate::account::latency::TIMED_REPLIES;
use crate::account::service::{ServiceImport, Terms};
use crate::account::{Account, StreamImport};
use crate::subscription::{Crossing, Subscription};

/// Every account imports these from the system account, where its own name takes the place of the `*`. So
/// whoever subscribes there serves all accounts, on all servers, and knows which one asks.
const SYSTEM_SERVICES: [(&str, &str); 3] = [
    ("$SYS.REQ.ACCOUNT.PING.CONNZ", "$SYS.REQ.ACCOUNT.*.CONNZ"),
    ("$SYS.REQ.SERVER.PING.CONNZ", "$SYS.REQ.ACCOUNT.*.CONNZ"),
    ("$SYS.REQ.ACCOUNT.PING.STATZ", "$SYS.REQ.ACCOUNT.*.STATZ"),
];

/// One change looks at so many imports in its search for cycles, since all other changes wait for it. A message
/// still passes no import twice.
const MOST_CYCLE_STEPS: usize = 1_000_000;

/// Why an import does not work now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Obstacle {
    #[error("that account is not here")]
    NoExporter,
    #[error("that account does not export it, or not to this one")]
    NotAuthorized,
    #[error("import forms a cycle")]
    Cycle,
}

enum Connection {
    Stream(Arc<StreamImport>),
    Service(Arc<ServiceImport>),
}

impl Connection {
    fn close(self) {
        match self {
            Self::Stream(import) => import.importer.subscriptions.remove_stream_import(&import),
            Self::Service(import) => import.close(),
        }
    }
}

/// What tells an account's imports apart: whether it is a service, the exporter, and a subject.
type Key = (bool, String, String);

/// An import as an account asks for it.
struct Wish {
    import: Import,
    /// The exporter, and its terms if it is a service.
    grant: Result<(Arc<Account>, Option<Service>), Obstacle>,
}

struct Wire {
    import: Import,
    state: Result<Connection, Obstacle>,
}

/// A subscription, and the account that it is in.
type Timer = (Arc<Account>, Arc<Subscription>);

#[derive(Default)]
pub(super) struct Wiring {
    /// By the importer's name.
    wires: HashMap<String, BTreeMap<Key, Wire>>,
    /// By an exporter's name: who has a wire to it, working or not.
    importers: HashMap<String, BTreeSet<String>>,
    /// By account: the subscriptions by which it times its services across the cluster.
    timers: HashMap<String, Vec<Timer>>,
    /// Those that the change under way has taken.
    cycle_steps: Cell<usize>,
}

fn key(import: &Import) -> Key {
    let (is_service, exporter, subject) = import.identity();
    (is_service, exporter.into(), subject.into())
}

impl Wiring {
    /// Goes over the imports from and into accounts that were put or removed.
    pub fn follow(&mut self, accounts: &Accounts, changed: &[&Arc<Account>]) {
        self.cycle_steps.set(0);
        changed.iter().for_each(|account| self.time_services(accounts, account));
        let importers = changed.iter().filter_map(|account| self.importers.get(account.name())).flatten();
        let names: BTreeSet<_> =
            importers.cloned().chain(changed.iter().map(|account| account.name().into())).collect();
        let affected = names.iter().map(|name| accounts.present_or_absent(name));
        let wishes: Vec<_> = affected.map(|account| (wishes_of(accounts, &account), account)).collect();
        // All that goes does so first, or it might seem to form a cycle with what comes.
        wishes.iter().for_each(|(wishes, account)| self.cut(account.name(), wishes));
        for (wishes, account) in wishes {
            wishes.into_iter().for_each(|(key, wish)| self.connect(accounts, &account, key, wish));
        }
    }

    /// Leaves what is still wanted and granted, and what did not work before either.
    fn cut(&mut self, importer: &str, wishes: &BTreeMap<Key, Wish>) {
        let mut kept = BTreeMap::new();
        for (key, wire) in self.wires.remove(importer).unwrap_or_default() {
            if let Some(importers) = self.importers.get_mut(&key.1) {
                importers.remove(importer);
                if importers.is_empty() {
                    self.importers.remove(&key.1);
                }
            }
            let wish = wishes.get(&key).filter(|wish| wish.import.subjects == wire.import.subjects);
            if wish.is_some_and(|wish| wish.grant.is_ok() || wire.state.is_err()) {
                kept.insert(key, wire);
            } else {
                wire.state.into_iter().for_each(Connection::close);
            }
        }
        self.wires.extend((!kept.is_empty()).then(|| (importer.into(), kept)));
    }

    fn connect(
        &mut self,
        accounts: &Accounts,
        importer: &Arc<Account>,
        key: Key,
        Wish { import, grant }: Wish,
    ) {
        let name = importer.name();
        let before = self.wires.get_mut(name).and_then(|wires| wires.remove(&key)).map(|wire| wire.state);
        let known_obstacle = before.as_ref().and_then(|state| state.as_ref().err().copied());
        let working = before.and_then(Result::ok);
        let state = grant.and_then(|(exporter, service)| {
            if working.is_none() && import.closes_a_cycle(name, |name| self.working_imports(name)) {
                return Err(Obstacle::Cycle);
            }
            Ok(open_or_update(working, &exporter, importer, &import, service))
        });
        if let Some(&obstacle) = state.as_ref().err().filter(|&&obstacle| Some(obstacle) != known_obstacle) {
            let (subject, exporter) = (import.subjects.remote(), &import.account);
            let level = if obstacle == Obstacle::NoExporter { log::Level::Debug } else { log::Level::Warn };
            log::log!(
                level,
                "Account {name:?} cannot import {subject:?} from {exporter:?} for now: {obstacle}"
            );
            if obstacle == Obstacle::NoExporter {
                accounts.look_for(exporter);
            }
        }
        self.importers.entry(import.account.clone()).or_default().insert(name.into());
        self.wires.entry(name.into()).or_default().insert(key, Wire { import, state });
    }

    fn working_imports<'a>(&'a self, account: &str) -> Option<impl Iterator<Item = &'a Import> + use<'a>> {
        let may_step = |_: &&Wire| self.cycle_steps.replace(self.cycle_steps.get() + 1) < MOST_CYCLE_STEPS;
        let wires = self.wires.get(account)?.values().take_while(may_step);
        Some(wires.filter(|wire| wire.state.is_ok()).map(|wire| &wire.import))
    }

    fn time_services(&mut self, accounts: &Accounts, account: &Arc<Account>) {
        let is_wanted = account.is_present() && account.times_services() && accounts.company.has_peers();
        if !is_wanted {
            let timers = self.timers.remove(account.name()).unwrap_or_default();
            return timers.iter().for_each(|(account, subscription)| account.remove(subscription));
        }
        self.timers.entry(account.name().into()).or_insert_with(|| {
            let halves = Crossing::RemoteHalves(account.clone())
                .subscription(accounts.remote_halves().as_bytes(), b"");
            let stopwatch = (account.clone(), Crossing::Stopwatch.subscription(TIMED_REPLIES, b""));
            let timers: Vec<_> =
                accounts.system().map(|system| (system, halves)).into_iter().chain([stopwatch]).collect();
            timers.iter().for_each(|(account, subscription)| account.add(subscription));
            timers
        });
    }
}

/// Accounts and their imports hold each other.
impl Drop for Wiring {
    fn drop(&mut self) {
        let wires = self.wires.drain().flat_map(|(_, wires)| wires.into_values());
        wires.filter_map(|wire| wire.state.ok()).for_each(Connection::close);
        self.timers.values().flatten().for_each(|(account, subscription)| account.remove(subscription));
    }
}

/// Of two with the same key, the first counts, and the account's own come before the system's.
fn wishes_of(accounts: &Accounts, account: &Account) -> BTreeMap<Key, Wish> {
    let (mut wishes, name) = (BTreeMap::new(), account.name());
    if !account.is_present() {
        return wishes;
    }
    for import in &account.settings().imports {
        let exporter =
            Some(accounts.present_or_absent(&import.account)).filter(|exporter| exporter.is_present());
        let grant = exporter.ok_or(Obstacle::NoExporter).and_then(|exporter| {
            let service =
                exporter.settings().export_for(name, import).ok_or(Obstacle::NotAuthorized)?.service.clone();
            Ok((exporter, service))
        });
        wishes.entry(key(import)).or_insert(Wish { import: import.clone(), grant });
    }
    // Any other name could make a subject that is another account's, or all accounts'.
    let is_one_token = is_valid_subject(name.as_bytes()) && !name.contains('.') && name != "PING";
    let Some(system) = accounts.system().filter(|_| !account.is_system && is_one_token) else {
        return wishes;
    };
    for (local, remote) in SYSTEM_SERVICES {
        let (kind, remote) = (ImportKind::Service { share: false }, remote.replace('*', name));
        let Ok(import) = Import::new(name, system.name(), kind, &remote, LocalName::Subject(local)) else {
            continue;
        };
        let service = Service { responses: Responses::Stream, ..Service::default() };
        wishes.entry(key(&import)).or_insert(Wish { import, grant: Ok((system.clone(), Some(service))) });
    }
    wishes
}

fn open_or_update(
    working: Option<Connection>,
    exporter: &Arc<Account>,
    importer: &Arc<Account>,
    import: &Import,
    service: Option<Service>,
) -> Connection {
    let subjects = import.subjects.clone();
    match import.kind {
        ImportKind::Stream { allow_trace } => {
            if let Some(Connection::Stream(working)) = working {
                working.allows_traces.store(allow_trace, Relaxed);
                return Connection::Stream(working);
            }
            let (exporter, allows_traces) = (exporter.clone(), allow_trace.into());
            let import =
                Arc::new(StreamImport { exporter, importer: importer.clone(), subjects, allows_traces });
            importer.subscriptions.add_stream_import(&import);
            Connection::Stream(import)
        }
        ImportKind::Service { share } => {
            let terms = Terms { service: service.unwrap_or_default(), shares_caller: share };
            if let Some(Connection::Service(working)) = working {
                working.set_terms(terms);
                return Connection::Service(working);
            }
            Connection::Service(ServiceImport::open(exporter, importer, subjects, terms))
        }
    }
}
