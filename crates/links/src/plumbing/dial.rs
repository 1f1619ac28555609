//! Opening connections, and the pauses between attempts.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use gannet_config::Address;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::{Mishap, Stream};

/// In random order, since one name may stand for all of a cluster's servers.
pub(crate) async fn resolve(Address { host, port }: &Address) -> Result<Vec<SocketAddr>, Mishap> {
    let mut addresses: Vec<_> = lookup_host((host.as_str(), *port)).await?.collect();
    fastrand::shuffle(&mut addresses);
    Ok(addresses)
}

/// Connects to the first address that lets it within `each`.
pub(crate) async fn connect(
    addresses: &[SocketAddr],
    each: Duration,
) -> Result<(Stream, SocketAddr), Mishap> {
    let mut failure = io::Error::other("the name has no address").into();
    for &address in addresses {
        failure = match timeout(each, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok((Stream::new(socket), address)),
            Ok(Err(error)) => error.into(),
            Err(_) => Mishap::DialTimeout(each),
        };
    }
    Err(failure)
}

/// The name is looked up for as long as the system's resolver takes.
pub(crate) async fn dial(address: &Address, each: Duration) -> Result<(Stream, SocketAddr), Mishap> {
    connect(&resolve(address).await?, each).await
}

/// Pauses that double.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn new(first: Duration) -> Self {
        Self(first)
    }

    pub fn at_least(&mut self, pause: Duration) {
        self.0 = self.0.max(pause);
    }

    /// Pauses for a random time, so that servers do not keep dialling all at once.
    pub async fn wait(&mut self, longest: Duration) {
        sleep(self.next(longest).mul_f32(0.5 + fastrand::f32() / 2.0)).await;
    }

    /// A reload may have lowered `longest` since the last pause.
    fn next(&mut self, longest: Duration) -> Duration {
        let pause = self.0.min(longest);
        self.0 = pause.saturating_mul(2);
        pause
    }
}

#[test]
fn pauses_double_up_to_the_longest_which_holds_at_once() {
    let mut backoff = Backoff::new(Duration::from_secs(4));
    let pauses =
        [30, 30, 30, 30, 30, 1, 30].map(|longest| backoff.next(Duration::from_secs(longest)).as_secs());
    assert_eq!(pauses, [4, 8, 16, 30, 30, 1, 2]);
}
