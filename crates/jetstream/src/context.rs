//! What all of JetStream's threads share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use gannet_config::JetStreamOptions;
use gannet_reason::{Code, Refusal};
use gannet_replica::Node;
use gannet_router::Router;
use gannet_schema::Storage;
use gannet_store::{Disk, GroupId, Journal};
use gannet_stream::{Call, Request, Stream};
use parking_lot::Mutex;

use crate::catalog::{CATALOG, Report};
use crate::cluster::Cluster;
use crate::inside::Insider;
use crate::mailbox::Mailbox;
use crate::tenant::{Quota, Tenant};
use crate::{Trouble, catalog, keeper, worker};

pub(crate) struct Context {
    pub options: JetStreamOptions,
    pub router: Arc<Router>,
    pub disk: Arc<Disk>,
    pub journal: Arc<Journal>,
    pub store_id: u64,
    pub cluster: Cluster,
    /// In the order of their names.
    pub tenants: Vec<Arc<Tenant>>,
    pub folder: PathBuf,
    pub file_storage: Quota,
    pub memory_storage: Quota,
    /// The account that hears of the server's own troubles.
    pub system: Option<Arc<Tenant>>,

    pub catalog: Arc<Mailbox<catalog::Mail>>,
    pub workers: Vec<Arc<Mailbox<worker::Mail>>>,
    /// Answers that wait for erased messages to be gone from every file.
    pub erasures: Mutex<Vec<keeper::Erasure>>,
    /// A follower has erased a message, and nobody waits for that.
    pub must_erase: AtomicBool,
    /// A replica has been removed, and the next checkpoint gives its space back.
    pub has_deletions: AtomicBool,
    /// The streams whose replicas here are not in order.
    pub troubles: Mutex<BTreeMap<GroupId, Trouble>>,
    pub insider: OnceLock<Weak<dyn Insider>>,
    /// A stream has found no space since the keeper last looked.
    pub has_met_full_disk: AtomicBool,
    /// The journal has closed, and the keeper's next checkpoint is its last.
    pub is_closed: AtomicBool,
}

impl Context {
    /// The account with this name, if it may use JetStream.
    pub fn tenant(&self, name: &str) -> Option<&Arc<Tenant>> {
        self.any_tenant(name).filter(|tenant| tenant.limits.is_some())
    }

    pub fn any_tenant(&self, name: &str) -> Option<&Arc<Tenant>> {
        self.tenants.binary_search_by(|tenant| tenant.name().cmp(name)).ok().map(|index| &self.tenants[index])
    }

    pub fn worker_index(&self, group: GroupId) -> usize {
        (group.0 % self.workers.len() as u64) as usize
    }

    pub fn worker_of(&self, group: GroupId) -> &Mailbox<worker::Mail> {
        &self.workers[self.worker_index(group)]
    }

    pub fn order(&self, group: GroupId, order: worker::Order) {
        self.worker_of(group).post(worker::Mail::Order(group, order));
    }

    /// Shows this server's replica of a stream to `inspect` on its own thread, once it has applied what it
    /// was told before.
    pub fn inspect(&self, group: GroupId, inspect: impl FnOnce(&mut Stream) + Send + 'static) {
        self.worker_of(group)
            .post(worker::Mail::Request(group, Request::inside(Call::Inspect(Box::new(inspect)))));
    }

    /// Tells the catalog's leader, if there is one. A report that matters is repeated.
    pub fn report(&self, report: Report) {
        match self.cluster.leader_of(CATALOG) {
            Some(node) if node == self.cluster.node() => {
                self.catalog.post(catalog::Mail::Report(node, report, None))
            }
            Some(node) => self.cluster.send_report(node, report),
            None => {}
        }
    }

    pub fn note_deletion(&self) {
        if !self.has_deletions.swap(true, Relaxed) {
            self.disk.wake_keeper();
        }
    }

    pub fn quota(&self, storage: Storage) -> &Quota {
        match storage {
            Storage::File => &self.file_storage,
            Storage::Memory => &self.memory_storage,
        }
    }

    /// How much more the account can store in a stream with so many replicas.
    pub fn room(&self, tenant: &Tenant, storage: Storage, replicas: u64) -> u64 {
        self.quota(storage).room().min(tenant.quota(storage).room() / replicas.max(1))
    }

    /// A follower must store whatever its leader accepts, so the leader minds its limit.
    #[inline]
    pub fn check_followers(&self, holders: &[Node], storage: Storage) -> Result<(), Refusal> {
        let Some(server) = self.cluster.find_at_limit(holders, storage) else { return Ok(()) };
        let (key, limit) = (limit_keys(storage)[1], server.limit(storage));
        Err(Refusal::new(Code::InsufficientResources)
            .cause(format_args!(
                "the {storage} storage of server {:?}, which has a replica, is full",
                server.name
            ))
            .limit(key, limit, limit)
            .fix(format_args!("remove messages, move a stream off that server, or raise its {key}")))
    }

    /// Counts a new message against the server's and the account's storage, or refuses it.
    pub fn admit(
        &self,
        tenant: &Tenant,
        storage: Storage,
        len: u64,
        replicas: u64,
        now: i64,
    ) -> Result<(), Refusal> {
        let ([account_key, server_key], server, account) =
            (limit_keys(storage), self.quota(storage), tenant.quota(storage));
        if let Err((limit, used)) = server.take(len) {
            let refusal = Refusal::new(Code::InsufficientResources)
                .cause(format_args!("the server's {storage} storage has no room for {len} more bytes"))
                .limit(server_key, limit, used)
                .fix(format_args!("remove messages, or raise {server_key} in the jetstream block"));
            if server.may_warn(now) {
                log::error!("JetStream {storage} resource limits exceeded for server: {}", refusal.reason());
            }
            return Err(refusal);
        }
        account.take(len * replicas).map_err(|(limit, used)| {
            server.correct(len, 0);
            let refusal = Refusal::new(Code::AccountResourcesExceeded)
                .cause(format_args!(
                    "the {storage} storage of account '{}' has no room for {} more bytes",
                    tenant.name(),
                    len * replicas
                ))
                .limit(account_key, limit, used)
                .fix(format_args!(
                    "remove messages, or raise {account_key} in the account's jetstream block"
                ));
            if account.may_warn(now) {
                log::warn!("JetStream account limits exceeded for '{}': {}", tenant.name(), refusal.reason());
            }
            refusal
        })
    }
}

/// The keys that limit a kind of storage in an account, and on the server.
pub(crate) fn limit_keys(storage: Storage) -> [&'static str; 2] {
    match storage {
        Storage::File => ["max_file", "max_file_store"],
        Storage::Memory => ["max_mem", "max_memory_store"],
    }
}
