//! HTTP monitoring routes. Internal to gannet, with no stable API.
