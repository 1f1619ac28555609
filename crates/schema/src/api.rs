//! The subjects of the API.

use crate::{ConsumerSubject, Reply};

/// One more than the longest subject without a filter has, so that a longer one matches nothing.
const MAX_TOKENS: usize = 6;

/// An operation, with the names from its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api<'a> {
    /// `DIRECT.GET.<stream>[.<subject>]`.
    DirectGet { stream: &'a str, subject: Option<&'a [u8]> },
    /// `CONSUMER.CREATE.<stream>[.<consumer>[.<filter>]]` and `CONSUMER.DURABLE.CREATE.<stream>.<consumer>`.
    ConsumerCreate { stream: &'a str, subject: ConsumerSubject<'a> },
    /// `INFO`.
    AccountInfo,
    /// `STREAM.CREATE.<stream>`.
    StreamCreate { stream: &'a str },
    /// `STREAM.UPDATE.<stream>`.
    StreamUpdate { stream: &'a str },
    /// `STREAM.INFO.<stream>`.
    StreamInfo { stream: &'a str },
    /// `STREAM.NAMES`.
    StreamNames,
    /// `STREAM.LIST`.
    StreamList,
    /// `STREAM.DELETE.<stream>`.
    StreamDelete { stream: &'a str },
    /// `STREAM.PURGE.<stream>`.
    StreamPurge { stream: &'a str },
    /// `STREAM.MSG.GET.<stream>`.
    MessageGet { stream: &'a str },
    /// `STREAM.MSG.DELETE.<stream>`.
    MessageDelete { stream: &'a str },
    /// `STREAM.SNAPSHOT.<stream>`.
    StreamSnapshot { stream: &'a str },
    /// `STREAM.RESTORE.<stream>`.
    StreamRestore { stream: &'a str },
    /// `CONSUMER.INFO.<stream>.<consumer>`.
    ConsumerInfo { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.NAMES.<stream>`.
    ConsumerNames { stream: &'a str },
    /// `CONSUMER.LIST.<stream>`.
    ConsumerList { stream: &'a str },
    /// `CONSUMER.DELETE.<stream>.<consumer>`.
    ConsumerDelete { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.MSG.NEXT.<stream>.<consumer>`.
    Pull { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.PAUSE.<stream>.<consumer>`.
    ConsumerPause { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.UNPIN.<stream>.<consumer>`.
    ConsumerUnpin { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.RESET.<stream>.<consumer>`.
    ConsumerReset { stream: &'a str, consumer: &'a str },
    /// `STREAM.LEADER.STEPDOWN.<stream>`.
    StreamStepDown { stream: &'a str },
    /// `STREAM.PEER.REMOVE.<stream>`.
    StreamPeerRemove { stream: &'a str },
    /// `STREAM.PEER.EVACUATE.<stream>`.
    StreamPeerEvacuate { stream: &'a str },
    /// `STREAM.CANCEL_MOVE.<stream>`.
    StreamCancelMove { stream: &'a str },
    /// `CONSUMER.LEADER.STEPDOWN.<stream>.<consumer>`.
    ConsumerStepDown { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.PEER.REMOVE.<stream>.<consumer>`.
    ConsumerPeerRemove { stream: &'a str, consumer: &'a str },
    /// `CONSUMER.PEER.EVACUATE.<stream>.<consumer>`.
    ConsumerPeerEvacuate { stream: &'a str, consumer: &'a str },
    /// `META.LEADER.STEPDOWN`.
    MetaStepDown,
    /// `META.RESCUE`.
    MetaRescue,
    /// `SERVER.REMOVE`.
    ServerRemove,
    /// `SERVER.EVACUATE`.
    ServerEvacuate,
    /// `ACCOUNT.PURGE.<account>`.
    AccountPurge { account: &'a str },
    /// `ACCOUNT.STREAM.MOVE.<account>.<stream>`.
    AccountStreamMove { account: &'a str, stream: &'a str },
    /// `ACCOUNT.STREAM.CANCEL_MOVE.<account>.<stream>`.
    AccountStreamCancelMove { account: &'a str, stream: &'a str },
}

impl<'a> Api<'a> {
    /// Reads what follows `$JS.API.`. `None` is no operation, or a name that is not UTF-8.
    pub fn parse(subject: &'a [u8]) -> Option<Self> {
        if let Some(rest) = subject.strip_prefix(b"DIRECT.GET.") {
            let mut parts = rest.splitn(2, |&byte| byte == b'.');
            return Some(Self::DirectGet {
                stream: str::from_utf8(parts.next()?).ok()?,
                subject: parts.next(),
            });
        }
        let subject = str::from_utf8(subject).ok()?;
        if let Some(rest) = subject.strip_prefix("CONSUMER.CREATE.") {
            let mut parts = rest.splitn(3, '.');
            let stream = parts.next()?;
            let named = |name| ConsumerSubject::Named { name, filter: rest.splitn(3, '.').nth(2) };
            return Some(Self::ConsumerCreate {
                stream,
                subject: parts.next().map_or(ConsumerSubject::Ephemeral, named),
            });
        }
        let mut tokens = [""; MAX_TOKENS];
        let mut count = 0;
        for token in subject.splitn(MAX_TOKENS, '.') {
            tokens[count] = token;
            count += 1;
        }
        Self::from_tokens(&tokens[..count])
    }

    fn from_tokens(tokens: &[&'a str]) -> Option<Self> {
        Some(match *tokens {
            ["CONSUMER", "DURABLE", "CREATE", stream, name] => {
                Self::ConsumerCreate { stream, subject: ConsumerSubject::Durable { name } }
            }
            ["INFO"] => Self::AccountInfo,
            ["STREAM", "CREATE", stream] => Self::StreamCreate { stream },
            ["STREAM", "UPDATE", stream] => Self::StreamUpdate { stream },
            ["STREAM", "INFO", stream] => Self::StreamInfo { stream },
            ["STREAM", "NAMES"] => Self::StreamNames,
            ["STREAM", "LIST"] => Self::StreamList,
            ["STREAM", "DELETE", stream] => Self::StreamDelete { stream },
            ["STREAM", "PURGE", stream] => Self::StreamPurge { stream },
            ["STREAM", "MSG", "GET", stream] => Self::MessageGet { stream },
            ["STREAM", "MSG", "DELETE", stream] => Self::MessageDelete { stream },
            ["STREAM", "SNAPSHOT", stream] => Self::StreamSnapshot { stream },
            ["STREAM", "RESTORE", stream] => Self::StreamRestore { stream },
            ["CONSUMER", "INFO", stream, consumer] => Self::ConsumerInfo { stream, consumer },
            ["CONSUMER", "NAMES", stream] => Self::ConsumerNames { stream },
            ["CONSUMER", "LIST", stream] => Self::ConsumerList { stream },
            ["CONSUMER", "DELETE", stream, consumer] => Self::ConsumerDelete { stream, consumer },
            ["CONSUMER", "MSG", "NEXT", stream, consumer] => Self::Pull { stream, consumer },
            ["CONSUMER", "PAUSE", stream, consumer] => Self::ConsumerPause { stream, consumer },
            ["CONSUMER", "UNPIN", stream, consumer] => Self::ConsumerUnpin { stream, consumer },
            ["CONSUMER", "RESET", stream, consumer] => Self::ConsumerReset { stream, consumer },
            ["STREAM", "LEADER", "STEPDOWN", stream] => Self::StreamStepDown { stream },
            ["STREAM", "PEER", "REMOVE", stream] => Self::StreamPeerRemove { stream },
            ["STREAM", "PEER", "EVACUATE", stream] => Self::StreamPeerEvacuate { stream },
            ["STREAM", "CANCEL_MOVE", stream] => Self::StreamCancelMove { stream },
            ["CONSUMER", "LEADER", "STEPDOWN", stream, consumer] => {
                Self::ConsumerStepDown { stream, consumer }
            }
            ["CONSUMER", "PEER", "REMOVE", stream, consumer] => Self::ConsumerPeerRemove { stream, consumer },
            ["CONSUMER", "PEER", "EVACUATE", stream, consumer] => {
                Self::ConsumerPeerEvacuate { stream, consumer }
            }
            ["META", "LEADER", "STEPDOWN"] => Self::MetaStepDown,
            ["META", "RESCUE"] => Self::MetaRescue,
            ["SERVER", "REMOVE"] => Self::ServerRemove,
            ["SERVER", "EVACUATE"] => Self::ServerEvacuate,
            ["ACCOUNT", "PURGE", account] => Self::AccountPurge { account },
            ["ACCOUNT", "STREAM", "MOVE", account, stream] => Self::AccountStreamMove { account, stream },
            ["ACCOUNT", "STREAM", "CANCEL_MOVE", account, stream] => {
                Self::AccountStreamCancelMove { account, stream }
            }
            _ => return None,
        })
    }

    /// The type of its reply. Pulls and direct gets have none: they are answered with messages and statuses.
    pub fn reply(&self) -> Option<Reply> {
        Some(match self {
            Self::DirectGet { .. } => return None,
            Self::ConsumerCreate { .. } => Reply::ConsumerCreate,
            Self::AccountInfo => Reply::AccountInfo,
            Self::StreamCreate { .. } => Reply::StreamCreate,
            Self::StreamUpdate { .. } => Reply::StreamUpdate,
            Self::StreamInfo { .. } => Reply::StreamInfo,
            Self::StreamNames => Reply::StreamNames,
            Self::StreamList => Reply::StreamList,
            Self::StreamDelete { .. } => Reply::StreamDelete,
            Self::StreamPurge { .. } => Reply::StreamPurge,
            Self::MessageGet { .. } => Reply::MessageGet,
            Self::MessageDelete { .. } => Reply::MessageDelete,
            Self::StreamSnapshot { .. } => Reply::StreamSnapshot,
            Self::StreamRestore { .. } => Reply::StreamRestore,
            Self::ConsumerInfo { .. } => Reply::ConsumerInfo,
            Self::ConsumerNames { .. } => Reply::ConsumerNames,
            Self::ConsumerList { .. } => Reply::ConsumerList,
            Self::ConsumerDelete { .. } => Reply::ConsumerDelete,
            Self::Pull { .. } => return None,
            Self::ConsumerPause { .. } => Reply::ConsumerPause,
            Self::ConsumerUnpin { .. } => Reply::ConsumerUnpin,
            Self::ConsumerReset { .. } => Reply::ConsumerReset,
            Self::StreamStepDown { .. } => Reply::StreamStepDown,
            Self::StreamPeerRemove { .. } => Reply::StreamPeerRemove,
            Self::StreamPeerEvacuate { .. } => Reply::StreamPeerEvacuate,
            Self::StreamCancelMove { .. } => Reply::StreamCancelMove,
            Self::ConsumerStepDown { .. } => Reply::ConsumerStepDown,
            Self::ConsumerPeerRemove { .. } => Reply::ConsumerPeerRemove,
            Self::ConsumerPeerEvacuate { .. } => Reply::ConsumerPeerEvacuate,
            Self::MetaStepDown => Reply::MetaStepDown,
            Self::MetaRescue => Reply::MetaRescue,
            Self::ServerRemove => Reply::ServerRemove,
            Self::ServerEvacuate => Reply::ServerEvacuate,
            Self::AccountPurge { .. } => Reply::AccountPurge,
            Self::AccountStreamMove { .. } => Reply::StreamUpdate,
            Self::AccountStreamCancelMove { .. } => Reply::StreamCancelMove,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_filters_are_taken_from_the_subject() {
        let create = |subject| Api::ConsumerCreate { stream: "S", subject };
        for (subject, api) in [
            (&b"INFO"[..], Api::AccountInfo),
            (b"STREAM.MSG.GET.S", Api::MessageGet { stream: "S" }),
            (b"CONSUMER.MSG.NEXT.S.C", Api::Pull { stream: "S", consumer: "C" }),
            (b"DIRECT.GET.S", Api::DirectGet { stream: "S", subject: None }),
            (b"DIRECT.GET.S.a.\xff", Api::DirectGet { stream: "S", subject: Some(b"a.\xff") }),
            (b"CONSUMER.CREATE.S", create(ConsumerSubject::Ephemeral)),
            (b"CONSUMER.DURABLE.CREATE.S.C", create(ConsumerSubject::Durable { name: "C" })),
            (b"CONSUMER.CREATE.S.C", create(ConsumerSubject::Named { name: "C", filter: None })),
            (
                b"CONSUMER.CREATE.S.C.a.*.>",
                create(ConsumerSubject::Named { name: "C", filter: Some("a.*.>") }),
            ),
        ] {
            assert_eq!(Api::parse(subject), Some(api));
        }
    }

    #[test]
    fn a_token_too_many_or_too_few_is_no_operation() {
        for subject in ["", "info", "INFO.X", "STREAM.INFO", "STREAM.INFO.S.X", "CONSUMER.MSG.NEXT.S.C.X.Y.Z"]
        {
            assert_eq!(Api::parse(subject.as_bytes()), None, "{subject}");
        }
    }
}
