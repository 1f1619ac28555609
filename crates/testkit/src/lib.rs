//! Starts servers for the tests. Internal to gannet, with no stable API.
