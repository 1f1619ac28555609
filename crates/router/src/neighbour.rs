//! The server at the far end of a link, as those who send to it see it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hashbrown::HashMap;
use parking_lot::RwLock;

use crate::client::Client;

/// The length of the hashes by which a reply's prefix names a cluster and a server.
const HASH_BYTES: usize = 6;

/// This server's part in a leaf link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafRole {
    /// It speaks for its cluster and gateways, and passes the peer's interest and messages on to them.
    Hub,
    /// It speaks for itself and its own leaves. Each other server of its cluster has a link of its own.
    Spoke,
}

/// Says by an account's name whether its traffic takes this one of several routes to a peer.
pub type AccountFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

pub(crate) enum Bond {
    /// Without a filter it is for all accounts.
    Route(Option<AccountFilter>),
    Leaf {
        role: LeafRole,
        /// The peer's, or if it names none, one that is made up for this link.
        cluster: Arc<[u8]>,
        has_named_cluster: bool,
    },
    Gateway {
        /// Names this server.
        reply_prefix: ReplyPrefix<Vec<u8>>,
    },
}

pub(crate) struct Neighbour {
    pub client: Arc<Client>,
    pub bond: Bond,
    /// It goes on with a path trace, and delivers no dry run.
    pub takes_traces: bool,
    pub is_gannet: bool,
    /// In microseconds; the highest number until it is measured.
    pub round_trip: AtomicU64,
}

impl Neighbour {
    pub fn carries(&self, account: &str) -> bool {
        !matches!(&self.bond, Bond::Route(Some(carries)) if !carries(account))
    }

    /// Whether both are hubs of this server, and may be of one cluster.
    pub fn may_be_same_hub(&self, other: &Self) -> bool {
        match (&self.bond, &other.bond) {
            (
                Bond::Leaf { role: LeafRole::Spoke, cluster: a, has_named_cluster: is_a_named },
                Bond::Leaf { role: LeafRole::Spoke, cluster: b, has_named_cluster: is_b_named },
            ) => a == b || !is_a_named || !is_b_named,
            _ => false,
        }
    }
}

pub(crate) type Hash = [u8; HASH_BYTES];

/// Of a cluster's name or a server's id.
pub(crate) fn hash(name: &str) -> Hash {
    *gannet_subject::short_hash(name).as_bytes().first_chunk().expect("the hash is longer")
}

/// `_GR_.cluster.server.`, which leads a reply to the server that sent its request over a gateway.
pub(crate) struct ReplyPrefix<T>(pub T);

impl ReplyPrefix<Vec<u8>> {
    pub fn new(cluster: &str, server_id: &str) -> Self {
        Self([&b"_GR_."[..], &hash(cluster), b".", &hash(server_id), b"."].concat())
    }
}

impl<T: AsRef<[u8]>> ReplyPrefix<T> {
    pub fn cluster(&self) -> &[u8] {
        &self.0.as_ref()[5..][..HASH_BYTES]
    }

    pub fn server(&self) -> &[u8] {
        &self.0.as_ref()[6 + HASH_BYTES..][..HASH_BYTES]
    }
}

/// Finds the links that a reply's prefix names.
#[derive(Default)]
pub(crate) struct Directory(RwLock<HashMap<Hash, Vec<Arc<Neighbour>>>>);

impl Directory {
    pub fn get(&self, hash: &[u8], account: &str) -> Option<Arc<Neighbour>> {
        self.0.read().get(hash)?.iter().rfind(|link| link.carries(account)).cloned()
    }

    pub fn insert(&self, name: &str, neighbour: &Arc<Neighbour>) {
        self.0.write().entry(hash(name)).or_default().push(neighbour.clone());
    }

    pub fn remove(&self, neighbour: &Arc<Neighbour>) {
        self.0.write().retain(|_, links| {
            links.retain(|other| !Arc::ptr_eq(other, neighbour));
            !links.is_empty()
        });
    }
}
