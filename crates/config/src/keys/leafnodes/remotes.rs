//! An entry of `remotes`.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::split_url;
use crate::diagnostic::Position;
use crate::keys::{Block, Checked, Field, link, lists, set, set_some, tls, users};
use crate::syntax::Value;
use crate::{Address, HttpProxy, LeafRemote, LeafUrl, Secret, TlsOptions, User, expand_leaf_hashes};

/// The keys of a `tls` block that only a listener has a use for.
const NOT_FOR_A_PROXY: &str = "certs certificates verify verify_and_map verify_cert_and_check_known_urls \
                               pinned_certs connection_rate_limit handshake_first first immediate ocsp_peer";

#[derive(Clone, Default)]
pub(super) struct RemoteDraft {
    pub options: LeafRemote,
    pub dial_timeout: Option<Duration>,
    pub at: Option<Position>,
}

#[derive(Default, PartialEq)]
struct ProxyDraft {
    url: Option<String>,
    login: User,
    timeout: Option<Duration>,
    tls: Option<TlsOptions>,
}

const REMOTE: Block<RemoteDraft> = Block {
    keys: &[
        ("url urls", |r, f| {
            let form = "a URL such as nats-leaf://host:7422, tls://user:password@host:7422 or wss://host:443";
            r.options.urls.extend(link::urls(f, LeafUrl::parse, form)?);
            Ok(())
        }),
        ("no_randomize dont_randomize", |r, f| set(&mut r.options.no_randomize, f.bool()?)),
        ("account local", |r, f| set_some(&mut r.options.account, f.optional_text()?)),
        ("credentials creds", |r, f| set(&mut r.options.credentials, f.optional_text()?.map(expanded))),
        ("nkey seed", |r, f| set(&mut r.options.seed, Some(seed(f)?))),
        ("tls", |r, f| set(&mut r.options.tls, Some(tls::block(f)?))),
        ("hub", |r, f| set(&mut r.options.is_hub, f.bool()?)),
        ("deny_imports deny_import", |r, f| set(&mut r.options.deny_imports, denied(f)?)),
        ("deny_exports deny_export", |r, f| set(&mut r.options.deny_exports, denied(f)?)),
        ("compression", |r, f| set_some(&mut r.options.compression, link::compression(f, "s2_auto")?)),
        ("first_info_timeout", |r, f| set_some(&mut r.options.first_info_timeout, f.interval()?)),
        ("dial_timeout", |r, f| set(&mut r.dial_timeout, f.interval()?)),
        ("disabled", |r, f| set(&mut r.options.is_disabled, f.bool()?)),
        ("ignore_discovered_servers", |r, f| set(&mut r.options.ignore_discovered_servers, f.bool()?)),
        ("isolate_leafnode_interest isolate", |r, f| set(&mut r.options.isolate, f.bool()?)),
        ("request_isolation", |r, f| set(&mut r.options.request_isolation, f.bool()?)),
        ("jetstream_cluster_migrate js_cluster_migrate", |r, f| {
            set(&mut r.options.migrate_after, migrate(f)?)
        }),
        ("ws_compression ws_compress websocket_compression websocket_compress", |r, f| {
            set(&mut r.options.ws_compression, f.bool()?)
        }),
        ("ws_no_masking websocket_no_masking", |r, f| set(&mut r.options.ws_no_masking, f.bool()?)),
        ("proxy", |r, f| set(&mut r.options.proxy, proxy(f)?)),
    ],
    not_built: "",
};

const MIGRATE: Block<Duration> =
    Block { keys: &[("leader_migrate_delay", |delay, f| set_some(delay, f.interval()?))], not_built: "" };

const PROXY: Block<ProxyDraft> = Block {
    keys: &[
        ("url", |p, f| set(&mut p.url, f.optional_text()?)),
        ("username", |p, f| set(&mut p.login.name, f.text()?.into())),
        ("password", |p, f| set(&mut p.login.password, f.text()?.into())),
        ("timeout", |p, f| set(&mut p.timeout, f.interval()?)),
        ("tls", |p, f| match f.entries()?.find(|entry| lists(NOT_FOR_A_PROXY, entry.key)) {
            Some(Field { key, .. }) => Err(f.error(format!("{key:?} is not supported for proxy TLS"))),
            None => set(&mut p.tls, Some(tls::block(f)?)),
        }),
    ],
    not_built: "",
};

