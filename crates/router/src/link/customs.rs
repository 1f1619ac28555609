//! What may cross a leaf link or a gateway: the peer's permissions, less what belongs to one JetStream domain or cluster.

use std::sync::Arc;

use gannet_auth::{Access, Rights};
use gannet_config::{Options, Permissions, SubjectRule};
use gannet_subject::{covers, overlap};

use super::wishes::Admission;
use crate::account::service::REPLY_PREFIX;
use crate::advertised::LOOP_PREFIX;

/// The servers of a cluster or a supercluster take these on each other's word.
const BETWEEN_SERVERS: [&str; 3] = ["$NRG.>", "_GR_.>", "$GR.>"];
/// Each domain has its own of these, which others reach under its name.
const WITHIN_A_DOMAIN: [&str; 3] = ["$JS.API.>", "$KV.>", "$OBJ.>"];
/// MQTT's records of its own clients. Another JetStream would store them too, and never hear that they have ended.
const MQTT_RECORDS: [&str; 3] = ["$MQTT.sess.>", "$MQTT.qos2.in.>", "$MQTT.out.>"];

#[derive(Clone)]
pub(crate) struct Customs {
    /// The peer publishes what comes in, and receives what goes out.
    pub(super) rights: Arc<Rights>,
}

fn names_a_queue(entry: &str) -> bool {
    entry.split_ascii_whitespace().nth(1).is_some()
}

fn filter_of(entry: &str) -> &str {
    entry.split_ascii_whitespace().next().unwrap_or_default()
}

/// Whether the rule may admit a subject that matches the filter. Unlike a client, a link may ask for more than
/// it gets, since it asks on behalf of subscribers who know nothing of the rule.
fn admits_some(rule: &SubjectRule, filter: &[u8]) -> bool {
    (rule.allow.is_empty() || rule.allow.iter().any(|entry| overlap(filter_of(entry).as_bytes(), filter)))
        && !rule.deny.iter().any(|entry| covers(entry.as_bytes(), filter))
}

impl Customs {
    pub(super) fn new(mut permissions: Permissions, passes_jetstream: bool, options: &Options) -> Self {
        let Permissions { publish: inward, subscribe: outward, .. } = &mut permissions;
        // A hub tells its spoke of rules for queue groups, and applies them itself.
        inward.allow.iter_mut().for_each(|entry| *entry = filter_of(entry).into());
        inward.deny.retain(|entry| !names_a_queue(entry));
        let of_domain = WITHIN_A_DOMAIN.iter().filter(|_| !passes_jetstream);
        for denied in BETWEEN_SERVERS.iter().chain(of_domain) {
            inward.deny.push((*denied).into());
            outward.deny.push((*denied).into());
        }
        // Another domain by this one's name must not get its requests.
        let domain = options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_ref());
        outward.deny.extend(domain.filter(|_| !passes_jetstream).map(|domain| format!("$JS.{domain}.API.>")));
        Self { rights: Arc::new(Rights::new(permissions)) }
    }

    /// For a gateway to another JetStream.
    pub(super) fn abroad(options: &Options) -> Self {
        let rule = SubjectRule { deny: MQTT_RECORDS.map(Into::into).into(), ..Default::default() };
        Self::new(
            Permissions { publish: rule.clone(), subscribe: rule, ..Default::default() },
            false,
            options,
        )
    }

    /// Whether the peer is told of this interest.
    pub fn invites(&self, filter: &[u8]) -> bool {
        let Permissions { publish, responses, .. } = self.rights.permissions();
        let may_only_respond = responses.is_some() && publish.allow.is_empty();
        filter.starts_with(LOOP_PREFIX)
            || (filter.starts_with(REPLY_PREFIX) && filter.ends_with(b".>"))
            || (!may_only_respond && admits_some(publish, filter))
    }

    /// What becomes of the peer's interest.
    pub(super) fn admit(&self, filter: &[u8], queue: &[u8]) -> Admission {
        let rule = &self.rights.permissions().subscribe;
        let access = match self.rights.access(filter, queue) {
            Access::Refused if filter.starts_with(LOOP_PREFIX) => Access::Screened,
            Access::Refused if gannet_subject::has_wildcards(filter) && admits_some(rule, filter) => {
                Access::Screened
            }
            access => access,
        };
        Admission::new(access, &self.rights)
    }
}
