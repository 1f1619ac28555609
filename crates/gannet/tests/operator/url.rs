//! The URL resolver, against an HTTP server of the test's own.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use gannet_testkit::certs::{Authority, provider};
use gannet_testkit::jwt::now;
use gannet_testkit::{ReservedPort, is_overridden, wait_until};

use super::*;

#[derive(Default)]
struct Pages {
    /// By account. `None` is never answered.
    jwts: HashMap<String, Option<String>>,
    /// The head of each request.
    requests: Vec<String>,
    /// Requests that are neither answered nor given up.
    hanging: usize,
    most_hanging: usize,
    /// Answers are made, but not yet sent.
    is_slow: bool,
}

#[derive(Clone)]
struct Site {
    port: u16,
    pages: Arc<Mutex<Pages>>,
}

impl Site {
    fn start(operator: &Operator, tls: Option<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), pages: Arc::default() };
        site.put("", Some(String::new()));
        site.put(&operator.system.id, Some(operator.account(&operator.system, json!({}))));
        let (server, tls) = (site.clone(), tls.map(Arc::new));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => server
                        .serve(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), socket)),
                    None => server.serve(socket),
                });
            }
        });
        site
    }

    fn serve(&self, mut stream: impl Read + Write) {
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        let Some(name) = head.split(' ').nth(1).and_then(|path| path.strip_prefix("/accounts/")) else {
            return;
        };
        let mut pages = self.pages.lock().unwrap();
        pages.requests.push(head.clone());
        let (status, body) = match pages.jwts.get(name).cloned() {
            Some(Some(jwt)) => (200, jwt),
            None => (404, String::new()),
            Some(None) => {
                pages.hanging += 1;
                pages.most_hanging = pages.most_hanging.max(pages.hanging);
                drop(pages);
                _ = stream.read(&mut [0]);
                self.pages.lock().unwrap().hanging -= 1;
                return;
            }
        };
        drop(pages);
        wait_until("the site's leave", || !self.pages.lock().unwrap().is_slow);
        _ = write!(
            stream,
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        _ = stream.flush();
    }

    fn put(&self, name: &str, jwt: Option<String>) {
        self.pages.lock().unwrap().jwts.insert(name.into(), jwt);
    }

    fn requests_for(&self, account: &Key) -> Vec<String> {
        self.pages
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|head| head.contains(&account.id))
            .cloned()
            .collect()
    }

    fn config(&self, operator: &Operator, start: &str) -> String {
        format!("operator: {}\nresolver: URL({start}:{}/accounts)\n", operator.jwt(json!({})), self.port)
    }
}

#[test]
fn an_account_is_fetched_once_with_those_it_imports_from_and_again_at_a_reload() {
    let (operator, [account, exporter, impostor]) = (Operator::new(), [(); 3].map(|()| Key::account()));
    let site = Site::start(&operator, None);
    let export = nats(json!({"exports": [{"type": "service", "subject": "LOG"}]}));
    let import = nats(json!({"imports": [{"account": exporter.id, "type": "service", "subject": "LOG"}]}));
    site.put(&exporter.id, Some(operator.account(&exporter, merged(with_jetstream(), export))));
    site.put(&account.id, Some(operator.account(&account, import)));
    site.put(&impostor.id, Some(Key::operator().sign_account(&impostor, json!({}))));
    let config = site.config(&operator, "http://ann:hush@127.0.0.1");
    let mut server = server(&config).jetstream().args(["-D"]).start();
    assert_eq!(site.requests_for(&account).len(), 0);
    let mut keeper = login(server.addr(), &exporter.user(json!({})));
    assert_eq!(accounts::create_stream(&mut keeper, "LOG", json!({})), None);
    for stranger in [&impostor, &Key::account()] {
        assert_refused(server.addr(), &stranger.user(json!({})));
    }
    assert!(!server.log().contains("hush"));

    server.stop();
    server.restart_on_new_port();
    let mut clients = [(); 3].map(|()| login(server.addr(), &account.user(json!({}))));
    assert_eq!(clients[0].request("LOG", "").json()["seq"], 1);
    let [request] = &site.requests_for(&account)[..] else { panic!("not one request") };
    assert!(request.contains("Basic YW5uOmh1c2g="), "{request}");

    if is_overridden() {
        return;
    }
    site.put(&account.id, Some(operator.account(&account, nats(json!({"revocations": {"*": now()}})))));
    server.reload(&config);
    expect_closed_with(&mut clients[1], "User Authentication Revoked");
}

#[test]
fn an_expired_account_is_fetched_anew_from_the_operators_own_url() {
    let (operator, account) = (Operator::new(), Key::account());
    let site = Site::start(&operator, None);
    let jwt = operator.jwt(nats(json!({"account_server_url": format!("http://127.0.0.1:{}", site.port)})));
    let server = server(&format!("operator: {jwt}")).start();
    site.put(&account.id, Some(operator.account(&account, json!({"exp": now() + 4}))));
    expect_closed_with(&mut login(server.addr(), &account.user(json!({}))), "Account Authentication Expired");
    site.put(&account.id, Some(operator.account(&account, json!({}))));
    login(server.addr(), &account.user(json!({})));
}

