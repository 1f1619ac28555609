//! The request to create or update a consumer, and its agreement with its subject.

use gannet_reason::{Code, Refusal};
use serde::Deserialize;

use super::ConsumerConfig;
use crate::rules::{Checked, check_replicas, has_path_separator, refuse_if};
use crate::{ConsumerAction, json};

/// What the subject of a consumer's creation says, after the stream's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerSubject<'a> {
    /// `CONSUMER.CREATE.<stream>`.
    Ephemeral,
    /// `CONSUMER.DURABLE.CREATE.<stream>.<name>`.
    Durable { name: &'a str },
    /// `CONSUMER.CREATE.<stream>.<name>[.<filter>]`.
    Named { name: &'a str, filter: Option<&'a str> },
}

/// The body of `CONSUMER.CREATE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ConsumerRequest {
    /// The stream.
    pub stream_name: String,
    /// Not yet [`ConsumerConfig::checked`].
    pub config: ConsumerConfig,
    /// Whether the consumer may, or must, exist.
    pub action: ConsumerAction,
    /// For [`ConsumerContext`](super::ConsumerContext).
    pub pedantic: bool,
}

impl ConsumerRequest {
    /// Reads the body, and refuses one that disagrees with its subject: permissions are granted by subject.
    /// Afterwards `config.name` is the consumer's name, or empty if the server is to choose one.
    pub fn parse(
        stream: &str,
        subject: ConsumerSubject<'_>,
        body: &[u8],
        strict: bool,
    ) -> Result<Self, Refusal> {
        let mut request: Self = json::parse(body, strict)?;
        refuse_if!(
            request.stream_name != stream,
            Refusal::new(Code::StreamMismatch).cause(format_args!(
                "the subject names the stream {stream:?}, and stream_name is {:?}",
                request.stream_name
            ))
        );
        let config = &mut request.config;
        if let ConsumerSubject::Durable { name } | ConsumerSubject::Named { name, .. } = subject {
            name.clone_into(&mut config.name);
        }
        config.check_subject(subject)?;
        Ok(request)
    }

    /// Refuses what only a cluster can do.
    pub fn for_one_server(self) -> Result<Self, Refusal> {
        check_replicas(self.config.num_replicas).map(|()| self)
    }
}

impl ConsumerConfig {
    fn check_subject(&self, subject: ConsumerSubject<'_>) -> Checked {
        refuse_if!(has_path_separator(&self.name), Code::ConsumerNameContainsPathSeparators);
        match subject {
            ConsumerSubject::Ephemeral => {
                refuse_if!(self.is_durable(), Code::ConsumerEphemeralWithDurableName)
            }
            ConsumerSubject::Durable { .. } => {
                refuse_if!(!self.is_durable(), Code::ConsumerDurableNameNotSet)
            }
            ConsumerSubject::Named { .. } => {}
        }
        refuse_if!(
            self.is_durable() && self.durable_name != self.name,
            Refusal::new(Code::ConsumerDurableNameNotMatchSubject).cause(format_args!(
                "the subject names the consumer {:?}, and durable_name is {:?}",
                self.name, self.durable_name
            ))
        );
        if let ConsumerSubject::Named { filter: Some(filter), .. } = subject {
            refuse_if!(!self.filter_subjects.is_empty(), Code::ConsumerMultipleFiltersNotAllowed);
            refuse_if!(
                self.filter_subject != filter,
                Refusal::new(Code::ConsumerCreateFilterSubjectMismatch).cause(format_args!(
                    "the subject has the filter {filter:?}, and filter_subject is {:?}",
                    self.filter_subject
                ))
            );
        }
        Ok(())
    }
}
