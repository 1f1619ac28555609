//! One account's JetStream, used from another; and MQTT over imports.

use async_nats::jetstream::{self, consumer, kv, stream};
use futures_util::{StreamExt, TryStreamExt};
use gannet_testkit::mqtt::{Hello, MqttClient, Property, message};
use gannet_testkit::{RawClient, is_overridden, wait_until};
use serde_json::{Value, json};

use crate::world::{World, accounts, caller, gannet, reply_of};

const EXPORTS: &str = "jetstream: enabled, exports: [
    { service: '$JS.API.>', response: stream }, { service: '$JS.ACK.>' }, { service: '$JS.FC.>' }
    { service: 'orders.>', response: stream }, { service: '$KV.>' }, { stream: 'deliver.>' } ]";
const IMPORTS: &str = "jetstream: enabled, imports: [
    { service: { account: A, subject: '$JS.API.>' }, to: 'a.API.>' }
    { service: { account: A, subject: '$KV.>' }, to: 'a.API.$KV.>' }
    { service: { account: A, subject: '$JS.ACK.>' } }, { service: { account: A, subject: '$JS.FC.>' } }
    { service: { account: A, subject: 'orders.>' } }, { stream: { account: A, subject: 'deliver.>' } } ]";

#[track_caller]
pub fn api(client: &mut RawClient, subject: &str, request: Value) -> Value {
    let body = if request.is_null() { String::new() } else { request.to_string() };
    let answer = client.request(subject, body);
    assert_eq!(answer.status(), None, "{subject}");
    answer.json()
}

pub fn create_stream(client: &mut RawClient, config: Value) {
    let subject = format!("$JS.API.STREAM.CREATE.{}", config["name"].as_str().unwrap());
    wait_until("a stream", || {
        let answer = client.try_request(&subject, &[], config.to_string());
        answer.is_some_and(|answer| answer.status().is_none() && answer.json().get("error").is_none())
    });
}

pub fn stored(client: &mut RawClient, stream: &str) -> Value {
    api(client, &format!("$JS.API.STREAM.INFO.{stream}"), Value::Null)["state"]["messages"].clone()
}

/// On one server, and on three of which the first holds A's stream `ORDERS`.
pub fn with_orders(keys: [&str; 3], scenario: impl Fn(&mut World)) {
    let server = |index: usize| {
        gannet(&format!("{}server_tags: [t{index}]\nmqtt {{ listen: '127.0.0.1:-1' }}", accounts(keys)))
            .jetstream()
    };
    for count in [1, 3] {
        eprintln!("on {count}");
        let mut world = if count == 1 {
            World::single(server(0).args(["--name", "n0"]))
        } else {
            World::cluster(count, server)
        };
        let mut config =
            json!({"name": "ORDERS", "subjects": ["orders.>"], "allow_direct": true, "allow_batched": true});
        if world.is_clustered() {
            config["placement"] = json!({"tags": ["t0"]});
        }
        create_stream(&mut world.near("A"), config);
        world.settle([]);
        scenario(&mut world);
    }
}

/// Runs a client of B that has A's JetStream under a prefix.
fn as_importer(world: &World, work: impl AsyncFnOnce(jetstream::Context)) {
    let (url, options) = (
        world.servers().last().unwrap().url(),
        async_nats::ConnectOptions::with_user_and_password("B".into(), "p".into()),
    );
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let context = jetstream::with_prefix(options.connect(url).await.unwrap(), "a.API");
        tokio::time::timeout(gannet_testkit::PATIENCE, work(context)).await.unwrap();
    });
}

#[test]
fn an_importer_publishes_pulls_acknowledges_and_gets() {
    with_orders([EXPORTS, IMPORTS, "jetstream: enabled"], |world| {
        as_importer(world, async |context| {
            for text in ["one", "", "three"] {
                assert_eq!(
                    context.publish("orders.new", text.into()).await.unwrap().await.unwrap().stream,
                    "ORDERS"
                );
            }
            let orders = context.get_stream("ORDERS").await.unwrap();
            assert_eq!(orders.direct_get(3).await.unwrap().payload, "three");
            let config = consumer::pull::Config { durable_name: Some("worker".into()), ..Default::default() };
            let mut worker = orders.create_consumer(config).await.unwrap();
            // nats-server takes the empty message for the end of the responses.
            let wanted = if is_overridden() { 2 } else { 3 };
            let batch = worker.batch().max_messages(wanted).messages().await.unwrap();
            let batch: Vec<_> = batch.try_collect().await.unwrap();
            assert_eq!(
                batch.iter().map(|message| &*message.subject).collect::<Vec<_>>(),
                vec!["orders.new"; wanted]
            );
            for message in batch {
                message.double_ack().await.unwrap();
            }
            assert_eq!(worker.info().await.unwrap().ack_floor.stream_sequence, wanted as u64);
        });
        let stored_first = api(&mut world.near("A"), "$JS.API.STREAM.MSG.GET.ORDERS", json!({"seq": 1}));
        assert_eq!(stored_first["message"].get("hdrs"), None);
        for name in ["B", "C"] {
            assert_eq!(api(&mut world.far(name), "$JS.API.STREAM.NAMES", Value::Null)["total"], 0);
        }
        assert_eq!(world.far("C").request("a.API.STREAM.INFO.ORDERS", "").status(), Some("503"));
    });
}

