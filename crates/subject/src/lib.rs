//! Subjects, filters and matching. Internal to gannet, with no stable API.
