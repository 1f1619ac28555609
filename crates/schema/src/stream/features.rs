//! Which of a stream's optional features go together.

use super::StreamConfig;
use crate::rules::{Checked, invalid, refuse_if};
use crate::{Discard, PersistMode, Retention, SECOND, Storage, format_duration};

impl StreamConfig {
    /// The lowest API level that has every feature in use.
    pub(super) fn required_level(&self) -> u32 {
        let is_async = self.persist_mode == PersistMode::Async;
        if self.allow_batched {
            4
        } else if self.allow_msg_counter || self.allow_atomic || self.allow_msg_schedules || is_async {
            2
        } else {
            (self.allow_msg_ttl || self.subject_delete_marker_ttl > 0).into()
        }
    }

    pub(super) fn settle_features(&mut self, is_pedantic: bool) -> Checked {
        refuse_if!(
            self.deny_purge && self.allow_rollup_hdrs,
            invalid("roll-ups require the purge permission", "remove deny_purge or allow_rollup_hdrs")
        );
        self.check_counter()?;
        self.check_discard_per_subject()?;
        self.settle_markers(is_pedantic)?;
        if self.allow_msg_schedules {
            refuse_if!(
                self.has_chosen_discard_new(),
                invalid("message scheduling cannot use discard new", "set discard to old")
            );
            self.switch_on_rollups("message scheduling", is_pedantic)?;
        }
        self.check_persist_mode()
    }

    /// Sealing sets it on any stream, whose configuration must pass again at an update or a restore.
    fn has_chosen_discard_new(&self) -> bool {
        self.discard == Discard::New && !self.sealed
    }

    pub(super) fn check_counter(&self) -> Checked {
        for (conflicts, rule, fix) in [
            (self.has_chosen_discard_new(), "cannot use discard new", "set discard to old"),
            (self.allow_msg_ttl, "cannot use message TTLs", "remove allow_msg_ttl"),
            (self.allow_msg_schedules, "cannot use message schedules", "remove allow_msg_schedules"),
            (self.retention != Retention::Limits, "can only use limits retention", "set retention to limits"),
        ] {
            refuse_if!(
                self.allow_msg_counter && conflicts,
                invalid(format_args!("counter stream {rule}"), fix)
            );
        }
        Ok(())
    }

    fn check_discard_per_subject(&self) -> Checked {
        refuse_if!(
            self.discard_new_per_subject && self.discard != Discard::New,
            invalid("discard new per subject requires discard new policy to be set", "set discard to new")
        );
        refuse_if!(
            self.discard_new_per_subject && self.max_msgs_per_subject <= 0,
            invalid("discard new per subject requires max msgs per subject > 0", "set max_msgs_per_subject")
        );
        Ok(())
    }

    fn settle_markers(&mut self, is_pedantic: bool) -> Checked {
        let ttl = self.subject_delete_marker_ttl;
        if ttl == 0 {
            return Ok(());
        }
        refuse_if!(
            ttl < 0,
            invalid("subject delete marker TTL must not be negative", "set it to 0 for no markers")
        );
        refuse_if!(
            ttl < SECOND,
            invalid(
                "subject delete marker TTL must be at least 1 second",
                "raise it; the unit is nanoseconds"
            )
            .cause(format_args!(
                "subject_delete_marker_ttl is {}, and the least is 1s",
                format_duration(ttl)
            ))
        );
        refuse_if!(
            is_pedantic && !self.allow_msg_ttl,
            invalid("subject delete marker cannot be set if message TTLs are disabled", "set allow_msg_ttl")
        );
        self.allow_msg_ttl = true;
        self.switch_on_rollups("subject delete marker", is_pedantic)
    }

    fn switch_on_rollups(&mut self, feature: &str, is_pedantic: bool) -> Checked {
        if self.sealed {
            return Ok(());
        }
        refuse_if!(
            is_pedantic && !self.allow_rollup_hdrs,
            invalid(
                format_args!("{feature} cannot be set if roll-ups are disabled"),
                "set allow_rollup_hdrs"
            )
        );
        self.allow_rollup_hdrs = true;
        self.deny_purge = false;
        Ok(())
    }

    fn check_persist_mode(&self) -> Checked {
        for (conflicts, rule, fix) in [
            (self.storage != Storage::File, "only supported on file storage", "remove persist_mode"),
            (self.num_replicas > 1, "not supported on replicated streams", "set num_replicas to 1"),
            (
                self.allow_atomic,
                "not supported with atomic batch publish",
                "remove persist_mode or allow_atomic",
            ),
        ] {
            refuse_if!(
                self.persist_mode == PersistMode::Async && conflicts,
                invalid(format_args!("async persist mode is {rule}"), fix)
            );
        }
        Ok(())
    }
}
