//! What all of JetStream's threads share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use gannet_config::JetStreamOptions;
use gannet_reason::{Code, Refusal};
use gannet_router::Router;
use gannet_schema::Reply;
use gannet_store::{Disk, Fault, GroupId, Journal};
use gannet_stream::{Call, Request, Stream, disk_refusal};
use parking_lot::Mutex;

use crate::mailbox::Mailbox;
use crate::tenant::{Quota, Tenant};
use crate::{Trouble, catalog, keeper, worker};

pub(crate) struct Context {
    pub options: JetStreamOptions,
    pub router: Arc<Router>,
    pub disk: Arc<Disk>,
    pub journal: Arc<Journal>,
    /// This server's id in its groups.
    pub member_id: u64,
    /// In the order of their names.
    pub tenants: Vec<Arc<Tenant>>,
    pub storage: Quota,
    pub catalog: Arc<Mailbox<catalog::Mail>>,
    pub workers: Vec<Arc<Mailbox<worker::Mail>>>,
    /// Answers that wait for erased messages to be gone from every file.
    pub erasures: Mutex<Vec<keeper::Erasure>>,
    /// The streams that cannot apply their logs.
    pub troubles: Mutex<BTreeMap<GroupId, Trouble>>,
    /// The journal has closed, and the keeper's next checkpoint is its last.
    pub is_closed: AtomicBool,
}

impl Context {
    /// The account with this name, if it may use JetStream.
    pub fn tenant(&self, name: &str) -> Option<&Arc<Tenant>> {
        let index = self.tenants.binary_search_by(|tenant| tenant.name().cmp(name)).ok()?;
        Some(&self.tenants[index]).filter(|tenant| tenant.limits.is_some())
    }

    pub fn worker_of(&self, group: GroupId) -> &Mailbox<worker::Mail> {
        &self.workers[(group.0 % self.workers.len() as u64) as usize]
    }

    /// Shows a stream to `inspect` on its own thread, once it has applied what it was told before.
    pub fn inspect(&self, group: GroupId, inspect: impl FnOnce(&mut Stream) + Send + 'static) {
        let request =
            Request { reply: Box::default(), kind: Reply::System, call: Call::Inspect(Box::new(inspect)) };
        self.worker_of(group).post(worker::Mail::Request(group, request));
    }

    /// Counts a new record against the server's and the account's storage, or refuses it.
    pub fn admit(&self, tenant: &Tenant, len: usize, now: i64) -> Result<(), Refusal> {
        let too_large =
            || self.journal.check_room(len).err().map(|error| Fault::new("make room in the journal", &error));
        if let Some(fault) = self.disk.fault().or_else(too_large) {
            return Err(disk_refusal(&fault));
        }
        if let Err((limit, used)) = self.storage.take(len as u64) {
            let refusal = Refusal::new(Code::InsufficientResources)
                .cause(format_args!("the server's file storage has no room for {len} more bytes"))
                .limit("max_file_store", limit, used)
                .fix("remove messages, or raise max_file_store in the jetstream block");
            if self.storage.may_warn(now) {
                log::error!("JetStream file resource limits exceeded for server: {}", refusal.reason());
            }
            return Err(refusal);
        }
        tenant.storage.take(len as u64).map_err(|(limit, used)| {
            self.storage.correct(len as u64, 0);
            let refusal = Refusal::new(Code::AccountResourcesExceeded)
                .cause(format_args!(
                    "the file storage of account '{}' has no room for {len} more bytes",
                    tenant.name()
                ))
                .limit("max_file", limit, used)
                .fix("remove messages, or raise max_file in the account's jetstream block");
            if tenant.storage.may_warn(now) {
                log::warn!("JetStream account limits exceeded for '{}': {}", tenant.name(), refusal.reason());
            }
            refusal
        })
    }
}
