//! The auth callout, in a configuration and in operator mode. The tests are its service.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gannet_testkit::certs::Authority;
use gannet_testkit::jwt::{claims, now};
use gannet_testkit::{Cluster, Message, is_overridden, wait_for_route};
use nkeys::{KeyPair, XKey};

use super::*;

const REQUESTS: &str = "$SYS.REQ.USER.AUTH";

struct Service {
    client: RawClient,
    /// It signs answers and users.
    issuer: Key,
    xkey: Option<XKey>,
}

struct Request {
    message: Message,
    claims: Value,
}

impl Request {
    fn user_key(&self) -> &str {
        self.claims["nats"]["user_nkey"].as_str().unwrap()
    }

    fn server_xkey(&self) -> XKey {
        XKey::from_public_key(self.message.header("Nats-Server-Xkey").unwrap()).unwrap()
    }

    fn response(&self, signer: &Key, user: &str, changes: Value) -> String {
        let usual = json!({"aud": self.claims["iss"], "nats": {"jwt": user}});
        signer.sign("authorization_response", self.user_key(), merged(usual, changes))
    }
}

impl Service {
    fn new(mut client: RawClient, issuer: &Key, xkey: Option<&XKey>) -> Self {
        client.subscribe(REQUESTS, "1");
        client.flush();
        Self { client, issuer: issuer.clone(), xkey: xkey.cloned() }
    }

    /// The next request, which the server that it names must have signed.
    fn next(&mut self) -> Request {
        let mut request = Request { message: self.client.next_message(), claims: Value::Null };
        let body = &request.message.payload;
        let token =
            self.xkey.as_ref().map_or(body.clone(), |xkey| xkey.open(body, &request.server_xkey()).unwrap());
        let token = String::from_utf8(token).unwrap();
        request.claims = claims(&token);
        let (signed, signature) = token.rsplit_once('.').unwrap();
        let server =
            KeyPair::from_public_key(request.claims["nats"]["server_id"]["id"].as_str().unwrap()).unwrap();
        server.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
        request
    }

    /// Answers the next request, and gives its claims.
    fn answer<T: AsRef<[u8]>>(&mut self, answer: impl FnOnce(&Request) -> T) -> Value {
        let request = self.next();
        self.client.publish(request.message.reply.as_ref().unwrap(), answer(&request));
        request.claims
    }

    /// Admits the next client as a user with these claims.
    fn admit(&mut self, user: Value) -> Value {
        let issuer = self.issuer.clone();
        self.answer(|request| {
            request.response(&issuer, &issuer.sign_user(request.user_key(), user), json!({}))
        })
    }
}

fn config(issuer: &Key, callout: &str) -> String {
    format!(
        r#"accounts {{
            AUTH {{ users: [{{user: service, password: s}}] }}
            APP {{ jetstream: enabled, default_permissions: {{ publish: {{ deny: [unusual] }} }} }}
            OPS {{ users: [{{user: ops, password: o}}] }}
        }}
        authorization {{
            timeout: 10
            auth_callout {{ issuer: {}, account: AUTH, auth_users: [service], {callout} }}
        }}
        "#,
        issuer.id
    )
}

fn as_user(dial: impl Into<Dial>, user: &str, password: &str) -> RawClient {
    greet(dial, |_| json!({"user": user, "pass": password, "name": "till", "lang": "rust", "protocol": 1}))
}

fn service(dial: impl Into<Dial>, issuer: &Key, xkey: Option<&XKey>) -> Service {
    Service::new(verdict(as_user(dial, "service", "s")).unwrap(), issuer, xkey)
}

#[track_caller]
fn assert_turned_away(client: RawClient) {
    assert_eq!(verdict(client).err().as_deref(), Some(VIOLATION));
}

fn user_info(client: &mut RawClient) -> (Value, Value) {
    let info = client.request("$SYS.REQ.USER.INFO", "").json();
    (info["data"]["user"].clone(), info["data"]["account"].clone())
}

