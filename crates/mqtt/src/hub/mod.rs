//! MQTT on a leaf whose streams are in a hub's JetStream domain.
//!
//! The leaf, a `borrower`, knocks on a subject of the domain, and one server of the hub, the `lender`, opens a
//! `line` to it over the account's own subjects. The line carries errands one way and their outcomes the other.
//! The leaf has a tenure like a server of the hub's cluster, and the lender answers for it in their calls.
//!
//! Every packet names its sender in a reply subject under `$JS.`, which no client may do.

mod borrower;
mod claims;
pub mod frame;
mod knocking;
mod lender;
pub mod line;
mod outage;
mod wire;

use gannet_config::Options;

pub(crate) use borrower::Borrower;
pub(crate) use knocking::keep_in_touch;
pub(crate) use lender::Lender;
pub(crate) use outage::Outage;

/// What a borrower's address starts with.
const BORROWERS: &str = "$JS.MQTT.";
/// What a lender's reply subject starts with. Its address would not do: no link takes a reply subject that
/// would have the receiver ask something of JetStream.
const FROM_A_LENDER: &str = "$JS.MQTT.HUB.";
/// The last token of the subject that borrowers knock on.
const DOOR: &str = "OPEN";

fn new_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// The sender's id in a reply subject. Answers go to it, so it must make no subject that means anything else.
fn id_after<'a>(prefix: &str, reply: &'a [u8]) -> Option<&'a [u8]> {
    reply.strip_prefix(prefix.as_bytes()).filter(|id| id.len() == 16 && id.iter().all(u8::is_ascii_hexdigit))
}

/// An empty domain stands for the JetStream that answers without one.
fn api_prefix(domain: &str) -> String {
    if domain.is_empty() { "$JS.API.".to_owned() } else { format!("$JS.{domain}.API.") }
}

/// What a lender's address starts with. Permissions and denies for a domain's API cover it.
fn lenders(domain: &str) -> String {
    api_prefix(domain) + "MQTT."
}

pub(crate) fn own_domain(options: &Options) -> &str {
    options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_deref()).unwrap_or_default()
}

/// Whether leaves may keep their state in this server's JetStream. A lone server then works as in a cluster,
/// at the price of a write for each CONNECT, so one that only dials a hub does not.
pub(crate) fn lends(options: &Options) -> bool {
    let is_a_hub =
        options.leafnodes.listener.is_some() || options.leafnodes.remotes.iter().any(|remote| remote.is_hub);
    let may_serve_a_hub = gannet_jetstream::is_clustered(options)
        && (options.mqtt.is_some() || !own_domain(options).is_empty());
    options.jetstream.is_some() && (is_a_hub || may_serve_a_hub)
}

/// The domain that has the account's streams, unless that is this server's business.
pub(crate) fn borrowed_domain<'a>(
    options: &'a Options,
    account: &str,
    is_served_here: bool,
) -> Option<&'a str> {
    let default = options.default_js_domain.get(account).map(String::as_str);
    let named = default.filter(|domain| !domain.is_empty()).or(options.mqtt.as_ref()?.js_domain.as_deref());
    match named {
        _ if options.jetstream.is_none() => named.or(Some("")),
        Some(domain) => Some(domain).filter(|&domain| domain != own_domain(options)),
        None => default.filter(|_| !is_served_here),
    }
}
