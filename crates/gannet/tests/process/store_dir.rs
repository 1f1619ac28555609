//! A `store_dir` that the server cannot use.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::server;

/// The log of a start for which files' permissions count, also under root.
fn refusal(store: &Path) -> String {
    let mut command = Command::new("timeout");
    command.arg("60");
    if rustix::process::geteuid().is_root() {
        command.args(["setpriv", "--inh-caps=-all", "--bounding-set=-all"]);
    }
    command.args([env!("CARGO_BIN_EXE_gannet"), "-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]);
    let output = command.arg(store).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    log
}

#[test]
fn a_file_or_a_folder_without_rights_stops_the_start_and_nobody_is_told_to_remove_it() {
    let mut server = server().jetstream().start();
    let mut client = server.client();
    client.request("$JS.API.STREAM.CREATE.S", r#"{"name":"S"}"#);
    client.request("S", "kept");
    server.stop();
    let folder = server.store_dir().join("gannet");
    let mut files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let segment = files.find(|path| path.to_string_lossy().contains("segment-")).unwrap();
    for (path, mode) in [(&segment, 0o400), (&folder, 0o600)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        let log = refusal(&server.store_dir());
        fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
        assert!(
            log.contains(&format!("{path:?}")) && log.contains("chown -R") && !log.contains("remove"),
            "{log}"
        );
    }
}

#[test]
fn a_link_to_a_disk_that_is_not_mounted_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store");
    symlink(folder.path().join("unmounted/store"), &store).unwrap();
    let log = refusal(&store);
    assert!(log.contains("a link to one that is missing"), "{log}");
}
