//! The names and types of every answer's fields, beside those of nats-server in the same situation.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use gannet_testkit::certs::Authority;
use gannet_testkit::links::{Plan, supercluster, wait_for_link};
use gannet_testkit::mqtt::{Hello, MqttClient};
use gannet_testkit::{Builder, Cluster, Dial, RawClient, Server, wait_for};
use serde_json::{Value, json};

use crate::accounts::SHARING;
use crate::listeners::{MQTT, WEBSOCKET};
use crate::{ACCOUNTS, BINARY, ask, get, get_when, log_in};

/// What only one of the two has, each with all that is below it. docs/monitoring.md gives the reasons.
struct Known {
    only_there: &'static [&'static str],
    only_here: &'static [&'static str],
}

/// These tell whether an option was heeded, so their values must be the same too.
const FIGURES: &[&str] = &[
    ".auth_required",
    ".code",
    ".limit",
    ".num_connections",
    ".offset",
    "details[].reserved_memory",
    "details[].reserved_storage",
    ".status",
    ".status_code",
    ".sync_interval",
];
/// The keys of these objects are data.
const MAPS: &[&str] = &["http_req_stats", "metadata", "peers", "mappings"];

type Answers = BTreeMap<String, Value>;

/// Each field's path, with its type.
fn add_fields(path: &str, value: &Value, found: &mut BTreeSet<(String, String)>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, found));
            "array"
        }
        Value::Object(fields) => {
            let is_map = MAPS.iter().any(|name| path.ends_with(name));
            for (name, field) in fields {
                add_fields(&format!("{path}.{}", if is_map { "*" } else { name }), field, found);
            }
            "object"
        }
    };
    let is_figure = FIGURES.iter().any(|name| path.ends_with(name));
    found.insert((path.into(), if is_figure { value.to_string() } else { kind.into() }));
}

/// A known difference that is not seen fails too, so that none hides a later one.
fn compare(known: Known, scene: fn(&OsStr) -> Answers) {
    let Some(reference) = std::env::var_os("GANNET_REFERENCE_SERVER") else {
        return eprintln!("skipped: GANNET_REFERENCE_SERVER is not set");
    };
    let [here, there] = [OsStr::new(BINARY), &reference].map(|binary| {
        let mut found = BTreeSet::new();
        scene(binary).iter().for_each(|(name, answer)| add_fields(name, answer, &mut found));
        found
    });
    let unexplained = |one: &BTreeSet<(String, String)>, other, known: &[&str]| -> Vec<String> {
        let covers =
            |field: &str, path: &str| format!("{path}.").replace("[]", "").contains(&format!("{field}."));
        let differences = || one.difference(other);
        let unseen = known.iter().filter(|field| !differences().any(|(path, _)| covers(field, path)));
        differences()
            .filter(|(path, _)| !known.iter().any(|field| covers(field, path)))
            .map(|(path, kind)| format!("{path}: {kind}"))
            .chain(unseen.map(|field| format!("{field} is no difference any more")))
            .collect()
    };
    let (missing, extra) =
        (unexplained(&there, &here, known.only_there), unexplained(&here, &there, known.only_here));
    assert!(missing.is_empty() && extra.is_empty(), "missing: {missing:#?}\nextra: {extra:#?}");
}

/// Each answer with its status. The words of a refusal are gannet's own.
fn fetch(server: &Server, paths: &str) -> Answers {
    let answer = |path: &str| {
        // A busy nats-server gives its listeners a millisecond, and then calls itself unready.
        let response = wait_for(path, || Some(server.get(path)).filter(|response| response.status != 500));
        let body = serde_json::from_str(&response.body).unwrap_or(json!("text"));
        [(path.to_owned(), body), (format!("{path} .status"), json!(response.status))]
    };
    paths.split_whitespace().flat_map(answer).collect()
}

/// Every way to give at most one value of each option.
fn combinations(route: &str, options: &[&str]) -> String {
    let extend = |paths: Vec<String>, option: &&str| {
        let choices = || option.split(' ').map(|choice| format!("{choice}&")).chain([String::new()]);
        paths.iter().flat_map(|path| choices().map(move |choice| format!("{path}{choice}"))).collect()
    };
    options.iter().fold(vec![format!(" {route}?")], extend).concat()
}

/// A stream with a message, and a consumer.
fn use_jetstream(client: &mut RawClient, replicas: u8) {
    let consumer = json!({ "stream_name": "S", "config": { "durable_name": "C", "ack_policy": "explicit" } });
    for (subject, body) in [
        ("$JS.API.STREAM.CREATE.S", json!({ "name": "S", "num_replicas": replicas })),
        ("S", json!(1)),
        ("$JS.API.CONSUMER.CREATE.S.C", consumer),
    ] {
        let mut answer = || client.try_request(subject, &[], body.to_string());
        wait_for(subject, || {
            answer().filter(|answer| answer.status().is_none() && answer.json()["error"].is_null())
        });
    }
}