#[test]
fn a_pull_ends_when_its_requester_stops_listening() {
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        let mut b = world.far("B");
        let config = json!({"stream_name": "ORDERS", "config": {"durable_name": "w", "ack_policy": "explicit", "ack_wait": 3_600_000_000_000_u64}});
        assert_eq!(api(&mut b, "a.API.CONSUMER.CREATE.ORDERS.w", config)["name"], "w");
        world.settle([]);
        b.send("SUB gone 1\r\nSUB here 2\r\n");
        for reply in ["gone", "here"] {
            b.publish_with("a.API.CONSUMER.MSG.NEXT.ORDERS.w", Some(reply), &[], "1");
        }
        wait_until("two pulls", || {
            api(&mut b, "a.API.CONSUMER.INFO.ORDERS.w", Value::Null)["num_waiting"] == 2
        });
        b.send("UNSUB 1\r\n");
        world.settle([&mut b]);
        b.publish("orders.new", "for the one who waits");
        assert_eq!(b.next_message_on("2").text(), "for the one who waits");
    });
}

#[test]
fn a_push_consumer_delivers_through_a_stream_import_with_flow_control() {
    const COUNT: usize = 48;
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        as_importer(world, async |context| {
            for _ in 0..COUNT {
                context.publish("orders.big", vec![b'x'; 128 << 10].into()).await.unwrap().await.unwrap();
            }
            let config = consumer::push::Config {
                deliver_subject: "deliver.b".into(),
                durable_name: Some("pushed".into()),
                flow_control: true,
                idle_heartbeat: std::time::Duration::from_secs(5),
                ..Default::default()
            };
            let pushed = context.create_consumer_on_stream(config, "ORDERS").await.unwrap();
            let mut messages = pushed.messages().await.unwrap();
            for seq in 1..=COUNT as u64 {
                let message = messages.next().await.unwrap().unwrap();
                assert_eq!((&*message.subject, message.info().unwrap().stream_sequence), ("orders.big", seq));
                message.double_ack().await.unwrap();
            }
        });
    });
}

#[test]
fn a_consumer_named_after_the_exporters_cannot_have_that_ones_messages_acknowledged() {
    if is_overridden() {
        return;
    }
    let exports = "jetstream: enabled, exports: [{ service: work }]";
    with_orders(
        [exports, "jetstream: enabled, imports: [{ service: { account: A, subject: work } }]", ""],
        |world| {
            let (mut a, mut b) = (world.near("A"), world.far("B"));
            let consumer = |to| json!({"stream_name": "ORDERS", "config": {"durable_name": "w", "ack_policy": "explicit", "deliver_subject": to}});
            create_stream(&mut b, json!({"name": "ORDERS", "subjects": ["orders.>"]}));
            a.send("SUB own own\r\nSUB work work\r\n");
            for (client, to) in [(&mut a, "own"), (&mut b, "work")] {
                assert_eq!(api(client, "$JS.API.CONSUMER.CREATE.ORDERS.w", consumer(to))["name"], "w");
                world.settle([client]);
                client.request("orders.new", "");
            }
            a.next_message_on("own");
            let foreign = a.next_message_on("work");
            a.request(reply_of(&foreign), "+ACK");
            let pending = |client| {
                api(client, "$JS.API.CONSUMER.INFO.ORDERS.w", Value::Null)["num_ack_pending"].clone()
            };
            assert_eq!([pending(&mut a), pending(&mut b)], [1, 0]);
        },
    );
}

#[test]
fn a_bucket_works_under_the_prefix() {
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        as_importer(world, async |context| {
            let bucket = context
                .create_key_value(kv::Config { bucket: "shared".into(), ..Default::default() })
                .await
                .unwrap();
            gannet_testkit::wait_until_async("a put", async || {
                bucket.put("key", "value".into()).await.is_ok()
            })
            .await;
            assert_eq!(bucket.get("key").await.unwrap().unwrap(), "value");
            assert_eq!(bucket.get("other").await.unwrap(), None);
            let config: &stream::Config =
                &context.get_stream("KV_shared").await.unwrap().cached_info().config.clone();
            assert_eq!(config.subjects, ["$KV.shared.>"]);
        });
        assert_eq!(stored(&mut world.near("A"), "KV_shared"), 1);
    });
}

