//! WebSocket, S2 streams and proxies, without sockets. Internal to gannet, with no stable API.

pub mod proxy;
pub mod s2;
pub mod tunnel;
pub mod websocket;
