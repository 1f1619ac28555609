//! Drives Raft over the shared journal. Internal to gannet, with no stable API.
