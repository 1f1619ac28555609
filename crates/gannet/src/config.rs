//! A checked configuration for an embedded server.

use std::path::Path;
use std::str::FromStr;

use gannet_config::{Draft, LogOptions, Options};

use crate::Error;

/// A server's settings, in the grammar of nats-server's configuration files.
///
/// Read one with [`Config::from_file`] or [`str::parse`]. The keys that say what is logged and
/// where are refused, because the embedding program's logger decides that.
#[derive(Clone, Debug)]
pub struct Config(pub(crate) Options);

impl Config {
    /// Reads a configuration file and those that it includes.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::finish(Draft::from_file(path.as_ref()).map_err(Error::new)?)
    }

    fn finish(draft: Draft) -> Result<Self, Error> {
        let log = LogOptions { max_traced_msg_len: None, ..draft.options.log.clone() };
        if log != LogOptions::default() {
            return Err(Error::new(
                "an embedded server uses the program's logger: remove the debug, trace* and log* keys",
            ));
        }
        if !draft.warnings.is_empty() {
            log::warn!("{}", draft.warnings);
        }
        draft.finish().map(Self).map_err(Error::new)
    }
}

impl FromStr for Config {
    type Err = Error;

    /// Reads a configuration from text, which cannot `include` files.
    fn from_str(text: &str) -> Result<Self, Error> {
        Self::finish(Draft::from_text(text).map_err(Error::new)?)
    }
}
