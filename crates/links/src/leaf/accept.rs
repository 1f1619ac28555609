//! The handshake of a connection that a leaf has opened. Before its login it may send one `INFO`, about
//! compression, and nothing else.

use std::sync::Arc;
use std::time::Instant;

use gannet_auth::{Applicant, Arrival, Credentials, Introduction, Nonce, shown_nkey};
use gannet_config::{Compression, ConnectionType, HandshakeFirst, LeafListener};
use gannet_router::{LeafDenial, LeafPass};
use gannet_tls::Role;
use gannet_transport::s2::{self, Accord};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::fault::{Fault, check_cluster_name};
use super::lines::{Connect, Info};
use super::link::{Handshake, Link, Origin};
use super::report::{LeafEvent, LeafFacts};
use super::station::{Phase, Station};
use super::terms;
use crate::plumbing::{Mishap, Stream, cut, wire_rule};

struct Call<'a> {
    station: &'a Station,
    listener: &'a LeafListener,
    stream: Stream,
    id: u64,
    arrival: Arrival,
    /// What the caller has said its name is.
    name: String,
}

/// `turn` is held until the connection is a link or has ended.
pub(super) async fn serve(
    station: Arc<Station>,
    stream: Stream,
    arrival: Arrival,
    turn: OwnedSemaphorePermit,
) {
    let options = station.router.options();
    let Some(listener) = &options.leafnodes.listener else { return };
    let (id, arrival) =
        (station.router.next_connection_id(), Arrival { nonce: Some(Nonce::fresh()), ..arrival });
    let mut call = Call { station: &station, listener, stream, id, arrival, name: String::new() };
    let outcome = Box::pin(call.shake_hands()).await;
    let Call { stream, arrival: Arrival { address, .. }, name, .. } = call;
    match outcome {
        Ok(handshake) => {
            drop(turn);
            Link::new(&station, stream, handshake).serve().await;
        }
        Err(fault) => {
            let named = if name.is_empty() { name } else { format!(" - {name:?}") };
            if fault.is_routine() {
                log::debug!("{address} - lid:{id}{named} - Leafnode connection closed: {fault}");
            } else {
                station.complaints.report(format_args!("{address} - lid:{id}{named}"), &fault);
            }
            if let Some(line) = fault.wire_line() {
                stream.refuse(&line).await;
            }
        }
    }
}

