//! MQTT against the real binary.

mod bridge;
mod clients;
mod cluster;
mod healing;
mod login;
mod messages;
mod migration;
mod packets;
mod qos2;
mod retained;
mod sessions;
mod shared;
mod support;
mod version5;
mod wills;
