//! Asks a service whether a client may log in, and checks its answer.

use std::sync::Arc;

use gannet_auth::{Denial, Identity, Petition, Principal, Rights};
use gannet_config::{AuthCallout, ConnectionType, Options};
use gannet_jwt::{
    AuthorizationRequest, AuthorizationResponse, Claims, ClientInfo, ClientTls, ConnectOptions, MAX_TOKEN,
    ServerId, User,
};
use gannet_router::{Message, NATS_VERSION, Router};
use jiff::Timestamp;
use nkeys::{KeyPair, XKey};

use crate::grant::cut;
use crate::post::{self, Answers, INBOX};

const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const AUDIENCE: &str = "nats-authorization-request";

pub(crate) struct Callout<'a> {
    pub router: &'a Router,
    /// Where the service listens.
    pub account: &'a str,
    /// The account key that stands for the service.
    pub issuer: &'a str,
    pub xkey: Option<&'a str>,
}

/// What is known of the client beside its petition.
pub(crate) struct Known<'a> {
    /// The user's JWT that it came with, if any.
    pub token: &'a str,
    pub identity: Option<&'a Identity>,
}

impl Callout<'_> {
    pub fn denial(&self, why: impl std::fmt::Display) -> Denial {
        Denial::Outside(format!("the auth callout of account {:?} {why}", self.account))
    }

    /// The user's claims from the first answer; whether their issuer counts is the caller's to say.
    /// `may_answer` judges the signer of an answer that is not encrypted.
    pub async fn ask(
        &self,
        petition: &Petition,
        known: Known<'_>,
        may_answer: impl Fn(&Claims<AuthorizationResponse>) -> bool,
    ) -> Result<Claims<User>, Denial> {
        let outcome = self.exchange(petition, known, may_answer).await;
        if let (Err(denial), Some(account)) = (&outcome, self.router.account(self.account)) {
            self.router.note_callout_refusal(petition.applicant.id, account, denial.to_string());
        }
        outcome
    }

    async fn exchange(
        &self,
        petition: &Petition,
        known: Known<'_>,
        may_answer: impl Fn(&Claims<AuthorizationResponse>) -> bool,
    ) -> Result<Claims<User>, Denial> {
        let Self { router, .. } = *self;
        let account =
            router.account(self.account).ok_or_else(|| Denial::UnknownAccount(self.account.into()))?;
        let xkey =
            self.xkey.map(XKey::from_public_key).transpose().map_err(|_| self.denial("has a bad xkey"))?;
        // A new key for each request, so that no answer fits another.
        let user_key = KeyPair::new_user().public_key();
        let mut request = self.request(petition, known, &user_key).into_bytes();
        let mut headers = String::new();
        if let Some(xkey) = &xkey {
            request = router.server_xkey().seal(&request, xkey).expect("the server has its private key");
            headers = format!("NATS/1.0\r\nNats-Server-Xkey: {}\r\n\r\n", router.server_xkey().public_key());
        }
        let mut answers = Answers::new(router, &account, 2 * MAX_TOKEN);
        let (subject, reply) = (SUBJECT.as_bytes(), answers.subject.as_bytes());
        let sent = post::send(
            router,
            &account,
            Message { subject, reply, headers: headers.as_bytes(), payload: &request },
        );
        let timeout = router.options().authorization.timeout;
        let answer = async { if sent.await { Some(answers.next().await.body) } else { None } };
        let mut answer = match tokio::time::timeout(timeout, answer).await {
            Ok(Some(answer)) => answer,
            Ok(None) => {
                return Err(self.denial(format!("has no service; start one that listens on {SUBJECT}")));
            }
            Err(_) => {
                return Err(
                    self.denial(format!("did not answer in {timeout:?}; raise authorization's timeout"))
                );
            }
        };
        if answer.is_empty() {
            return Err(self.denial("refused the client, with no reason supplied"));
        }
        let sealed_by = xkey.filter(|_| !answer.starts_with(b"eyJ"));
        if let Some(xkey) = &sealed_by {
            let opened = router.server_xkey().open(&answer, xkey);
            answer = opened
                .map_err(|_| self.denial("sent an answer that its xkey has not encrypted for this server"))?;
        }
        let response = Claims::decode(&String::from_utf8_lossy(&answer))
            .map_err(|error| self.denial(format!("sent a bad answer: {error}")))?;
        if sealed_by.is_none() && !may_answer(&response) {
            return Err(
                self.denial(format!("answered with the signing key {}, which is unknown", response.issuer))
            );
        }
        self.user(&response, &user_key).map_err(|why| self.denial(why))
    }

    fn user(&self, response: &Claims<AuthorizationResponse>, user_key: &str) -> Result<Claims<User>, String> {
        response.check_time(Timestamp::now()).map_err(|error| format!("sent an answer whose {error}"))?;
        if response.subject != user_key {
            return Err(
                "sent an answer that is not for the expected user; its sub must be the request's user_nkey"
                    .into(),
            );
        } else if response.audience != self.router.server_id() {
            return Err("sent an answer that is not for this server; its aud must be the server's id".into());
        } else if !response.nats.error.is_empty() {
            return Err(format!("returned an error: {:?}", cut(&response.nats.error)));
        }
        let user = Claims::<User>::decode(&response.nats.jwt)
            .map_err(|error| format!("sent a bad user JWT: {error}"))?;
        if user.subject != user_key {
            return Err("sent the JWT of another user; its sub must be the request's user_nkey".into());
        }
        Ok(user)
    }

    fn request(&self, petition: &Petition, known: Known<'_>, user_nkey: &str) -> String {
        let Petition { applicant, introduction, .. } = petition;
        let (router, arrival, offered) = (self.router, &applicant.arrival, &applicant.offered);
        let (options, membership, now) = (router.options(), router.membership(), Timestamp::now());
        let server_xkey = self.xkey.map(|_| router.server_xkey().public_key()).unwrap_or_default();
        let (principal, facts) =
            (claimed(petition, known.identity), known.identity.and_then(|it| it.jwt.as_ref()));
        let nats = AuthorizationRequest {
            server_id: ServerId {
                name: router.server_name(),
                host: &options.host,
                id: router.server_id(),
                version: NATS_VERSION,
                cluster: membership.cluster.as_deref().unwrap_or_default(),
                tags: &options.server_tags,
                xkey: &server_xkey,
            },
            user_nkey,
            client_info: ClientInfo {
                host: arrival.address.ip().to_canonical().to_string(),
                id: applicant.id,
                user: principal.name(),
                name: &introduction.name,
                tags: facts.map_or(&[], |facts| &facts.tags),
                name_tag: facts.map_or("", |facts| &facts.name_tag),
                kind: if arrival.connection_type.is_leaf() { "Leafnode" } else { "Client" },
                protocol: match arrival.connection_type {
                    ConnectionType::Mqtt | ConnectionType::MqttWs => "mqtt",
                    ConnectionType::Websocket => "websocket",
                    ConnectionType::Leafnode | ConnectionType::LeafnodeWs => "",
                    _ => "nats",
                },
                mqtt_id: &introduction.mqtt_client_id,
                nonce: arrival
                    .nonce
                    .as_ref()
                    .filter(|_| !offered.signature.is_empty())
                    .map_or("", |it| it.as_str()),
            },
            connect_opts: ConnectOptions {
                jwt: if known.token.is_empty() { &offered.jwt } else { known.token },
                nkey: &offered.nkey,
                sig: &offered.signature,
                auth_token: &offered.token,
                user: &offered.user,
                pass: &offered.password,
                name: &introduction.name,
                lang: &introduction.lang,
                version: &introduction.version,
                protocol: introduction.protocol,
            },
            client_tls: arrival.tls.as_ref().map(|peer| {
                let chain: Vec<_> = peer.chain.iter().map(|certificate| certificate.pem()).collect();
                let verified_chains = if chain.is_empty() { Vec::new() } else { vec![chain] };
                ClientTls { version: peer.version.into(), cipher: peer.cipher_suite.clone(), verified_chains }
            }),
        };
        let patience = options.authorization.timeout.as_secs_f64().ceil() as i64;
        Claims {
            id: user_nkey.into(),
            issuer: router.server_id().into(),
            subject: self.issuer.into(),
            audience: AUDIENCE.into(),
            name: String::new(),
            issued_at: now.as_second(),
            not_before: 0,
            expires: now.as_second().saturating_add(patience),
            nats,
        }
        .encode(router.server_key())
    }
}