#[test]
fn a_lone_servers_answers_and_events_have_the_references_fields() {
    let only_there = &[
        ".disk_io_wait_stats",
        // Those that every account has without asking.
        "=A.account_detail.imports",
        "A.INFO.data.imports",
    ];
    compare(Known { only_there, only_here: &[".gannet_version", ".config.sync_always"] }, |binary| {
        let config = format!("{SHARING} no_auth_user: bob");
        let server = Builder::exactly(binary).config(config).jetstream().monitoring().start();
        let mut admin = log_in(&server, "admin");
        let events = [
            "ACCOUNT.B.CONNECT",
            "ACCOUNT.B.DISCONNECT",
            "ACCOUNT.B.SERVER.CONNS",
            "SERVER.*.CLIENT.AUTH.ERR",
        ];
        events.iter().for_each(|event| admin.subscribe(&format!("$SYS.{event}"), event));
        admin.flush();
        let mut ada = log_in(&server, "ada");
        ada.send("SUB a group 1\r\nUNSUB 1 9\r\n");
        use_jetstream(&mut ada, 1);
        let mut bob = log_in(&server, "bob");
        bob.subscribe("b", "1");
        bob.flush();
        drop(bob);
        let mut stranger = RawClient::open(server.addr());
        stranger.send("CONNECT {\"user\":\"eve\"}\r\n");
        get_when(&server, "/connz?state=closed", |connz| connz["total"] == 2);

        let paths = [
            "/varz /accountz /accountz?acc=A /accountz?acc=B /accountz?acc=Z /ipqueuesz /nothing /connz?sort=stop",
            &combinations(
                "/connz",
                &["auth=1", "subs=1 subs=detail subs=x", "state=closed state=all", "acc=B user=ada"],
            ),
            &combinations("/connz", &["offset=1 offset=-1", "limit=1 limit=x"]),
            &combinations("/subsz", &["subs=1", "acc=A", "test=a test=*"]),
            &combinations("/accstatz", &["unused=1 unused=x"]),
            &combinations("/routez", &["subs=1 subs=detail subs=x"]),
            &combinations("/leafz", &["subs=1 subs=detail", "acc=Z"]),
            &combinations("/gatewayz", &["accs=1 accs=x", "gw_name=Z"]),
            &combinations("/raftz", &["acc=A"]),
            &combinations(
                "/jsz",
                &["acc=A acc=Z accounts=1", "streams=1 consumers=1 direct-consumers=1", "raft=1"],
            ),
            " /jsz?consumers=1&config=1",
            &combinations(
                "/healthz",
                &[
                    "account=A account=Z",
                    "stream=S stream=Z",
                    "consumer=Z",
                    "details=1",
                    "js-meta-only=1 js-enabled-only=1",
                ],
            ),
        ];
        let mut answers = fetch(&server, &paths.concat());
        answers.extend(events.map(|event| (event.into(), admin.next_message_on(event).json())));
        for kind in
            "IDZ STATSZ VARZ CONNZ SUBSZ ROUTEZ GATEWAYZ LEAFZ ACCOUNTZ JSZ HEALTHZ RAFTZ KICK LDM RELOAD"
                .split(' ')
        {
            answers.insert(kind.into(), ask(&mut admin, kind, json!({})));
        }
        for kind in ["A.CONNZ", "A.SUBSZ", "A.LEAFZ", "A.JSZ", "A.INFO", "A.STATZ", "A.CONNS", "PING.STATZ"] {
            answers.insert(kind.into(), admin.request(&format!("$SYS.REQ.ACCOUNT.{kind}"), "").json());
        }
        answers
    });
}

#[test]
fn each_listener_has_the_references_fields() {
    let only_here = &[
        ".gannet_version",
        ".config.sync_always",
        // nats-server has these once they are configured.
        ".mqtt.ack_wait",
        ".mqtt.max_ack_pending",
        ".websocket.handshake_timeout",
    ];
    compare(Known { only_there: &[".disk_io_wait_stats"], only_here }, |binary| {
        let authority = Authority::new("Root");
        let (own, ada) = (authority.server(), authority.leaf("CN=ada").issue());
        let config = format!("{MQTT} {WEBSOCKET} tls {{ {}, verify: true }}", own.config());
        let server = Builder::exactly(binary).config(config).jetstream().monitoring().start();
        let secured = Dial::from(server.addr()).tls(authority.client_config(Some(&ada)));
        let _clients = [secured, server.websocket()].map(|dial| RawClient::connect_with(dial, json!({})));
        let _device = MqttClient::connect(server.mqtt_addr(), &Hello::clean(4, "pump"));
        fetch(&server, "/varz /connz?auth=1")
    });
}

