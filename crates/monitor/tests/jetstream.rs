//! How JetStream's figures and faults appear, with a stand-in that has the faults on demand.

use std::net::SocketAddr;
use std::sync::Arc;

use gannet_config::Draft;
use gannet_jetstream::{Holdings, Scope, Trouble, Usage};
use gannet_monitor::{Answer, JetStreamProbe, Monitor, Phase};
use gannet_router::Router;
use gannet_testkit::http_get;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

struct StandIn;

impl JetStreamProbe for StandIn {
    fn snapshot(&self) -> Answer<Usage> {
        Box::pin(async { Usage { folder: "/d".into(), max_storage: 9, storage: 4, ..Default::default() } })
    }

    fn holdings(&self) -> Answer<Vec<Holdings>> {
        Box::pin(std::future::ready(Vec::new()))
    }

    fn faults(&self, scope: &Scope) -> Answer<Vec<Trouble>> {
        let broken =
            Trouble::Stream { account: "A".into(), stream: "S".into(), error: "write error: full".into() };
        Box::pin(std::future::ready(vec![if scope.stream.is_some() {
            Trouble::StreamNotFound
        } else {
            broken
        }]))
    }
}

fn serve() -> (Runtime, Arc<Monitor>, SocketAddr) {
    let options =
        Draft::from_text("http: 127.0.0.1:-1, jetstream { domain: hub }").unwrap().finish().unwrap();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let addr = listener.local_addr().unwrap();
    let monitor = Monitor::new(Router::new(&options));
    runtime.spawn(monitor.clone().serve(listener));
    (runtime, monitor, addr)
}

fn health(addr: SocketAddr, query: &str) -> (u16, Value) {
    let response = http_get(addr, &format!("/healthz{query}"));
    (response.status, response.json())
}

#[test]
fn health_follows_the_phase_and_the_faults() {
    let (_runtime, monitor, addr) = serve();
    assert_eq!(health(addr, "?js-server-only=1").0, 500);
    monitor.set_phase(Phase::Ready);
    assert_eq!((health(addr, "?js-server-only=1").0, health(addr, "?js-enabled-only=1").0), (200, 503));
    monitor.watch_jetstream(Some(Arc::new(StandIn)));
    assert_eq!(health(addr, "?js-enabled-only=1").0, 200);

    let error = "JetStream stream 'A > S' write error: full";
    assert_eq!(health(addr, ""), (503, json!({ "status": "unavailable", "error": error })));
    let error = "JetStream stream \"T\" not found on account \"$G\"";
    let errors = json!([{ "type": "STREAM", "account": "$G", "stream": "T", "error": error }]);
    let expected = json!({ "status": "error", "errors": errors });
    assert_eq!(health(addr, "?account=%24G&stream=T&details=true"), (404, expected));
}

#[test]
fn varz_joins_the_options_and_the_snapshot() {
    let (_runtime, monitor, addr) = serve();
    monitor.watch_jetstream(Some(Arc::new(StandIn)));
    let jetstream = &http_get(addr, "/varz").json()["jetstream"];
    let config = json!({
        "max_memory": 0, "max_storage": 9, "store_dir": "/d", "sync_always": true, "domain": "hub", "strict": true,
        "sync_interval": 120_000_000_000u64,
    });
    assert_eq!(jetstream["config"], config);
    assert_eq!(jetstream["stats"]["storage"], 4);
    assert_eq!(jetstream["limits"], json!({ "default_max_consumers": 1000 }));
}