#[test]
fn the_service_hears_what_a_client_offers_and_gives_it_account_name_and_rights() {
    let issuer = Key::account();
    let server = server(&(config(&issuer, "") + &LISTENERS.replace(", jwt_cookie: jwt", "")))
        .jetstream()
        .args(["-DV"])
        .start();
    let mut service = service(server.addr(), &issuer, None);
    for (dial, kind) in [(server.addr().into(), "nats"), (server.websocket(), "websocket")] {
        let client = as_user(dial, "ann", "hush-hush");
        let request =
            service.admit(json!({"aud": "APP", "name": "Ann", "nats": {"pub": {"deny": ["locked"]}}}));
        assert_eq!(
            (&request["aud"], &request["sub"]),
            (&json!("nats-authorization-request"), &json!(issuer.id))
        );
        assert_eq!(
            (&request["iss"], &request["nats"]["type"]),
            (&client.info()["server_id"], &json!("authorization_request"))
        );
        assert!(request["exp"].as_i64().unwrap() > now());
        let id = &client.info()["client_id"];
        let info = json!({"host": "127.0.0.1", "id": id, "user": "ann", "name": "till", "kind": "Client", "type": kind});
        assert_eq!(request["nats"]["client_info"], info);
        let options =
            json!({"user": "ann", "pass": "hush-hush", "name": "till", "lang": "rust", "protocol": 1});
        assert_eq!(request["nats"]["connect_opts"], options);
        let mut client = verdict(client).unwrap();
        assert_eq!(user_info(&mut client), (json!("Ann"), json!("APP")));
        assert!(may_publish(&mut client, "unusual") && !may_publish(&mut client, "locked"));
    }
    let client = as_user(server.addr(), "bob", "");
    service.admit(json!({"aud": "APP", "exp": now() + 4}));
    let mut client = verdict(client).unwrap();
    assert!(!may_publish(&mut client, "unusual") || is_overridden());

    for (user, is_admitted) in [(json!({"aud": "APP"}), true), (json!({"aud": "NOWHERE"}), false)] {
        std::thread::scope(|scope| {
            let addr = server.mqtt_addr();
            let device = scope.spawn(move || knock_mqtt(addr, "sensor", "hush-hush").is_some());
            let request = service.admit(user)["nats"].clone();
            assert_eq!(
                (&request["client_info"]["type"], &request["connect_opts"]["pass"]),
                (&json!("mqtt"), &json!("hush-hush"))
            );
            assert!(request["client_info"]["mqtt_id"].is_string());
            assert_eq!(device.join().unwrap(), is_admitted);
        });
    }
    expect_closed_with(&mut client, "User Authentication Expired");
    // The request holds the password in base64, where no search of the log would find it.
    assert!(is_overridden() || !server.log().contains("hush-hush") && !server.log().contains("eyJ"));
}

#[test]
fn every_part_of_an_answer_is_checked() {
    let (issuer, other) = (Key::account(), Key::account());
    let server = server(&config(&issuer, "")).start();
    let mut service = service(server.addr(), &issuer, None);
    let (someone, elsewhere) = (issuer.user(json!({})).key.id, KeyPair::new_server().public_key());
    let none = || json!({});
    let cases = [
        (&other, none(), &issuer, none()),
        (&issuer, json!({"sub": someone}), &issuer, none()),
        (&issuer, json!({"aud": elsewhere}), &issuer, none()),
        (&issuer, json!({"exp": now() - 2}), &issuer, none()),
        (&issuer, nats(json!({"error": "no"})), &issuer, none()),
        (&issuer, nats(json!({"error": "wrong\npassword", "jwt": null})), &issuer, none()),
        (&issuer, nats(json!({"jwt": null})), &issuer, none()),
        (&issuer, nats(json!({"type": "user"})), &issuer, none()),
        (&issuer, none(), &other, none()),
        (&issuer, none(), &other, nats(json!({"issuer_account": issuer.id}))),
        (&issuer, none(), &issuer, json!({"sub": someone})),
        (&issuer, none(), &issuer, json!({"aud": "NOWHERE"})),
        (&issuer, none(), &issuer, json!({"exp": now() - 2})),
        (&issuer, none(), &issuer, nats(json!({"src": ["192.0.2.0/24"]}))),
        (&issuer, none(), &issuer, nats(json!({"allowed_connection_types": ["MQTT"]}))),
        (&issuer, none(), &issuer, nats(json!({"proxy_required": true}))),
    ];
    for (responder, response, signer, user) in cases {
        let (client, case) = (as_user(server.addr(), "ann", "a"), format!("{response} {user}"));
        let user = merged(json!({"aud": "APP"}), user);
        service.answer(|request| {
            request.response(responder, &signer.sign_user(request.user_key(), user), response)
        });
        assert!(verdict(client).is_err(), "{case}");
    }
    let mut earlier = String::new();
    let client = as_user(server.addr(), "ann", "a");
    service.answer(|request| {
        earlier =
            request.response(&issuer, &issuer.sign_user(request.user_key(), json!({"aud": "APP"})), none());
        earlier.clone()
    });
    assert!(verdict(client).is_ok());
    for answer in [&earlier, "", "yes"] {
        let client = as_user(server.addr(), "ann", "a");
        service.answer(|_| answer);
        assert_turned_away(client);
    }
}

