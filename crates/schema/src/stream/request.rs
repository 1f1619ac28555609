//! The bodies of `STREAM.CREATE` and `STREAM.UPDATE`.

use gannet_reason::{Code, Refusal};
use serde::Deserialize;

use super::StreamConfig;
use crate::json::{from_object, parse_object};
use crate::rules::{Checked, has_path_separator, invalid, refuse_if};

/// A stream's configuration as a client sent it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamRequest {
    /// Not yet [`StreamConfig::checked`].
    pub config: StreamConfig,
    /// For [`StreamContext`](super::StreamContext).
    pub pedantic: bool,
}

/// The fields that stand among the configuration's but are no part of it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    pedantic: bool,
}

impl StreamRequest {
    /// Reads the body of `STREAM.CREATE.<stream>`.
    pub fn parse_create(stream: &str, body: &[u8], strict: bool) -> Result<Self, Refusal> {
        let request = Self::parse(body, strict)?;
        let config = &request.config;
        config.check_subject_name(stream)?;
        refuse_if!(has_path_separator(stream), Code::StreamNameContainsPathSeparators);
        refuse_if!(
            config.sealed,
            invalid("stream configuration for create can not be sealed", "create it, fill it, then seal it")
        );
        refuse_if!(
            config.mirror_direct && config.mirror.is_none(),
            invalid("stream has no mirror but does have mirror direct", "remove mirror_direct")
        );
        Ok(request)
    }

    /// Reads the body of `STREAM.UPDATE.<stream>`.
    pub fn parse_update(stream: &str, body: &[u8], strict: bool) -> Result<Self, Refusal> {
        let request = Self::parse(body, strict)?;
        request.config.check_name()?;
        request.config.check_subject_name(stream)?;
        Ok(request)
    }

    fn parse(body: &[u8], strict: bool) -> Result<Self, Refusal> {
        let (options, config) =
            parse_object(body)?.into_iter().partition(|(key, _)| key.eq_ignore_ascii_case("pedantic"));
        let Options { pedantic } = from_object(options, strict)?;
        Ok(Self { config: from_object(config, strict)?, pedantic })
    }
}

impl StreamConfig {
    fn check_subject_name(&self, in_subject: &str) -> Checked {
        refuse_if!(
            self.name != in_subject,
            Refusal::new(Code::StreamMismatch)
                .cause(format_args!("the subject names the stream {in_subject:?}, the body {:?}", self.name))
        );
        Ok(())
    }
}
