use std::fs;

use gannet_testkit::{Server, Signal, wait_until};

use crate::{assert_fails, failed_start, server};

/// A line with each digit as `0`, after its pid.
fn shape(server: &Server, text: &str) -> String {
    let line = server.wait_for_log(text);
    let rest = line.strip_prefix(&format!("[{}] ", server.pid())).expect("the pid comes first");
    rest.replace(|c: char| c.is_ascii_digit(), "0")
}

fn wait_for_text(server: &Server, file: &str, text: &str) {
    wait_until(text, || fs::read_to_string(server.dir().join(file)).is_ok_and(|log| log.contains(text)));
}

#[test]
fn launchers_find_their_lines_before_ready() {
    let server = server().jetstream().config("websocket { listen: '127.0.0.1:-1', no_tls: true }").start();
    assert_eq!(shape(&server, "Server is ready"), "0000/00/00 00:00:00.000000 [INF] Server is ready");
    let log = server.log();
    let (before, _) = log.split_once("Server is ready").unwrap();
    for line in [
        format!("[INF] Listening for client connections on {}\n", server.addr()),
        format!("[INF] Listening for websocket clients on ws://{}\n", server.websocket_addr()),
        // async-nats's tests delete the folder that is named here.
        format!("Store Directory: {:?}\n", server.store_dir().join("gannet")),
    ] {
        assert!(before.contains(&line), "{line:?} is not in:\n{before}");
    }
}

#[test]
fn the_time_is_local_or_utc_or_absent() {
    let start = |flag| server().env("TZ", "FAR-12").args([flag]).start();
    let hour = |server: Server| {
        server.wait_for_log("ready").split([' ', ':']).nth(2).unwrap().parse::<i32>().unwrap()
    };
    let (utc, local) = (hour(start("-logtime_utc")), hour(start("-T")));
    // The hour may turn between the two starts.
    assert!((12..=13).contains(&(local - utc).rem_euclid(24)), "{local} and {utc}");
    assert_eq!(shape(&start("-T=false"), "ready"), "[INF] Server is ready");
}

#[test]
fn debug_and_trace_are_separate() {
    for (flag, debug, trace) in [("-D", true, false), ("-V", false, true), ("-DV", true, true)] {
        let mut server = server().args([flag]).start();
        server.client().flush();
        server.stop();
        assert_eq!(
            (server.log().contains("[DBG]"), server.log().contains("[TRC]")),
            (debug, trace),
            "{flag}"
        );
    }
}

#[test]
fn a_clients_text_cannot_forge_a_line() {
    let mut server = server().args(["-DV"]).start();
    let name = "x\n[1] [FTL] forged\u{1b}[2J\u{2028}";
    let mut client =
        gannet_testkit::RawClient::connect_with(server.addr(), serde_json::json!({ "name": name }));
    client.publish("a\u{1b}b", name);
    client.flush();
    server.stop();
    let (log, prefix) = (server.log(), format!("[{}] ", server.pid()));
    assert!(log.contains("forged") && !log.contains(['\u{1b}', '\u{2028}']), "{log}");
    assert!(log.lines().all(|line| line.starts_with(&prefix)), "{log}");
}

#[test]
fn a_moved_log_file_is_reopened_on_a_signal() {
    let mut server = server().args(["-l", "a.log"]).start();
    wait_for_text(&server, "a.log", "Server is ready");
    fs::rename(server.dir().join("a.log"), server.dir().join("moved.log")).unwrap();
    server.signal(Signal::USR1);
    wait_for_text(&server, "a.log", "File log re-opened");
    assert_eq!(server.log(), "");
}

#[test]
fn rotation_keeps_the_newest_files_and_touches_no_others() {
    let config = "trace: true, log_file: a.log, log_size_limit: 1000, log_max_num: 3";
    let mut server = server().config(config).file("a.log.mine", "kept").start();
    let mut client = server.client();
    (0..100).for_each(|n| client.publish(&format!("subject.{n}"), ""));
    client.flush();
    server.stop();
    let paths = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
    let logs = paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("a.log"));
    let logs: Vec<_> = logs.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert_eq!(logs.len(), 4);
    assert!(logs.contains(&"kept".to_owned()) && logs.iter().all(|log| log.len() < 1500));
    assert!(logs.concat().contains("subject.99") && !logs.concat().contains("subject.0 "));
}

#[test]
fn a_log_file_that_cannot_be_opened_stops_the_start() {
    assert_fails(failed_start(server().args(["-l", "no/such.log"])), 1, "error opening log file");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_log_disk_costs_no_line_and_no_client() {
    let server = server().args(["-l", "/dev/full"]).start();
    server.wait_for_log("Server is ready");
    server.client().flush();
}

#[test]
fn a_log_whose_folder_has_gone_says_so_on_standard_error() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = server().args(["-l", folder.path().join("a.log").to_str().unwrap()]).start();
    folder.close().unwrap();
    server.signal(Signal::USR1);
    server.wait_for_log("Unable to re-open the log file");
}
