//! `websocket`, `proxy_protocol` and `allow_non_tls`.

use super::endpoint::{ENDPOINT_KEYS, Endpoint, advertised};
use super::{Block, Checked, Field, set, set_some, tls, users};
use crate::diagnostic::{Diagnostic, Position};
use crate::{Draft, Origin, WebSocketOptions};

/// Headers that the handshake itself decides, beside those that start with `Sec-WebSocket-`.
const OWN_HEADERS: [&str; 5] = ["host", "content-length", "connection", "upgrade", "nats-no-masking"];

/// The `websocket` block as it is read. It has no effect without a port.
#[derive(Clone, Default)]
pub(crate) struct TransportDraft {
    options: WebSocketOptions,
    endpoint: Endpoint,
    no_tls: bool,
    at: Option<Position>,
}

pub(super) const SERVER: Block<Draft> = Block {
    keys: &[
        ("proxy_protocol", |d, f| set(&mut d.options.transport.proxy_protocol, f.bool()?)),
        ("allow_non_tls", |d, f| set(&mut d.options.transport.allow_non_tls, f.bool()?)),
        ("websocket ws", websocket),
    ],
    not_built: "",
};

const WEBSOCKET: Block<TransportDraft> = Block {
    keys: &[
        (ENDPOINT_KEYS, |w, f| w.endpoint.read(f)),
        ("advertise", |w, f| {
            let as_written = f.text()?.trim();
            set(&mut w.options.advertise, advertised(f)?.map(|_| as_written.into()))
        }),
        ("tls", |w, f| set(&mut w.options.tls, Some(tls::block(f)?))),
        ("no_tls", |w, f| set(&mut w.no_tls, f.bool()?)),
        ("same_origin", |w, f| set(&mut w.options.same_origin, f.bool()?)),
        ("allowed_origins allowed_origin allow_origins allow_origin origins origin", |w, f| {
            set(
                &mut w.options.allowed_origins,
                f.one_or_many().into_iter().map(origin).collect::<Checked<_>>()?,
            )
        }),
        ("handshake_timeout", |w, f| set_some(&mut w.options.handshake_timeout, f.seconds()?)),
        ("compression compress", |w, f| set(&mut w.options.compression, f.bool()?)),
        ("authorization authentication", |w, f| users::LISTENER.read(&mut w.options.login, f)),
        ("no_auth_user", |w, f| set(&mut w.options.login.no_auth_user, f.optional_text()?)),
        ("jwt_cookie", |w, f| set(&mut w.options.cookies.jwt, f.optional_text()?)),
        ("user_cookie", |w, f| set(&mut w.options.cookies.user, f.optional_text()?)),
        ("pass_cookie", |w, f| set(&mut w.options.cookies.password, f.optional_text()?)),
        ("token_cookie", |w, f| set(&mut w.options.cookies.token, f.optional_text()?)),
        ("headers", |w, f| set(&mut w.options.headers, f.entries()?.map(header).collect::<Checked<_>>()?)),
        ("ping_interval", |w, f| set(&mut w.options.ping_interval, f.interval()?)),
    ],
    not_built: "",
};

fn websocket(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.transport.at = Some(field.at());
    WEBSOCKET.read(&mut draft.transport, field)?;
    if draft.transport.endpoint.port.is_none() {
        field.warn("the websocket block has no port, so WebSocket is off; add port: 8080");
    }
    Ok(())
}

fn origin(field: Field) -> Checked<Origin> {
    let text = field.text()?;
    Origin::parse(text).ok_or_else(|| {
        field.error(format!(
            "unable to parse allowed origin {text:?}: give an http or https URL with a host and no wildcard, \
             such as \"https://app.example.com\""
        ))
    })
}

fn header(field: Field) -> Checked<(String, String)> {
    let (name, value) = (field.key, field.text()?);
    let lower = name.to_ascii_lowercase();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let problem = match () {
        () if OWN_HEADERS.contains(&&*lower) || lower.starts_with("sec-websocket-") => {
            "not allowed, since the handshake sets it: remove it"
        }
        () if name.is_empty() || !name.bytes().all(is_token) => {
            "has a name with characters that HTTP does not allow"
        }
        () if value.contains(|c: char| c.is_control() && c != '\t') => {
            "has a line break or control character"
        }
        () => return Ok((name.into(), value.into())),
    };
    Err(field.error(format!("websocket: invalid header {name:?} {problem}")))
}

/// Checks these keys against the others, once the flags are in.
pub(crate) fn finish(draft: &mut Draft) -> Checked<()> {
    let TransportDraft { mut options, endpoint, no_tls, at } = draft.transport.clone();
    let Some(port) = endpoint.port else { return Ok(()) };
    let refuse = |message: String| Diagnostic::new(at.as_ref(), message);
    if options.tls.is_none() && !no_tls {
        return Err(refuse(
            "websocket requires TLS configuration: add a tls block, or no_tls: true if a proxy does the TLS"
                .into(),
        ));
    }
    options.login.check("websocket", draft).map_err(refuse)?;
    if let (Some(cookie), None) = (&options.cookies.jwt, &draft.options.trust.operators) {
        return Err(refuse(format!(
            "trusted operators or trusted keys configuration is required for JWT authentication via cookie \
             {cookie:?}: add an operator, or use token_cookie"
        )));
    }
    // As in nats-server, one time limit covers both handshakes.
    options.tls.iter_mut().for_each(|tls| tls.timeout = options.handshake_timeout);
    draft.options.transport.websocket = Some(WebSocketOptions { host: endpoint.host(), port, ..options });
    Ok(())
}
