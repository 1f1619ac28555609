//! One stream on this server: its group, its subscriptions, and what others have been told of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gannet_group::{Ailment, Group, Turn};
use gannet_replica::Assignment;
use gannet_router::Message;
use gannet_schema::{Action, Event, MILLISECOND, StreamInfo};
use gannet_store::FileChanges;
use gannet_stream::{Call, Outlet, Request, Stream};

use super::inbox::{Load, Purpose};
use super::outlet::{Desk, Lines, Part, StreamOutlet};
use crate::Trouble;
use crate::catalog::{self, Extent, Listing, Offer, Report};
use crate::cluster::Reign;
use crate::context::Context;
use crate::tenant::Terms;

/// A report to the catalog is repeated at this pace. A replica has been without a leader as long before it says so.
const REPORT_EVERY: i64 = 400 * MILLISECOND;

/// Servers that start together are admitted within this, and their leads should stay spread.
const UNSERVED_PATIENCE: i64 = 1000 * MILLISECOND;

pub(super) struct Hosted {
    pub group: Group,
    /// `None` if no account can reach the stream. It is then only kept.
    pub lines: Option<Lines>,
    duty: Duty,
    /// Its share of the worker's load.
    load: (u64, u64),
    announced: Option<Reign>,
    ailment: Option<Ailment>,
    passes_at: Option<i64>,
    commit_timer: super::vitals::CommitTimer,

    /// It is offered again once it has logged the consumers that it was given.
    pub is_inheriting: bool,
    /// It has had work in this turn.
    pub is_touched: bool,
    /// It has had work since the last upkeep.
    pub is_busy: bool,
    /// Its share of the entries that the worker keeps for other replicas.
    pub kept_bytes: usize,
}

/// What the catalog has said of it.
#[derive(Default)]
struct Duty {
    /// The account and the stream.
    names: (String, String),
    is_wanted: bool,
    is_moving: bool,
    era: u64,
    report_at: i64,
}

fn outlet<'a>(desk: &'a mut Desk, lines: &'a mut Option<Lines>) -> Option<StreamOutlet<'a>> {
    Some(StreamOutlet { desk, lines: lines.as_mut()? })
}

impl Hosted {
    pub fn new(group: Group) -> Box<Self> {
        let (lines, duty, load, announced, ailment) = Default::default();
        Box::new(Self {
            group,
            lines,
            duty,
            load,
            announced,
            ailment,
            passes_at: None,
            commit_timer: Default::default(),
            is_inheriting: false,
            is_touched: false,
            is_busy: false,
            kept_bytes: 0,
        })
    }

    pub fn follow(&mut self, desk: &Desk, turn: &Turn<'_>, Listing { definition, assignment, .. }: &Listing) {
        let own = &desk.context.cluster.own;
        self.group.follow(definition, assignment, own.founder(definition.config.storage), turn);
        self.lines.iter_mut().for_each(|lines| lines.holders = assignment.wanted().into());
        self.duty = Duty {
            names: (definition.account.clone(), definition.config.name.clone()),
            is_wanted: assignment.wanted().contains(&own.node()),
            is_moving: assignment.is_moving(),
            era: assignment.era(),
            report_at: 0,
        };
    }

    pub fn follow_terms(&mut self, desk: &mut Desk, terms: Arc<Terms>) {
        self.serve(desk, |group, out| {
            out.lines.set_terms(&out.desk.context, terms);
            group.follow_settings(out);
        });
    }

    /// Calls `act` with the way to the stream's clients, if it has any.
    pub fn serve<T>(
        &mut self,
        desk: &mut Desk,
        act: impl FnOnce(&mut Group, &mut StreamOutlet<'_>) -> T,
    ) -> Option<T> {
        Some(act(&mut self.group, &mut outlet(desk, &mut self.lines)?))
    }

    /// False if it does not lead.
    pub fn handle_messages<'a>(
        &mut self,
        desk: &mut Desk,
        purpose: Purpose,
        part: Part,
        messages: impl Iterator<Item = Message<'a>>,
    ) -> bool {
        let Some(mut out) = outlet(desk, &mut self.lines) else { return false };
        let led = self.group.lead(&mut out, |leader, stream, out| {
            messages.for_each(|message| match (purpose, part) {
                (Purpose::Publish, _) => leader.handle_publish(stream, out, message),
                (Purpose::DirectGet, _) => leader.handle_direct_get(stream, out, message),
                (Purpose::Pull, Part::Consumer(id)) => leader.handle_pull(stream, out, id, message),
                (Purpose::Ack, Part::Consumer(id)) => leader.handle_ack(stream, out, id, message),
                (Purpose::FlowControl, Part::Consumer(id)) => {
                    leader.handle_flow_control(stream, out, id, message)
                }
                (_, Part::Link(id)) => leader.handle_link(stream, out, id, message),
                (_, Part::Stream | Part::Consumer(_)) => {}
            })
        });
        led.is_some()
    }

