//! Refusals: code, wire text, cause and fix. Internal to gannet, with no stable API.
