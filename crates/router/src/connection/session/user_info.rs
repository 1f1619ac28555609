//! `$SYS.REQ.USER.INFO`, by which a client of any account learns who it is. Its own connection answers.

use std::sync::Arc;
use std::time::SystemTime;

use gannet_config::{Permissions, SubjectRule};
use gannet_wire::Message;
use serde::Serialize;

use super::Session;
use crate::Description;
use crate::account::Account;
use crate::publisher::Publisher;
use crate::values::nanos;

const SUBJECT: &[u8] = b"$SYS.REQ.USER.INFO";

#[derive(Serialize)]
struct Answer<'a> {
    server: Description<'a>,
    data: UserInfo<'a>,
}

#[derive(Serialize)]
struct UserInfo<'a> {
    user: &'a str,
    account: &'a str,
    account_name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<ShownPermissions<'a>>,
    /// The nanoseconds that are left.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<i64>,
}

#[derive(Serialize)]
struct ShownPermissions<'a> {
    publish: ShownRule<'a>,
    subscribe: ShownRule<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    responses: Option<ShownResponses>,
}

#[derive(Serialize)]
struct ShownRule<'a> {
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    allow: &'a [String],
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    deny: &'a [String],
}

/// -1 is no limit.
#[derive(Serialize)]
struct ShownResponses {
    max: i64,
    ttl: i64,
}

impl<'a> ShownPermissions<'a> {
    fn new(Permissions { publish, subscribe, responses }: &'a Permissions) -> Self {
        let shown = |SubjectRule { allow, deny }: &'a SubjectRule| ShownRule { allow, deny };
        let responses = responses.map(|rule| ShownResponses {
            max: rule.max.map_or(-1, u64::cast_signed),
            ttl: rule.ttl.map_or(-1, nanos),
        });
        Self { publish: shown(publish), subscribe: shown(subscribe), responses }
    }
}

impl Session {
    /// Says whether `request` was one. As in nats-server, there is no answer without a system account.
    pub(super) fn answer_user_info(
        &self,
        account: &Arc<Account>,
        request: &Message<'_>,
        out: &mut Publisher,
    ) -> bool {
        let is_asked = request.subject == SUBJECT && !request.reply.is_empty();
        let Some(login) =
            self.login.as_ref().filter(|_| is_asked && self.options.system_account_name().is_some())
        else {
            return false;
        };
        let (identity, settings) = (&login.identity, account.settings());
        let data = UserInfo {
            user: identity.principal.name(),
            account: account.name(),
            account_name: if settings.name_tag.is_empty() { account.name() } else { &settings.name_tag },
            user_name: identity.jwt.as_ref().map(|jwt| &*jwt.name_tag).filter(|name| !name.is_empty()),
            permissions: identity.rights.as_ref().map(|rights| ShownPermissions::new(rights.permissions())),
            expires: identity
                .expires_at
                .and_then(|end| end.duration_since(SystemTime::now()).ok())
                .map(nanos),
        };
        let answer = Answer { server: Description::new(self.shared()), data };
        let payload = &serde_json::to_vec(&answer).expect("plain fields always serialize");
        out.publish(
            account,
            request.reply,
            Message { subject: request.reply, payload, ..Message::default() },
        );
        true
    }
}