    pub fn handle_request(&mut self, desk: &mut Desk, request: Request) {
        self.serve(desk, |group, out| group.handle_request(out, request));
    }

    /// Shows the stream's info, once what came before has been applied.
    pub fn describe(&mut self, desk: &mut Desk, show: impl FnOnce(StreamInfo) + Send + 'static) {
        let Some(lines) = &self.lines else { return };
        let (domain, group) = (lines.tenant.domain.clone(), &self.group);
        let cluster = lines.describe(&desk.context, group.replica(), group.leader_since());
        let inspect =
            move |stream: &mut Stream| show(StreamInfo { cluster, ..stream.info(&domain, crate::now()) });
        self.handle_request(desk, Request::inside(Call::Inspect(Box::new(inspect))));
    }

    /// True if anything was applied.
    pub fn apply_committed(&mut self, desk: &mut Desk, turn: &Turn<'_>) -> bool {
        let has_applied = self.group.apply_committed(turn, outlet(desk, &mut self.lines).as_mut());
        // Before any answer leaves, since its reader may at once use the room that was made.
        self.settle_accounts(desk);
        desk.take_letters(&mut self.group);
        has_applied
    }

    fn settle_accounts(&mut self, desk: &Desk) {
        let replicas =
            self.group.leader().map_or(0, |_| self.group.stream.definition().config.num_replicas.max(1));
        if let Some(lines) = &mut self.lines {
            lines.charge(&desk.context, self.group.charge(), replicas as u64);
        }
    }

    /// Returns when the next turn is due at the latest.
    pub fn finish_turn(&mut self, desk: &mut Desk, turn: &Turn<'_>, load: &Load) -> Option<i64> {
        let passes_at = self.pass_unserved_lead(desk, turn);
        let due = self.group.finish_turn(turn, outlet(desk, &mut self.lines).as_mut());
        self.commit_timer.look(&self.group, turn.at.now, &desk.context.disk);
        let now = self.group.leader().map_or((0, 0), |leader| {
            let (held, held_bytes) = leader.held();
            (held, held_bytes + leader.bytes_in_flight())
        });
        load.correct(std::mem::replace(&mut self.load, now), now);
        self.settle_accounts(desk);
        desk.take_letters(&mut self.group);
        self.show_ailment(desk);
        if !desk.context.cluster.is_clustered() {
            return due;
        }
        if self.group.leader().is_none() && self.group.stream.messages().holds_erased_files() {
            desk.context.must_erase.store(true, Relaxed);
            desk.context.disk.wake_keeper();
        }
        if self.is_inheriting && self.group.replica().is_settled() {
            self.is_inheriting = false;
            desk.context
                .catalog
                .post(catalog::Mail::Orphan(self.group.id(), self.offer(&desk.context, true)));
        }
        self.announce_lead(desk);
        [due, self.report(desk, turn), passes_at].into_iter().flatten().min()
    }

    /// Raft may elect a server that lacks the account, or that the catalog has not admitted. Gives the time to
    /// look again.
    fn pass_unserved_lead(&mut self, desk: &Desk, turn: &Turn<'_>) -> Option<i64> {
        let (cluster, replica) = (&desk.context.cluster, self.group.replica());
        if self.lines.is_some() || replica.is_sole_voter() || replica.leader() != Some(cluster.node()) {
            self.passes_at = None;
            return None;
        }
        let passes_at = self.passes_at.get_or_insert(turn.at.now + UNSERVED_PATIENCE);
        if *passes_at <= turn.at.now {
            *passes_at = turn.at.now + UNSERVED_PATIENCE;
            let logged = Some(&self.group.stream.definition().account).filter(|account| !account.is_empty());
            let account = logged.unwrap_or(&self.duty.names.0).clone();
            if cluster.serves(cluster.node(), &account) != Some(true) {
                self.group.pass_the_lead(turn, |node| cluster.serves(node, &account) == Some(true));
            }
        }
        self.passes_at
    }

