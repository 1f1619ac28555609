//! The certificates in force on every listener and link, and their replacement at a reload.

use std::collections::HashMap;
use std::sync::Arc;

use gannet_config::{Options, TlsOptions, Verify};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{broadcast, watch};
use tokio::task::{JoinSet, spawn_blocking};

use crate::ocsp::{Cache, CacheStats, Rejection, Stapler};
use crate::{LoadError, Role, Tls};

/// A listener that falls further behind misses the oldest.
const MAX_UNREAD_REJECTIONS: usize = 256;

/// The certificates in force on every listener and link.
pub struct Keyring {
    blocks: RwLock<HashMap<Role, Arc<Tls>>>,
    cache: Mutex<Option<Arc<Cache>>>,
    /// They renew staples and save the cache.
    upkeep: Mutex<JoinSet<()>>,
    is_revoked: watch::Sender<bool>,
    rejections: broadcast::Sender<Rejection>,
}

impl Default for Keyring {
    fn default() -> Self {
        let (blocks, cache, upkeep, is_revoked) = Default::default();
        Self { blocks, cache, upkeep, is_revoked, rejections: broadcast::Sender::new(MAX_UNREAD_REJECTIONS) }
    }
}

/// Every block of a configuration, ready to be put in force.
#[derive(Default)]
pub struct Loaded {
    blocks: HashMap<Role, Tls>,
    cache: Option<Arc<Cache>>,
    staplers: Vec<Stapler>,
    warnings: Vec<String>,
}

impl Keyring {
    /// Reads every file that `options` name, and asks no responder.
    pub fn check(options: &Options) -> Result<(), LoadError> {
        Loaded::read(options).map(drop)
    }

    /// Reads every file and fetches the staples. Nothing changes before [`Keyring::install`].
    pub async fn load(&self, options: &Options) -> Result<Loaded, LoadError> {
        let (options, cache) = (options.clone(), self.cache.lock().clone());
        let loading = spawn_blocking(move || {
            let mut loaded = Loaded::read(&options)?;
            loaded.staplers.iter_mut().try_for_each(Stapler::start)?;
            if loaded.blocks.values().any(|tls| tls.options.ocsp_peer.is_some()) {
                loaded.cache = options.tls.ocsp_cache.as_ref().map(|options| Cache::open(options, cache));
            }
            Ok(loaded)
        });
        loading
            .await
            .unwrap_or_else(|error| Err(LoadError { role: Role::Client, problem: error.to_string() }))
    }

    /// New handshakes use these certificates; connections that are open go on. It needs a runtime.
    pub fn install(&self, Loaded { mut blocks, cache, staplers, warnings }: Loaded) {
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        for tls in blocks.values_mut() {
            (tls.cache, tls.rejections) = (cache.clone(), Some(self.rejections.clone()));
        }
        *self.blocks.write() = blocks.into_iter().map(|(role, tls)| (role, Arc::new(tls))).collect();
        let mut upkeep = JoinSet::new();
        for stapler in staplers {
            upkeep.spawn(stapler.renew(self.is_revoked.clone()));
        }
        if let Some(cache) = &cache {
            upkeep.spawn(cache.clone().save_regularly());
        }
        (*self.upkeep.lock(), *self.cache.lock()) = (upkeep, cache);
    }

    /// `None` where connections are plain.
    pub fn get(&self, role: Role) -> Option<Arc<Tls>> {
        self.blocks.read().get(&role).cloned()
    }

    /// Every block in force, in the order of the roles.
    pub fn all(&self) -> Vec<(Role, Arc<Tls>)> {
        let mut all: Vec<_> = self.blocks.read().iter().map(|(role, tls)| (*role, tls.clone())).collect();
        all.sort_by_key(|(role, _)| *role);
        all
    }

    /// Returns when a certificate is found revoked and the OCSP mode says that the server must stop.
    pub async fn revoked(&self) {
        _ = self.is_revoked.subscribe().wait_for(|is_revoked| *is_revoked).await;
    }

    /// The peers that `ocsp_peer` refuses from now on.
    pub fn rejections(&self) -> broadcast::Receiver<Rejection> {
        self.rejections.subscribe()
    }

    /// `None` unless answers about peers are being kept.
    pub fn cache_stats(&self) -> Option<CacheStats> {
        self.cache.lock().clone().map(|cache| cache.stats())
    }

    /// Writes the answers about peers' certificates to disk, for the next start.
    pub fn save_cache(&self) {
        self.cache.lock().clone().inspect(|cache| cache.save());
    }
}

impl Loaded {
    fn read(options: &Options) -> Result<Self, LoadError> {
        let mut loaded = Self::default();
        for (role, block) in Role::blocks(options) {
            loaded.add(role, &block, options).map_err(|problem| LoadError { role, problem })?;
        }
        if let Some(mut tls) = loaded.blocks.get(&Role::Client).filter(|_| options.tls.https).cloned() {
            tls.options.pinned_certs.clear();
            // As in nats-server, only a server that checks revocations asks browsers for certificates.
            if tls.options.ocsp_peer.is_none() {
                tls.options.verify = Verify::Off;
            }
            loaded.blocks.insert(Role::Monitor, tls);
        }
        Ok(loaded)
    }

    fn add(&mut self, role: Role, block: &TlsOptions, options: &Options) -> Result<(), String> {
        let mut warnings = role.review(block)?;
        let mut tls = Tls::read(block, &mut warnings)?;
        if role.staples() {
            let staplers = Stapler::for_block(role, &tls, &options.tls.stapling, &mut warnings)?;
            tls.demands_staple =
                (role.is_between_equals() && !staplers.is_empty()).then(|| options.tls.stapling.clone());
            self.staplers.extend(staplers);
        }
        self.warnings.extend(warnings.iter().map(|warning| format!("TLS for {role}: {warning}")));
        self.blocks.insert(role, tls);
        Ok(())
    }
}
