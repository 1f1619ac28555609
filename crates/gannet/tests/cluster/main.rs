//! Replicated JetStream, between real binaries. Faults in their thousands are the simulator's, in `gannet-group`.

mod advisories;
mod api;
mod consumers;
mod copies;
mod damage;
mod failover;
mod forming;
mod garbling;
mod memory;
mod placement;
mod rescue;
mod support;
