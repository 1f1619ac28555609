//! JetStream and MQTT across leaf connections.

mod api;
mod copies;
mod devices;
mod frames;
mod outages;
mod support;
