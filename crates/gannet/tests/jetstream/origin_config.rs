//! The rules for configuring mirrors and sources.

use serde_json::{Value, json};

use crate::support::*;

/// The stream `M`, with these fields and no subjects.
fn try_copy(js: &mut Session, changes: Value) -> Value {
    js.try_stream(merged(json!({"name": "M", "subjects": []}), changes))
}

#[test]
fn a_mirror_takes_nothing_but_its_origin() {
    let (_server, mut js) = start();
    for (changes, code) in [
        (json!({"first_seq": 2}), 10143),
        (json!({"subjects": ["m"]}), 10034),
        (json!({"sources": [{"name": "T"}]}), 10031),
        (json!({"allow_msg_counter": true}), 10173),
        (json!({"allow_atomic": true}), 10198),
        (json!({"allow_batched": true}), 10209),
        (json!({"allow_msg_schedules": true}), 10186),
        (json!({"subject_delete_marker_ttl": SECOND}), 10052),
    ] {
        assert_eq!(error(&try_copy(&mut js, merged(changes, json!({"mirror": {"name": "S"}})))).0, code);
    }
}

#[test]
fn a_faulty_origin_has_one_code_as_a_mirror_and_one_as_a_source() {
    let (_server, mut js) = start_with_stream(json!({"max_msg_size": 100}));
    let consumer = json!({"name": "C", "deliver_subject": "out"});
    for (changes, codes) in [
        (json!({"name": "a.b"}), [10142, 10141]),
        (json!({"name": "M"}), [10052, 10052]),
        (json!({"filter_subject": "s.a", "subject_transforms": [{"src": "s.a"}]}), [10150, 10144]),
        (json!({"subject_transforms": [{"src": "s..a"}]}), [10151, 10145]),
        (json!({"subject_transforms": [{"src": "s.>", "dest": "t"}]}), [10154, 10146]),
        (json!({"subject_transforms": [{"src": "s.a"}, {"src": "s.*"}]}), [10152, 10147]),
        (json!({"consumer": {"name": "C"}}), [10213, 10215]),
        (json!({"consumer": consumer, "opt_start_seq": 1}), [10213, 10215]),
        (json!({"consumer": consumer, "filter_subject": "s.a"}), [10213, 10215]),
        (json!({"external": {"api": "x", "deliver": "d.*"}}), [10024, 10024]),
        (json!({"external": {"api": "x.>"}}), [10052, 10052]),
        (json!({"external": {"api": "$JS.API"}}), [10021, 10021]),
        (json!({"name": "S"}), [10030, 10046]),
    ] {
        let origin = merged(json!({"name": "T"}), changes);
        let found = [json!({"mirror": origin}), json!({"sources": [origin]})]
            .map(|config| error(&try_copy(&mut js, merged(config, json!({"max_msg_size": 99})))).0);
        assert_eq!(found, codes, "{origin}");
    }
}

#[test]
fn sources_must_differ_from_each_other() {
    let (_server, mut js) = start_with_stream(json!({}));
    let through = |src| json!({"name": "S", "consumer": {"name": "C", "deliver_subject": "out"}, "subject_transforms": [{"src": src}]});
    for (sources, code) in [
        (json!([{"name": "S"}, {"name": "S", "filter_subject": ">", "opt_start_seq": 5}]), 10140),
        (json!([through("s.a"), through("s.b")]), 10216),
        (json!([{"name": "S"}, {"name": "T", "external": {"api": "x", "deliver": "s"}}]), 10022),
    ] {
        assert_eq!(error(&try_copy(&mut js, json!({"sources": sources}))).0, code);
    }
}

#[test]
fn streams_may_source_each_other_only_through_filters() {
    let (_server, mut js) = start_with_stream(json!({"sources": [{"name": "M", "filter_subject": "m.>"}]}));
    for origin in [json!({"name": "S"}), json!({"name": "S", "filter_subject": "m.a"})] {
        js.create_stream(json!({"name": "M", "subjects": ["m.>"], "sources": [origin]}));
        let reply = js.try_update(json!({"sources": [{"name": "M", "filter_subject": "m.>"}]}));
        assert_eq!(error(&reply), (10052, "detected cycle"));
        js.ok("STREAM.DELETE.M", Value::Null);
    }
    js.create_stream(
        json!({"name": "M", "subjects": ["m.>"], "sources": [{"name": "S", "filter_subject": "s.>"}]}),
    );
    js.put("m.a", "");
    js.put("s.a", "");
    eventually([2, 2], || ["S", "M"].map(|stream| js.messages_of(stream).len()));
}

#[test]
fn a_mirror_gets_no_subject_or_window_and_its_origins_direct_gets() {
    let (_server, mut js) = start_with_stream(json!({"allow_direct": true}));
    let reply = try_copy(&mut js, json!({"mirror": {"name": "S"}, "pedantic": true}));
    assert_eq!(
        error(&reply),
        (10157, "pedantic mode: origin stream has direct get set, mirror has it disabled")
    );
    let config = succeeded(try_copy(&mut js, json!({"mirror": {"name": "S"}})))["config"].take();
    assert_eq!(
        ["subjects", "duplicate_window", "mirror_direct"].map(|name| &config[name]),
        [&Value::Null, &Value::Null, &json!(true)]
    );
    succeeded(try_copy(&mut js, json!({"mirror": {"name": "S"}})));
    let reply = js.api("STREAM.UPDATE.M", json!({"name": "M", "mirror": {"name": "S", "opt_start_seq": 2}}));
    assert_eq!(error(&reply), (10055, "stream mirror configuration can not be updated"));
}
