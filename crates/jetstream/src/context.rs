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
use crate::tenant::{Quota, Roster, Tenant, Tier};
use crate::{Trouble, catalog, keeper, worker};

pub(crate) struct Context {
    /// As at the start. A reload changes the quotas below, and what the roster knows.
    pub options: JetStreamOptions,
    pub router: Arc<Router>,
    pub disk: Arc<Disk>,
    pub journal: Arc<Journal>,
    pub store_id: u64,
    pub cluster: Cluster,
    pub tenants: Roster,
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
    /// Whether its ack subjects name its domain. One that does not is then meant for another JetStream.
    pub fn has_own_acks(&self) -> bool {
        self.options.domain.is_some() && self.router.options().feature_flags.js_ack_fc_v2
    }

    /// The account with this name, if it may use JetStream.
    pub fn tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        self.tenants.get(name).filter(|tenant| tenant.is_served())
    }

    pub fn is_system(&self, tenant: &Tenant) -> bool {
        self.system.as_ref().is_some_and(|system| system.index == tenant.index)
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
    pub fn room(&self, tenant: &Tenant, tier: Tier, storage: Storage, replicas: u64) -> u64 {
        self.quota(storage).room().min(tenant.share(tier).quota(storage).room() / replicas.max(1))
    }

    /// A follower must store whatever its leader accepts, so the leader minds its limit.
    #[inline]
    pub fn check_followers(&self, holders: &[Node], storage: Storage) -> Result<(), Refusal> {
        let Some(server) = self.cluster.find_at_limit(holders, storage) else { return Ok(()) };
        let (key, limit) = (server_key(storage), server.limit(storage));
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
        (tenant, tier): (&Tenant, Tier),
        storage: Storage,
        len: u64,
        replicas: u64,
        now: i64,
    ) -> Result<(), Refusal> {
        let (server, account) = (self.quota(storage), tenant.share(tier).quota(storage));
        if let Err((limit, used)) = server.take(len) {
            let key = server_key(storage);
            let refusal = Refusal::new(Code::InsufficientResources)
                .cause(format_args!("the server's {storage} storage has no room for {len} more bytes"))
                .limit(key, limit, used)
                .fix(format_args!("remove messages, or raise {key} in the jetstream block"));
            if server.may_warn(now) {
                log::error!("JetStream {storage} resource limits exceeded for server: {}", refusal.reason());
            }
            return Err(refusal);
        }
        account.take(len * replicas).map_err(|(limit, used)| {
            server.correct(len, 0);
            let missing = tenant.terms().and_then(|terms| terms.limits_for(replicas as usize).err());
            let refusal = missing.unwrap_or_else(|| {
                let (key, name, more) =
                    (tier.storage_key(storage), tenant.name(), len * replicas / tier.scale());
                Refusal::new(Code::AccountResourcesExceeded)
                    .cause(format_args!(
                        "the {storage} storage of account '{name}' has no room for {more} more bytes"
                    ))
                    .limit(key, limit / tier.scale(), used / tier.scale())
                    .fix(format_args!("remove messages, or raise {key} in {}", tier.place()))
            });
            if account.may_warn(now) {
                log::warn!("JetStream account limits exceeded for '{}': {}", tenant.name(), refusal.reason());
            }
            refusal
        })
    }
}

/// The key that limits a kind of storage on the server.
pub(crate) fn server_key(storage: Storage) -> &'static str {
    match storage {
        Storage::File => "max_file_store",
        Storage::Memory => "max_memory_store",
    }
}
