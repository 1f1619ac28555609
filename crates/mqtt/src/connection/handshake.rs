//! From a new socket to CONNACK: the login, and the session that the client resumes or starts.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use gannet_auth::Credentials;
use gannet_router::Visitor;
use gannet_stream::errand::{Epoch, Errand, Returned, Selection, Stamp};
use gannet_wire::Message;
use tokio::time::{Instant, timeout};

use super::access::{allowed_will, check_subscription};
use super::flights::{Flight, Origin, Stage};
use super::inbound::{Hold, MOST_ALIASES, RECEIVE_MAXIMUM};
use super::queues::OWN;
use super::{Connection, Ending, Mailbox};
use crate::Mqtt;
use crate::fault::{Failure, Fault, Shown};
use crate::headers::{self, Block, Marks};
use crate::packet::PacketError::Forbidden;
use crate::packet::write::Writer;
use crate::packet::{self, Ack, Connect, Frame, Property, PropertyList, Qos, Value, Version};
use crate::publication::{Converter, Kept};
use crate::round::publish_will;
use crate::session::{Key, NEVER, Record, Seat, Session, held_subject};
use crate::stores::Store;
use crate::tenant::Tenant;
use crate::topic::Filter;

/// Room for five fields of the greatest length, and properties.
const LARGEST_CONNECT: usize = 512 << 10;
/// The time for CONNECT where nobody has to log in. Devices are on slow networks.
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// A client that has its session, with all that it has asked for.
pub(super) struct Admission {
    pub tenant: Arc<Tenant>,
    pub session: Session,
    pub mailbox: Arc<Mailbox>,
    /// With its delay in seconds.
    pub will: Option<(Kept, u32)>,
    pub keep_alive: Duration,
    pub receive_maximum: u16,
    pub most_aliases: u32,
    pub max_payload: usize,
    pub greeting: Greeting,
}

/// What CONNACK says, and what a resumed session goes on with.
pub(super) struct Greeting {
    properties: PropertyList,
    resumed: Option<Record>,
}

/// The refusal has been written, if there is one to write.
pub(super) async fn admit(
    mqtt: &Mqtt,
    visitor: &mut Visitor,
    input: &mut Vec<u8>,
    writer: &mut Writer,
) -> Option<Admission> {
    let broker = &mqtt.broker;
    let patience = visitor.login_timeout().unwrap_or(CONNECT_TIME);
    let frame = timeout(patience, read_connect(visitor, input))
        .await
        .unwrap_or(Err(Fault::ConnectTimeout(patience).into()));
    let frame = match frame {
        Ok(frame) => frame,
        Err(Ending::Fault(fault)) => {
            broker.report(&*visitor, &fault);
            visitor.note_close(fault.close_reason());
            return None;
        }
        Err(_) => return None,
    };
    let rest = input.split_off(frame.length);
    let (packet, mut version) = (std::mem::replace(input, rest), None);
    let parsed = packet::parse_connect(frame.body(&packet)?, &mut version);
    writer.version = version.unwrap_or(Version::V3);
    let (label, outcome) = match parsed {
        Ok(connect) => {
            (format!(" - {}", Shown::new(connect.client_id)), log_in(mqtt, visitor, writer, &connect).await)
        }
        Err(error) => (String::new(), Err(error.into())),
    };
    let refuse = |fault: &Fault| {
        broker.report(format_args!("{visitor}{label}"), fault);
        visitor.note_close(fault.close_reason());
        writer.refuse_connect(fault.reason(), &fault.explanation());
    };
    outcome.inspect_err(refuse).ok()
}

