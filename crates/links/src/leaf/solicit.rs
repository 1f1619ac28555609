//! One attempt to reach a remote and log in there.

use std::io::Read;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gannet_auth::Signer;
use gannet_config::{GLOBAL_ACCOUNT, LeafRemote, LeafUrl};
use gannet_tls::{Peer, Role};
use gannet_transport::s2::Accord;
use gannet_transport::websocket::Offer;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::fault::{Fault, check_cluster_name};
use super::lines::{Connect, Info};
use super::link::{Handshake, Link, Origin};
use super::remote::{Remote, Settings};
use super::report::LeafFacts;
use super::station::Station;
use super::terms;
use crate::plumbing::{Mishap, Stream, cut, dial, in_time};

/// How long a hub may take over a login, beyond `first_info_timeout`. It may have to ask a resolver or a callout.
const LOGIN_PATIENCE: Duration = Duration::from_secs(5);
/// Far more than any hub takes in a `CONNECT`.
const LARGEST_CREDS_FILE: u64 = 1 << 20;

struct Call<'a> {
    station: &'a Station,
    remote: &'a Arc<Remote>,
    settings: &'a Settings,
    url: &'a LeafUrl,
    stream: Stream,
    address: SocketAddr,
    tls: Option<Peer>,
}

pub(super) async fn attempt<'a>(
    station: &'a Station,
    remote: &Arc<Remote>,
    url: &LeafUrl,
) -> Result<Link<'a>, Fault> {
    let (settings, began) = (&*remote.settings(), Instant::now());
    let (stream, address) = reach(settings, url).await?;
    let mut call = Call { station, remote, settings, url, stream, address, tls: None };
    let round_trip = began.elapsed();
    let info = call.open().await?;
    if let Some(lost) = remote.last_link().filter(|lost| lost.server_id == info.server_id) {
        station.check_not_replaced(&lost)?;
    }
    let patience = LOGIN_PATIENCE.saturating_add(settings.options.first_info_timeout);
    let handshake = in_time(patience, call.log_in(info, round_trip)).await?;
    let _turn = station.admission.lock();
    station.check_single(&handshake.facts)?;
    Ok(Link::new(station, call.stream, handshake))
}

async fn reach(settings: &Settings, url: &LeafUrl) -> Result<(Stream, SocketAddr), Mishap> {
    let LeafRemote { proxy, dial_timeout, .. } = &settings.options;
    let Some(proxy) = proxy else { return dial(&url.address, *dial_timeout).await };
    let patience = proxy.timeout.unwrap_or(*dial_timeout);
    let of_proxy = |cause| Mishap::NoProxy(proxy.address.clone(), Box::new(cause));
    let (mut stream, address) = dial(&proxy.address, patience).await.map_err(of_proxy)?;
    if let Some(tls) = &settings.proxy_tls {
        stream.connect_tls(tls, std::slice::from_ref(&proxy.address.host)).await.map_err(of_proxy)?;
    }
    let login = (!proxy.login.name.is_empty()).then(|| (&*proxy.login.name, proxy.login.password.expose()));
    in_time(patience, stream.tunnel(&url.address, login)).await?;
    Ok((stream, address))
}