    fn announce_lead(&mut self, desk: &mut Desk) {
        let (group, reign) = (&self.group, self.group.reign());
        if std::mem::replace(&mut self.announced, reign) == reign {
            return;
        }
        desk.leads.push((group.id(), reign));
        let Some(cluster) = desk.context.cluster.describe(group.id(), group.replica(), None) else { return };
        let Some(lines) = self.lines.as_ref().filter(|_| !self.duty.names.1.is_empty()) else { return };
        let ((account, stream), leader, replicas) = (&self.duty.names, &*cluster.leader, &*cluster.replicas);
        let consumers = group.stream.consumer_configs().map(|config| &*config.name);
        // Operators watch for these in the system account, whoever owns the stream.
        let mut announce = |event| {
            lines.tenant.announce(&mut desk.publisher, event, desk.now);
            if let Some(system) = &desk.context.system {
                system.announce_for(account, &mut desk.publisher, event, desk.now);
            }
        };
        if reign.is_some() {
            log::info!("JetStream cluster new stream leader for '{account} > {stream}'");
            announce(Event::StreamLeaderElected { stream, leader, replicas });
            consumers.for_each(|consumer| {
                announce(Event::ConsumerLeaderElected { stream, consumer, leader, replicas })
            });
        } else if 2 * replicas.iter().filter(|peer| peer.offline).count() > replicas.len() {
            log::warn!("JetStream cluster stream '{account} > {stream}' has NO quorum, stalled");
            announce(Event::StreamQuorumLost { stream, replicas });
            consumers.for_each(|consumer| announce(Event::ConsumerQuorumLost { stream, consumer, replicas }));
        }
    }

    /// Tells the catalog what only it can act on. Gives the time to look again.
    fn report(&mut self, desk: &Desk, turn: &Turn<'_>) -> Option<i64> {
        let (replica, duty) = (self.group.replica(), &mut self.duty);
        let stranded_since = replica.leaderless_since().filter(|_| duty.is_moving || replica.is_in_memory());
        let (due, report) = match stranded_since {
            Some(since) => (
                duty.report_at.max(since + REPORT_EVERY),
                Report::Stranded { group: self.group.id(), era: duty.era, survivor: replica.survivor() },
            ),
            None if duty.is_moving => (
                duty.report_at,
                Report::Settled { group: self.group.id(), revision: replica.settled_revision()? },
            ),
            None => return None,
        };
        if due > turn.at.now {
            return Some(due);
        }
        desk.context.report(report);
        duty.report_at = turn.at.now + REPORT_EVERY;
        Some(duty.report_at)
    }

    fn show_ailment(&mut self, desk: &Desk) {
        let ailment = self.group.ailment().filter(|_| self.duty.is_wanted);
        if ailment == self.ailment {
            return;
        }
        let error = ailment.as_ref().map(|ailment| match ailment {
            Ailment::Paused(error) => format!("is paused: {error}"),
            Ailment::Damaged => "has damaged messages, and is being repaired from its peers".to_owned(),
            Ailment::CatchingUp => "is not current: it waits for a copy from its leader".to_owned(),
            Ailment::Leaderless => "has no leader".to_owned(),
        });
        let ((account, stream), mut troubles) = (self.duty.names.clone(), desk.context.troubles.lock());
        match error {
            Some(error) => troubles.insert(self.group.id(), Trouble::Stream { account, stream, error }),
            None => troubles.remove(&self.group.id()),
        };
        self.ailment = ailment;
    }

    /// What the cluster may adopt, if this is the only replica of a stream.
    pub fn offer(&self, context: &Context, has_inherited: bool) -> Option<Box<Offer>> {
        let (replica, stream) = (self.group.replica(), &self.group.stream);
        let is_whole = replica.is_alone() && stream.definition().revision > 0 && !stream.is_restoring();
        (is_whole && context.cluster.is_clustered()).then(|| {
            let assignment = Assignment::held_by(context.cluster.node(), replica);
            let listing = Listing::new(self.group.id(), stream.definition().clone(), assignment);
            let consumers = if listing.replicas() > 1 { stream.export_consumers() } else { Vec::new() };
            let (created, log) = (listing.definition.created, stream.messages());
            let extent = Extent { created, last_seq: log.last_seq(), last_time: log.last_time() };
            Box::new(Offer { listing, extent, consumers, has_inherited })
        })
    }

    /// Ends its lead and its subscriptions. Its replica goes on.
    pub fn stop_serving(&mut self, desk: &mut Desk) {
        self.serve(desk, |group, out| group.shut_down(out));
        self.lines.take().into_iter().for_each(|lines| lines.close(desk));
    }

    /// Stops serving clients, and forgets what the catalog has said.
    pub fn shelve(&mut self, desk: &mut Desk) {
        self.stop_serving(desk);
        self.duty = Duty::default();
        self.show_ailment(desk);
        self.announce_lead(desk);
    }

    /// Ends the replica, and gives its files.
    pub fn remove(mut self, desk: &mut Desk, load: &Load, is_deleted: bool) -> FileChanges {
        self.serve(desk, |group, out| {
            if is_deleted && group.announce_deletion(out) && !group.stream.is_restoring() {
                out.announce(Event::Stream {
                    stream: &group.stream.definition().config.name,
                    action: Action::Delete,
                });
            }
        });
        self.shelve(desk);
        load.correct(self.load, (0, 0));
        self.group.into_files()
    }
}
