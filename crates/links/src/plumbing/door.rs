//! A port that other servers dial.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::Stream;

/// Accepted connections that have not logged in yet. More wait in the listener's backlog.
const MOST_HANDSHAKES: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Door {
    listener: TcpListener,
    handshakes: Arc<Semaphore>,
    /// When to try again after an error.
    retry: Mutex<Option<Instant>>,
}

pub(crate) struct Caller {
    pub stream: Stream,
    pub address: SocketAddr,
    /// To be held until it has logged in or gone.
    pub turn: OwnedSemaphorePermit,
}

impl Door {
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, handshakes: Arc::new(Semaphore::new(MOST_HANDSHAKES)), retry: Mutex::default() }
    }

    /// Dropping the future loses no caller.
    pub async fn next(&self) -> io::Result<Caller> {
        let retry = *self.retry.lock();
        if let Some(time) = retry {
            sleep_until(time).await;
        }
        let turn = self.handshakes.clone().acquire_owned().await.expect("it is never closed");
        let accepted = self.listener.accept().await;
        *self.retry.lock() = accepted.is_err().then(|| Instant::now() + ACCEPT_RETRY);
        let (socket, address) = accepted?;
        Ok(Caller {
            stream: Stream::new(socket),
            address: (address.ip().to_canonical(), address.port()).into(),
            turn,
        })
    }
}
