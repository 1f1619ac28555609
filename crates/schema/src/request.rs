//! The small requests. One with no `parse` of its own is read with [`parse_or_default`].

use gannet_reason::{Code, Refusal};
use serde::Deserialize;

use crate::consumer::check_group_name;
use crate::json::parse_frequent;
use crate::rules::refuse_if;
use crate::{Status, Timestamp, is_empty_request, parse, parse_or_default};

/// `STREAM.INFO`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct StreamInfoRequest {
    /// Into the subjects; see [`Page::of_subjects`](crate::Page::of_subjects).
    pub offset: i64,
    /// List the deleted sequences.
    pub deleted_details: bool,
    /// Count the messages of each subject that matches; empty for none.
    pub subjects_filter: String,
    /// The catalog's part of the answer, which the stream does not know.
    #[serde(skip)]
    pub alternates: Vec<crate::StreamAlternate>,
}

/// `STREAM.NAMES` and `STREAM.LIST`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct StreamsRequest {
    /// See [`Page::new`](crate::Page::new).
    pub offset: i64,
    /// Only streams with a subject that overlaps this; empty for all.
    pub subject: String,
}

/// `CONSUMER.NAMES` and `CONSUMER.LIST`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ConsumersRequest {
    /// See [`Page::new`](crate::Page::new).
    pub offset: i64,
}

/// `CONSUMER.PAUSE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PauseRequest {
    /// Unset resumes.
    pub pause_until: Timestamp,
}

/// `CONSUMER.RESET`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ResetRequest {
    /// Where to go on; 0 for after the ack floor.
    pub seq: u64,
}

/// `CONSUMER.UNPIN`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct UnpinRequest {
    /// The priority group.
    pub group: String,
}

impl UnpinRequest {
    /// Reads the body. [`ConsumerConfig::check_has_group`](crate::ConsumerConfig::check_has_group) follows.
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let incomplete = |text| {
            Refusal::new(Code::InvalidJson).detail(text).cause("the request names no group").fix("give group")
        };
        refuse_if!(body.trim_ascii().is_empty(), incomplete("unexpected end of JSON input"));
        let request: Self = parse(body, false)?;
        refuse_if!(request.group.is_empty(), incomplete("consumer group not specified"));
        check_group_name(&request.group)?;
        Ok(request)
    }
}

/// `STREAM.PURGE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PurgeRequest {
    /// Only messages before this sequence; 0 for all.
    pub seq: u64,
    /// Only messages that match; empty for all.
    pub filter: String,
    /// Spare this many of the newest that match.
    pub keep: u64,
}

impl PurgeRequest {
    /// Reads the body, which may be empty.
    pub fn parse(body: &[u8], strict: bool) -> Result<Self, Refusal> {
        let request: Self = parse_or_default(body, strict)?;
        refuse_if!(
            request.seq > 0 && request.keep > 0,
            bad_request("seq and keep are both set", "give one of them")
        );
        Ok(request)
    }
}

/// `STREAM.MSG.DELETE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct MessageDeleteRequest {
    /// The message.
    pub seq: u64,
    /// Its bytes may stay on disk.
    pub no_erase: bool,
}

impl MessageDeleteRequest {
    /// Reads the body.
    pub fn parse(body: &[u8], strict: bool) -> Result<Self, Refusal> {
        refuse_if!(is_empty_request(body), bad_request("the request names no message", "give seq"));
        parse(body, strict)
    }
}

/// `STREAM.MSG.GET` and `DIRECT.GET`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MessageGetRequest {
    /// The message, or with `next_by_subj` where the search starts.
    pub seq: u64,
    /// The last message that matches this filter.
    pub last_by_subj: String,
    /// The first message that matches this filter, from `seq` or `start_time`.
    pub next_by_subj: String,
    /// Direct: how many messages, ended by `204 EOB`; 0 for a single get.
    pub batch: i64,
    /// Direct: the size of a batch.
    pub max_bytes: i64,
    /// Stands for the `seq` of the first message at or after it.
    pub start_time: Option<Timestamp>,
    /// Direct: the last message of each subject that matches one of these.
    pub multi_last: Vec<String>,
    /// Direct: `multi_last` as of this sequence.
    pub up_to_seq: u64,
    /// Direct: `multi_last` as of this time.
    pub up_to_time: Option<Timestamp>,
    /// Leave the headers out.
    pub no_hdr: bool,
}

const NO_MESSAGE_NAMED: &str = "the request names no message";
const HOW_TO_NAME_ONE: &str = "give seq, start_time or last_by_subj, or next_by_subj with or without a start";

impl MessageGetRequest {
    /// Reads the body of `STREAM.MSG.GET`.
    pub fn parse(body: &[u8], strict: bool) -> Result<Self, Refusal> {
        let request: Self = parse(body, strict)?;
        refuse_if!(
            request.batch > 0 || request.max_bytes > 0,
            bad_request("batch and max_bytes are for direct gets", "remove them, or use DIRECT.GET")
        );
        refuse_if!(!request.names_a_message(), bad_request(NO_MESSAGE_NAMED, HOW_TO_NAME_ONE));
        refuse_if!(request.contradicts_itself(), contradiction());
        Ok(request)
    }

    /// Reads a `DIRECT.GET`. With a `subject` after the stream's name, that is the message's `last_by_subj`,
    /// which stays empty here because a subject need not be UTF-8.
    pub fn parse_direct(subject: Option<&[u8]>, body: &[u8]) -> Result<Self, Status> {
        let malformed = |refusal| Status::new(408, "Malformed Request", refusal);
        let bad = |refusal| Status::new(408, "Bad Request", refusal);
        let request =
            if body.is_empty() { Self::default() } else { parse_frequent(body).map_err(malformed)? };
        if subject.is_some() {
            refuse_if!(
                request != Self { no_hdr: request.no_hdr, max_bytes: request.max_bytes, ..Self::default() },
                bad(bad_request("the subject and the body both name a message", "send an empty body"))
            );
            return Ok(request);
        }
        let is_multiple = !request.multi_last.is_empty();
        refuse_if!(
            !request.names_a_message() && !is_multiple,
            Status::new(408, "Empty Request", bad_request(NO_MESSAGE_NAMED, HOW_TO_NAME_ONE))
        );
        refuse_if!(
            request.contradicts_itself()
                || (!request.last_by_subj.is_empty() && (request.batch > 0 || is_multiple))
                || (!request.next_by_subj.is_empty() && is_multiple)
                || (request.up_to_seq > 0 && request.up_to_time.is_some()),
            bad(contradiction())
        );
        Ok(request)
    }

    fn names_a_message(&self) -> bool {
        self.has_start() || !self.last_by_subj.is_empty() || !self.next_by_subj.is_empty()
    }

    fn has_start(&self) -> bool {
        self.seq > 0 || self.start_time.is_some()
    }

    fn contradicts_itself(&self) -> bool {
        (self.seq > 0 && self.start_time.is_some())
            || (!self.last_by_subj.is_empty() && (self.has_start() || !self.next_by_subj.is_empty()))
    }
}

fn contradiction() -> Refusal {
    bad_request("the request names a message in two ways", HOW_TO_NAME_ONE)
}

fn bad_request(cause: &str, fix: &str) -> Refusal {
    Refusal::new(Code::BadRequest).cause(cause).fix(fix)
}