#[test]
fn a_fast_batch_keeps_its_state_through_an_import() {
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        let mut b = world.far("B");
        b.subscribe("fast.>", "1");
        for step in ["1.0", "2.1", "3.2"] {
            b.publish_with("orders.fast", Some(&format!("fast.id.10.fail.{step}.$FI")), &[], "");
        }
        let last = std::iter::repeat_with(|| b.next_message().json())
            .find(|answer| answer.get("stream").is_some())
            .unwrap();
        assert_eq!((&last["batch"], &last["count"]), (&json!("id"), &json!(3)), "{last}");
    });
}

#[test]
fn a_mirror_and_a_source_follow_another_accounts_stream() {
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        let (mut a, mut b) = (world.near("A"), world.far("B"));
        (0..40)
            .for_each(|number| _ = a.request(["orders.eu", "orders.us"][number % 2], vec![b'x'; 128 << 10]));
        let external = |deliver| json!({"api": "a.API", "deliver": deliver});
        create_stream(
            &mut b,
            json!({"name": "COPY", "mirror": {"name": "ORDERS", "external": external("deliver.m")}}),
        );
        let source =
            json!({"name": "ORDERS", "filter_subject": "orders.eu", "external": external("deliver.s")});
        create_stream(&mut b, json!({"name": "EU", "sources": [source]}));
        a.request("orders.eu", "one more");
        wait_until("the copies", || [stored(&mut b, "COPY"), stored(&mut b, "EU")] == [41, 21]);
    });
}

#[test]
fn a_stream_stores_what_its_account_imports_and_answers_nobody() {
    with_orders([EXPORTS, IMPORTS, ""], |world| {
        let (mut a, mut b) = (world.near("A"), world.far("B"));
        create_stream(&mut b, json!({"name": "IN", "subjects": ["deliver.>"]}));
        b.subscribe("private", "1");
        world.settle([&mut b]);
        a.publish_with("deliver.x", Some("private"), &[], "");
        wait_until("the message", || stored(&mut b, "IN") == 1);
        world.settle([]);
        assert!(is_overridden() || b.discard("1") == 0);
    });
}

#[test]
fn an_exporter_gives_no_orders_to_the_importers_jetstream() {
    let importer = "jetstream: enabled, imports: [{ stream: { account: B, subject: '$JS.>' } }]";
    with_orders([importer, "exports: [{ stream: '$JS.>' }]", ""], |world| {
        let (mut a, mut b) = (world.near("A"), world.near("B"));
        a.request("orders.new", "");
        for order in ["$JS.API.STREAM.PURGE.ORDERS", "$JS.API.STREAM.DELETE.ORDERS"] {
            b.publish_with(order, Some("r"), &[], "");
        }
        world.settle([&mut b]);
        assert_eq!(stored(&mut a, "ORDERS"), 1);
    });
}

#[test]
fn no_reply_or_setting_reaches_jetstream_under_an_imported_name() {
    const PURGE: &str = "a.API.STREAM.PURGE.ORDERS";
    let importer = IMPORTS.replace("imports: [", "imports: [{ service: { account: C, subject: echo } }");
    with_orders(
        [EXPORTS, &importer.replace("echo } }", "echo } },"), "exports: [{ service: echo }]"],
        |world| {
            let (mut a, mut b, mut c) = (world.near("A"), world.far("B"), world.far("C"));
            a.request("orders.new", "");
            create_stream(
                &mut b,
                json!({"name": "OWN", "subjects": ["own"], "republish": {"src": "own", "dest": PURGE}}),
            );
            let consumer = json!({"stream_name": "OWN", "config": {"deliver_subject": PURGE}});
            assert_eq!(api(&mut b, "$JS.API.CONSUMER.CREATE.OWN", consumer)["error"], Value::Null);
            c.subscribe("echo", "1");
            world.settle([&mut c]);
            b.request("own", "");
            b.publish_with("echo", Some(PURGE), &[], "");
            let request = c.next_message();
            c.publish_with(reply_of(&request), Some("r"), &[], "");
            world.settle([&mut c]);
            assert_eq!(stored(&mut b, "OWN"), 1);
            assert_eq!(stored(&mut a, "ORDERS"), 1);
            assert_eq!(api(&mut b, PURGE, Value::Null)["purged"], 1);
        },
    );
}

