//! What holds for any input. The exact words of each refusal are tested against the running server.

use gannet_reason::Code;
use gannet_schema::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const STREAM_FIELDS: &[&str] = &[
    "subjects",
    "retention",
    "max_msgs",
    "max_bytes",
    "max_age",
    "max_msgs_per_subject",
    "max_msg_size",
    "discard",
    "num_replicas",
    "no_ack",
    "duplicate_window",
    "placement",
    "first_seq",
    "discard_new_per_subject",
    "deny_purge",
    "allow_rollup_hdrs",
    "consumer_limits",
    "metadata",
    "description",
    "mirror",
    "sources",
    "republish",
    "subject_transform",
    "subject_delete_marker_ttl",
    "allow_msg_ttl",
    "allow_msg_schedules",
    "allow_atomic",
    "allow_batched",
];
const CONSUMER_FIELDS: &[&str] = &[
    "durable_name",
    "name",
    "deliver_policy",
    "opt_start_seq",
    "opt_start_time",
    "ack_policy",
    "ack_wait",
    "max_deliver",
    "backoff",
    "filter_subject",
    "filter_subjects",
    "sample_freq",
    "max_waiting",
    "max_ack_pending",
    "max_batch",
    "max_expires",
    "deliver_subject",
    "idle_heartbeat",
    "inactive_threshold",
    "pause_until",
    "priority_policy",
    "priority_groups",
    "priority_timeout",
    "metadata",
];
const PULL_FIELDS: &[&str] =
    &["batch", "Batch", "expires", "max_bytes", "no_wait", "idle_heartbeat", "priority", "x"];

/// A small object whose values are extreme, and often of the wrong type.
fn object(fields: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let values = json!([
        null, true, 0, 1, -1, -2, SECOND, i64::MAX, i64::MIN, "", "new", "all", "a.*", "x", "5%",
        "9999-12-31T23:59:59Z", [], ["a", "b.>"], [1, i64::MAX], {}, {"max_ack_pending": 3},
        "pinned_client", "flow_control", ["g"], {"name": "T"}, [{"name": "T"}], {"dest": "r.>"},
    ]);
    let entry = (select(fields), select(values.as_array().unwrap().clone()));
    prop::collection::vec(entry, 0..3).prop_map(Value::from_iter)
}

fn stream(subjects: Vec<String>) -> Result<StreamConfig, gannet_reason::Refusal> {
    StreamConfig { name: "S".into(), subjects, ..Default::default() }.checked(&StreamContext::default())
}

fn any_pair(filters: &[String], clash: fn(&[u8], &[u8]) -> bool) -> bool {
    let all = || filters.iter().map(String::as_bytes).enumerate();
    all().any(|(i, a)| all().any(|(j, b)| i != j && clash(a, b)))
}

#[test]
fn a_long_list_of_subjects_is_refused_only_if_it_is_mostly_wildcards() {
    assert!(stream((0..50_000).map(|number| format!("a.{number}")).collect()).is_ok());
    let refusal = stream((0..10_001).map(|number| format!("a.{number}.*")).collect()).unwrap_err();
    assert_eq!(refusal.description(), "too many subjects with wildcards");
}

#[test]
fn an_origins_filter_cannot_end_the_line_of_its_request() {
    let code = |body: Value| {
        let config: StreamConfig = parse(body.to_string().as_bytes(), true).unwrap();
        config.checked(&StreamContext::default()).err().map(|refusal| refusal.code())
    };
    for (filter, is_refused) in [("a.*", false), ("a b", true), ("a 0\r\n\r\nPING", true)] {
        let origin = json!({"name": "T", "filter_subject": filter});
        assert_eq!(
            [code(json!({"name": "S", "mirror": origin})), code(json!({"name": "S", "sources": [origin]}))],
            [Code::MirrorInvalidSubjectFilter, Code::SourceInvalidSubjectFilter]
                .map(|it| is_refused.then_some(it)),
            "{filter:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn an_accepted_stream_survives_storage_and_a_second_check(mut body in object(STREAM_FIELDS)) {
        body["name"] = "S".into();
        let check = |config: StreamConfig| config.checked(&StreamContext::default());
        if let Ok(config) = parse(body.to_string().as_bytes(), true).and_then(check) {
            let stored: StreamConfig = serde_json::from_slice(&serde_json::to_vec(&config).unwrap()).unwrap();
            prop_assert_eq!(&stored, &config);
            prop_assert!(check(stored).unwrap().same_as(&config));
        }
    }

    #[test]
    fn an_accepted_consumer_survives_storage_and_a_second_check(body in object(CONSUMER_FIELDS)) {
        let stream = stream(vec![]).unwrap();
        let check = |config: ConsumerConfig| config.checked(&stream, &ConsumerContext::default());
        if let Ok(config) = parse(body.to_string().as_bytes(), true).and_then(check) {
            let stored: ConsumerConfig = serde_json::from_slice(&serde_json::to_vec(&config).unwrap()).unwrap();
            prop_assert_eq!(&stored, &config);
            let mut again = check(stored).unwrap();
            prop_assert!(again.same_as(&config));
            prop_assert_eq!(again.check_update(&config), Ok(()));
        }
    }

    #[test]
    fn an_accepted_pull_asks_for_something(body in object(PULL_FIELDS)) {
        match PullRequest::parse(body.to_string().as_bytes(), &ConsumerConfig::default()) {
            Ok(pull) => prop_assert!(pull.batch >= 1 && pull.idle_heartbeat <= pull.expires.max(0)),
            Err(status) => prop_assert!(status.header_block().starts_with(b"NATS/1.0 400 Bad Request - ")),
        }
    }

    #[test]
    fn clashing_filters_are_found_wherever_they_stand(
        filters in prop::collection::vec("[a-d](\\.[ab*]){0,2}(\\.>)?", 1..6),
    ) {
        prop_assert_eq!(stream(filters.clone()).is_err(), any_pair(&filters, gannet_subject::overlap));
        let consumer = ConsumerConfig { filter_subjects: filters.clone(), ..Default::default() };
        let outcome = consumer.checked(&stream(vec![]).unwrap(), &ConsumerContext::default());
        let expected = any_pair(&filters, gannet_subject::covers).then_some(Code::ConsumerOverlappingSubjectFilters);
        prop_assert_eq!(outcome.err().map(|refusal| refusal.code()), expected);
    }

    #[test]
    fn no_header_or_reply_subject_is_misread(text in "[0-9.hms+-]{0,24}", now in any::<i64>()) {
        if let Ok(Some(ttl)) = Ttl::parse(text.as_bytes()) {
            prop_assert!(ttl.deadline(now).is_some_and(|deadline| deadline > now));
        }
        if let Ok(schedule) = Schedule::parse(format!("@every {text}").as_bytes(), None, now) {
            prop_assert!(schedule.next_after(now).is_none_or(|next| next > now));
        }
        if let Ok(Some(batch)) = FastBatch::parse(format!("a.b.1.ok.{text}.$FI").as_bytes()) {
            prop_assert!(batch.seq > 0 && batch.flow > 0);
        }
    }

    #[test]
    fn times_and_durations_read_back(nanos in any::<i64>(), shift in 0..63) {
        let nanos: i64 = nanos >> shift;
        prop_assert_eq!(parse_duration(&format_duration(nanos)), Some(nanos));
        prop_assert_eq!(Timestamp::parse(&Timestamp(nanos).to_string()), Some(Timestamp(nanos)));
    }
}
