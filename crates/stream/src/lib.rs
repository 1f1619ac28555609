//! Stream and consumer rules as state machines. Internal to gannet, with no stable API.
