//! Leaf links between servers in one process.

use std::sync::Arc;

use gannet_config::Draft;
use gannet_links::leaf::{Leaves, RemoteReport};
use gannet_router::{Batch, Inbox, Publisher, Router};
use gannet_testkit::wait_until_async;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

#[derive(Default)]
struct Subjects(Mutex<Vec<String>>);

impl Inbox for Subjects {
    fn accept(&self, batch: Batch, _: &mut Publisher) {
        self.0.lock().extend(batch.iter().map(|(_, message)| message.subject.escape_ascii().to_string()));
    }

    fn is_congested(&self) -> bool {
        false
    }
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn start(config: &str, listener: Option<TcpListener>) -> (Arc<Router>, Leaves) {
    let options = Draft::from_text(config).unwrap().finish().unwrap();
    let router = Router::new(&options);
    router.keyring().install(router.keyring().load(&options).await.unwrap());
    let (leaves, linking) = Leaves::new(router.clone(), listener, None, None);
    tokio::spawn(linking);
    (router, leaves)
}

#[tokio::test]
async fn of_two_remotes_to_one_server_one_gives_way() {
    let (listener, port) = listen().await;
    let (_, hub) = start(&format!("leafnodes {{ port: {port} }}"), Some(listener)).await;
    let remotes = ["a", "b"].map(|user| format!("{{ url: 'nats://{user}:p@127.0.0.1:{port}' }}")).join(", ");
    let (_, leaf) = start(&format!("leafnodes {{ reconnect: '10ms', remotes: [{remotes}] }}"), None).await;

    let waits = |remote: &RemoteReport| {
        remote.last_fault.as_ref().is_some_and(|fault| fault.starts_with("another remote has a link"))
    };
    wait_until_async("a remote to give way", async || leaf.report().remotes.iter().any(waits)).await;
    assert_eq!(leaf.report().links.len(), 1);

    let old = hub.report().links[0].facts.id;
    assert!(hub.kick(old));
    let is_relinked = async || matches!(&hub.report().links[..], [link] if link.facts.id != old);
    wait_until_async("a new link", is_relinked).await;
}

#[tokio::test]
async fn no_mapping_takes_a_leaf_past_its_permissions() {
    let (listener, port) = listen().await;
    let config = r#"
        authorization { users: [{ user: u, password: p, permissions: { publish: "open.*" } }] }
        mappings { "*.reboot": "admin.{{wildcard(1)}}" }
    "#;
    let (hub, _) = start(&format!("{config}\nleafnodes {{ port: {port} }}"), Some(listener)).await;
    let heard = Arc::<Subjects>::default();
    let _admin = hub.account("$G").unwrap().subscribe(b"admin.*", &[], &hub.register_inbox(heard.clone()), 0);

    let messages = ["closed", "_R_", "open"].map(|token| format!("LMSG {token}.reboot 0\r\n\r\n")).concat();
    let mut leaf = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    leaf.write_all(format!("CONNECT {{\"user\":\"u\",\"pass\":\"p\"}}\r\n{messages}").as_bytes())
        .await
        .unwrap();
    wait_until_async("the last message", async || heard.0.lock().contains(&"admin.open".into())).await;
    assert_eq!(*heard.0.lock(), ["admin.open"]);
}
