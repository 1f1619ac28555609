//! All of this server's JetStream in figures, for `gannet doctor`, metrics and the console.

mod gathering;
mod stopped;

use std::path::{Path, PathBuf};

pub use gannet_group::Ailment;
use gannet_reason::Refusal;
use gannet_schema::{ClusterInfo, Discard, Storage};
use gannet_store::SubjectIndex;
pub use gannet_store::{DiskVitals, Histogram};
use gannet_stream::Stream;
pub use gannet_stream::{ConsumerVitals, Reading};

use crate::context::{Context, server_key};
use crate::tenant::Tier;
use crate::{CatalogInfo, JetStream, Scope, Trouble, catalog, worker};
pub(crate) use gathering::Gathering;
pub use stopped::{Stopped, examine_store};

/// Where nats-server 2.9 kept every retained message of MQTT.
const OLD_RETAINED: &[u8] = b"$MQTT.rmsgs";

#[derive(Debug, Default)]
pub struct Checkup {
    pub folder: PathBuf,
    pub space: Option<Space>,
    pub allowances: Vec<Allowance>,
    /// Those with a replica here, in the order of accounts and names.
    pub streams: Vec<StreamVitals>,
    pub catalog: Option<CatalogInfo>,
    pub troubles: Vec<Trouble>,
}

/// The bytes of the file system that the store is on.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

impl Space {
    fn of(folder: &Path) -> Option<Self> {
        let figures = rustix::fs::statvfs(folder).ok()?;
        let [free, total] =
            [figures.f_bavail, figures.f_blocks].map(|count| count.saturating_mul(figures.f_frsize));
        Some(Self { free, total })
    }
}

/// A limit on stored bytes, and how much of it is used.
#[derive(Debug)]
pub struct Allowance {
    /// `None` for the server's own.
    pub account: Option<String>,
    /// The replicas of the tier that it is for, if the account has tiers.
    pub tier: Option<u64>,
    pub storage: Storage,
    /// The option that sets it.
    pub key: &'static str,
    pub used: u64,
    pub limit: u64,
}

#[derive(Debug)]
pub struct StreamVitals {
    pub account: String,
    pub name: String,
    pub storage: Storage,
    pub replicas: u64,
    pub messages: u64,
    pub bytes: u64,
    pub last_seq: u64,
    pub max_msgs: Option<u64>,
    pub max_bytes: Option<u64>,
    /// At its limits it refuses new messages, rather than dropping old ones.
    pub refuses_when_full: bool,
    /// The messages that wait for another replica's copy.
    pub damaged: u64,
    /// The retained messages that MQTT has yet to migrate.
    pub old_retained: u64,
    pub failing_origins: Vec<(String, Refusal)>,
    pub consumer_count: usize,
    pub is_led_here: bool,
    /// Only its leader knows them.
    pub consumers: Vec<ConsumerVitals>,
    pub cluster: Option<ClusterInfo>,
    pub ailment: Option<Ailment>,
}

impl StreamVitals {
    /// What the stream knows without its group.
    pub(crate) fn of(stream: &Stream) -> Self {
        let (config, log) = (&stream.definition().config, stream.messages());
        let limit = |value: i64| u64::try_from(value).ok().filter(|&limit| limit > 0);
        let old_retained = log.subjects().find(OLD_RETAINED).filter(|_| config.name == "$MQTT_rmsgs");
        Self {
            account: stream.definition().account.clone(),
            name: config.name.clone(),
            storage: config.storage,
            replicas: config.num_replicas.max(1) as u64,
            messages: log.count(),
            bytes: log.bytes(),
            last_seq: log.last_seq(),
            max_msgs: limit(config.max_msgs),
            max_bytes: limit(config.max_bytes),
            refuses_when_full: config.discard == Discard::New && !config.sealed,
            damaged: log.damaged().len(),
            old_retained: old_retained.map_or(0, |id| log.subjects().tally(id).count),
            failing_origins: stream.failing_origins(),
            consumer_count: stream.consumer_configs().filter(|config| !config.direct).count(),
            is_led_here: false,
            consumers: Vec::new(),
            cluster: None,
            ailment: None,
        }
    }
}

impl Checkup {
    fn in_order(mut self) -> Self {
        // A replica that waits for its first copy has no name yet.
        self.streams.retain(|stream| !stream.name.is_empty());
        self.streams.sort_unstable_by(|a, b| (&a.account, &a.name).cmp(&(&b.account, &b.name)));
        self
    }
}

fn allowances(context: &Context) -> Vec<Allowance> {
    let (mut all, tenants) = (Vec::new(), context.tenants.served());
    for storage in [Storage::File, Storage::Memory] {
        let (key, quota) = (server_key(storage), context.quota(storage));
        all.push(Allowance {
            account: None,
            tier: None,
            storage,
            key,
            used: quota.used(),
            limit: quota.limit(),
        });
        for (tenant, tier) in tenants.iter().flat_map(|tenant| Tier::ALL.map(|tier| (tenant, tier))) {
            let quota = tenant.share(tier).quota(storage);
            all.extend((1..u64::MAX).contains(&quota.limit()).then(|| Allowance {
                account: Some(tenant.name().to_owned()),
                tier: (tier != Tier::FLAT).then_some(tier.index() as u64),
                storage,
                key: tier.storage_key(storage),
                used: quota.used() / tier.scale(),
                limit: quota.limit() / tier.scale(),
            }));
        }
    }
    all
}

impl JetStream {
    /// Calls `answer` on another thread. It waits for no write, but a thread may be stuck in the disk.
    pub fn checkup(&self, answer: impl FnOnce(Checkup) + Send + 'static) {
        let context = self.context.clone();
        let examine = move |catalog: &catalog::Catalog| {
            let checkup = Checkup {
                folder: context.folder.clone(),
                space: Space::of(&context.folder),
                allowances: allowances(&context),
                catalog: catalog.describe(),
                ..Checkup::default()
            };
            let gathering = Gathering::new(checkup, |checkup| answer(checkup.in_order()));
            context
                .workers
                .iter()
                .for_each(|worker| worker.post(worker::Mail::Checkup(gathering.clone(), None)));
            catalog.check_health(Scope::default(), move |troubles| gathering.lock().troubles = troubles);
        };
        self.context.catalog.post(catalog::Mail::Examine(Box::new(examine)));
    }

    /// It waits for nothing.
    pub fn disk_vitals(&self) -> DiskVitals {
        self.context.disk.vitals()
    }
}
