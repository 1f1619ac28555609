//! Keeps one connection to each gannet with JetStream that there is a route or a gateway to, and reads it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use gannet_links::gateway::Gateways;
use gannet_links::{Mesh, MeshView, SideChannel, SideChannels, SideReader};
use gannet_replica::Node;
use gannet_store::decode;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::errands::Guests;
use super::frame::{Frame, Hello, MOST_FRAME_BYTES, MOST_STRANGERS_BYTES, VERSIONS};
use super::link::Link;
use crate::bridge::Bridge;
use crate::catalog::{self, CATALOG};
use crate::context::Context;
use crate::worker;

const BEAT_EVERY: Duration = Duration::from_millis(300);
const REDIAL: Duration = Duration::from_millis(100);
/// A peer that is starting or stopping refuses a few.
const FAILURES_BEFORE_WARNING: u32 = 10;
/// A peer that is silent for this long is dialled anew. It has counted as down long before.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// A link is not read while this much of it waits for JetStream's threads.
const MOST_UNHANDLED: usize = 64 << 20;
const READ_BYTES: usize = 128 << 10;

/// Counts a frame against its link's bound until it is dropped.
pub(crate) type Unhandled = Arc<OwnedSemaphorePermit>;

/// One of the two ways to other servers.
#[derive(Clone)]
enum Way {
    Routes(Mesh),
    Gateways(Gateways),
}

impl Way {
    /// The ids of the servers this way that belong to this JetStream.
    fn expected(&self, context: &Context) -> Vec<String> {
        match self {
            Self::Routes(mesh) => {
                let view = mesh.view().borrow().clone();
                let peers = view.peers.into_iter().filter(|peer| peer.is_gannet && peer.has_jetstream);
                peers.map(|peer| peer.server_id).collect()
            }
            Self::Gateways(gateways) => {
                let (view, domain) = (gateways.view().borrow().clone(), context.options.domain.as_deref());
                let streamers = view.clusters.into_iter().flat_map(|cluster| cluster.streamers);
                streamers
                    .filter(|other| other.domain == domain.unwrap_or_default())
                    .map(|other| other.id)
                    .collect()
            }
        }
    }

    async fn dial(&self, server_id: &str) -> io::Result<SideChannel> {
        match self {
            Self::Routes(mesh) => mesh.dial_side(server_id).await,
            Self::Gateways(gateways) => gateways.dial_side(server_id).await,
        }
    }
}

/// Runs until it is dropped.
pub(crate) async fn run(context: Arc<Context>, mesh: Option<Mesh>, gateways: Option<Gateways>) {
    let _subscriptions = (context.take_trailers(), context.take_answers());
    let bridge = gateways.as_ref().and_then(|gateways| Some((Bridge::open(&context)?, gateways.view())));
    let beat = async {
        let mut beats = tokio::time::interval(BEAT_EVERY);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            beats.tick().await;
            context.beat();
            context.tenants.homeward.forget_old_marks();
            bridge.iter().for_each(|(bridge, view)| bridge.survey(&{ view.borrow().clone() }));
        }
    };
    let routes = async {
        let Some(mesh) = mesh else { return context.follow_routes(&MeshView::default(), Vec::new()) };
        let (view, callers) = (mesh.view(), mesh.take_side_channels());
        keep_linked(&context, Way::Routes(mesh), view, callers, Context::follow_routes).await
    };
    let remotes = async {
        let Some(gateways) = gateways else { return };
        let (view, callers) = (gateways.view(), gateways.take_side_channels());
        keep_linked(&context, Way::Gateways(gateways), view, callers, Context::follow_gateways).await
    };
    tokio::join!(beat, routes, remotes);
}

async fn keep_linked<View: Clone>(
    context: &Arc<Context>,
    way: Way,
    mut view: watch::Receiver<View>,
    mut callers: SideChannels,
    follow: impl Fn(&Context, &View, Vec<String>),
) {
    let (mut tasks, mut dialling) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    view.mark_changed();
    loop {
        tokio::select! {
            Some(_) = tasks.join_next() => view.mark_changed(),
            Some((server_id, socket)) = callers.recv() => drop(tasks.spawn(serve(context.clone(), server_id, socket))),
            Ok(()) = view.changed() => {
                let view = view.borrow_and_update().clone();
                let expected = way.expected(context);
                dialling.retain(|_, task| !task.is_finished());
                // Of each pair, the server with the lower id dials.
                for server_id in expected.iter().filter(|&id| context.router.server_id() < &**id) {
                    let dial = dial(context.clone(), way.clone(), server_id.clone());
                    dialling.entry(server_id.clone()).or_insert_with(|| tasks.spawn(dial));
                }
                follow(context, &view, expected);
            }
            else => return,
        }
    }
}

/// A link may outlive its route or gateway, but is not made again without.
async fn dial(context: Arc<Context>, way: Way, server_id: String) {
    let mut failures = 0_u32;
    while way.expected(&context).contains(&server_id) {
        match way.dial(&server_id).await {
            Ok(socket) => {
                failures = 0;
                serve(context.clone(), server_id.clone(), socket).await;
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == FAILURES_BEFORE_WARNING {
                    let (link, block) = if matches!(way, Way::Routes(_)) {
                        ("route", "cluster")
                    } else {
                        ("gateway", "gateway")
                    };
                    log::warn!(
                        "JetStream does not work with server {server_id:?}: it has a {link}, but a second connection \
                         to its {link} port fails: {error}. Open that port both ways, or set its {block}.advertise"
                    );
                }
            }
        }
        sleep(REDIAL).await;
    }
}

