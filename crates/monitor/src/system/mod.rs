//! What the system account may ask of a server, and what the server tells it unasked.

mod desk;
mod events;
mod ocsp;
mod peers;
mod requests;

use std::sync::Arc;

use gannet_router::{Account, Message};
use tokio::sync::{mpsc, oneshot};

use crate::Monitor;
use desk::Desk;
pub(crate) use peers::Peers;

const PING: &str = "$SYS.REQ.SERVER.PING";

/// The system account's wish that the configuration be read again.
pub struct ReloadRequest(oneshot::Sender<Result<(), String>>);

impl ReloadRequest {
    /// An error's text goes to whoever asked.
    pub fn answer(self, outcome: Result<(), String>) {
        _ = self.0.send(outcome);
    }
}

impl Monitor {
    /// Until this is called, such requests are refused.
    pub fn pass_reloads_to(&self, taker: mpsc::Sender<ReloadRequest>) {
        _ = self.reloads.set(taker);
    }

    /// Subscribes at once, and answers until the future is dropped. `None` without a system account.
    pub fn serve_system_account(self: Arc<Self>) -> Option<impl Future<Output = ()> + Send> {
        let account = self.system_account()?;
        let own = format!("$SYS.REQ.SERVER.{}.*", self.router.server_id());
        let about_servers = Desk::open(&self.router, &account, [PING.into(), format!("{PING}.*"), own]);
        // Every account may ask about itself, so these must not crowd out the others.
        let filters = requests::ABOUT_ACCOUNTS.map(|kind| format!("$SYS.REQ.ACCOUNT.*.{kind}"));
        let about_accounts = Desk::open(&self.router, &account, filters);
        let (heartbeats, events) =
            (self.clone().send_heartbeats(&account), self.clone().send_events(&account));
        let peers = self.clone().follow_peers(&account);
        let rejections = self.clone().send_rejections();
        Some(async move {
            let (servers, accounts) = (self.answer_all(about_servers), self.answer_all(about_accounts));
            tokio::join!(servers, accounts, heartbeats, events, peers, rejections);
        })
    }

    /// Tells the system account that the server sends its clients away.
    pub fn announce_lame_duck(&self) {
        self.announce("LAMEDUCK");
    }

    /// Tells the system account that the server stops, so that its peers cease to count it.
    pub fn announce_shutdown(&self) {
        self.announce("SHUTDOWN");
    }

    fn announce(&self, event: &str) {
        let body = serde_json::json!(self.router.describe()).to_string();
        self.send(self.event_subject(event).as_bytes(), b"", body.as_bytes());
    }

    fn system_account(&self) -> Option<Arc<Account>> {
        self.router.account(self.router.options().system_account_name()?)
    }

    fn event_subject(&self, event: &str) -> String {
        format!("$SYS.SERVER.{}.{event}", self.router.server_id())
    }

    fn send(&self, subject: &[u8], headers: &[u8], payload: &[u8]) {
        let Some(account) = self.system_account() else { return };
        let mut relay = self.router.relay();
        relay.publish(&account, Message { subject, reply: b"", headers, payload });
        drop(relay.finish());
    }
}