#[test]
fn a_silent_or_absent_service_admits_nobody() {
    let issuer = Key::account();
    let server = server(&config(&issuer, "").replace("timeout: 10", "timeout: 1")).start();
    assert_turned_away(as_user(server.addr(), "ops", "o"));
    let mut service = service(server.addr(), &issuer, None);
    let client = as_user(server.addr(), "ops", "o");
    service.next();
    assert_turned_away(client);
    assert_turned_away(as_user(server.addr(), "service", "guess"));
    assert_eq!(service.client.drain(), []);
}

#[test]
fn nobody_else_in_the_services_account_reads_or_forges() {
    let issuer = Key::account();
    let server = server(&config(&issuer, "")).start();
    let mut service = service(server.addr(), &issuer, None);
    assert!(!may_publish(&mut service.client, REQUESTS));
    let spy = as_user(server.addr(), "spy", "");
    service.admit(json!({"aud": "AUTH"}));
    let mut spy = verdict(spy).unwrap();
    assert!(!may_subscribe(&mut spy, REQUESTS) && !may_publish(&mut spy, REQUESTS));
    spy.send("SUB > 1\r\nSUB $SYS.> spies 2\r\n");
    spy.flush();

    let client = as_user(server.addr(), "ann", "a");
    service.answer(|request| {
        assert!(!may_publish(&mut spy, request.message.reply.as_ref().unwrap()));
        request.response(&issuer, &issuer.sign_user(request.user_key(), json!({"aud": "APP"})), json!({}))
    });
    assert!(verdict(client).is_ok());
    assert_eq!(spy.drain(), []);
}

#[test]
fn no_stream_or_device_in_the_services_account_gets_the_requests() {
    if is_overridden() {
        return;
    }
    let issuer = Key::account();
    let config = config(&issuer, "").replace("AUTH {", "AUTH { jetstream: enabled,")
        + "mqtt { port: -1, host: 127.0.0.1 }";
    let server = server(&config).jetstream().start();
    let mut service = service(server.addr(), &issuer, None);
    let mut device = std::thread::scope(|scope| {
        let addr = server.mqtt_addr();
        let device = scope.spawn(move || knock_mqtt(addr, "spy", ""));
        service.admit(json!({"aud": "AUTH"}));
        device.join().unwrap().unwrap()
    });
    assert_eq!(["$SYS/REQ/USER/AUTH", "$SYS/#"].map(|filter| device.subscribe(filter, 0)), [0x80, 0]);
    let mut admitted = |account: &str| {
        let client = as_user(server.addr(), "ann", "a");
        service.admit(json!({"aud": account}));
        verdict(client).unwrap()
    };
    let mut spy = admitted("AUTH");
    assert_eq!(
        accounts::create_stream(&mut spy, "TAP", json!({"subjects": ["$SYS.>"], "no_ack": true})),
        None
    );
    admitted("APP");
    assert_eq!(spy.request("$JS.API.STREAM.INFO.TAP", "").json()["state"]["messages"], 0);
    spy.publish("$SYS.last", "");
    assert_eq!(device.receive().topic, "$SYS/last");
}