async fn serve(context: Arc<Context>, server_id: String, channel: SideChannel) {
    let SideChannel { reader: socket, writer, revocation } = channel;
    tokio::select! {
        () = converse(&context, &server_id, Arc::new(Link::new(writer)), socket) => {}
        error = revocation => log::warn!("JetStream closes its link to server {server_id:?}: {error}"),
    }
}

async fn converse(context: &Arc<Context>, server_id: &str, link: Arc<Link>, socket: SideReader) {
    let mut reader = Reader { socket, buffer: BytesMut::new() };
    link.send(Frame::Hello(Hello { versions: VERSIONS, profile: context.cluster.own.clone() }).to_bytes());
    let greeting = tokio::select! {
        error = link.run() => Err(error),
        greeting = reader.next(|| 1 << 20, || {}) => greeting,
    };
    let greeted = match greeting {
        Ok((Frame::Hello(hello), _)) => context.open_link(server_id, hello, &link),
        Ok(_) => Err("it has not greeted".to_owned()),
        Err(error) => return log::debug!("JetStream has no greeting from server {server_id:?}: {error}"),
    };
    let node = match greeted {
        Ok(node) => node,
        Err(why) => {
            log::error!("JetStream does not work with server {server_id:?}: {why}");
            return sleep(LONGEST_SILENCE).await;
        }
    };
    let _open = Open { context, node, link: &link };
    let error = tokio::select! {
        error = link.run() => error,
        Err(error) = read(context, node, &link, &mut reader) => error,
    };
    let level =
        if error.kind() == io::ErrorKind::InvalidData { log::Level::Error } else { log::Level::Debug };
    log::log!(level, "JetStream closes its link to server {:?}: {error}", context.cluster.name_of(node));
}

/// Closes a link also if its task is dropped.
struct Open<'a> {
    context: &'a Context,
    node: Node,
    link: &'a Arc<Link>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.context.close_link(self.node, self.link);
    }
}

struct Reader {
    socket: SideReader,
    buffer: BytesMut,
}

impl Reader {
    /// Gives the frame's length too. Memory is taken as its bytes come, not as it declares them.
    async fn next(&mut self, most: impl Fn() -> usize, heard: impl Fn()) -> io::Result<(Frame, usize)> {
        loop {
            if let Some(&length) = self.buffer.first_chunk() {
                let len = u32::from_le_bytes(length) as usize;
                if len > READ_BYTES && len > most() {
                    let text = format!("it has sent a frame of {len} bytes, and the limit is {}", most());
                    return Err(io::Error::new(io::ErrorKind::InvalidData, text));
                }
                if let Some(bytes) = self.buffer.get(4..4 + len) {
                    let frame = decode(bytes)?;
                    self.buffer.advance(4 + len);
                    if self.buffer.is_empty() && len > 32 * READ_BYTES {
                        self.buffer = BytesMut::new();
                    }
                    return Ok((frame, len));
                }
            }
            self.buffer.reserve(READ_BYTES);
            if timeout(LONGEST_SILENCE, self.socket.read_buf(&mut self.buffer)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            heard();
        }
    }
}

async fn read(context: &Arc<Context>, node: Node, link: &Arc<Link>, reader: &mut Reader) -> io::Result<()> {
    let mut guests = Guests::new(context.clone(), node, link.clone());
    let room = Arc::new(Semaphore::new(MOST_UNHANDLED));
    loop {
        let most =
            || if context.cluster.may_send_much(node) { MOST_FRAME_BYTES } else { MOST_STRANGERS_BYTES };
        let (frame, len) = reader.next(most, || context.cluster.hear(node)).await?;
        let permit = room.clone().acquire_many_owned((256 + len).min(MOST_UNHANDLED) as u32).await;
        let unhandled = Arc::new(permit.expect("it is never closed"));
        match frame {
            Frame::Hello(hello) => context.take_greeting(node, hello),
            Frame::Status(status) => context.take_status(node, status),
            Frame::Usage(usage) => context.take_usage(node, usage),
            Frame::Accounts(accounts) => context.take_accounts(node, accounts),
            Frame::Leads(leads) => context.take_leads(node, leads),
            Frame::Told { number, answer } => context.cluster.take_answer(node, number, answer),
            Frame::Ask { number, group, question } => {
                context.take_question(node, number, group, question, unhandled)
            }
            Frame::Errand { number, group, pass, wish } => guests.take_errand(number, len, group, pass, wish),
            Frame::Call { number, request } => guests.take_call(number, &request),
            Frame::Bequest(listings) => context.catalog.post(catalog::Mail::Bequest(listings, unhandled)),
            _ if !context.cluster.is_up(node) => {}
            Frame::Loss(account, stream, loss) => context.take_loss(&account, &stream, loss),
            Frame::Report(report) => {
                context.catalog.post(catalog::Mail::Report(node, report, Some(unhandled)))
            }
            Frame::Letters(mut letters) => {
                letters.retain(|(_, letter)| letter.sender() == node);
                // Each thread sends frames of its own, and servers mostly have as many.
                while let Some(&(first, _)) = letters.first() {
                    let owner = |group| (group != CATALOG).then(|| context.worker_index(group));
                    let share = letters.extract_if(.., |(group, _)| owner(*group) == owner(first)).collect();
                    match owner(first) {
                        Some(index) => {
                            context.workers[index].post(worker::Mail::Letters(share, unhandled.clone()))
                        }
                        None => context.catalog.post(catalog::Mail::Letters(share, unhandled.clone())),
                    }
                }
            }
        }
    }
}
