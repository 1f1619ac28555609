//! The rules of a stream's mirror and sources, as far as its own configuration shows.

use std::collections::HashSet;

use gannet_reason::{Code, Refusal};

use super::transforms::or_everything;
use super::{External, StreamConfig, StreamSource};
use crate::rules::{
    Checked, check_comparable, covers, first_clash, invalid, is_valid_name, is_valid_subject, overlap,
    refuse_if,
};

const API_PREFIX: &str = "$JS.API";

impl StreamConfig {
    /// Its mirror or its sources.
    pub fn origins(&self) -> impl Iterator<Item = &StreamSource> + Clone {
        self.mirror.iter().chain(&self.sources)
    }

    pub(super) fn has_origins(&self) -> bool {
        self.origins().next().is_some()
    }

    pub(super) fn check_origins(&self) -> Checked {
        if let Some(mirror) = &self.mirror {
            self.check_mirror(mirror)?;
        }
        self.check_sources()?;
        let mut externals = self.origins().filter_map(|origin| origin.external.as_ref());
        externals.clone().try_for_each(External::check_deliver)?;
        externals.try_for_each(External::check_api)
    }

    fn check_mirror(&self, mirror: &StreamSource) -> Checked {
        for (conflicts, code) in [
            (self.first_seq > 0, Code::MirrorWithFirstSeq),
            (!self.subjects.is_empty(), Code::MirrorWithSubjects),
            (!self.sources.is_empty(), Code::MirrorWithSources),
            (self.allow_msg_counter, Code::MirrorWithCounters),
            (self.allow_atomic, Code::MirrorWithAtomicPublish),
            (self.allow_batched, Code::MirrorWithBatchPublish),
            (self.allow_msg_schedules, Code::MirrorWithMsgSchedules),
            (mirror.has_unusable_consumer(), Code::MirrorDurableConsumerCfgInvalid),
            (mirror.has_both_filters(), Code::MirrorMultipleFiltersNotAllowed),
        ] {
            refuse_if!(conflicts, code);
        }
        refuse_if!(
            self.subject_delete_marker_ttl > 0,
            invalid(
                "subject delete markers forbidden on mirrors",
                "set it on the origin; its markers are copied"
            )
        );
        let clash = mirror.first_clash(overlap)?;
        for (at, transform) in mirror.subject_transforms.iter().enumerate() {
            transform.check(Code::MirrorInvalidSubjectFilter, Code::MirrorInvalidTransformDestination)?;
            refuse_if!(clash == Some(at), Code::MirrorOverlappingSubjectFilters);
        }
        refuse_if!(mirror.external.is_none() && !is_valid_name(&mirror.name), Code::MirrorInvalidStreamName);
        refuse_if!(breaks_a_subject(&mirror.name), Code::MirrorInvalidStreamName);
        mirror.check_filter_subject(Code::MirrorInvalidSubjectFilter)
    }

    fn check_sources(&self) -> Checked {
        refuse_if!(self.allow_msg_schedules && !self.sources.is_empty(), Code::SourceWithMsgSchedules);
        let (mut selections, mut consumers) = (HashSet::new(), HashSet::new());
        for source in &self.sources {
            let refuse = |code, problem| {
                Refusal::new(code).cause(format_args!("the source {:?} {problem}", source.name))
            };
            let api = source.external.as_ref().map(|external| &external.api);
            let consumer = source.consumer.as_ref().map(|consumer| &consumer.name);
            let origin = (&source.name, api, consumer);
            refuse_if!(
                !is_valid_name(&source.name),
                refuse(Code::SourceInvalidStreamName, "is not a stream's name")
            );
            refuse_if!(
                !selections.insert((origin, source.mappings())),
                refuse(Code::SourceDuplicateDetected, "is listed twice with the same filters")
            );
            refuse_if!(
                source.has_both_filters(),
                refuse(Code::SourceMultipleFiltersNotAllowed, "has filter_subject and subject_transforms")
            );
            source.check_filter_subject(Code::SourceInvalidSubjectFilter)?;
            for transform in &source.subject_transforms {
                transform.check(Code::SourceInvalidSubjectFilter, Code::SourceInvalidTransformDestination)?;
            }
            refuse_if!(
                source.first_clash(|a, b| covers(a, b) || covers(b, a))?.is_some(),
                refuse(Code::SourceOverlappingSubjectFilters, "has a transform whose src covers another's")
            );
            refuse_if!(source.has_unusable_consumer(), Code::SourceDurableConsumerCfgInvalid);
            refuse_if!(
                consumer.is_some() && !consumers.insert(origin),
                refuse(
                    Code::SourceDurableConsumerDuplicateDetected,
                    "is listed twice with the same consumer"
                )
            );
        }
        Ok(())
    }
}

/// An origin's name and filter go into a request's subject, where a line's end would begin a frame of the
/// user's making.
fn breaks_a_subject(part: &str) -> bool {
    part.contains(|c: char| c.is_ascii_whitespace())
}

impl StreamSource {
    /// Each filter that it takes, with its destination; `>` stands for one that is not given.
    pub fn mappings(&self) -> Vec<(&str, &str)> {
        match &self.subject_transforms[..] {
            [] => vec![(or_everything(&self.filter_subject), ">")],
            several => {
                several.iter().map(|each| (or_everything(&each.src), or_everything(&each.dest))).collect()
            }
        }
    }

    /// As in nats-server, any other fault in it is for the origin to find.
    fn check_filter_subject(&self, code: Code) -> Checked {
        let filter = &self.filter_subject;
        refuse_if!(
            breaks_a_subject(filter),
            Refusal::new(code)
                .detail(format_args!("invalid subject {filter}"))
                .cause(format_args!("the filter_subject {filter:?} has white space"))
                .fix("give a filter without it")
        );
        Ok(())
    }

    fn has_both_filters(&self) -> bool {
        !self.filter_subject.is_empty() && !self.subject_transforms.is_empty()
    }

    /// The user's own consumer has its own start and filter.
    fn has_unusable_consumer(&self) -> bool {
        self.consumer.as_ref().is_some_and(|consumer| {
            !is_valid_name(&consumer.name)
                || !is_valid_subject(&consumer.deliver_subject)
                || self.opt_start_seq != 0
                || self.opt_start_time.is_some()
                || !self.filter_subject.is_empty()
        })
    }

    /// The position of the first transform whose `src` clashes with another's.
    fn first_clash(&self, clash: impl Fn(&str, &str) -> bool) -> Result<Option<usize>, Refusal> {
        let filters: Vec<_> = self.subject_transforms.iter().map(|transform| transform.src.clone()).collect();
        check_comparable(&filters)?;
        Ok(first_clash(&filters, clash).map(|(earlier, _)| earlier))
    }
}

impl External {
    fn check_deliver(&self) -> Checked {
        refuse_if!(
            !self.deliver.is_empty() && !is_valid_subject(&self.deliver),
            Refusal::new(Code::StreamInvalidExternalDeliverySubj).detail(&self.deliver)
        );
        Ok(())
    }

    fn check_api(&self) -> Checked {
        let api = &self.api;
        refuse_if!(
            !api.is_empty() && !is_valid_subject(api),
            invalid(
                format_args!("stream external api prefix {api:?} must be a valid subject without wildcards"),
                "give a literal external.api"
            )
        );
        refuse_if!(
            api == API_PREFIX,
            Refusal::new(Code::StreamExternalApiOverlap).detail(api).detail(API_PREFIX)
        );
        Ok(())
    }
}