async fn read_connect(visitor: &mut Visitor, input: &mut Vec<u8>) -> Result<Frame, Ending> {
    poll_fn(|cx| {
        loop {
            visitor.poll_backlog(cx, Instant::now()).map_err(|_| Ending::Closed)?;
            visitor.poll_review(cx, Instant::now()).map_err(Fault::from)?;
            match Frame::read(input).map_err(Fault::from)? {
                Some(frame) if !frame.is_connect() => Err(Fault::NoConnect)?,
                Some(Frame { length: size, .. }) if size > LARGEST_CONNECT => {
                    Err(Fault::ConnectTooLarge { size, limit: LARGEST_CONNECT })?
                }
                Some(frame) if frame.length <= input.len() => return Poll::Ready(Ok(frame)),
                Some(_) | None => {}
            }
            if !matches!(ready!(visitor.poll_read(cx, input)), Ok(1..)) {
                return Poll::Ready(Err(Ending::Closed));
            }
        }
    })
    .await
}

async fn log_in(
    mqtt: &Mqtt,
    visitor: &mut Visitor,
    writer: &mut Writer,
    connect: &Connect<'_>,
) -> Result<Admission, Fault> {
    let number = |property| connect.properties.number(property);
    writer.largest_packet = number(Property::MaximumPacketSize).map_or(usize::MAX, |size| size as usize);
    writer.wants_problems = number(Property::WantsProblems) != Some(0);
    if connect.properties.get(Property::AuthenticationMethod).is_some() {
        return Err(Fault::AuthenticationMethod);
    } else if connect.properties.get(Property::AuthenticationData).is_some() {
        return Err(Forbidden("CONNECT has authentication data without a method").into());
    } else if connect.client_id.is_empty() && !connect.clean_start && writer.version == Version::V3 {
        return Err(Fault::EmptyClientId);
    }
    let password = Box::<str>::from(String::from_utf8_lossy(connect.password));
    let offered =
        Credentials { user: connect.user.into(), token: password.clone(), password, ..Default::default() };
    let account = visitor.log_in(offered, connect.client_id).await?;
    let tenant =
        &mqtt.tenant(account.name()).ok_or_else(|| Fault::NoJetStream(Shown::new(account.name())))?;
    tenant.activate();
    if let Some(hub) = &tenant.hub {
        hub.reach(mqtt.broker.options.js_api_timeout).await?;
    }

    let (server, options) = (&mqtt.broker.server, mqtt.broker.current());
    let max_payload = visitor.max_payload();
    let will = will_of(tenant, connect, max_payload)?;
    let assigned = connect
        .client_id
        .is_empty()
        .then(|| std::iter::repeat_with(fastrand::alphanumeric).take(22).collect::<String>());
    let id = assigned.as_deref().unwrap_or(connect.client_id);
    let expiry = match writer.version {
        Version::V3 if !connect.clean_start => NEVER,
        _ => number(Property::SessionExpiry).unwrap_or(0),
    };
    let mailbox = Arc::new(Mailbox::new(server.max_pending));
    let (session, resumed) =
        open_session(tenant, visitor, id, &mailbox, connect.clean_start, expiry, &will).await?;

    let mut properties = PropertyList::default();
    let shorter_expiry = options
        .consumer_inactive_threshold
        .map(|most| most.as_secs().max(1))
        .filter(|&most| most < expiry.into());
    for (property, number) in [
        (Property::SessionExpiry, shorter_expiry.map(|seconds| seconds as u32)),
        (Property::ReceiveMaximum, Some(RECEIVE_MAXIMUM.into())),
        (Property::MaximumQos, options.reject_qos2_publish.then_some(1)),
        (Property::MaximumPacketSize, Some(max_payload.max(1) as u32)),
        (Property::TopicAliasMaximum, Some(MOST_ALIASES.into())),
    ] {
        number.into_iter().for_each(|number| properties.add(property, Value::Number(number)));
    }
    assigned.iter().for_each(|id| properties.add(Property::AssignedClientId, Value::Text(id)));
    if number(Property::WantsResponseTopic) == Some(1) {
        properties
            .add(Property::ResponseInformation, Value::Text(&format!("_INBOX/{}", session.key().as_str())));
    }
    Ok(Admission {
        tenant: tenant.clone(),
        session,
        mailbox,
        will,
        keep_alive: Duration::from_secs(connect.keep_alive.into()),
        receive_maximum: number(Property::ReceiveMaximum).map_or(u16::MAX, |most| most as u16),
        most_aliases: number(Property::TopicAliasMaximum).unwrap_or(0),
        max_payload,
        greeting: Greeting { properties, resumed },
    })
}

