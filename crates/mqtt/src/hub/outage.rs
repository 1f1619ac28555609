//! Why a leaf cannot reach the streams in its hub.

use super::line::{Break, VERSION};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Outage {
    #[error(
        "no server answers for it; check the leaf connection, that js_domain is the hub's domain, and that the leaf may publish to {0}> and subscribe to $JS.MQTT.>"
    )]
    Unanswered(String),
    #[error(
        "it is served by nats-server, or by a gannet that takes no leaves, and neither keeps MQTT's state for a gannet leaf; give this server a jetstream block and remove js_domain, or make the hub a gannet"
    )]
    NoLender,
    #[error("the account has no JetStream there; give it a jetstream setting on the hub")]
    NoJetStream,
    #[error(
        "its servers speak version {0} of MQTT's exchange with a hub, and this one {VERSION}; run the same release of gannet on both"
    )]
    Version(u8),
    #[error("{0}; check the leaf connection, and on a slow one raise js_api_timeout")]
    Broken(Break),
}
