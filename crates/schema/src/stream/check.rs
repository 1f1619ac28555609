//! The defaults and rules of one stream's configuration.

use gannet_reason::{Code, Refusal};

use super::{Placement, StreamConfig};
use crate::metadata::{self, MAX_METADATA_BYTES};
use crate::rules::{
    Checked, MAX_DESCRIPTION_BYTES, MAX_NAME_BYTES, check_comparable, check_replicas, covers, first_clash,
    invalid, is_valid_filter, is_valid_name, or_unlimited, overlap, pedantic, refuse_if,
};
use crate::{MILLISECOND, SECOND, Storage, format_duration};

/// No sequence is higher, so that arithmetic on sequences cannot overflow and a backup can hold any.
pub const MAX_SEQ: u64 = (1 << 62) - 1;
const MAX_REPLICAS: i64 = 5;
const MIN_WINDOW: i64 = 100 * MILLISECOND;
const DEFAULT_DUPLICATE_WINDOW: i64 = 120 * SECOND;

/// What bears on one stream's configuration. A limit of 0 or less is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamContext {
    /// The request forbids silent adjustments.
    pub pedantic: bool,
    /// The server's `jetstream.limits.duplicate_window`.
    pub max_duplicate_window: i64,
    /// The account's `max_bytes_required`.
    pub max_bytes_required: bool,
    /// The account's `disk_max_stream_bytes`.
    pub max_stream_bytes: i64,
    /// The account's `memory_max_stream_bytes`.
    pub memory_max_stream_bytes: i64,
    /// The server is in a cluster.
    pub is_clustered: bool,
}

impl StreamConfig {
    /// Applies the defaults, and refuses what is wrong or not built. The result is fit for storing.
    ///
    /// What depends on other streams is in [`Self::check_among`], or the caller's: overlapping subjects,
    /// counts and reservations.
    pub fn checked(mut self, context: &StreamContext) -> Result<Self, Refusal> {
        let required_level = self.required_level();
        metadata::set_required_level(&mut self.metadata, required_level);
        self.check_name()?;
        self.check_texts()?;
        self.settle_limits(context.pedantic)?;
        self.settle_duplicate_window(context)?;
        self.settle_features(context.pedantic)?;
        self.check_origins()?;
        self.settle_subjects()?;
        self.check_account_limits(context)?;
        self.settle_transforms(context.pedantic)?;
        self.settle_placement()?;
        if !context.is_clustered {
            check_replicas(self.num_replicas)?;
        }
        Ok(self)
    }

    pub(super) fn check_name(&self) -> Checked {
        refuse_if!(
            !is_valid_name(&self.name),
            invalid(
                r"stream name is required and can not contain '.', '*', '>', '\', '/'",
                "give a name without these characters or white space"
            )
        );
        refuse_if!(
            self.name.len() > MAX_NAME_BYTES,
            invalid(
                format_args!("stream name is too long, maximum allowed is {MAX_NAME_BYTES}"),
                "shorten it"
            )
            .limit("name", MAX_NAME_BYTES as u64, self.name.len() as u64)
        );
        Ok(())
    }

    fn check_texts(&self) -> Checked {
        refuse_if!(
            self.description.len() > MAX_DESCRIPTION_BYTES,
            invalid(
                format_args!("stream description is too long, maximum allowed is {MAX_DESCRIPTION_BYTES}"),
                "shorten it"
            )
            .limit("description", MAX_DESCRIPTION_BYTES as u64, self.description.len() as u64)
        );
        let size = metadata::size(&self.metadata);
        refuse_if!(
            size > MAX_METADATA_BYTES,
            invalid(
                format_args!("stream metadata exceeds maximum size of {MAX_METADATA_BYTES} bytes"),
                "shorten it"
            )
            .limit("metadata", MAX_METADATA_BYTES as u64, size as u64)
        );
        Ok(())
    }

    fn settle_limits(&mut self, is_pedantic: bool) -> Checked {
        refuse_if!(
            self.num_replicas > MAX_REPLICAS,
            invalid(format_args!("maximum replicas is {MAX_REPLICAS}"), "lower num_replicas").limit(
                "num_replicas",
                MAX_REPLICAS as u64,
                self.num_replicas as u64
            )
        );
        refuse_if!(self.num_replicas < 0, Code::ReplicasCountCannotBeNegative);
        self.num_replicas = self.num_replicas.max(1);
        refuse_if!(
            self.first_seq > MAX_SEQ,
            invalid(format_args!("first sequence can not be larger than {MAX_SEQ}"), "lower first_seq")
                .limit("first_seq", MAX_SEQ, self.first_seq)
        );
        or_unlimited(&mut self.max_msgs, "max_msgs", is_pedantic)?;
        or_unlimited(&mut self.max_msgs_per_subject, "max_msgs_per_subject", is_pedantic)?;
        or_unlimited(&mut self.max_bytes, "max_bytes", is_pedantic)?;
        or_unlimited(&mut self.max_msg_size, "max_msg_size", is_pedantic)?;
        or_unlimited(&mut self.max_consumers, "max_consumers", is_pedantic)?;
        refuse_if!(self.max_age < 0, invalid("max age can not be negative", "set max_age to 0 for no limit"));
        refuse_if!(
            (1..MIN_WINDOW).contains(&self.max_age),
            too_short("max age needs to be >= 100ms", "max_age", self.max_age)
        );
        Ok(())
    }

