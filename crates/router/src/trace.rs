//! The protocol trace. Every byte from a client is escaped, and credentials are left out.

use gannet_auth::shown_nkey;
use gannet_config::LogOptions;
use gannet_wire::route::Routed;
use gannet_wire::{Connect, Message, Op};
use log::trace;

use crate::client::{Client, Kind, Peer};

/// The reply subject and sizes, as in a message's line.
fn sizes(message: &Message<'_>) -> String {
    let mut line = Vec::new();
    message.write_sizes(&mut line);
    line.trim_ascii_end().escape_ascii().to_string()
}

#[cold]
pub(crate) fn received(peer: Peer, op: &Op<'_>, options: &LogOptions) {
    match op {
        Op::Publish(publish) => published(peer, &publish.message, options),
        Op::Subscribe { filter, queue, sid } => {
            let words: Vec<_> = [*filter, queue, sid].into_iter().filter(|word| !word.is_empty()).collect();
            trace!("{peer} - <<- [SUB {}]", words.join(&b' ').escape_ascii());
        }
        Op::Unsubscribe { sid, max: 0 } => trace!("{peer} - <<- [UNSUB {}]", sid.escape_ascii()),
        Op::Unsubscribe { sid, max } => trace!("{peer} - <<- [UNSUB {} {max}]", sid.escape_ascii()),
        Op::Ping => trace!("{peer} - <<- [PING]"),
        Op::Pong => trace!("{peer} - <<- [PONG]"),
        Op::Ok => trace!("{peer} - <<- [+OK]"),
        Op::Info(_) => trace!("{peer} - <<- [INFO]"),
        Op::Error(_) => trace!("{peer} - <<- [-ERR]"),
        // Traced by `connect` once it is parsed.
        Op::Connect(_) => {}
    }
}

fn published(peer: Peer, message: &Message<'_>, options: &LogOptions) {
    let verb = if message.headers.is_empty() { "PUB" } else { "HPUB" };
    trace!("{peer} - <<- [{verb} {} {}]", message.subject.escape_ascii(), sizes(message));
    let payload: &[u8] = match message.payload {
        _ if options.trace_headers => &[],
        // An auth callout's answer, which holds a user's JWT.
        _ if message.subject.starts_with(b"$SYS._INBOX.") => b"[REDACTED]",
        payload => payload,
    };
    let content = [message.headers, payload].concat();
    if options.trace_headers && content.is_empty() {
        return;
    }
    let shown = &content[..content.len().min(options.max_traced_msg_len.unwrap_or(usize::MAX))];
    let ellipsis = if shown.len() < content.len() { "..." } else { "" };
    trace!("{peer} - <<- MSG_PAYLOAD: [\"{}{ellipsis}\"]", shown.escape_ascii());
}

#[cold]
pub(crate) fn mapped(peer: Peer, from: &[u8], to: &[u8]) {
    trace!("{peer} - <<- [MAPPING {} -> {}]", from.escape_ascii(), to.escape_ascii());
}

/// Names only the fields that are known to be harmless.
#[cold]
pub(crate) fn connect(peer: Peer, connect: &Connect) {
    let Connect {
        modes,
        name,
        lang,
        version,
        user,
        password,
        token,
        nkey,
        jwt,
        signature,
        proxy_signature,
        ..
    } = connect;
    let redacted = |secret: &str| if secret.is_empty() { "" } else { "[REDACTED]" };
    trace!(
        "{peer} - <<- [CONNECT {{\"verbose\":{},\"pedantic\":{},\"echo\":{},\"headers\":{},\"no_responders\":{},\
         \"protocol\":{},\"name\":{name:?},\"lang\":{lang:?},\"version\":{version:?},\"user\":{user:?},\
         \"pass\":{:?},\"auth_token\":{:?},\"nkey\":{:?},\"jwt\":{:?},\"sig\":{:?},\"proxy_sig\":{:?}}}]",
        modes.verbose,
        modes.pedantic,
        modes.echo,
        modes.headers,
        modes.no_responders,
        modes.protocol,
        redacted(password),
        redacted(token),
        shown_nkey(nkey),
        redacted(jwt),
        redacted(signature),
        redacted(proxy_signature),
    );
}

#[cold]
pub(crate) fn delivered(peer: Peer, sid: &[u8], message: &Message<'_>) {
    let verb = if message.headers.is_empty() { "MSG" } else { "HMSG" };
    trace!(
        "{peer} - ->> [{verb} {} {} {}]",
        message.subject.escape_ascii(),
        sid.escape_ascii(),
        sizes(message)
    );
}

/// `arrow` points the way that the message goes.
#[cold]
pub(crate) fn routed(link: &Client, arrow: &str, routed: &Routed<'_>) {
    let mut line = Vec::new();
    routed.write_address(&mut line);
    routed.write_sizes(&mut line);
    on_link(link, arrow, &line);
}

#[cold]
pub(crate) fn on_link(link: &Client, arrow: &str, line: &[u8]) {
    let letter = match link.kind {
        Kind::Leaf => 'l',
        Kind::Gateway => 'g',
        _ => 'r',
    };
    let Peer { address, id, .. } = link.peer;
    trace!("{address} - {letter}id:{id} - {arrow} [{}]", line.trim_ascii_end().escape_ascii());
}

/// Traces one of the server's own lines.
#[cold]
pub(crate) fn sent(peer: Peer, line: &[u8]) {
    trace!("{peer} - ->> [{}]", String::from_utf8_lossy(line.trim_ascii_end()));
}
