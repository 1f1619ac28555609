//! Keeps one connection to each gannet with JetStream that there is a route to, and reads it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use gannet_links::{Mesh, MeshView, SideChannel, SideReader};
use gannet_replica::Node;
use gannet_store::decode;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::errands::Guests;
use super::frame::{Frame, Hello, MOST_FRAME_BYTES, MOST_STRANGERS_BYTES, VERSIONS};
use super::link::Link;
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

/// Runs until it is dropped.
pub(crate) async fn run(context: Arc<Context>, mesh: Mesh) {
    let (mut view, mut callers) = (mesh.view(), mesh.take_side_channels());
    let (mut tasks, mut dialling) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    let _subscriptions = (context.take_trailers(), context.take_answers());
    let mut beats = tokio::time::interval(BEAT_EVERY);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    view.mark_changed();
    loop {
        tokio::select! {
            _ = beats.tick() => {
                context.beat();
                context.tenants.homeward.forget_old_marks();
            }
            Some(_) = tasks.join_next() => {}
            Some((server_id, socket)) = callers.recv() => drop(tasks.spawn(serve(context.clone(), server_id, socket))),
            Ok(()) = view.changed() => {
                let view = view.borrow_and_update().clone();
                // Of each pair, the server with the lower id dials.
                let is_to_be_dialled = |id: &String| context.router.server_id() < &**id;
                let wanted: Vec<_> = expected(&view).filter(is_to_be_dialled).collect();
                dialling.retain(|_, task| !task.is_finished());
                for server_id in wanted {
                    let dial = dial(context.clone(), mesh.clone(), server_id.clone());
                    dialling.entry(server_id).or_insert_with(|| tasks.spawn(dial));
                }
                context.follow_routes(&view, expected(&view).collect());
            }
        }
    }
}

fn expected(view: &MeshView) -> impl Iterator<Item = String> {
    view.peers.iter().filter(|peer| peer.is_gannet && peer.has_jetstream).map(|peer| peer.server_id.clone())
}

/// A link may outlive its route. The task outlasts that by a while, since the route may be back at once.
async fn dial(context: Arc<Context>, mesh: Mesh, server_id: String) {
    let (mut view, mut failures) = (mesh.view(), 0_u32);
    loop {
        let is_routed = view.wait_for(|view| expected(view).any(|id| id == server_id));
        if !timeout(LONGEST_SILENCE, is_routed).await.is_ok_and(|found| found.is_ok()) {
            return;
        }
        match mesh.dial_side(&server_id).await {
            Ok(socket) => {
                failures = 0;
                serve(context.clone(), server_id.clone(), socket).await;
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == FAILURES_BEFORE_WARNING {
                    log::warn!(
                        "JetStream does not work with server {server_id:?}: it has a route, but a second connection \
                         to its route port fails: {error}. Open that port both ways, or set its cluster.advertise"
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
