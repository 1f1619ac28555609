use std::fs;

use gannet_testkit::Builder;
use serde_json::{Value, json};

use crate::{BINARY, assert_fails, failed_start, server};

#[test]
fn the_pid_file_has_the_id_and_no_newline() {
    let running = server().args(["-P", "server.pid"]).start();
    assert_eq!(fs::read_to_string(running.dir().join("server.pid")).unwrap(), running.pid().to_string());
    assert_fails(failed_start(server().args(["-P", "no/such/folder"])), 1, "Could not write pidfile");
}

#[test]
fn the_ports_file_is_named_after_a_link_and_goes_at_the_end() {
    let links = tempfile::tempdir().unwrap();
    let link = links.path().join("nats-server");
    std::os::unix::fs::symlink(gannet_testkit::binary(BINARY), &link).unwrap();
    let mut server = Builder::exactly(link).monitoring().start();
    let path = server.dir().join(format!("nats-server_{}.ports", server.pid()));
    let ports: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(
        ports,
        json!({ "nats": [server.url()], "monitoring": [format!("http://{}", server.monitor_addr())] })
    );
    server.stop();
    assert!(!path.exists());
}

#[cfg(target_os = "linux")]
#[test]
fn the_limit_on_open_files_is_raised() {
    let script = format!("ulimit -Sn 64 && exec '{}' \"$@\"", gannet_testkit::binary(BINARY).display());
    let folder = tempfile::tempdir().unwrap();
    // The shell reads the script, so no other test's fork can hold an executable open for writing.
    fs::write(folder.path().join("limit.sh"), script).unwrap();
    let mut child = std::process::Command::new("sh")
        .args(["limit.sh", "-a", "127.0.0.1", "-p", "-1", "-l", "log", "-P", "pid"])
        .current_dir(folder.path())
        .spawn()
        .unwrap();
    gannet_testkit::wait_until("the pid file", || folder.path().join("pid").exists());
    let limits = fs::read_to_string(format!("/proc/{}/limits", child.id())).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let figures: Vec<_> = line.split_whitespace().collect();
    assert_eq!(figures[0], figures[1]);
}