impl Call<'_> {
    async fn shake_hands(&mut self) -> Result<Handshake, Fault> {
        let (station, patience) = (self.station, self.listener.login_timeout);
        // WebSocket has its own compression, and the peer would wait for S2 on top of it.
        let compression =
            if self.stream.is_deflated() { &Compression::Off } else { &self.listener.compression };
        let wish = if self.stream.is_deflated() { "" } else { s2::wish(compression) };
        let nonce = self.arrival.nonce.as_ref().map_or("", Nonce::as_str).into();
        let info = Info { client_id: self.id, nonce, compression: wish.into(), ..station.info() };
        let began = Instant::now();
        self.greet(&info).await?;
        let login = timeout(patience, self.read_login(info, compression, began)).await;
        let (connect, accord) = login.map_err(|_| Fault::LoginTimeout(patience))??;
        self.name = cut(&connect.name);
        if !connect.lang.is_empty() {
            return Err(Fault::Client);
        } else if !connect.gateway.is_empty() {
            return Err(Fault::Gateway(cut(&connect.gateway)));
        }
        let pass = self.log_in(&connect).await?;
        let identity = pass.identity().expect("it has logged in").clone();
        check_cluster_name(&connect.cluster)?;
        if !connect.cluster.is_empty() && connect.cluster == station.cluster_name() {
            return Err(Fault::SameCluster(connect.cluster));
        } else if *station.phase.borrow() != Phase::Open {
            return Err(Fault::Shutdown);
        }
        let (options, own) = (station.router.options(), terms::of_user(&identity));
        // Before the welcome is made, so that no change falls between the two.
        let origin = Origin::Accepted(station.bulletin.subscribe());
        let welcome = Info {
            client_id: self.id,
            connect_info: true,
            acc_is_sys: options.system_account_name() == Some(&identity.account),
            remote_account: identity.account.clone(),
            import: wire_rule(&own.subscribe),
            export: wire_rule(&own.publish),
            ..station.info()
        };
        if let Some([major, minor, patch]) =
            self.listener.min_version.filter(|it| connect.version_numbers() < *it)
        {
            return Err(Fault::TooOld {
                offered: cut(&connect.version),
                wanted: format!("{major}.{minor}.{patch}"),
            });
        }
        let permissions = terms::of_caller(&identity, &connect);
        let facts = LeafFacts {
            id: self.id,
            address: self.arrival.address,
            name: self.name.clone(),
            server_id: cut(&connect.server_id),
            cluster: connect.cluster,
            domain: cut(&connect.domain),
            version: cut(&connect.version),
            account: identity.account.clone(),
            remote_account: cut(&connect.remote_account),
            identity: Some(identity),
            is_spoke: connect.is_hub,
            is_isolated: connect.isolate || options.leafnodes.isolate,
            is_websocket: self.arrival.connection_type == ConnectionType::LeafnodeWs,
            tls: self.arrival.tls.as_deref().cloned(),
        };
        // The leaf would take its own interest, coming back from a twin, for a loop.
        station.await_departure(&station.expel_twins(&facts)).await;
        let sending = timeout(patience, self.stream.send(&welcome.to_line())).await;
        sending.map_err(|_| Fault::LoginTimeout(patience))??;
        Ok(Handshake {
            facts,
            pass,
            permissions,
            accord,
            compression: self.listener.compression.clone(),
            takes_headers: connect.headers,
            proto: connect.protocol,
            is_gannet: !connect.gannet_version.is_empty(),
            origin,
        })
    }

    /// Sends the first `INFO`, before TLS or after it. The WebSocket port has seen to its own TLS.
    async fn greet(&mut self, info: &Info) -> Result<(), Mishap> {
        let is_tcp = self.arrival.connection_type == ConnectionType::Leafnode;
        let Some(tls) = self.station.router.keyring().get(Role::Leaf).filter(|_| is_tcp) else {
            return self.stream.send(&info.to_line()).await;
        };
        let is_tls_first = match tls.options().handshake_first {
            HandshakeFirst::No => false,
            HandshakeFirst::Always => true,
            HandshakeFirst::Fallback(delay) => timeout(delay, self.stream.peek()).await.is_ok(),
        };
        if !is_tls_first {
            self.stream.send(&info.to_line()).await?;
        }
        self.arrival.tls = Some(Box::new(self.stream.accept_tls(&tls).await?));
        if is_tls_first { self.stream.send(&info.to_line()).await } else { Ok(()) }
    }

    async fn read_login(
        &mut self,
        info: Info,
        compression: &Compression,
        began: Instant,
    ) -> Result<(Connect, Accord), Fault> {
        let (mut line, mut agreed) = (self.stream.read_line().await?, None);
        if let Some(json) = line.argument("INFO") {
            let theirs = Info::parse(json).ok_or(Mishap::Expected("JSON after INFO"))?;
            let accord =
                Accord::agree(compression, &theirs.compression, began.elapsed()).map_err(Mishap::from)?;
            if accord.is_on() {
                self.stream.compress_with_stranger(&accord);
                self.stream.send(&Info { compression: accord.announced().into(), ..info }.to_line()).await?;
            }
            (line, agreed) = (self.stream.read_line().await?, Some(accord));
        }
        let json = line.argument("CONNECT").ok_or(Fault::NotLoggedIn)?;
        let connect = Connect::parse(json).ok_or(Mishap::Expected("JSON after CONNECT"))?;
        let without = || Accord::agree(&Compression::Off, &connect.compress_mode, began.elapsed()).ok();
        let accord = agreed.or_else(without).unwrap_or_default();
        Ok((connect, accord))
    }

    async fn log_in(&mut self, connect: &Connect) -> Result<LeafPass, LeafDenial> {
        let offered = Credentials {
            user: connect.user.as_str().into(),
            password: connect.pass.as_str().into(),
            token: connect.auth_token.as_str().into(),
            nkey: connect.nkey.as_str().into(),
            jwt: connect.jwt.as_str().into(),
            signature: connect.sig.as_str().into(),
            proxy_signature: connect.proxy_sig.as_str().into(),
        };
        let (name, version, protocol) =
            (connect.name.clone(), connect.version.clone(), connect.protocol.into());
        let introduction = Introduction { name, version, protocol, ..Introduction::default() };
        let applicant = Applicant::new(self.id, self.arrival.clone(), offered);
        self.station.router.admit_leaf(applicant, introduction).await.inspect_err(|denial| {
            // A URL with a token gives it as the user's name too.
            let user = if connect.auth_token.is_empty() { &connect.user } else { "[REDACTED]" };
            self.station.emit(LeafEvent::Refused {
                id: self.id,
                address: self.arrival.address,
                name: self.name.clone(),
                user: cut(if connect.nkey.is_empty() { user } else { shown_nkey(&connect.nkey) }),
                reason: denial.reason().text(),
            });
        })
    }
}
