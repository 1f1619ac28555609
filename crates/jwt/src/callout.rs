//! The auth callout's question and answer.

use serde::{Deserialize, Serialize};

use crate::{Body, KeyKind};

/// It has no `Debug`, since it holds the client's secrets.
#[derive(Serialize)]
pub struct AuthorizationRequest<'a> {
    pub server_id: ServerId<'a>,
    /// A key made for this request, which the answer must name.
    pub user_nkey: &'a str,
    pub client_info: ClientInfo<'a>,
    pub connect_opts: ConnectOptions<'a>,
    pub client_tls: Option<ClientTls>,
}

impl Body for AuthorizationRequest<'_> {
    const TYPE: &'static str = "authorization_request";
    const ISSUERS: &'static [KeyKind] = &[KeyKind::Server];
}

#[derive(Serialize)]
pub struct ServerId<'a> {
    pub name: &'a str,
    pub host: &'a str,
    pub id: &'a str,
    pub version: &'a str,
    pub cluster: &'a str,
    pub tags: &'a [String],
    pub xkey: &'a str,
}

#[derive(Serialize)]
pub struct ClientInfo<'a> {
    pub host: String,
    pub id: u64,
    pub user: &'a str,
    pub name: &'a str,
    pub tags: &'a [String],
    pub name_tag: &'a str,
    pub kind: &'a str,
    #[serde(rename = "type", skip_serializing_if = "str::is_empty")]
    pub protocol: &'a str,
    pub mqtt_id: &'a str,
    pub nonce: &'a str,
}

#[derive(Serialize)]
pub struct ConnectOptions<'a> {
    pub jwt: &'a str,
    pub nkey: &'a str,
    pub sig: &'a str,
    pub auth_token: &'a str,
    pub user: &'a str,
    pub pass: &'a str,
    pub name: &'a str,
    pub lang: &'a str,
    pub version: &'a str,
    pub protocol: i64,
}

/// Certificates are in PEM, the client's first.
#[derive(Serialize)]
pub struct ClientTls {
    pub version: String,
    pub cipher: String,
    pub verified_chains: Vec<Vec<String>>,
}

/// It has either `jwt` or `error`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuthorizationResponse {
    /// The user's claims.
    pub jwt: String,
    pub error: String,
    /// The callout's account, if one of its signing keys is the issuer.
    pub issuer_account: String,
}

impl Body for AuthorizationResponse {
    const TYPE: &'static str = "authorization_response";
    const ISSUERS: &'static [KeyKind] = &[KeyKind::Account];
}
