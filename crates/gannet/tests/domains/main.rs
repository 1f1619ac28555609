//! JetStream and MQTT across leaf connections.

mod api;
mod copies;
mod devices;
mod outages;
mod support;
