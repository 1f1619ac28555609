//! `gannet import`.

use std::process::Command;

use crate::support::*;

#[test]
fn a_check_lists_what_is_there_and_writes_nothing() {
    let (store, expected) = Store::fixture("2.9-plain");
    let before = files(store.path());
    let (status, report) = store.import("", &["--check"]);
    assert_eq!(status, 0, "{report}");
    let row = report.lines().find(|line| line.starts_with("$G > ORDERS")).unwrap();
    assert_eq!(
        row.split_whitespace().skip(3).collect::<Vec<_>>(),
        ["9", &expected["ORDERS bytes"].to_string(), "4"]
    );
    assert_says(&report, &["9 streams", "It needs about", "It is ready to be imported"]);
    assert!(files(store.path()) == before && !store.ours().exists());
}

#[test]
fn a_check_names_all_that_cannot_be_read() {
    let (store, _) = Store::fixture("2.15-plain");
    let damaged = ["BLOCKS/msgs/1.blk", "ORDERS/msgs/1.blk"];
    damaged.iter().for_each(|path| flip_middle(&store.stream(path)));
    let (status, report) = store.import("", &["--check"]);
    assert_eq!(status, 3, "{report}");
    damaged.iter().for_each(|path| assert_says(&report, &[&format!("Unreadable: {:?}", store.stream(path))]));
    assert_eq!(store.import("", &["--check", "--skip-damaged"]).0, 0);
}

#[test]
fn the_command_speaks_to_its_terminal_though_the_server_logs_to_syslog() {
    let store = Store::empty();
    let (status, output) = store.import("", &["-r", &format!("unix://{}/syslog", store.path().display())]);
    assert_eq!(status, 0, "{output}");
    assert_says(&output, &["There is nothing to import"]);
}

#[test]
fn the_command_imports_once_and_not_beside_a_server() {
    let (store, expected) = Store::fixture("2.12-plain");
    for (flags, phrase) in [
        (&[][..], "Imported nats-server's store"),
        (&[], "There is nothing to import"),
        (&["--check"], "has been imported, and has not changed"),
    ] {
        let (status, output) = store.import("", flags);
        assert_eq!(status, 0, "{output}");
        assert_says(&output, &[phrase]);
    }
    let server = store.start("");
    assert_has_all(&survey(&mut server.client()), &expected, "after the command");
    let (status, output) = store.import("", &[]);
    assert_eq!(status, 1);
    assert_says(&output, &["another server holds its lock"]);
}

#[test]
fn a_server_cannot_be_told_to_skip_damage_at_each_start() {
    let output = Command::new(GANNET).arg("--skip-damaged").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_says(&String::from_utf8_lossy(&output.stderr), &["belong to the command `import`"]);
}

#[test]
fn a_check_of_the_configuration_imports_nothing() {
    let store = Store::fixture("2.15-plain").0;
    let (status, output) = store.import("", &["-t"]);
    assert_eq!((status, store.ours().exists()), (2, false));
    assert_says(&output, &["import --check"]);
}

#[test]
fn a_folder_that_is_missing_is_named_and_not_made() {
    let store = Store::empty();
    let typo = store.path().join("typo");
    let output = Command::new(GANNET).args(["import", "-sd"]).arg(&typo).output().unwrap();
    assert_eq!((output.status.code(), typo.exists()), (Some(1), false));
    assert_says(&String::from_utf8_lossy(&output.stderr), &["there is no folder", "typo"]);
}
