//! One test body for gannet with gannet, and for either with nats-server.

use std::path::PathBuf;
use std::{env, thread};

use crate::{Builder, binary};

/// gannet or nats-server.
#[derive(Clone, PartialEq)]
pub struct Kind(PathBuf);

impl Kind {
    /// A server of this kind with this configuration.
    pub fn server(&self, config: &str) -> Builder {
        Builder::exactly(&self.0).config(config)
    }

    /// For the assertions that nats-server does not meet.
    pub fn is_gannet(&self) -> bool {
        let is_named_so =
            self.0.file_name().is_some_and(|name| name.to_string_lossy().contains("nats-server"));
        !is_named_so && Self::reference().as_ref() != Some(self)
    }

    fn reference() -> Option<Self> {
        env::var_os("GANNET_REFERENCE_SERVER").filter(|path| !path.is_empty()).map(|path| Self(path.into()))
    }

    fn name(&self) -> &'static str {
        if self.is_gannet() { "gannet" } else { "reference" }
    }
}

/// Runs `body` with [`binary`]`(gannet)` for both kinds, and with `GANNET_REFERENCE_SERVER` for either if
/// that is set. `GANNET_PAIRING=gannet-reference` picks one of them.
///
/// They run side by side, since nats-server spends most of a test waiting for its timers.
#[track_caller]
pub fn pairings(gannet: impl Into<PathBuf>, body: impl Fn(&Kind, &Kind) + Sync) {
    let own = Kind(binary(gannet));
    let reference = Kind::reference().filter(|reference| *reference != own);
    let mixed = reference.iter().flat_map(|reference| [(&own, reference), (reference, &own)]);
    let picked = env::var("GANNET_PAIRING").ok();
    let named =
        [(&own, &own)].into_iter().chain(mixed).map(|(a, b)| (format!("{}-{}", a.name(), b.name()), a, b));
    let chosen: Vec<_> =
        named.filter(|(name, ..)| picked.as_ref().is_none_or(|picked| picked == name)).collect();
    assert!(!chosen.is_empty(), "GANNET_PAIRING names none of the pairings that the binaries allow");
    let failed: Vec<_> = thread::scope(|scope| {
        let start = |(name, a, b): (String, _, _)| {
            let body = &body;
            let thread = thread::Builder::new().name(name.clone()).spawn_scoped(scope, move || body(a, b));
            (name, thread.expect("a thread"))
        };
        let running: Vec<_> = chosen.into_iter().map(start).collect();
        running.into_iter().filter_map(|(name, thread)| thread.join().is_err().then_some(name)).collect()
    });
    assert!(failed.is_empty(), "failed in the pairings {failed:?}");
}
