//! Moments that a test of the whole binary cannot hold still.

use std::net::SocketAddr;
use std::sync::mpsc;

use gannet_auth::Principal;
use gannet_config::{Draft, GLOBAL_ACCOUNT};
use gannet_testkit::RawClient;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use super::*;

const REFUSED: &str = "-ERR 'Authorization Violation'";

fn options(text: &str) -> Options {
    Draft::from_text(text).unwrap().finish().unwrap()
}

fn with_callout(logins: &str) -> Options {
    let issuer = nkeys::KeyPair::new_account().public_key();
    options(&format!("authorization {{ {logins}\nauth_callout {{ issuer: {issuer}, auth_users: [auth] }} }}"))
}

fn serve(runtime: &Runtime, options: &Options) -> (Arc<Router>, SocketAddr) {
    let router = Router::new(options);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(router.clone().serve(listener));
    (router, address)
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

const LOGIN: &str = "CONNECT {\"verbose\":false,\"user\":\"u\",\"pass\":\"u\"}\r\n";

#[test]
fn nobody_gets_in_while_a_configured_authority_is_missing() {
    let runtime = runtime();
    for logins in ["", "users: [{ user: auth, password: auth }, { user: u, password: u }]"] {
        let (router, address) = serve(&runtime, &with_callout(logins));
        assert!(router.auth_required());
        for start in [LOGIN, "CONNECT {}\r\n", ""] {
            let mut client = RawClient::open(address);
            client.send(format!("{start}PING\r\n"));
            assert_eq!(client.try_read_line().unwrap(), REFUSED);
        }
    }
}

/// Admits each client when the test lets it, and has revoked them all by any review.
struct Fickle(mpsc::Sender<oneshot::Sender<()>>);

impl Authority for Fickle {
    fn judge(self: Arc<Self>, _: Petition) -> Pin<Box<dyn Future<Output = Result<Identity, Denial>> + Send>> {
        let (go_on, waiting) = oneshot::channel();
        self.0.send(go_on).unwrap();
        Box::pin(async move {
            _ = waiting.await;
            Ok(Identity { grant: Some(Arc::new(())), ..Identity::new(GLOBAL_ACCOUNT, Principal::Token) })
        })
    }

    fn review(&self, _: &Identity, _: ConnectionType) -> Result<Identity, Denial> {
        Err(Denial::Revoked)
    }
}

#[test]
fn a_login_in_flight_is_served_nothing_after_a_revocation_or_a_reload() {
    let (runtime, options, (asks, asked)) = (runtime(), with_callout(""), mpsc::channel());
    let (router, address) = serve(&runtime, &options);
    router.set_authority(Some(Arc::new(Fickle(asks))));
    let answer_after = |meanwhile: &dyn Fn()| {
        let mut client = RawClient::open(address);
        client.send(format!("{LOGIN}PING\r\n"));
        let go_on = asked.recv().unwrap();
        meanwhile();
        drop(go_on);
        client.try_read_line().unwrap()
    };
    assert_eq!(answer_after(&|| ()), "PONG");
    assert_eq!(answer_after(&|| drop(router.review_clients(GLOBAL_ACCOUNT))), REFUSED);
    assert_eq!(answer_after(&|| drop(router.reload_logins(&options))), REFUSED);
}