fn will_of(tenant: &Tenant, connect: &Connect<'_>, max_payload: usize) -> Result<Option<(Kept, u32)>, Fault> {
    let Some(will) = &connect.will else { return Ok(None) };
    if will.qos == Qos::ExactlyOnce && tenant.broker.options.reject_qos2_publish {
        return Err(Fault::Qos2);
    } else if will.payload.len() > max_payload {
        return Err(Fault::TooLarge { size: will.payload.len(), limit: max_payload });
    }
    let mut converter = Converter::default();
    let message =
        Some(converter.convert(will, &tenant.account, None)?).filter(|message| !message.subject.is_empty());
    Ok(message.map(|message| (Kept::new(message), will.properties.number(Property::WillDelay).unwrap_or(0))))
}

/// Also gives the record that the session had, if it is resumed. A client id belongs to the account, so the
/// session may be another user's, and keeps only the subscriptions that this one may have.
async fn open_session(
    tenant: &Arc<Tenant>,
    visitor: &mut Visitor,
    id: &str,
    mailbox: &Arc<Mailbox>,
    clean_start: bool,
    expiry: u32,
    will: &Option<(Kept, u32)>,
) -> Result<(Session, Option<Record>), Fault> {
    // The earlier connection finishes its round, publishes its will and saves the session.
    let patience = 3 * tenant.broker.options.js_api_timeout;
    let seat = tokio::select! {
        biased;
        seat = timeout(patience, Seat::take(tenant.clone(), Key::of(id), Some(mailbox.clone()))) => seat,
        // Without a majority it waits for one, and this client is better told so.
        Err(failure) = tenant.probe(), if tenant.is_clustered() => return Err(failure.into()),
    };
    let mut session = Session::load(seat.or(Err(Fault::SessionBusy(patience)))?, id).await?;
    let (mut old, now) = (session.record().clone(), crate::now());
    if old.id != id {
        return Err(Fault::ClientIdClash(Shown::new(&old.id)));
    }
    let resumes = old.is_stored() && !clean_start && old.ends_at.is_none_or(|end| end > now);
    if let Some((will, _)) = old.will.as_ref().filter(|&&(_, due)| due <= now || !resumes) {
        publish_will(tenant, will).await?;
    }
    if !resumes && (old.is_written() || expiry > 0) {
        session.end().await?;
    }
    if resumes {
        prune(tenant, visitor, &mut old);
    } else {
        old.filters.clear();
    }
    let filters = old.filters.clone();
    let last_will = allowed_will(visitor, will).filter(|_| tenant.is_clustered()).cloned();
    match session.change(Record { expiry, filters, last_will, ..Record::none(id) }).await {
        // A full disk must not keep a client from emptying its queue.
        Err(Failure::Refused(..)) if resumes => {}
        outcome => outcome?,
    }
    Ok((session, resumes.then_some(old)))
}

/// Drops the subscriptions that the visitor's permissions or its limit do not allow.
fn prune(tenant: &Tenant, visitor: &Visitor, Record { id, filters, .. }: &mut Record) {
    let (limit, mut kept) = (visitor.max_subscriptions(), 0);
    let mut check = |text: &str, filter: Filter| {
        check_subscription(visitor, text, &filter)?;
        kept += 1;
        if kept > limit {
            return Err(Fault::SubscriptionLimit {
                filter: Shown::new(text),
                what: "max_subscriptions",
                limit,
            });
        }
        Ok(())
    };
    let report = |fault: &Fault| tenant.broker.report(format_args!("{visitor} - {}", Shown::new(id)), fault);
    filters.retain(|text, _| {
        Filter::new(text).is_ok_and(|filter| check(text, filter).inspect_err(report).is_ok())
    });
}