#[test]
fn lookups_that_hang_are_shared_few_and_brief_and_hold_nobody_else_up() {
    if is_overridden() {
        return;
    }
    let (operator, slow) = (Operator::new(), [(); 40].map(|()| Key::account()));
    let site = Site::start(&operator, None);
    let server = server(&site.config(&operator, "http://127.0.0.1")).start();
    slow.iter().for_each(|account| site.put(&account.id, None));
    let users: Vec<_> =
        [&slow[0]; 5].into_iter().chain(&slow[1..]).map(|account| account.user(json!({}))).collect();
    let waiting: Vec<_> = users.iter().map(|user| greet(server.addr(), |info| user.answer(info))).collect();
    wait_until("the lookups", || site.pages.lock().unwrap().most_hanging > 0);
    login(server.addr(), &operator.system.user(json!({})));
    for client in waiting {
        assert_eq!(verdict(client).err().as_deref(), Some(VIOLATION));
    }
    assert_eq!(site.requests_for(&slow[0]).len(), 1);
    // The site may see the next requests before it sees that the first were given up.
    assert!(site.pages.lock().unwrap().most_hanging <= 2 * 16);
}

#[test]
fn the_url_must_answer_at_the_start_with_a_trusted_certificate() {
    let (operator, authority) = (Operator::new(), Authority::new("site"));
    let leaf = authority.server();
    let tls = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let site = Site::start(
        &operator,
        Some(tls.with_no_client_auth().with_single_cert(leaf.chain.clone(), leaf.private_key()).unwrap()),
    );
    let trusting = |authority: &Authority| {
        server(&format!(
            "{}resolver_tls {{ ca_file: {:?} }}",
            site.config(&operator, "https://localhost"),
            authority.file()
        ))
    };
    let started = trusting(&authority).start();
    login(started.addr(), &operator.system.user(json!({})));

    let (other, closed) = (Authority::new("other"), ReservedPort::any());
    let nowhere = Site { port: closed.number, ..site.clone() }.config(&operator, "http://127.0.0.1");
    for server in [trusting(&other), server(&nowhere)] {
        let (status, log) = server.run_to_exit();
        assert!(!status.success() && log.contains("could not fetch"), "{log}");
    }
}

#[test]
fn an_escaped_password_goes_to_the_url_and_to_no_proxy() {
    let (operator, proxy) = (Operator::new(), ReservedPort::any());
    let site = Site::start(&operator, None);
    let config = site.config(&operator, "http://ann:a%40b%2Fc@127.0.0.1");
    let proxy = format!("http://127.0.0.1:{}", proxy.number);
    let _server = server(&config).env("ALL_PROXY", proxy).env("NO_PROXY", "").env("no_proxy", "").start();
    let request = &site.requests_for(&operator.system)[0];
    assert!(request.contains("Basic YW5uOmFAYi9j") && request.matches("Basic").count() == 1, "{request}");
}

#[test]
fn a_revocation_that_overtakes_a_lookup_holds() {
    if is_overridden() {
        return;
    }
    let (operator, account) = (Operator::new(), Key::account());
    let site = Site::start(&operator, None);
    let server = server(&site.config(&operator, "http://127.0.0.1")).start();
    let (mut admin, user) = (login(server.addr(), &operator.system.user(json!({}))), account.user(json!({})));
    let revoking = operator.account(&account, nats(json!({"revocations": {&user.key.id: now()}})));
    site.put(&account.id, Some(operator.account(&account, json!({}))));
    site.pages.lock().unwrap().is_slow = true;
    let client = greet(server.addr(), |info| user.answer(info));
    wait_until("the lookup", || !site.requests_for(&account).is_empty());
    let answer = admin.request(&format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", account.id), revoking).json();
    site.pages.lock().unwrap().is_slow = false;
    assert_eq!(verdict(client).err().as_deref(), Some(VIOLATION));
    assert_eq!(answer["data"]["message"], "jwt updated");
    assert_refused(server.addr(), &user);
}

#[test]
fn an_account_that_imports_from_many_that_are_missing_keeps_no_other_from_its_first_login() {
    if is_overridden() {
        return;
    }
    let (operator, [greedy, modest]) = (Operator::new(), [(); 2].map(|()| Key::account()));
    let site = Site::start(&operator, None);
    let imports = std::iter::repeat_with(Key::account).take(1100).map(|exporter| {
        site.put(&exporter.id, None);
        json!({"account": exporter.id, "type": "stream", "subject": "news"})
    });
    let claims = nats(json!({"imports": imports.collect::<Vec<_>>()}));
    for account in [&greedy, &modest] {
        site.put(&account.id, Some(operator.account(account, json!({}))));
    }
    let server = server(&site.config(&operator, "http://127.0.0.1")).start();
    let [mut admin, _] = [&operator.system, &greedy].map(|it| login(server.addr(), &it.user(json!({}))));
    let subject = format!("$SYS.REQ.ACCOUNT.{}.CLAIMS.UPDATE", greedy.id);
    assert_eq!(admin.request(&subject, operator.account(&greedy, claims)).json()["data"]["code"], 200);
    for account in [&greedy, &modest] {
        login(server.addr(), &account.user(json!({})));
    }
}
