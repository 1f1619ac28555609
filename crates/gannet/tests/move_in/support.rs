//! Stores on disk, and what a client can read of them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use gannet_testkit::{Builder, Message, RawClient, Server, wait_for, wait_until};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const GANNET: &str = env!("CARGO_BIN_EXE_gannet");
pub const SECOND: i64 = 1_000_000_000;
pub const CENTURY: i64 = 100 * 365 * 86_400 * SECOND;

/// The stores of `scenario`, by version and cipher. The key is `right`.
pub const FIXTURES: [&str; 7] =
    ["2.9-plain", "2.9-chacha", "2.9-aes", "2.10-aes", "2.12-plain", "2.15-plain", "2.15-chacha"];

/// Each fact about an account's streams, by its name.
pub type Survey = BTreeMap<String, Value>;

/// A `store_dir`.
pub struct Store(TempDir);

impl Store {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn within(folder: &Path) -> Self {
        Self(TempDir::new_in(folder).unwrap())
    }

    /// One that a real server wrote, and what that server said of it.
    pub fn fixture(name: &str) -> (Self, Survey) {
        let (store, path) = (Self::empty(), |ending| fixtures().join(format!("{name}.{ending}")));
        unpack(&path("tar.s2"), &store.theirs());
        (store, serde_json::from_slice(&fs::read(path("json")).unwrap()).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn theirs(&self) -> PathBuf {
        self.path().join("jetstream")
    }

    pub fn ours(&self) -> PathBuf {
        self.path().join("gannet")
    }

    /// `path` within the streams of the default account.
    pub fn stream(&self, path: &str) -> PathBuf {
        self.theirs().join("$G/streams").join(path)
    }

    /// Another with the same files, which have new times.
    pub fn copy(&self) -> Self {
        let copy = Self::empty();
        for (path, bytes) in files(self.path()) {
            put(&copy.path().join(path), bytes);
        }
        copy
    }

    pub fn served_by(&self, binary: impl Into<PathBuf>, config: &str) -> Builder {
        let builder = Builder::exactly(binary).jetstream_in(self.path());
        if config.is_empty() { builder } else { builder.config(config) }
    }

    #[track_caller]
    pub fn start(&self, config: &str) -> Server {
        self.served_by(GANNET, config).start()
    }

    /// The last line of a start that must fail.
    #[track_caller]
    pub fn refusal(&self, config: &str) -> String {
        let (status, log) = self.served_by(GANNET, config).run_to_exit();
        assert!(status.code() == Some(1) && !log.contains("Server is ready"), "{status}: {log}");
        log.lines().last().unwrap().to_owned()
    }

    /// `gannet import`, with the configuration in a file that lives as long as the guard.
    pub fn import_command(&self, config: &str, flags: &[&str]) -> (Command, tempfile::NamedTempFile) {
        let (mut command, file) = (Command::new(GANNET), tempfile::NamedTempFile::new().unwrap());
        fs::write(&file, format!("server_name: importer\n{config}")).unwrap();
        command.arg("import").args(flags).arg("-c").arg(file.path()).arg("-sd").arg(self.path());
        (command, file)
    }

    /// The status and the output of `gannet import`.
    pub fn import(&self, config: &str, flags: &[&str]) -> (i32, String) {
        let (mut command, _file) = self.import_command(config, flags);
        let output = command.output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// Starts gannet, and stops it again.
    #[track_caller]
    pub fn survey(&self, config: &str) -> Survey {
        let mut server = self.start(config);
        let found = survey(&mut server.client());
        assert!(server.stop().success());
        found
    }
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats/tests/fixtures/stores")
}

pub fn pack(folder: &Path, to: &Path) {
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(".", folder).unwrap();
    let mut compressed = Vec::new();
    minlz::s2::Writer::new(&mut compressed).write_all(&archive.into_inner().unwrap()).unwrap();
    put(to, compressed);
}

pub fn unpack(archive: &Path, to: &Path) {
    tar::Archive::new(minlz::s2::Reader::new(fs::File::open(archive).unwrap())).unpack(to).unwrap();
}

pub fn encrypted(key: &str, cipher: &str) -> String {
    format!("jetstream {{ key: {key:?}, cipher: {cipher} }}")
}

/// Every file in a folder and below, by its path from there.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

pub fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn change(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn flip_middle(path: &Path) {
    change(path, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0x10;
    });
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in: {text}"));
}

pub fn try_call(client: &mut RawClient, operation: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    client.request(&format!("$JS.API.{operation}"), body).json()
}

#[track_caller]
pub fn call(client: &mut RawClient, operation: &str, body: Value) -> Value {
    let reply = try_call(client, operation, body);
    assert!(reply["error"].is_null(), "{operation}: {reply}");
    reply
}

/// The first answer that is no error.
#[track_caller]
pub fn call_until_it_works(client: &mut RawClient, operation: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    wait_for(operation, || {
        let reply = client.try_request(&format!("$JS.API.{operation}"), &[], &body)?;
        Some(reply)
            .filter(|reply| reply.status().is_none())?
            .json()
            .as_object()
            .and_then(|reply| (!reply.contains_key("error")).then(|| json!(reply)))
    })
}

#[track_caller]
pub fn wait_for_three_replicas(client: &mut RawClient, stream: &str) -> Value {
    wait_for("three replicas", || {
        let info = call_until_it_works(client, &format!("STREAM.INFO.{stream}"), Value::Null);
        let others = info["cluster"]["replicas"].as_array()?;
        (others.len() == 2 && others.iter().all(|peer| peer["current"] == true)).then_some(info)
    })
}

pub fn wait_for_health(servers: &[Server]) {
    servers.iter().for_each(|server| wait_until("health", || server.get("/healthz").status == 200));
}

#[track_caller]
pub fn state(client: &mut RawClient, stream: &str) -> Value {
    call(client, &format!("STREAM.INFO.{stream}"), Value::Null)["state"].take()
}

#[track_caller]
pub fn publish(
    client: &mut RawClient,
    subject: &str,
    headers: &[(&str, &str)],
    payload: impl AsRef<[u8]>,
) -> Value {
    let reply = client.request_with(subject, headers, payload).json();
    assert!(reply["error"].is_null(), "{subject}: {reply}");
    reply
}

/// The next delivery, or a status if there is none.
pub fn pull(client: &mut RawClient, stream: &str, consumer: &str) -> Message {
    client.request(&format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"), r#"{"batch":1,"no_wait":true}"#)
}

/// How often a message has been delivered, and its sequence.
pub fn delivery(message: &Message) -> (u64, u64) {
    let tokens: Vec<_> = message.reply.as_deref().expect("a delivery").split('.').collect();
    (tokens[4].parse().unwrap(), tokens[5].parse().unwrap())
}

fn note_config(facts: &mut Survey, owner: &str, info: &Value) {
    let mut config = info["config"].as_object().unwrap().clone();
    if let Some(Value::Object(metadata)) = config.get_mut("metadata") {
        metadata.retain(|key, _| !key.starts_with("_nats"));
    }
    let unset = [json!(null), json!(0), json!(false), json!(""), json!({}), json!([])];
    for (key, value) in config.into_iter().filter(|(_, value)| !unset.contains(value)) {
        facts.insert(format!("{owner} config {key}"), value);
    }
    facts.insert(format!("{owner} created"), info["created"].clone());
}

pub fn survey(client: &mut RawClient) -> Survey {
    let names = call(client, "STREAM.NAMES", Value::Null)["streams"].as_array().cloned().unwrap_or_default();
    let mut facts = Survey::from([("streams".to_owned(), json!(names))]);
    for name in names.iter().map(|name| name.as_str().unwrap()) {
        let info = call(client, &format!("STREAM.INFO.{name}"), Value::Null);
        note_config(&mut facts, name, &info);
        let state = &info["state"];
        for key in ["messages", "bytes", "last_seq", "consumer_count"] {
            facts.insert(format!("{name} {key}"), state[key].clone());
        }
        let mut held = Vec::new();
        for seq in state["first_seq"].as_u64().unwrap().max(1)..=state["last_seq"].as_u64().unwrap() {
            let message =
                &try_call(client, &format!("STREAM.MSG.GET.{name}"), json!({"seq": seq}))["message"];
            if !message.is_null() {
                let body = format!("{} {}", message["hdrs"], message["data"].as_str().unwrap_or_default());
                let digest = BASE64_STANDARD.encode(&Sha256::digest(body)[..6]);
                facts.insert(format!("{name} #{seq}"), json!([message["subject"], message["time"], digest]));
                held.push(seq);
            }
        }
        facts.insert(format!("{name} sequences"), json!(held));
        for info in
            call(client, &format!("CONSUMER.LIST.{name}"), Value::Null)["consumers"].as_array().unwrap()
        {
            let label = format!("{name} > {}", info["name"].as_str().unwrap());
            note_config(&mut facts, &label, info);
            let place = json!({
                "delivered": info["delivered"]["consumer_seq"],
                "unacked": info["num_ack_pending"],
                "redelivered": info["num_redelivered"],
                "pending": info["num_pending"],
            });
            facts.insert(format!("{label} place"), place);
        }
    }
    facts
}

/// A newer server may have settings that an older one lacks, so `found` may say more.
#[track_caller]
pub fn assert_has_all(found: &Survey, expected: &Survey, context: &str) {
    let differences: Vec<_> = expected
        .iter()
        .filter(|&(name, value)| found.get(name) != Some(value))
        .map(|(name, value)| {
            format!("{name}: {} instead of {value}", found.get(name).unwrap_or(&Value::Null))
        })
        .collect();
    assert!(differences.is_empty(), "{context}: {:#?}", &differences[..differences.len().min(12)]);
}

/// Without the facts about one stream.
pub fn without(survey: &Survey, stream: &str) -> Survey {
    let is_other = |name: &str| name != "streams" && !name.starts_with(&format!("{stream} "));
    survey
        .iter()
        .filter(|(name, _)| is_other(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
