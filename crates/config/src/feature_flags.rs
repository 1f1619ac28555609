//! The `feature_flags` block.

/// nats-server's switches for behaviour that is on its way in or out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeatureFlags {
    /// Puts the domain and the account's hash in ack and flow control subjects.
    pub js_ack_fc_v2: bool,
    /// Names the origin and its consumer in the reply subjects of a mirror's or a source's requests.
    pub js_api_reply_v2: bool,
    /// Chooses an encoding between nats-server's replicas, and so changes nothing on one server.
    pub js_raft_delete_range: bool,
    /// As `js_raft_delete_range`.
    pub js_snapshot_sources: bool,
}

impl Default for FeatureFlags {
    fn default() -> Self {
        Self {
            js_ack_fc_v2: false,
            js_api_reply_v2: false,
            js_raft_delete_range: true,
            js_snapshot_sources: false,
        }
    }
}

impl FeatureFlags {
    /// Each flag with its name.
    pub fn named(mut self) -> [(&'static str, bool); 4] {
        self.named_mut().map(|(name, flag)| (name, *flag))
    }

    pub(crate) fn named_mut(&mut self) -> [(&'static str, &mut bool); 4] {
        [
            ("js_ack_fc_v2", &mut self.js_ack_fc_v2),
            ("js_api_reply_v2", &mut self.js_api_reply_v2),
            ("js_raft_delete_range", &mut self.js_raft_delete_range),
            ("js_snapshot_sources", &mut self.js_snapshot_sources),
        ]
    }
}
