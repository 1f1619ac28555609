//! A peer's subscriptions with one filter and queue name, as one.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use gannet_auth::Rights;

use super::{Subscription, Target};
use crate::account::StreamImport;
use crate::advertised::Source;
use crate::neighbour::{Bond, LeafRole, Neighbour};

/// Stands for a leaf's cluster where interest may go back to that leaf. nats-server has the same name for it.
const NO_CLUSTER: &[u8] = b"_";

pub(crate) struct RemoteTarget {
    pub neighbour: Arc<Neighbour>,
    /// How many members the queue group has there; 1 outside a group.
    pub weight: AtomicU32,
    /// The link's permissions, if they deny some of what its filter matches.
    pub screen: Option<Arc<Rights>>,
    /// If it is beyond a leaf link, of this server or of another in the cluster: the cluster at that link's far end.
    pub leaf_cluster: Option<Arc<[u8]>>,
    /// If it is the shadow of a leaf's subscription in another account.
    pub through: Option<Arc<StreamImport>>,
    /// Empty unless it stands in for a requester's interest.
    pub reply_prefix: Box<[u8]>,
}

impl RemoteTarget {
    pub fn new(neighbour: &Arc<Neighbour>, weight: u32) -> Self {
        let leaf_cluster =
            if let Bond::Leaf { cluster, .. } = &neighbour.bond { Some(cluster.clone()) } else { None };
        let (neighbour, weight) = (neighbour.clone(), weight.into());
        Self { neighbour, weight, screen: None, leaf_cluster, through: None, reply_prefix: Box::default() }
    }

    pub fn subscription(self, filter: &[u8], queue: &[u8]) -> Arc<Subscription> {
        Subscription::new(Target::Remote(Box::new(self)), filter, queue, b"")
    }

    pub fn shadow(&self, import: &Arc<StreamImport>) -> Self {
        Self {
            screen: self.screen.clone(),
            leaf_cluster: Some(NO_CLUSTER.into()),
            through: Some(import.clone()),
            ..Self::new(&self.neighbour, self.weight.load(Relaxed))
        }
    }

    /// Those with the same lane get one copy of a message between them.
    pub fn lane(&self) -> (usize, usize) {
        (
            Arc::as_ptr(&self.neighbour).addr(),
            self.through.as_ref().map_or(0, |import| Arc::as_ptr(import).addr()),
        )
    }

    /// Whether its subscribers are on a server of this cluster.
    #[inline]
    pub fn is_in_cluster(&self) -> bool {
        matches!(self.neighbour.bond, Bond::Route(_)) && self.leaf_cluster.is_none()
    }

    pub fn source(&self) -> Source<'_> {
        match (&self.neighbour.bond, self.leaf_cluster.as_deref()) {
            (Bond::Gateway { .. }, _) => Source::Gateway,
            (_, None) => Source::Route,
            (Bond::Route(_), Some(cluster)) => Source::LeafElsewhere(cluster),
            (Bond::Leaf { role: LeafRole::Hub, .. }, Some(cluster)) => Source::Leaf(cluster),
            (Bond::Leaf { role: LeafRole::Spoke, .. }, Some(cluster)) => Source::Hub(cluster),
        }
    }

    /// Whether the link's permissions let a message to `subject` out.
    #[inline(always)]
    pub fn admits(&self, subject: &[u8], queue: &[u8]) -> bool {
        self.screen.as_ref().is_none_or(|rights| self.passes(rights, subject, queue))
    }

    #[inline(never)]
    fn passes(&self, rights: &Rights, subject: &[u8], queue: &[u8]) -> bool {
        let Some(import) = &self.through else { return rights.may_receive(subject, queue).0 };
        let mut local = Vec::new();
        import.subjects.to_local(subject, &mut local);
        rights.may_receive(&local, queue).0
    }
}
