//! The rules of subject transforms and of republishing.

use gannet_reason::{Code, Refusal};
use gannet_subject::Transform;

use super::{StreamConfig, SubjectTransform};
use crate::rules::{Checked, invalid, overlap, pedantic, refuse_if};

/// An empty filter or destination means every subject, unchanged.
pub(super) fn or_everything(filter: &str) -> &str {
    if filter.is_empty() { ">" } else { filter }
}

impl SubjectTransform {
    /// Refuses with the code for a bad `src` or the one for a bad `dest`. An empty `dest` changes nothing.
    pub(super) fn check(&self, bad_source: Code, bad_destination: Code) -> Checked {
        let Self { src, dest } = self;
        Transform::new(src, dest).map(drop).map_err(|error| {
            Refusal::new(if error.is_source() { bad_source } else { bad_destination })
                .detail(&error)
                .cause(format_args!("{src:?} cannot become {dest:?}: {error}"))
                .fix(error.fix())
        })
    }
}

impl StreamConfig {
    pub(super) fn settle_transforms(&mut self, is_pedantic: bool) -> Checked {
        if let Some(transform) = &self.subject_transform {
            transform.check(Code::StreamTransformInvalidSource, Code::StreamTransformInvalidDestination)?;
        }
        self.settle_republish(is_pedantic)?;
        self.check_republish()
    }

    fn settle_republish(&mut self, is_pedantic: bool) -> Checked {
        let Some(republish) = &mut self.republish else { return Ok(()) };
        refuse_if!(is_pedantic && republish.src.is_empty(), pedantic("republish source can not be empty"));
        republish.src = or_everything(&republish.src).to_owned();
        // Where every subject is transformed, "all, unchanged" can only mean the transformed ones.
        if let Some(transform) = &self.subject_transform
            && [&republish.src, &republish.dest] == [">", ">"]
            && self.subjects == [transform.src.as_str()]
        {
            refuse_if!(is_pedantic, pedantic("implicit republish based on subject transform"));
            republish.src.clone_from(&transform.dest);
            republish.dest.clone_from(&transform.dest);
        }
        Ok(())
    }

    fn check_republish(&self) -> Checked {
        let Some(republish) = &self.republish else { return Ok(()) };
        let (source, destination) = (&republish.src, &republish.dest);
        if let Some(subject) = self.subjects.iter().find(|subject| overlap(subject, destination)) {
            return Err(invalid(
                "stream configuration for republish destination forms a cycle",
                "republish to subjects that the stream does not take",
            )
            .cause(format_args!(
                "the stream's subject {subject:?} would store what goes to {destination:?}"
            )));
        }
        match Transform::new(source, destination) {
            Err(error) if !destination.is_empty() => Err(invalid(
                format_args!(
                    "stream configuration for republish with transform from '{source}' to '{destination}' not valid"
                ),
                error.fix(),
            )
            .cause(format_args!("{source:?} cannot become {destination:?}: {error}"))),
            _ => Ok(()),
        }
    }
}
