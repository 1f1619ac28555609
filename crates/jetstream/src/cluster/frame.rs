//! What JetStream's servers send each other: a length of four bytes, then one [`Frame`].
//!
//! These types are a wire format between releases: add variants at the end, and change none. A new
//! variant may be sent only to a peer whose [`Hello`] has a version that knows it.

use std::collections::BTreeSet;

use gannet_reason::Packed;
use gannet_replica::{Letter, MemberId, Survivor};
use gannet_store::{GroupId, encode_onto};
use gannet_stream::errand::{Loss, Outcome, Wish};
use serde::{Deserialize, Serialize};

use crate::catalog::{Listings, Report, Server};

/// The versions of the protocol that this release speaks.
pub(super) const VERSIONS: (u32, u32) = (1, 1);
/// Far above the largest entry, and above the summary of a stream with ten million ids.
pub(super) const MOST_FRAME_BYTES: usize = 1 << 30;
/// From a server that is not up, or not of this catalog. It is above the leads of 300,000 streams.
pub(super) const MOST_STRANGERS_BYTES: usize = 8 << 20;

/// Those whose streams a server serves, once the catalog has admitted it.
pub(crate) type Accounts = Option<BTreeSet<String>>;

/// A leader's era and term.
pub(crate) type Reign = (u64, u64);

#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    /// The first in each direction. It comes again when a reload has changed the sender's tags or limits.
    Hello(Hello),
    /// The heartbeat for all groups.
    Status(Status),
    /// What the streams that the sender leads count against their accounts. An account's entries follow each
    /// other: first that for limits without tiers, then R1, R2 and so on, as far as any is used.
    Usage(Vec<(String, AccountUsage)>),
    /// The groups that the sender has begun or ceased to lead.
    Leads(Vec<(GroupId, Option<Reign>)>),
    Letters(Vec<(GroupId, Letter)>),
    Report(Report),
    Ask {
        number: u64,
        group: GroupId,
        question: Question,
    },
    Told {
        number: u64,
        answer: Option<Answer>,
    },
    /// For a stream that the receiver leads. It is answered by `Told`.
    Errand {
        number: u64,
        group: GroupId,
        pass: Option<u64>,
        wish: Wish,
    },
    /// For the part of the server that sends errands. It is answered by `Told`.
    Call {
        number: u64,
        request: Vec<u8>,
    },
    /// With the account and the stream.
    Loss(String, String, Loss),
    Accounts(Accounts),
    /// The last state of the sender's catalog, for the leader of the one that it has yielded to.
    Bequest(Box<Listings>),
}

impl Frame {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = encode_onto(self, vec![0; 4]);
        let len = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
        bytes[..4].copy_from_slice(&len.to_le_bytes());
        bytes
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// The oldest and the newest that the sender speaks.
    pub versions: (u32, u32),
    pub profile: Profile,
}

/// A server. Only its tags and limits change while it runs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub server: Server,
    /// The ids under which it founds groups on disk and in memory. The second is new at each start.
    pub file_founder: MemberId,
    pub memory_founder: MemberId,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    pub hears_you: bool,
    pub is_stalled: bool,
    /// Whether it has reached `max_file_store`, and `max_memory_store`.
    pub is_at_limit: (bool, bool),
    pub catalog: CatalogStatus,
}

/// Which catalog a server belongs to. Letters count only between servers of one.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CatalogStatus {
    /// `None` until it has founded or found one.
    pub id: Option<u64>,
    /// How many servers and streams it knows that catalog to have, as far as that decides which of two yields.
    pub weight: Option<(u64, bool)>,
    /// What it has of the catalog, while that has no leader.
    pub survivor: Option<Survivor>,
    /// It has streams that the catalog's leader has yet to hear of.
    pub is_offering: bool,
    /// `None` unless that catalog has ever had a second server.
    pub lineage: Option<Lineage>,
}

impl CatalogStatus {
    pub fn has_absorbed(&self, catalog: Option<u64>) -> bool {
        self.lineage.as_ref().zip(catalog).is_some_and(|(lineage, id)| lineage.absorbed.contains(&id))
    }
}

/// What decides whether and how two catalogs merge.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub founded: i64,
    pub absorbed: BTreeSet<u64>,
    pub has_yielded: bool,
    /// If the server leads its catalog and would take over another, the names of the servers that are up.
    pub receptive: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AccountUsage {
    pub file: u64,
    pub memory: u64,
    pub consumers: u64,
}

/// What is asked of a stream's leader.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Describe,
    /// Whether its consumers fit this configuration, which is JSON.
    Vet(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    /// The stream's info, as JSON.
    Info(String),
    Verdict(Option<Packed>),
    Errand(Box<Outcome>),
    Call(Vec<u8>),
}
