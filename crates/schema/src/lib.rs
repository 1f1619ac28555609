//! The JSON of the JetStream API, with its defaults and rules. Internal to gannet, with no stable API.