#[test]
fn a_clusters_answers_have_the_references_fields() {
    let only_there = &[
        ".disk_io_wait_stats",
        "account_statz.sent.routes",
        "account_statz.received.routes",
        ".routes.account",
        ".pending_infos",
        ".pending_requests",
        ".snapshot",
        "_meta_.ipq_apply_len",
        "_meta_.ipq_entry_len",
        "_meta_.ipq_proposal_len",
        "_meta_.ipq_resp_len",
        "_meta_.leader_since",
        "_meta_.pterm",
        "_meta_.voted_for",
        "_meta_.wal",
    ];
    let only_here = &[".gannet_version", ".config.sync_always", ".routes.subscriptions_list_detail.qgroup"];
    compare(Known { only_there, only_here }, |binary| {
        let servers =
            Cluster::start(3, |_| Builder::exactly(binary).config(SHARING).jetstream().monitoring());
        use_jetstream(&mut log_in(&servers[0], "ada"), 3);
        // Leaders and followers differ, so all three count as one.
        let each = servers.iter().map(|server| {
            get_when(server, "/routez", |routez| routez["num_routes"].as_u64() >= Some(2));
            let paths = "/varz /routez?subs=1 /routez?subs=detail /accstatz?unused=1 /jsz?consumers=1&raft=1 /raftz \
                /healthz?js-meta-only=1&account=Z";
            let mut answers = fetch(server, paths);
            answers.insert("STATSZ".into(), ask(&mut log_in(server, "admin"), "STATSZ", json!({})));
            answers
        });
        Answers::from([("cluster".into(), json!(each.collect::<Vec<_>>()))])
    });
}

#[test]
fn a_hubs_and_a_leafs_answers_and_events_have_the_references_fields() {
    let only_there = &[
        ".disk_io_wait_stats",
        "account_detail.imports",
        "AUTH.ERR.client.rtt",
        "AUTH.ERR.client.ver",
        "leaf STATSZ.server.cluster",
    ];
    let only_here = &[
        ".gannet_version",
        "AUTH.ERR.client.name_tag",
        // nats-server has these only for a leaf that has dialled it.
        "connections.name",
        "connections.version",
    ];
    compare(Known { only_there, only_here }, |binary| {
        let authority = Authority::new("Root");
        let own = authority.server();
        let tls = format!("tls {{ {} }}", own.config());
        let plan = |name| Plan::new(name, Builder::exactly(binary).config(ACCOUNTS).monitoring());
        let hub = plan("H").hub(&tls).start();
        let mut admin = log_in(&hub[0], "admin");
        let events = ["ACCOUNT.A.CONNECT", "ACCOUNT.A.DISCONNECT", "SERVER.*.CLIENT.AUTH.ERR"];
        events.iter().for_each(|event| admin.subscribe(&format!("$SYS.{event}"), event));
        admin.flush();
        let url = |user: &str| [format!("nats://{user}:pw-{user}@{}", hub.plan.leaf_addr(0))];
        let keys = format!("account: A, deny_imports: [x], deny_exports: [y], {tls}");
        let mut leaf = plan("L").remote(url("ada"), &keys).remote(url("eve"), &tls).start();
        let mut answers =
            Answers::from([events[0], events[2]].map(|it| (it.into(), admin.next_message_on(it).json())));
        leaf.reload(|plan| plan.without_remotes().remote(url("ada"), &keys));
        let (mut amy, mut ada) = (log_in(&hub[0], "amy"), log_in(&leaf[0], "ada"));
        wait_for_link(&mut amy, &mut ada);
        for (name, server) in [("hub", &hub[0]), ("leaf", &leaf[0])] {
            let id = get(server, "/leafz?acc=A")["leafs"][0]["id"].take();
            let paths = [
                "/varz /accstatz /accountz?acc=A /healthz?leaf-remotes-connected=1",
                &combinations("/leafz", &["subs=1", "acc=A acc=B"]),
            ];
            answers.insert(name.into(), json!(fetch(server, &paths.concat())));
            let listed = |query| get(server, &format!("/connz?cid={id}&{query}"));
            answers.insert(
                format!("{name} connz"),
                json!({ "plain": listed("subs=1"), "full": listed("auth=1&subs=detail") }),
            );
            answers.insert(format!("{name} STATSZ"), ask(&mut log_in(server, "admin"), "STATSZ", json!({})));
        }
        drop(leaf);
        answers.insert(events[1].into(), admin.next_message_on(events[1]).json());
        answers
    });
}

#[test]
fn a_superclusters_answers_have_the_references_fields() {
    let only_there =
        &[".disk_io_wait_stats", "account_statz.sent.gateways", "account_statz.received.gateways"];
    compare(Known { only_there, only_here: &[".gannet_version"] }, |binary| {
        let plan = |name| Plan::new(name, Builder::exactly(binary).config(ACCOUNTS).monitoring());
        let [east, west] = supercluster([plan("E").gateway("connect_retries: 2"), plan("W")]);
        let (mut ada, mut amy) = (log_in(&east[0], "ada"), log_in(&west[0], "amy"));
        amy.send("SUB a group 1\r\n");
        wait_for_link(&mut ada, &mut amy);
        let options = ["gw_name=W", "acc_name=A acc_name=Z", "subs=1 subs=detail"];
        let paths = ["/varz /accstatz /gatewayz?accs=1", &combinations("/gatewayz", &options)];
        let mut answers = fetch(&east[0], &paths.concat());
        let mut admin = log_in(&east[0], "admin");
        answers.extend(["STATSZ", "GATEWAYZ"].map(|kind| (kind.into(), ask(&mut admin, kind, json!({})))));
        answers
    });
}