impl Call<'_> {
    /// Puts the layers in place, and gives the first `INFO`.
    async fn open(&mut self) -> Result<Info, Fault> {
        let (options, url) = (&self.settings.options, self.url);
        let wants_tls = self.remote.wants_tls();
        if self.settings.is_tls_first() || (url.is_websocket() && wants_tls) {
            self.secure().await?;
        }
        let greeting = async {
            if url.is_websocket() {
                let (host, path) = (&url.address.to_string(), &url.path);
                let (compresses, unmasked) = (options.ws_compression, options.ws_no_masking);
                self.stream.open_websocket(&Offer { host, path, compresses, unmasked }).await?;
            }
            self.stream.expect("INFO", Info::parse).await
        };
        let patience = options.first_info_timeout;
        let info = timeout(patience, greeting).await.map_err(|_| Fault::NoInfo(patience))??;
        if !info.is_of_leaf_port() {
            return Err(Fault::WrongPort);
        }
        match (self.tls.is_some() || url.is_websocket(), info.tls_required) {
            (false, true) => self.secure().await?,
            (false, false) if wants_tls => return Err(Fault::NoTls),
            _ => {}
        }
        Ok(info)
    }

    async fn secure(&mut self) -> Result<(), Fault> {
        let names = self.settings.names_for(&self.url.address.host);
        let peer = self.stream.connect_tls(&self.settings.tls, &names).await?;
        // As in nats-server, the pins of the `leafnodes` block hold in both directions.
        if self.station.router.keyring().get(Role::Leaf).is_some_and(|tls| !tls.admits(&peer)) {
            return Err(Fault::NotPinned);
        }
        self.remote.insist_on_tls();
        self.tls = Some(peer);
        Ok(())
    }

    async fn log_in(&mut self, mut info: Info, round_trip: Duration) -> Result<Handshake, Fault> {
        let (station, options, own) = (self.station, &self.settings.options, self.station.info());
        // WebSocket's own compression rules S2 out.
        let theirs = if self.stream.is_deflated() { "off" } else { &info.compression };
        let accord = Accord::agree(&options.compression, theirs, round_trip).map_err(Mishap::from)?;
        if accord.is_on() {
            let switch = Info { compression: accord.announced().into(), ..own.clone() };
            self.stream.send(&switch.to_line()).await?;
            self.stream.compress(&accord);
            // nats-server drops whatever comes before it has switched too.
            info = self.stream.expect("INFO", Info::parse).await?;
        }
        let id = station.router.next_connection_id();
        let pass = station.router.seat_leaf(id, &options.account).await?;
        let has_streams = options.account == GLOBAL_ACCOUNT || pass.account().settings().jetstream.is_some();
        let connect = Connect {
            server_id: own.server_id,
            name: own.server_name,
            version: own.version,
            gannet_version: own.gannet_version,
            protocol: own.proto,
            cluster: own.cluster,
            domain: own.domain,
            remote_account: options.account.clone(),
            headers: own.headers,
            jetstream: own.jetstream && has_streams,
            is_hub: options.is_hub,
            isolate: options.request_isolation,
            deny_pub: options.deny_imports.clone(),
            compress_mode: accord.name().into(),
            ..self.credentials(&info.nonce).await?
        };
        self.stream.send(&connect.to_line()).await?;
        // All that counts is taken from the answer, since the first `INFO` may have come before TLS.
        let info = loop {
            let info = self.stream.expect("INFO", Info::parse).await?;
            if info.connect_info {
                break info;
            }
        };
        check_cluster_name(&info.cluster)?;
        let facts = LeafFacts {
            id,
            address: self.address,
            name: cut(if info.server_name.is_empty() { &info.server_id } else { &info.server_name }),
            server_id: cut(&info.server_id),
            cluster: info.cluster.clone(),
            domain: cut(&info.domain),
            version: cut(&info.version),
            account: options.account.clone(),
            remote_account: cut(&info.remote_account),
            identity: None,
            is_spoke: !options.is_hub,
            is_isolated: options.isolate || station.router.options().leafnodes.isolate,
            is_websocket: self.url.is_websocket(),
            tls: self.tls.take(),
        };
        if let Err(fault) = station.check_not_mutual(&facts) {
            self.stream.send(fault.wire_line().unwrap_or_default().as_bytes()).await?;
            return Err(fault);
        }
        self.remote.discover(&info);
        Ok(Handshake {
            facts,
            pass,
            permissions: terms::of_hub(options, &info.remote_account, &info),
            accord,
            compression: options.compression.clone(),
            takes_headers: info.headers,
            proto: info.proto,
            is_gannet: !info.gannet_version.is_empty(),
            origin: Origin::Dialled(self.remote.clone()),
        })
    }

    /// A `CONNECT` with nothing but the login. A URL without one borrows that of the remote's others.
    async fn credentials(&self, nonce: &str) -> Result<Connect, Fault> {
        let (options, mut connect) = (&self.settings.options, Connect::default());
        let mut logins = [self.url].into_iter().chain(&options.urls).map(|url| &url.login);
        if let Some(login) = logins.find(|login| !login.name.is_empty()) {
            (connect.user, connect.pass) = (login.name.clone(), login.password.expose().into());
            if connect.pass.is_empty() {
                connect.auth_token = login.name.clone();
            }
        }
        if let Some(path) = &options.credentials {
            let (jwt, signer) = read_creds(path).await?;
            (connect.jwt, connect.sig) = (jwt, signer.sign(nonce));
        } else if let Some(seed) = &options.seed {
            let signer =
                Signer::from_seed(seed.expose()).map_err(|why| Fault::Malformed("nkey".into(), why))?;
            (connect.nkey, connect.sig) = (signer.public_key(), signer.sign(nonce));
        }
        Ok(connect)
    }
}

/// It is read for each attempt, so that a renewed file needs no reload.
pub(super) async fn read_creds(path: &Path) -> Result<(String, Signer), Fault> {
    let (owned, mut bytes) = (path.to_owned(), Vec::new());
    let read =
        move || std::fs::File::open(owned)?.take(LARGEST_CREDS_FILE).read_to_end(&mut bytes).map(|_| bytes);
    let outcome = spawn_blocking(read).await.map_err(|_| Fault::Shutdown)?;
    let mut bytes = outcome.map_err(|error| Fault::Unreadable(path.into(), error))?;
    // All that matters in it is ASCII, so this is enough to read the UTF-16 that PowerShell writes.
    bytes.retain(|byte| (1..0x80).contains(byte));
    let text = String::from_utf8_lossy(&bytes);
    let (jwt, signer) =
        Signer::from_creds(&text).map_err(|why| Fault::Malformed(format!("file {path:?}"), why))?;
    Ok((jwt.into(), signer))
}
