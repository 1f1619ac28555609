//! The `nats` command reads what is written here, and what it edits is read here.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Backup, fixture};

#[test]
fn nats_backup_validates_and_edits_an_archive() {
    let Some(nats) = std::env::var_os("GANNET_NATS_CLI") else {
        eprintln!("skipped: GANNET_NATS_CLI is not set");
        return;
    };
    for (name, renumbered) in [("orders", vec![1, 2]), ("emptied", vec![]), ("new", vec![])] {
        let backup = Backup::read(&fixture(&format!("2.9-{name}.s2"))).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let config = json!({"name": "S", "subjects": ["s.>"], "storage": "file", "retention": "limits"});
        fs::create_dir(dir.path().join("whole")).unwrap();
        fs::write(dir.path().join("whole/stream.arc.s2"), backup.write()).unwrap();
        fs::write(
            dir.path().join("whole/backup.json"),
            json!({"config": config, "state": backup.state}).to_string(),
        )
        .unwrap();
        for arguments in ["validate whole", "edit whole part --first-seq=10 --renumber --no-progress"] {
            let output = Command::new(&nats)
                .arg("backup")
                .args(arguments.split(' '))
                .current_dir(&dir)
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{name}, {arguments}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        let edited = Backup::read(&fs::read(dir.path().join("part/stream.arc.s2")).unwrap()).unwrap();
        assert_eq!(edited.sequences(), renumbered);
        assert_eq!(edited.state.last_seq, renumbered.len() as u64);
    }
}