/// Who the client says it is.
fn claimed(petition: &Petition, known: Option<&Identity>) -> Principal {
    let offered = &petition.applicant.offered;
    match known.map(|identity| &identity.principal) {
        _ if !offered.nkey.is_empty() => Principal::Nkey(offered.nkey.to_string()),
        Some(user @ Principal::User(_)) => user.clone(),
        // A leaf gives the token in its URL as its name too.
        _ if !offered.user.is_empty() && offered.user != offered.token => {
            Principal::User(offered.user.to_string())
        }
        Some(key @ (Principal::Jwt(_) | Principal::Nkey(_))) => key.clone(),
        _ if !offered.token.is_empty() => Principal::Token,
        _ => Principal::Anonymous,
    }
}

/// What a client that the callout has admitted goes by: the name that it was given, else its own.
pub(crate) fn principal(user: &Claims<User>, petition: &Petition, known: Option<&Identity>) -> Principal {
    if user.name.is_empty() { claimed(petition, known) } else { Principal::User(user.name.clone()) }
}

/// For a user of the account that gets the requests: nobody sends one, and only the service reads or answers.
pub(crate) fn guarded(identity: Identity, is_auth_user: bool) -> Identity {
    let mut permissions =
        identity.rights.as_ref().map(|rights| rights.permissions().clone()).unwrap_or_default();
    permissions.publish.deny.push(SUBJECT.into());
    if !is_auth_user {
        permissions.publish.deny.push(format!("{INBOX}.>"));
        permissions.subscribe.deny.extend([SUBJECT.into(), format!("{INBOX}.>")]);
    }
    Identity { rights: Some(Arc::new(Rights::new(permissions))), ..identity }
}

pub(crate) fn warn_of_unknown_users(callout: &AuthCallout, options: &Options) {
    let authorization = &options.authorization;
    let in_accounts = options.accounts.iter().flat_map(|account| &account.users);
    let users: Vec<_> = authorization.user.iter().chain(&authorization.users).chain(in_accounts).collect();
    for name in callout.auth_users.iter().filter(|name| users.iter().all(|user| user.name != **name)) {
        log::warn!(
            "Authorization callout user {name:?} is not among the users; add it, or the service cannot log in"
        );
    }
}