pub(super) fn read(remotes: &mut Vec<RemoteDraft>, item: Field) -> Checked<()> {
    let Some(draft) = REMOTE.read_whole(item)? else { return Ok(()) };
    let remote = &draft.options;
    let Some(first) = remote.urls.first() else {
        return Err(item.error("a remote needs a url, such as nats-leaf://host:7422"));
    };
    let needs_tls_block = remote.proxy.is_some() && remote.urls.iter().any(|url| url.scheme == "wss");
    let message = match () {
        () if remote.credentials.is_some() && remote.seed.is_some() => {
            "Remote leafnode can not have both creds and nkey defined: keep one".into()
        }
        () if remote.urls.iter().any(|url| url.is_websocket() != first.is_websocket()) => {
            "remote leaf node configuration cannot have a mix of websocket and non-websocket urls".into()
        }
        () if needs_tls_block && remote.tls.is_none() => {
            "proxy is configured but a remote URL requires TLS and no TLS configuration is provided: add tls { }".into()
        }
        () if remotes.iter().any(|other| other.options.identity() == remote.identity()) => {
            format!("duplicate remote {first} for account {:?}: remove one", remote.account)
        }
        () => {
            remotes.push(RemoteDraft { at: Some(item.at()), ..draft });
            return Ok(());
        }
    };
    Err(item.error(message))
}

/// Fills in a leading `~`, `$NAME` and `${NAME}`. As in nats-server, an unset variable is empty.
fn expanded(path: &str) -> PathBuf {
    let variable = |name: &str| Some(std::env::var(name).unwrap_or_default());
    let path = shellexpand::env_with_context_no_errors(path, variable);
    shellexpand::tilde_with_context(&path, || std::env::var("HOME").ok()).as_ref().into()
}

fn denied(field: Field) -> Checked<Vec<String>> {
    let subjects = users::subjects(field)?;
    for subject in &subjects {
        expand_leaf_hashes(subject, "", "").map_err(|why| field.error(format!("{:?} {why}", field.key)))?;
    }
    Ok(subjects)
}

fn seed(field: Field) -> Checked<Secret> {
    let seed = field.text()?.trim();
    if !seed.starts_with("SU") || nkeys::KeyPair::from_seed(seed).is_err() {
        return Err(field
            .error("Remote leafnode nkey is not a valid seed: give the 58 characters that start with SU"));
    }
    Ok(seed.into())
}

fn migrate(field: Field) -> Checked<Option<Duration>> {
    let mut delay = Duration::ZERO;
    match field.value() {
        Value::Bool(is_on) => Ok(is_on.then_some(delay)),
        Value::Map(_) => MIGRATE.read(&mut delay, field).map(|()| Some(delay)),
        _ => Err(field.mismatch("true, false, or a block like { leader_migrate_delay: \"5s\" }")),
    }
}

fn proxy(field: Field) -> Checked<Option<HttpProxy>> {
    let Some(draft) = PROXY.read_whole(field)?.filter(|draft| *draft != ProxyDraft::default()) else {
        return Ok(None);
    };
    let ProxyDraft { url, login, timeout, tls } = draft;
    let url =
        url.ok_or_else(|| field.error("proxy URL must be specified when other proxy options are set"))?;
    let invalid = || field.error("invalid proxy URL: give http://host:port or https://host:port");
    let (scheme, in_url, rest) = split_url(&url).ok_or_else(invalid)?;
    let (port, tls) = match (&*scheme.to_ascii_lowercase(), tls) {
        ("http", None) => (80, None),
        ("http", Some(_)) => return Err(field.error("proxy TLS configuration requires an https proxy URL")),
        ("https", tls) => (443, Some(tls.unwrap_or_default())),
        _ => return Err(field.error("proxy URL scheme must be http or https")),
    };
    let address = Address::parse(rest.split('/').next().unwrap_or(rest), port);
    let address = address.filter(Address::can_be_dialled).ok_or_else(invalid)?;
    if login.name.is_empty() != login.password.expose().is_empty() {
        return Err(field.error("proxy username and password must both be specified or both be empty"));
    }
    let login = if login.name.is_empty() { in_url } else { login };
    Ok(Some(HttpProxy { address, login, timeout, tls }))
}
