//! The requests that concern replicas and their servers.

use serde::{Deserialize, Serialize};

use crate::Placement;

/// Each `LEADER.STEPDOWN`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct StepDownRequest {
    /// What the next leader's server must be.
    pub placement: Option<Placement>,
}

/// `PEER.REMOVE`, `PEER.EVACUATE`, `SERVER.REMOVE` and `SERVER.EVACUATE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PeerRequest {
    /// A server's name, or the hash of that.
    pub peer: String,
    /// The hash of a server's name. It counts before `peer`.
    pub peer_id: String,
}

/// `ACCOUNT.STREAM.MOVE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct MoveRequest {
    /// The server to leave; empty for the first.
    pub server: String,
    /// That server's cluster.
    pub cluster: String,
    /// That server's domain.
    pub domain: String,
    /// What the new server must have, besides the stream's own tags.
    pub tags: Vec<String>,
}

/// `META.RESCUE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct RescueRequest {
    /// How many servers are to be enough.
    pub quorum_needed: i64,
}

/// One server's answer to `META.RESCUE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rescued<'a> {
    /// Its name.
    pub server: &'a str,
    /// Its id.
    pub server_id: &'a str,
    /// The majority that was out of reach.
    pub prev_quorum: usize,
    /// The majority of the servers that are left.
    pub new_quorum: usize,
}
