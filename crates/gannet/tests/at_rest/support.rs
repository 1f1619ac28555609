//! One stream, `VAULT` on `vault.>`, and a look at the files that hold it.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gannet_testkit::{Builder, RawClient, Server};
use serde_json::{Value, json};

/// A server on `store`, with these settings in its `jetstream` block.
pub fn builder(store: &Path, settings: &str) -> Builder {
    Server::builder(env!("CARGO_BIN_EXE_gannet"))
        .jetstream_in(store)
        .config(format!("jetstream {{ {settings} }}"))
}

#[track_caller]
pub fn api(client: &mut RawClient, call: &str, body: Value) -> Value {
    let reply = client.request(&format!("$JS.API.{call}"), body.to_string()).json();
    assert!(reply.get("error").is_none(), "{call}: {reply}");
    reply
}

/// `verb` is `CREATE` or `UPDATE`.
pub fn configure(client: &mut RawClient, verb: &str, compression: &str) {
    let config = json!({"name": "VAULT", "subjects": ["vault.>"], "description": "crown jewels", "compression": compression});
    api(client, &format!("STREAM.{verb}.VAULT"), config);
}

pub fn state(client: &mut RawClient) -> Value {
    api(client, "STREAM.INFO.VAULT", json!({}))["state"].clone()
}

/// About 16 KB that compress well, and that no other message has.
pub fn payload(seq: u64) -> String {
    format!("treasure number {seq:05}. ").repeat(700)
}

pub fn publish(client: &mut RawClient, seqs: impl IntoIterator<Item = u64>) {
    for seq in seqs {
        assert_eq!(client.request("vault.hidden", payload(seq)).json()["seq"], seq);
    }
}

/// The sequences that the stream lacks. All others must have their payloads.
pub fn missing(client: &mut RawClient, seqs: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let is_missing = |&seq: &u64| {
        let reply = client.request("$JS.API.STREAM.MSG.GET.VAULT", json!({"seq": seq}).to_string()).json();
        let Some(data) = reply["message"]["data"].as_str() else {
            assert_eq!(reply["error"]["err_code"], 10037, "{reply}");
            return true;
        };
        assert!(BASE64_STANDARD.decode(data).unwrap() == payload(seq).as_bytes(), "message {seq} differs");
        false
    };
    seqs.into_iter().filter(is_missing).collect()
}

/// The files whose names start with `kind`. One that a running server removes meanwhile is left out.
pub fn files(store: &Path, kind: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = std::fs::read_dir(store.join("gannet")).unwrap().map(Result::unwrap);
    let named = entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path()));
    named
        .filter(|(name, _)| name.starts_with(kind))
        .filter_map(|(name, path)| Some((name, std::fs::read(path).ok()?)))
        .collect()
}

pub fn any_file_shows(store: &Path, text: &str) -> bool {
    files(store, "").values().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
}

/// Inverts the middle byte of a file.
pub fn flip(store: &Path, name: &str) {
    let path = store.join("gannet").join(name);
    let mut bytes = std::fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    std::fs::write(path, bytes).unwrap();
}
