//! Options on their way from a file, through the flags that override it, to the checks that span keys.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, Diagnostics, Position};
use crate::keys::{self, Checked, DefaultDomain, Report};
use crate::syntax::{self, Map};
use crate::{Cipher, Encryption, JetStreamOptions, MonitorOptions, Options, Secret, User};

/// Settings that [`Draft::finish`] may have to point at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Setting {
    Accounts,
    Advertise,
    Authorization,
    GracePeriod,
    Name,
    NoAuthUser,
    Payload,
    PreviousKey,
    StreamThreads,
    SystemAccount,
}

/// Options that flags may still change. The other fields take their place in `options` at the finish.
#[derive(Clone, Default)]
pub struct Draft {
    /// Everything but monitoring, JetStream and the single login.
    pub options: Options,
    /// The single user and password; empty when not given.
    pub login: User,
    /// The monitoring port, which switches monitoring on.
    pub http_port: Option<u16>,
    /// Whether JetStream is on.
    pub jetstream_enabled: bool,
    /// JetStream's folder.
    pub store_dir: Option<PathBuf>,
    /// The `cluster` block.
    pub cluster: keys::ClusterDraft,
    /// The `tls` block and its like.
    pub tls: keys::tls::TlsDraft,
    /// What the file does that works, but is probably not meant.
    pub warnings: Diagnostics,
    pub(crate) http_host: Option<String>,
    pub(crate) http_base_path: String,
    pub(crate) jetstream: JetStreamOptions,
    pub(crate) transport: keys::transport::TransportDraft,
    pub(crate) trust: keys::trust::TrustDraft,
    pub(crate) gateway: keys::gateway::GatewayDraft,
    pub(crate) leafnodes: keys::leafnodes::LeafDraft,
    pub(crate) mqtt: keys::MqttDraft,
    pub(crate) info_queue_limit: Option<usize>,
    pub(crate) key: Option<Secret>,
    pub(crate) previous_key: Option<Secret>,
    pub(crate) cipher: Cipher,
    pub(crate) default_domains: Vec<DefaultDomain>,
    pub(crate) user_names: Vec<(String, Position)>,
    positions: HashMap<Setting, Position>,
}

impl Draft {
    /// Reads a configuration file and those that it includes.
    pub fn from_file(path: &Path) -> Result<Self, Diagnostics> {
        let map = syntax::parse_file(path)?;
        let mut draft = Self::from_map(&map)?;
        draft.options.config_file = Some(path.into());
        if map.is_empty() {
            let message = format!("{}: config has no values or is empty", path.display());
            draft.warnings.push(Diagnostic::new(None, message));
        }
        Ok(draft)
    }

    /// Reads a configuration that is in no file, and so cannot include one.
    pub fn from_text(text: &str) -> Result<Self, Diagnostics> {
        Self::from_map(&syntax::parse_text(text)?)
    }

    fn from_map(map: &Map) -> Result<Self, Diagnostics> {
        let mut draft = Self::default();
        let report = Report::default();
        keys::read(&mut draft, map, &report);
        draft.options.config_digest = map.digest();
        draft.warnings = report.warnings.into_inner();
        let errors = report.errors.into_inner();
        if errors.is_empty() { Ok(draft) } else { Err(errors) }
    }

