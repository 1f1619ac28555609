//! What each `tls` block of a configuration is for.

use std::fmt;

use gannet_config::{HandshakeFirst, Options, TlsOptions, Verify};

/// What a `tls` block protects. A number is a position in the options' list of remotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Client,
    Cluster,
    Mqtt,
    Websocket,
    /// HTTPS, with the client port's certificates.
    Monitor,
    /// Fetching accounts from a URL. It is there even without `resolver_tls`.
    Resolver,
    /// The listener for leaf nodes.
    Leaf,
    /// It is there even without a block, since the hub may ask for TLS.
    LeafRemote(usize),
    /// A remote's `https` proxy.
    LeafProxy(usize),
    /// The listener, and the links to clusters that have no block of their own.
    Gateway,
    RemoteGateway(usize),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "clients",
            Self::Cluster => "routes",
            Self::Mqtt => "MQTT",
            Self::Websocket => "WebSocket",
            Self::Monitor => "monitoring",
            Self::Resolver => "the resolver",
            Self::Leaf => "leaf nodes",
            Self::Gateway => "gateways",
            Self::LeafRemote(at) => return write!(f, "leaf remote {}", at + 1),
            Self::LeafProxy(at) => return write!(f, "the proxy of leaf remote {}", at + 1),
            Self::RemoteGateway(at) => return write!(f, "remote gateway {}", at + 1),
        })
    }
}

impl Role {
    /// Every block of `options`, but for monitoring's.
    pub(crate) fn blocks(options: &Options) -> Vec<(Self, TlsOptions)> {
        let Options { tls, cluster, transport, mqtt, trust, leafnodes, gateway, .. } = options;
        let mut blocks = vec![
            (Self::Client, tls.client.clone()),
            (Self::Cluster, cluster.as_ref().and_then(|it| it.tls.clone())),
            (Self::Websocket, transport.websocket.as_ref().and_then(|it| it.tls.clone())),
            (Self::Mqtt, mqtt.as_ref().and_then(|it| it.tls.clone())),
            (Self::Resolver, Some(trust.resolver_tls.clone().unwrap_or_default())),
            (Self::Leaf, leafnodes.listener.as_ref().and_then(|it| it.tls.clone())),
            (Self::Gateway, gateway.as_ref().and_then(|it| it.tls.clone())),
        ];
        for (at, remote) in leafnodes.remotes.iter().enumerate() {
            blocks.push((Self::LeafRemote(at), Some(remote.tls.clone().unwrap_or_default())));
            blocks.push((Self::LeafProxy(at), remote.proxy.as_ref().and_then(|it| it.tls.clone())));
        }
        let pins = gateway.iter().flat_map(|it| &it.tls).flat_map(|tls| tls.pinned_certs.iter().cloned());
        for (at, remote) in gateway.iter().flat_map(|it| &it.remotes).enumerate() {
            let mut block = remote.tls.clone();
            // As in nats-server, the gateway's pins hold for every link.
            if let Some(block) = block.as_mut().filter(|block| block.pinned_certs.is_empty()) {
                block.pinned_certs.extend(pins.clone());
            }
            blocks.push((Self::RemoteGateway(at), block));
        }
        blocks.into_iter().filter_map(|(role, block)| Some((role, block?))).collect()
    }

    fn listens(self) -> bool {
        !matches!(self, Self::Resolver | Self::LeafRemote(_) | Self::LeafProxy(_) | Self::RemoteGateway(_))
    }

    /// Both ends show a certificate, and start with the handshake.
    pub(crate) fn is_between_equals(self) -> bool {
        matches!(self, Self::Cluster | Self::Gateway | Self::RemoteGateway(_))
    }

    /// Whether `ocsp` holds for its certificates.
    pub(crate) fn staples(self) -> bool {
        !matches!(self, Self::Resolver | Self::LeafProxy(_))
    }

    /// Refuses a block that can admit nobody, and gives warnings of keys that do less than they seem to.
    pub(crate) fn review(self, block: &TlsOptions) -> Result<Vec<String>, String> {
        let listens = self.listens();
        if listens && block.certs.is_empty() {
            return Err("there is no certificate: add cert_file and key_file".into());
        }
        if listens && block.ocsp_peer.is_some() && block.verify != Verify::Required {
            return Err(
                "OCSP peer verification for client connections requires TLS verify (mTLS) to be enabled"
                    .into(),
            );
        }
        let (pins, verifies) = (!block.pinned_certs.is_empty(), block.verify != Verify::Off);
        if self == Self::Resolver && (pins || block.ocsp_peer.is_some()) {
            return Err("pinned_certs and ocsp_peer are not built for resolver_tls: remove them".into());
        }
        let is_listener_only = listens && !self.is_between_equals();
        let is_first = block.handshake_first != HandshakeFirst::No;
        let warnings = [
            (
                listens && pins && !verifies,
                "pinned_certs without verify refuses everyone, since nobody is asked for a certificate",
            ),
            (
                listens && verifies && block.ca_file.is_none(),
                "without ca_file, every authority of the system vouches for peers",
            ),
            (
                block.insecure && !is_listener_only,
                "insecure is set, so a server that is dialled may be anyone",
            ),
            (block.insecure && is_listener_only, "insecure has no effect on a listener"),
            (
                is_first && self.is_between_equals(),
                "handshake_first has no effect: a route or gateway always starts with TLS",
            ),
            (
                !listens && (block.map || block.check_known_urls),
                "verify_and_map and verify_cert_and_check_known_urls have an effect only on a listener",
            ),
            (
                block.connection_rate_limit.is_some() && self != Self::Client,
                "connection_rate_limit has no effect here",
            ),
        ];
        Ok(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into()).collect())
    }
}