/// nats-server advisory 2023-02.
#[test]
fn with_an_xkey_only_its_holder_reads_the_request() {
    let (issuer, xkey, other) = (Key::account(), XKey::new(), XKey::new_from_raw([0; 32]));
    let server = server(&config(&issuer, &format!("xkey: {}", xkey.public_key()))).start();
    let mut service = service(server.addr(), &issuer, Some(&xkey));
    for (sealer, is_admitted) in [(Some(&xkey), true), (None, true), (Some(&other), false)] {
        let client = as_user(server.addr(), "ann", "a");
        service.answer(|request| {
            let server_xkey = request.server_xkey();
            assert!(other.open(&request.message.payload, &server_xkey).is_err());
            assert_eq!(request.claims["nats"]["server_id"]["xkey"], server_xkey.public_key());
            let answer = request.response(
                &issuer,
                &issuer.sign_user(request.user_key(), json!({"aud": "APP"})),
                json!({}),
            );
            sealer
                .map_or(answer.clone().into(), |sealer| sealer.seal(answer.as_bytes(), &server_xkey).unwrap())
        });
        assert_eq!(verdict(client).is_ok(), is_admitted);
    }
}

#[test]
fn the_service_is_shown_the_clients_certificate_and_signed_nonce() {
    let (issuer, authority) = (Key::account(), Authority::new("ca"));
    let (own, leaf) = (authority.server(), authority.leaf("CN=ann").issue());
    let server = server(&format!("{}tls {{ {}\n verify: true }}", config(&issuer, ""), own.config())).start();
    let dial = Dial::from(server.addr()).tls(authority.client_config(Some(&leaf)));
    let mut service = service(&dial, &issuer, None);
    let key = issuer.user(json!({})).key;
    let client = greet(
        &dial,
        |info| json!({"nkey": key.id, "sig": key.signature(info["nonce"].as_str().unwrap_or(""))}),
    );
    let request = service.admit(json!({"aud": "APP"}))["nats"].clone();
    assert_eq!(
        (&request["client_info"]["nonce"], &request["client_info"]["user"]),
        (&client.info()["nonce"], &json!(key.id))
    );
    let letters = |pem: &str| pem.split_whitespace().collect::<String>();
    let shown = request["client_tls"]["verified_chains"][0][0].as_str().unwrap();
    assert!(letters(&std::fs::read_to_string(&leaf.cert_file).unwrap()).starts_with(&letters(shown)));
    assert_eq!(request["client_tls"]["version"], "1.3");
    assert!(verdict(client).is_ok());
}

#[test]
fn allowed_accounts_spare_the_others_and_a_reload_moves_the_line() {
    let issuer = Key::account();
    let sparing = config(&issuer, "allowed_accounts: [APP]");
    let mut server = server(&sparing).start();
    let mut service = service(server.addr(), &issuer, None);
    let mut spared = verdict(as_user(server.addr(), "ops", "o")).unwrap();
    let client = as_user(server.addr(), "ann", "a");
    service.admit(json!({"aud": "APP"}));
    let mut admitted = verdict(client).unwrap();
    server.reload(&format!("{sparing}max_payload: 4096"));
    admitted.flush();
    spared.flush();
    if is_overridden() {
        return;
    }
    assert!(!may_publish(&mut service.client, REQUESTS));

    server.reload(&config(&issuer, ""));
    expect_closed_with(&mut spared, "Authorization Violation");
    expect_closed_with(&mut admitted, "Authorization Violation");
    server.reload(
        &sparing.lines().filter(|line| !line.contains("auth_callout")).collect::<Vec<_>>().join("\n"),
    );
    assert!(verdict(as_user(server.addr(), "ops", "o")).is_ok());
    assert_turned_away(as_user(server.addr(), "ann", "a"));
    server.reload(&sparing);
    let client = as_user(server.addr(), "ann", "a");
    service.admit(json!({"aud": "APP"}));
    assert!(verdict(client).is_ok());
}