    fn settle_duplicate_window(&mut self, context: &StreamContext) -> Checked {
        let server_limit = context.max_duplicate_window;
        if self.duplicate_window == 0 && !self.has_origins() {
            self.duplicate_window = DEFAULT_DUPLICATE_WINDOW;
            for (ceiling, complaint) in [
                (server_limit, "duplicate window limits are higher than current limits"),
                (self.max_age, "duplicate window cannot be bigger than max age"),
            ] {
                if (1..self.duplicate_window).contains(&ceiling) {
                    refuse_if!(context.pedantic, pedantic(complaint).fix("set duplicate_window"));
                    self.duplicate_window = ceiling;
                }
            }
        }
        let window = self.duplicate_window;
        refuse_if!(
            window < 0,
            invalid("duplicates window can not be negative", "set duplicate_window to 0 for the default")
        );
        refuse_if!(
            (1..window).contains(&self.max_age),
            invalid(
                "duplicates window can not be larger then max age",
                "lower duplicate_window, or raise max_age"
            )
            .limit("max_age", self.max_age as u64, window as u64)
        );
        refuse_if!(
            (1..window).contains(&server_limit),
            invalid(
                format_args!(
                    "duplicates window can not be larger then server limit of {}",
                    format_duration(server_limit)
                ),
                "lower duplicate_window, or raise it in the server's jetstream limits"
            )
            .limit("duplicate_window", server_limit as u64, window as u64)
        );
        refuse_if!(
            (1..MIN_WINDOW).contains(&window),
            too_short("duplicates window needs to be >= 100ms", "duplicate_window", window)
        );
        Ok(())
    }

    fn settle_subjects(&mut self) -> Checked {
        if self.subjects.is_empty() && !self.has_origins() {
            self.subjects.push(self.name.clone());
            return Ok(());
        }
        check_comparable(&self.subjects)?;
        let clash = first_clash(&self.subjects, overlap);
        for (at, subject) in self.subjects.iter().enumerate() {
            self.check_subject(subject)?;
            if let Some((_, later)) = clash.filter(|&(earlier, _)| earlier == at) {
                return Err(invalid(
                    format_args!("subject {subject:?} overlaps with {:?}", self.subjects[later]),
                    "remove one of them, or make them distinct",
                ));
            }
        }
        Ok(())
    }

    fn check_subject(&self, subject: &str) -> Checked {
        refuse_if!(
            !is_valid_filter(subject),
            invalid("invalid subject", "use no empty token or white space, and > only at the end")
                .cause(format_args!("{subject:?} is not a subject"))
        );
        if self.no_ack {
            refuse_if!(
                subject == ">" && self.num_replicas != 1,
                invalid("capturing all subjects requires replicas of 1", "set num_replicas to 1")
            );
            return Ok(());
        }
        let needs_no_ack = |text| {
            invalid(text, "narrow the subject, or set no_ack")
                .cause(format_args!("a stream on {subject:?} would answer the server's own requests"))
        };
        refuse_if!(subject == ">", needs_no_ack("capturing all subjects requires no-ack to be true"));
        refuse_if!(
            ["$JS.>", "$JSC.>", "$NRG.>"].iter().any(|reserved| overlap(subject, reserved))
                && !covers("$JS.EVENT.>", subject),
            needs_no_ack("subjects that overlap with jetstream api require no-ack to be true")
        );
        refuse_if!(
            overlap(subject, "$SYS.>") && !covers("$SYS.ACCOUNT.>", subject),
            needs_no_ack("subjects that overlap with system api require no-ack to be true")
        );
        Ok(())
    }

    fn check_account_limits(&self, context: &StreamContext) -> Checked {
        refuse_if!(context.max_bytes_required && self.max_bytes <= 0, Code::StreamMaxBytesRequired);
        let (name, limit) = match self.storage {
            Storage::File => ("disk_max_stream_bytes", context.max_stream_bytes),
            Storage::Memory => ("memory_max_stream_bytes", context.memory_max_stream_bytes),
        };
        refuse_if!(
            (1..self.max_bytes).contains(&limit),
            Refusal::new(Code::StreamMaxStreamBytesExceeded).limit(name, limit as u64, self.max_bytes as u64)
        );
        Ok(())
    }

    fn settle_placement(&mut self) -> Checked {
        self.placement.take_if(|placement| *placement == Placement::default());
        refuse_if!(
            self.placement.as_ref().is_some_and(|placement| !placement.preferred.is_empty()),
            invalid("preferred server not permitted in placement", "remove placement.preferred")
        );
        Ok(())
    }
}

fn too_short(text: &str, option: &str, nanos: i64) -> Refusal {
    invalid(text, format_args!("raise {option}; the unit is nanoseconds"))
        .cause(format_args!("{option} is {}, and the least is 100ms", format_duration(nanos)))
}
