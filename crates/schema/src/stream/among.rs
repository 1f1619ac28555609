//! The rules of a stream's mirror and sources that depend on the account's other streams.

use std::collections::{HashSet, VecDeque};

use gannet_reason::{Code, Refusal};

use super::{StreamConfig, StreamSource};
use crate::rules::{Checked, invalid, overlap, pedantic, refuse_if};

impl StreamConfig {
    /// Follows [`Self::checked`], on create and on update. `other` finds a stream of the account by name.
    ///
    /// A mirror takes its `mirror_direct` from its origin's `allow_direct`, if the origin is here.
    pub fn check_among<'a>(
        &mut self,
        is_pedantic: bool,
        other: impl Fn(&str) -> Option<&'a StreamConfig>,
    ) -> Result<(), Refusal> {
        let find = |origin: &StreamSource| origin.external.is_none().then(|| other(&origin.name)).flatten();
        if let Some(origin) = self.mirror.as_ref().and_then(find) {
            self.check_room_for(origin, Code::MirrorMaxMessageSizeTooBig)?;
            refuse_if!(
                is_pedantic && self.mirror_direct != origin.allow_direct,
                pedantic("origin stream has direct get set, mirror has it disabled")
                    .fix("set mirror_direct to the origin's allow_direct")
            );
            self.mirror_direct = origin.allow_direct;
        }
        let origins: Vec<_> = self.sources.iter().filter_map(find).collect();
        origins
            .iter()
            .try_for_each(|origin| self.check_room_for(origin, Code::SourceMaxMessageSizeTooBig))?;
        self.check_delivery_prefixes(&origins)?;
        self.check_cycles(other)
    }

    fn check_room_for(&self, origin: &Self, code: Code) -> Checked {
        refuse_if!(
            (1..origin.max_msg_size).contains(&self.max_msg_size),
            Refusal::new(code)
                .cause(format_args!("the origin {:?} takes larger messages than this stream", origin.name))
                .limit("max_msg_size", self.max_msg_size as u64, origin.max_msg_size as u64)
        );
        Ok(())
    }

    /// A local origin would store what an external one delivers.
    fn check_delivery_prefixes(&self, origins: &[&Self]) -> Checked {
        let prefixes = self.sources.iter().filter_map(|source| Some(&source.external.as_ref()?.deliver));
        for prefix in prefixes.filter(|prefix| !prefix.is_empty()) {
            for subject in origins.iter().flat_map(|origin| &origin.subjects) {
                refuse_if!(
                    overlap(subject, &format!("{prefix}.{subject}")),
                    Refusal::new(Code::StreamExternalDelPrefixOverlaps).detail(prefix).detail(subject)
                );
            }
        }
        Ok(())
    }

    /// Two streams may source each other if each filters out what it takes from publishers itself.
    fn check_cycles<'a>(&self, other: impl Fn(&str) -> Option<&'a Self>) -> Checked {
        let mut seen = HashSet::new();
        let mut waiting = VecDeque::from([self]);
        while let Some(stream) = waiting.pop_front() {
            if !seen.insert(&stream.name) {
                continue;
            }
            for origin in stream.origins().filter(|origin| origin.external.is_none()) {
                if !seen.contains(&origin.name) {
                    waiting.extend(other(&origin.name));
                    continue;
                }
                let filter = &origin.filter_subject;
                refuse_if!(
                    stream.mirror.is_some()
                        || filter.is_empty()
                        || stream.subjects.iter().any(|subject| overlap(subject, filter)),
                    invalid(
                        "detected cycle",
                        "remove that origin, or give it a filter_subject apart from the stream's own"
                    )
                    .cause(format_args!(
                        "{:?} copies {:?}, which this stream already is or copies",
                        stream.name, origin.name
                    ))
                );
            }
        }
        Ok(())
    }
}