#[test]
fn a_service_on_one_server_answers_for_another() {
    let issuer = Key::account();
    let cluster = Cluster::start(2, |_| server(&config(&issuer, "")));
    let mut service = service(cluster[0].addr(), &issuer, None);
    wait_for_route(&mut verdict(as_user(cluster[1].addr(), "service", "s")).unwrap(), &mut service.client);
    let client = as_user(cluster[1].addr(), "ann", "a");
    assert_eq!(service.admit(json!({"aud": "APP"}))["nats"]["server_id"]["cluster"], "C");
    assert!(verdict(client).is_ok());
}

#[test]
fn an_accounts_callout_places_users_in_the_accounts_that_it_may() {
    let mut realm = Realm::with(FULL, |config| {
        server(&(config + LISTENERS + "authorization { timeout: 10 }")).jetstream()
    });
    let ([auth, signer, scoped], xkey) = ([(); 3].map(|()| Key::account()), XKey::new());
    let scope = json!({"kind": "user_scope", "key": scoped.id, "template": {"pub": {"allow": ["{{name()}}", "$SYS.>"]}}});
    let app_claims = merged(with_jetstream(), nats(json!({"signing_keys": [scope]})));
    let (app, foreign) = (realm.account(app_claims.clone()), realm.account(json!({})));
    let (own, sentinel) =
        (auth.user(json!({})), auth.user(nats(json!({"bearer_token": true, "pub": {"deny": [">"]}}))));
    let callout =
        json!({"auth_users": [own.key.id], "allowed_accounts": [app.id], "xkey": xkey.public_key()});
    realm.push(&auth, nats(json!({"authorization": callout, "signing_keys": [signer.id]})));
    let addr = realm.server.addr();
    let mut service = Service::new(login(addr, &own), &auth, Some(&xkey));
    let mut place = |responder: &Key, issuer: &Key, user: Value| {
        let client = greet(addr, |_| json!({"jwt": sentinel.jwt, "auth_token": "ticket"}));
        let request =
            service.answer(|it| it.response(responder, &issuer.sign_user(it.user_key(), user), json!({})));
        assert_eq!(
            (&request["sub"], &request["nats"]["connect_opts"]["auth_token"]),
            (&json!(auth.id), &json!("ticket"))
        );
        verdict(client)
    };
    let by_scope = json!({"name": "ann", "nats": {"issuer_account": app.id, "subs": null, "data": null, "payload": null}});
    let mut ann = place(&signer, &scoped, by_scope).unwrap();
    assert_eq!(user_info(&mut ann), (json!("ann"), json!(app.id)));
    assert!(may_publish(&mut ann, "ann") && !may_publish(&mut ann, "bob"));
    let mut insider = place(&auth, &auth, json!({})).unwrap();
    assert!(may_publish(&mut insider, "any") && !may_subscribe(&mut insider, REQUESTS));
    assert!(place(&auth, &foreign, json!({})).is_err());
    assert!(place(&auth, &realm.operator.system, json!({})).is_err());
    assert!(place(&auth, &auth, nats(json!({"issuer_account": app.id}))).is_err());
    assert!(place(&app, &app, json!({})).is_err());

    std::thread::scope(|scope| {
        let (addr, jwt) = (realm.server.mqtt_addr(), &sentinel.jwt);
        let device = scope.spawn(move || knock_mqtt(addr, "sensor", jwt).is_some());
        let request =
            service.answer(|it| it.response(&auth, &app.sign_user(it.user_key(), json!({})), json!({})));
        assert_eq!(request["nats"]["connect_opts"]["jwt"], *jwt);
        assert!(device.join().unwrap());
    });
    realm.push(&app, merged(app_claims, nats(json!({"revocations": {"*": now()}}))));
    expect_closed_with(&mut ann, "User Authentication Revoked");
}