impl Connection {
    /// Takes up a resumed session, and sends CONNACK.
    pub(super) async fn greet(&mut self, Greeting { properties, resumed }: Greeting) -> Result<(), Fault> {
        let released = match &resumed {
            Some(record) => self.resume(record).await?,
            None => Vec::new(),
        };
        self.sender.writer.connack(resumed.is_some(), &properties);
        released.into_iter().for_each(|id| self.sender.writer.ack(Ack::Pubrel, id));
        Ok(())
    }

    /// Gives the ids whose PUBRELs are to be sent again, in their order.
    async fn resume(&mut self, record: &Record) -> Result<Vec<u16>, Failure> {
        let (tenant, mut headers, mut released, mut tokens) =
            (self.tenant.clone(), Vec::new(), Vec::new(), Vec::new());
        for_each(&tenant, Store::Held, held_subject(&record.id, '*'), |token, stored| {
            let (marks, id) = (Marks::read(stored.headers), gannet_subject::tokens(stored.subject).last());
            let Some(id) = id.and_then(|id| str::from_utf8(id).ok()?.parse().ok()) else { return };
            let mut block = Block::new(&mut headers);
            block.add("Pub", b"2").add_all(stored.headers, &["Pub", "Retain", "Subject", "Mapped"]);
            if marks.retain {
                block.add("Retain", b"true");
            }
            block.finish();
            let message = Kept::new(Message { subject: marks.subject, headers: &headers, ..stored });
            self.inbound
                .hold(id, Hold { message, token: Some(token), is_released: false, is_allowed: false });
        })
        .await?;
        for_each(&tenant, Store::Releases, self.session.key().release_subject('*'), |_, stored| {
            released.extend(headers::number::<u16>(stored.headers, "PubRel"));
            tokens.extend(headers::number::<u64>(stored.headers, "Token"));
        })
        .await?;
        let (stage, sent_at) = (Stage::Released { is_recorded: true }, Instant::now());
        for &id in &released {
            self.flights.insert(
                id,
                Flight { origin: Origin::Earlier, epoch: Default::default(), seq: 0, stage, sent_at },
            );
        }
        // What has had its PUBREL must not come again, and all else that was sent must.
        let consumer = self.queues[&OWN].consumer.clone();
        let rewind = |epoch: Epoch, done| {
            let acked = tokens.iter().filter_map(|&token| epoch.seq(token)).collect();
            Errand::Settle { consumer: consumer.clone(), acked, returned: Returned::All, done }
        };
        tenant.ask(Store::Messages, rewind).await?;
        for (text, filter, options) in record.parsed() {
            let subscription = self.subscriptions.put(text, filter, options);
            record
                .owed_retained
                .get(text)
                .into_iter()
                .for_each(|&owed| self.scans.add(subscription, owed, true));
            self.open_queue(text);
        }
        if !record.filters.is_empty() {
            tenant.spread_interest().await;
        }
        Ok(released)
    }
}

/// Shows `visit` each message that matches, with its token. A stream that is missing has none.
async fn for_each(
    tenant: &Tenant,
    store: Store,
    filter: String,
    mut visit: impl FnMut(u64, Message<'_>),
) -> Result<(), Failure> {
    let mut from = 0;
    loop {
        let page = match tenant
            .scan(store, Selection::Oldest { filters: vec![filter.clone()], from, through: u64::MAX })
            .await
        {
            Err(Failure::Missing(..)) => return Ok(()),
            outcome => outcome?,
        };
        for (Stamp { seq, .. }, message) in page.messages.iter() {
            visit(page.epoch.token(seq), message);
            from = seq + 1;
        }
        if !page.is_full() {
            return Ok(());
        }
    }
}
