//! The object store, through the official Rust client.

use async_nats::jetstream::object_store::{
    Config, GetErrorKind, ObjectMetadata, ObjectStore, UpdateMetadata,
};
use async_nats::jetstream::stream::StorageType;
use futures_util::TryStreamExt;
use gannet_testkit::{PATIENCE, Server};
use tokio::io::AsyncReadExt;

use crate::clients::{connect, next};
use crate::support::*;

async fn create(server: &Server, config: Config) -> ObjectStore {
    connect(server).await.create_object_store(Config { bucket: "O".into(), ..config }).await.unwrap()
}

/// The client checks the digest as it reads.
async fn read(store: &ObjectStore, name: &str) -> Vec<u8> {
    let mut content = Vec::new();
    let mut object = store.get(name).await.unwrap();
    tokio::time::timeout(PATIENCE, object.read_to_end(&mut content)).await.unwrap().unwrap();
    content
}

fn content(size: u32) -> Vec<u8> {
    (0..size).map(|at| (at % 251) as u8).collect()
}

#[tokio::test]
async fn an_object_is_replaced_and_read_in_each_kind_of_store() {
    for config in [
        Config::default(),
        Config { compression: true, ..Config::default() },
        Config { storage: StorageType::Memory, ..Config::default() },
    ] {
        let server = builder().start();
        let store = create(&server, config).await;
        store.put("file", &mut &b"the first version"[..]).await.unwrap();
        let info = store.put("file", &mut &content(3_000_000)[..]).await.unwrap();
        assert!(read(&store, "file").await == content(3_000_000));
        assert_eq!(Session(server.client()).info_of("OBJ_O")["state"]["messages"], info.chunks + 1);
    }
}

#[tokio::test]
async fn objects_are_listed_watched_renamed_linked_and_deleted() {
    let server = builder().start();
    let store = create(&server, Config::default()).await;
    let mut watch = store.watch().await.unwrap();
    let named = ObjectMetadata { name: "a b/\u{e9}.txt".into(), ..Default::default() };
    let info = store.put(named, &mut &content(95)[..]).await.unwrap();
    assert_eq!((info.chunks, next(&mut watch).await.size), (1, 95));
    store.put("doomed", &mut &content(5)[..]).await.unwrap();
    let renamed = UpdateMetadata { name: "kept".into(), ..Default::default() };
    store.add_link("link", &store.update_metadata(&info.name, renamed).await.unwrap()).await.unwrap();
    store.delete("doomed").await.unwrap();

    let names: Vec<_> = store.list().await.unwrap().map_ok(|info| info.name).try_collect().await.unwrap();
    assert_eq!(names, ["kept", "link"]);
    assert_eq!(read(&store, "link").await, content(95));
    assert_eq!(store.get("doomed").await.err().unwrap().kind(), GetErrorKind::NotFound);
}

#[tokio::test]
async fn a_sealed_store_survives_a_kill_and_is_only_read() {
    let mut server = builder().start();
    let mut store = create(&server, Config::default()).await;
    store.put("file", &mut &content(500_000)[..]).await.unwrap();
    store.seal().await.unwrap();
    drop(store);
    server.kill();
    server.restart_on_new_port();
    let store = connect(&server).await.get_object_store("O").await.unwrap();
    assert!(store.put("file", &mut &b"other"[..]).await.is_err());
    assert!(read(&store, "file").await == content(500_000));
}
