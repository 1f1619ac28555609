//! What a peer has shown of itself. It is judged at the handshake, and again after each reload.

use std::io;
use std::sync::Arc;

use gannet_config::User;
use gannet_tls::Peer;

use crate::fault::Fault;
use crate::node::Node;
use crate::plumbing::Stream;
use crate::settings::Settings;
use crate::side::SideChannel;

pub(crate) struct Pass {
    /// The settings that it was last judged by.
    pub settings: Arc<Settings>,
    pub peer: Option<Peer>,
    /// `None` if this server dialled.
    pub login: Option<User>,
}

impl Pass {
    pub async fn check(&self) -> Result<(), Fault> {
        Ok(self.settings.gate.check(self.peer.as_ref(), self.login.as_ref()).await?)
    }

    pub fn into_side_channel(self, node: Arc<Node>, stream: Stream) -> SideChannel {
        SideChannel::new(stream, async { io::Error::other(self.revocation(node).await) })
    }

    /// Returns when a reload has brought settings that refuse this peer.
    pub async fn revocation(mut self, node: Arc<Node>) -> Fault {
        let mut reloads = node.settings.subscribe();
        loop {
            let changed = reloads.wait_for(|settings| !Arc::ptr_eq(settings, &self.settings)).await;
            self.settings = changed.map(|settings| settings.clone()).expect("the node outlives this");
            if let Err(fault) = self.check().await {
                return fault;
            }
        }
    }
}
