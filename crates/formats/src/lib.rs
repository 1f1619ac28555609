//! Reads the store of nats-server, and reads and writes its backups. Internal to gannet, with no stable API.
//!
//! Nothing here starts a thread, opens a socket or reads a clock.
//!
//! - [`Writer`] makes a `NATSARC1` archive, the format of nats-server 2.15.
//! - [`Reader`] reads that, and the tar of store files that versions to 2.14 made.
//! - [`api`] is the JSON and the numbers of the two conversations that carry an archive.
//! - [`filestore`] decodes single files of nats-server's store.
//! - [`folder`] reads a whole store from its folder, and never changes it.

pub mod api;
mod archive;
mod documents;
mod error;
mod fields;
pub mod filestore;
pub mod folder;
mod item;
mod legacy;
pub mod limits;
mod reader;
mod s2;
mod writer;

pub use error::{Error, Fault};
pub use item::{Consumer, Delivery, Item, Message, Position, Progress, Stream};
pub use reader::{Format, Reader};
pub use writer::Writer;
