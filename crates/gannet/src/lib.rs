//! A NATS and JetStream server whose acknowledgement means on disk.
//!
//! Most users run the `gannet` binary. This library runs the same server inside a tokio program:
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), gannet::Error> {
//! let server = gannet::Server::start("listen: 127.0.0.1:-1".parse()?).await?;
//! println!("connect to nats://{}", server.client_addr());
//! server.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! An embedded server logs through the [`log`] crate and leaves signals alone.

mod cli;
mod config;
mod error;
mod listen;
mod process_files;
mod server;

#[doc(hidden)]
pub use cli::run as run_command_line;
pub use config::Config;
pub use error::Error;
pub use server::Server;
