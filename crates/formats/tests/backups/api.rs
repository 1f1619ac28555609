//! The requests and advisories.

use gannet_formats::api::{BackupAdvisory, BackupEvent, RestoreRequest, SnapshotRequest, end_failed};
use gannet_schema::Timestamp;
use serde_json::{Value, json};

#[test]
fn chunks_and_windows_are_clamped() {
    for (chunk_size, window_size, expected) in
        [(0, 0, (128 << 10, 64)), (-1, 1 << 30, (1024, 32 << 10)), (1 << 30, 1, (1 << 20, 1))]
    {
        let body = json!({"deliver_subject": "a", "chunk_size": chunk_size, "window_size": window_size});
        let request = SnapshotRequest::parse(body.to_string().as_bytes(), true).unwrap();
        assert_eq!((request.chunk_size(), request.window_chunks()), expected);
    }
}

#[test]
fn bad_requests_get_nats_servers_codes() {
    for (body, code) in [
        ("{}", 10003),
        ("{", 10025),
        (r#"{"jsck":true}"#, 10015),
        (r#"{"deliver_subject":"a.*"}"#, 10015),
        (r#"{"deliver_subject":"a b"}"#, 10015),
    ] {
        assert_eq!(
            SnapshotRequest::parse(body.as_bytes(), true).unwrap_err().code().err_code(),
            code,
            "{body}"
        );
    }
    for (stream, body, code) in [
        ("S", "", 10003),
        ("S", r#"{"config":{"name":"T"}}"#, 10056),
        ("S", r#"{"state":{"messages":"x"}}"#, 10025),
        ("a/b", r#"{"config":{}}"#, 10128),
    ] {
        assert_eq!(
            RestoreRequest::parse(stream, body.as_bytes(), true).unwrap_err().code().err_code(),
            code,
            "{body}"
        );
    }
}

#[test]
fn a_restore_takes_its_name_from_the_subject() {
    let request =
        RestoreRequest::parse("S", br#"{"state":{"bytes":9,"deleted":[2],"lost":null}}"#, true).unwrap();
    assert_eq!((request.config.name.as_str(), request.state.bytes), ("S", 9));
}

#[test]
fn a_failure_stays_on_its_status_line() {
    assert_eq!(end_failed("a\r\nb"), b"NATS/1.0 500 a  b\r\n\r\n");
}

#[test]
fn an_advisory_has_nats_servers_subject_and_fields() {
    let (event, client) = (BackupEvent::RestoreCreate {}, json!({"acc": "$G"}));
    let advisory =
        BackupAdvisory { id: "x", timestamp: Timestamp(1), stream: "S", event, client, domain: "" };
    assert_eq!(advisory.subject(), "$JS.EVENT.ADVISORY.STREAM.RESTORE_CREATE.S");
    let expected = json!({
        "type": "io.nats.jetstream.advisory.v1.restore_create",
        "id": "x",
        "timestamp": "1970-01-01T00:00:00.000000001Z",
        "stream": "S",
        "client": {"acc": "$G"},
    });
    assert_eq!(serde_json::from_slice::<Value>(&advisory.payload()).unwrap(), expected);
}
