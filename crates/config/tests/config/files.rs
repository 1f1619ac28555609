use std::fs;

use gannet_config::{Draft, Options};

/// Reads the first of these files.
fn read(files: &[(&str, &[u8])]) -> Result<Options, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    Draft::from_file(&dir.path().join(files[0].0))
        .and_then(Draft::finish)
        .map_err(|errors| errors.to_string())
}

#[test]
fn includes_are_relative_and_work_inside_blocks() {
    let options = read(&[
        (
            "main.conf",
            b"port: 1\ninclude ./sub/a.conf\nserver_name: $NAME\njetstream { include 'sub/js.conf' }",
        ),
        ("sub/a.conf", b"port: 2\nINCLUDE \"b.conf\";"),
        ("sub/b.conf", b"NAME: deep"),
        ("sub/js.conf", b"domain: hub"),
    ]);
    let options = options.unwrap();
    assert_eq!((options.port, options.server_name.as_deref()), (2, Some("deep")));
    assert_eq!(options.jetstream.unwrap().domain.as_deref(), Some("hub"));
}

#[test]
fn an_error_names_the_included_file() {
    let error = read(&[("main.conf", b"include b.conf"), ("b.conf", b"\n  prot: 1")]).unwrap_err();
    assert!(error.contains("b.conf:2:3: unknown field"), "{error}");
    let error = read(&[("main.conf", b"\ninclude gone.conf")]).unwrap_err();
    assert!(error.contains("main.conf:2:1: cannot include") && error.contains("gone.conf"), "{error}");
}

#[test]
fn a_cycle_of_includes_is_refused() {
    let error = read(&[("a.conf", b"include b.conf"), ("b.conf", b"include a.conf")]).unwrap_err();
    assert!(error.contains("a file that includes itself"), "{error}");
}

#[test]
fn only_comments_may_be_in_another_encoding() {
    assert_eq!(read(&[("a.conf", b"# caf\xe9\nport: 1")]).unwrap().port, 1);
    for content in [&b"server_name: caf\xe9"[..], b"\xff\xfep\0o\0r\0t\0:\x001\0", b"p\0o\0r\0t\0:\x001\0"] {
        let error = read(&[("a.conf", content)]).unwrap_err();
        assert!(error.contains("save the file as UTF-8"), "{error}");
    }
}

#[test]
fn an_endless_file_is_refused() {
    let error = Draft::from_file("/dev/zero".as_ref()).err().unwrap().to_string();
    assert!(error.contains("larger than 64 MiB"), "{error}");
}
