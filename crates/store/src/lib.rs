//! The journal, segments, checkpoints and the subject index. Internal to gannet, with no stable API.