    /// Checks the settings against each other, and gives the options.
    pub fn finish(mut self) -> Result<Options, Diagnostics> {
        let report = Report::default();
        report.record(self.check_identity());
        report.record(self.check_limits());
        report.record(keys::tls::finish(&mut self));
        report.record(keys::users::finish(&mut self));
        report.record(keys::trust::finish(&mut self));
        report.record(self.check_system_account());
        report.record(keys::transport::finish(&mut self));
        report.record(self.check_encryption());
        report.record(keys::gateway::finish(&mut self));
        report.record(self.cluster.finish().map(|cluster| self.options.cluster = cluster));
        self.options.cluster_name = self.cluster.options.name.clone();
        report.record(self.check_linked_accounts());
        report.record(keys::leafnodes::finish(&mut self));
        report.record(self.mqtt.finish(&self).map(|mqtt| self.options.mqtt = mqtt));
        report.record(self.check_stream_threads());
        self.default_domains.drain(..).for_each(|domain| report.record(domain.apply(&mut self.options)));
        let errors = report.errors.into_inner();
        if !errors.is_empty() {
            return Err(errors);
        }
        let Self { mut options, mut jetstream, http_host, http_base_path: base_path, .. } = self;
        let host = http_host.unwrap_or_else(|| options.host.clone());
        options.monitor = self.http_port.map(|port| MonitorOptions { host, port, base_path });
        jetstream.store_dir = self.store_dir.unwrap_or(jetstream.store_dir);
        jetstream.info_queue_limit = self.info_queue_limit.unwrap_or(jetstream.request_queue_limit);
        let Self { key, previous_key, cipher, .. } = self;
        jetstream.encryption = key.map(|key| Encryption { key, previous_key, cipher });
        options.jetstream = self.jetstream_enabled.then_some(jetstream);
        keys::map_own_domain(&mut options);
        Ok(options)
    }

    /// Remembers where a setting is made, and gives the options to make it in.
    pub(crate) fn mark(&mut self, setting: Setting, at: Position) -> &mut Options {
        self.positions.insert(setting, at);
        &mut self.options
    }

    pub(crate) fn refuse(&self, setting: Setting, message: impl Into<String>) -> Checked<()> {
        Err(Diagnostic::new(self.positions.get(&setting), message))
    }

    fn check_identity(&self) -> Checked<()> {
        let is_blank = |c: char| c.is_whitespace() || c.is_control();
        if self.options.server_name.as_ref().is_some_and(|name| name.contains(is_blank)) {
            return self.refuse(Setting::Name, "server name cannot contain spaces or control characters");
        }
        let is_address = |address: &str| match split_host_port(address) {
            Some((_, port)) => port_number(port).is_ok(),
            None => !address.contains(':') || address.starts_with('[') && address.ends_with(']'),
        };
        if self.options.client_advertise.as_deref().is_some_and(|address| !is_address(address.trim())) {
            return self.refuse(Setting::Advertise, "client_advertise must be host or host:port, not a URL");
        }
        Ok(())
    }

    fn check_limits(&self) -> Checked<()> {
        let Options { max_payload, max_pending, .. } = self.options;
        if max_payload > max_pending {
            let message =
                format!("max_payload ({max_payload}) cannot be higher than max_pending ({max_pending})");
            return self.refuse(Setting::Payload, message);
        }
        let (grace, duration) = (self.options.lame_duck_grace_period, self.options.lame_duck_duration);
        if grace >= duration {
            let message = format!(
                "lame duck grace period ({grace:?}) should be strictly lower than lame duck duration ({duration:?})"
            );
            return self.refuse(Setting::GracePeriod, message);
        }
        Ok(())
    }

    fn check_encryption(&self) -> Checked<()> {
        if self.jetstream_enabled && self.previous_key.is_some() && self.key.is_none() {
            let message =
                "prev_key without a key would encrypt nothing: add the new key, or rename it to key";
            return self.refuse(Setting::PreviousKey, message);
        }
        Ok(())
    }

    fn check_stream_threads(&self) -> Checked<()> {
        let most = self.jetstream.most_stream_threads();
        if self.jetstream.stream_threads.is_some_and(|threads| threads > most) {
            let message =
                format!("max_concurrent_io leaves room for {most} stream_threads: raise it, or use fewer");
            return self.refuse(Setting::StreamThreads, message);
        }
        Ok(())
    }
}

/// A port as users write it: -1 picks a free one, which is 0 here, and 0 is no setting at all.
pub fn port_number(number: i64) -> Result<Option<u16>, String> {
    match number {
        0 => Ok(None),
        -1 => Ok(Some(0)),
        _ => u16::try_from(number)
            .map(Some)
            .map_err(|_| format!("a port is from 1 to 65535, or -1 for any free one, but this is {number}")),
    }
}

/// Splits `host:port` or `[host]:port`.
pub(crate) fn split_host_port(address: &str) -> Option<(&str, i64)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None if host.contains(':') => return None,
        None => host,
    };
    Some((host, port.parse().ok()?))
}
