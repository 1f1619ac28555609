//! The JetStream API, the catalog and the threads that run streams. Internal to gannet, with no stable API.