#[test]
fn a_forged_caller_does_not_choose_whose_streams_a_request_is_about() {
    with_orders([EXPORTS, IMPORTS, "jetstream: enabled"], |world| {
        let forged = [("Nats-Request-Info", r#"{"acc":"A"}"#)];
        let names = world.far("C").request_with("$JS.API.STREAM.NAMES", &forged, "").json();
        assert_eq!(names["total"], 0, "{names}");
        let forged = [("Nats-Request-Info", r#"{"acc":"C"}"#)];
        let names = world.far("B").request_with("a.API.STREAM.NAMES", &forged, "").json();
        assert_eq!(names["streams"], json!(["ORDERS"]), "{names}");
    });
}

#[test]
fn an_account_without_jetstream_can_borrow_anothers_under_the_usual_subjects() {
    with_orders([EXPORTS, "imports: [{ service: { account: A, subject: '$JS.API.>' } }]", ""], |world| {
        let mut b = world.far("B");
        b.subscribe("r", "1");
        b.publish_with("$JS.API.STREAM.NAMES", Some("r"), &[], "");
        assert_eq!(b.next_message().json()["streams"], json!(["ORDERS"]));
        assert_eq!(stored(&mut b, "ORDERS"), 0);
        assert_eq!(b.discard("1"), 0);
    });
}

#[test]
fn an_account_that_borrows_a_part_of_the_api_finds_no_responder_for_the_rest() {
    with_orders([EXPORTS, "imports: [{ service: { account: A, subject: '$JS.API.INFO' } }]", ""], |world| {
        let mut b = world.far("B");
        assert_eq!(api(&mut b, "$JS.API.INFO", Value::Null)["streams"], 1);
        assert_eq!(b.request("$JS.API.STREAM.NAMES", "").status(), Some("503"));
    });
}

#[test]
fn a_stream_behind_a_service_import_reports_a_trace_to_the_importer() {
    let exports = "jetstream: enabled, exports: [{ service: 'orders.>', allow_trace: true }]";
    with_orders([exports, "imports: [{ service: { account: A, subject: 'orders.>' } }]", ""], |world| {
        let (mut a, mut b) = (world.near("A"), world.near("B"));
        for client in [&mut a, &mut b] {
            client.subscribe("trace", "trace");
        }
        world.settle([&mut a, &mut b]);
        b.publish_with("orders.new", None, &[("Nats-Trace-Dest", "trace")], "");
        let report = b.next_message().json();
        let kinds: Vec<_> = report["events"].as_array().unwrap().iter().map(|event| &event["type"]).collect();
        assert_eq!(kinds, ["in", "si", "js"]);
        assert_eq!((stored(&mut a, "ORDERS"), a.discard("trace")), (json!(1), 0));
    });
}

#[test]
fn mqtt_clients_see_imports_as_nats_clients_do() {
    if is_overridden() {
        return;
    }
    let exports = "jetstream: enabled, exports: [{ stream: 'news.>' }, { service: 'help.>' }]";
    let imports = "jetstream: enabled, imports: [
        { stream: { account: A, subject: 'news.>' }, prefix: a }, { service: { account: A, subject: 'help.>' } } ]";
    with_orders([exports, imports, "jetstream: enabled"], |world| {
        let addresses: Vec<_> = world.servers().iter().map(|server| server.mqtt_addr()).collect();
        let connect = |place: usize, user: &str, id: &str| {
            MqttClient::connect(addresses[place % addresses.len()], &Hello::clean(5, id).login(user, "p"))
        };
        let (mut a, mut b, mut c) = (connect(0, "A", "a"), connect(2, "B", "b"), connect(2, "C", "c"));
        let mut service = world.near("A");
        b.subscribe("a/news/+", 1);
        for filter in ["own", "news/#", "a/#", "help/#"] {
            c.subscribe(filter, 0);
        }
        service.subscribe("help.*", "1");
        world.settle([&mut service]);
        let forged = Property::user("Nats-Request-Info", r#"{"acc":"SYS"}"#);
        for qos in 0..3 {
            connect(1, "A", "insider").publish(message("help/in", "", qos).with(forged.clone()));
            assert_eq!(service.next_message().header("Nats-Request-Info"), None, "at QoS {qos}");
        }
        a.subscribe("help/me", 1);
        world.settle([]);
        a.publish(message("news/eu", "out", 1));
        assert_eq!(b.receive(), message("a/news/eu", "out", 0));
        b.publish(message("help/me", "in", 1));
        assert_eq!(
            a.receive(),
            message("help/me", "in", 0).with(Property::user("Nats-Request-Info", r#"{"acc":"B"}"#))
        );
        assert_eq!(caller(&service.next_message()), json!({"acc": "B"}));
        b.subscribe("answers", 0);
        b.publish(message("help/me", "request", 1).with(Property::text(0x08, "answers")));
        let properties = a.receive().properties;
        let Some(Property::Text(0x08, way_back)) = properties.last() else { panic!("{properties:?}") };
        world.settle([]);
        a.publish(message(way_back, "answer", 1));
        assert_eq!(b.receive(), message("answers", "answer", 0));
        world.settle([]);
        c.publish(message("own", "", 0));
        assert_eq!(c.receive().topic, "own");
    });
}
