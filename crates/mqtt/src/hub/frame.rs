//! What goes over a line, and what a hub lets a leaf ask. Any change here needs a new [`super::line::VERSION`].

use gannet_stream::errand::{Edit, Epoch, Outcome, Returned, Selection, Wish};
use serde::{Deserialize, Serialize};

use crate::cluster::is_a_tenure;
use crate::session::{Key, is_our_consumer};
pub use crate::stores::Store;

/// From the leaf. Each with a number is answered by [`Down::Told`].
#[derive(Serialize, Deserialize)]
pub enum Up {
    /// The leaf is there, under this tenure.
    Tenure(u64),
    Errand {
        number: u64,
        store: Store,
        epoch: Epoch,
        pass: Option<u64>,
        wish: Wish,
    },
    /// Done once the server with this tenure has given the session up.
    Evict {
        number: u64,
        key: String,
        tenure: u64,
    },
    /// Done once the hub has taken in what the leaf has sent before, and with `is_stored` has it on disk.
    Trail {
        number: u64,
        is_stored: bool,
    },
    /// Answers [`Down::Seated`] with the sessions in use, or [`Down::Evict`] with none.
    Present {
        number: u64,
        tenure: Option<u64>,
        seated: Vec<String>,
    },
}

/// From the hub.
#[derive(Serialize, Deserialize)]
pub enum Down {
    /// The first frame, and sent again whenever it changes.
    Status(Status),
    /// Without an outcome it may have been done in whole or in part.
    Told {
        number: u64,
        outcome: Option<Outcome>,
    },
    Seated {
        number: u64,
    },
    Evict {
        number: u64,
        key: String,
        tenure: u64,
    },
}

/// The account's streams, in the order of [`Store::ALL`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub epochs: [Option<Epoch>; 5],
    pub troubles: [Option<String>; 5],
    /// It changes whenever records or consumers may have been lost.
    pub losses: u64,
    pub is_migrating: bool,
    pub has_neighbours: bool,
}

/// Whether a leaf's MQTT would ask this of a stream whose subjects start with `prefix`. The stream itself checks
/// that subjects and names are well formed.
pub fn is_a_leafs(wish: &Wish, store: Store, prefix: &str, pass: Option<u64>, tenure: u64) -> bool {
    let is_allowed = |(edit, message): (Edit, gannet_wire::Message<'_>)| {
        let rest = message.subject.strip_prefix(prefix.as_bytes());
        match edit {
            Edit::Claim(claim) => claim == tenure,
            _ if pass.is_none() => false,
            Edit::Put | Edit::Ensure | Edit::Clear => rest.is_some(),
            Edit::PutOnce(claim) => store == Store::Messages && rest.is_some() && !is_a_tenure(claim),
            Edit::Swap(_) => store == Store::Sessions && rest.and_then(Key::parse).is_some(),
            Edit::Unclaim(_) | Edit::Remove(_) => true,
            Edit::Move(_) => false,
        }
    };
    let is_a_queue = |name: &str| store == Store::Messages && is_our_consumer(name);
    match wish {
        _ if !is_a_tenure(tenure) => false,
        Wish::Edit(edits) => edits.iter().all(is_allowed),
        _ if pass.is_none() => false,
        Wish::Scan(_) | Wish::Survey => true,
        Wish::Follow(following) | Wish::Join { following, .. } => {
            is_a_queue(&following.name) && following.absorbed.is_empty()
        }
        Wish::Leave { consumer, .. }
        | Wish::Unfollow(consumer)
        | Wish::Fetch { consumer, .. }
        | Wish::Settle { consumer, .. } => is_a_queue(consumer),
    }
}

/// The memory that a wish takes beyond its frame, in which an item of a list may be a single byte.
pub(super) fn overhead(wish: &Wish) -> usize {
    /// For an edit with its outcome, or a text with its allocation.
    const ITEM: usize = 64;
    ITEM * match wish {
        Wish::Edit(edits) => edits.len(),
        Wish::Scan(Selection::Oldest { filters, .. }) => filters.len(),
        Wish::Scan(Selection::These(seqs)) => seqs.len(),
        Wish::Follow(following) => following.filters.len(),
        Wish::Join { following, members } => following.filters.len() + members.len(),
        Wish::Leave { members, .. } => members.len(),
        Wish::Settle { acked, returned: Returned::These(seqs) | Returned::Leaving(seqs), .. } => {
            acked.len() + seqs.len()
        }
        Wish::Settle { acked, returned: Returned::All, .. } => acked.len(),
        Wish::Scan(Selection::Newest { .. }) | Wish::Unfollow(_) | Wish::Fetch { .. } | Wish::Survey => 0,
    }
}

#[cfg(test)]
mod tests {
    use gannet_stream::errand::Edits;

    use super::*;

    #[test]
    fn a_leaf_is_kept_to_what_mqtt_does() {
        const TENURE: u64 = u64::MAX;
        let edit = |edit, subject: &str| {
            let mut edits = Edits::default();
            edits.push(edit, &[subject.as_bytes()], b"", b"");
            Wish::Edit(edits.into())
        };
        let (messages, sessions, pass) = (Store::Messages, Store::Sessions, Some(TENURE));
        for (place, (wish, store, pass, is_allowed)) in [
            (edit(Edit::Put, "$MQTT.msgs.a"), messages, pass, true),
            (edit(Edit::Put, "$MQTT.msgs.a"), messages, None, false),
            (edit(Edit::Put, "orders.new"), messages, pass, false),
            (edit(Edit::Clear, ">"), messages, pass, false),
            (edit(Edit::Claim(TENURE), ""), messages, None, true),
            (edit(Edit::Claim(TENURE - 1), ""), messages, pass, false),
            (edit(Edit::PutOnce(TENURE - 1), "$MQTT.msgs.a"), messages, pass, false),
            (edit(Edit::PutOnce(1), "$MQTT.msgs.a"), messages, pass, true),
            (edit(Edit::PutOnce(1), "$MQTT.rmsgs.a"), Store::Retained, pass, false),
            (edit(Edit::Move(1), "$MQTT.msgs.a"), messages, pass, false),
            (edit(Edit::Swap(None), "$MQTT.msgs.abcdefgh"), messages, pass, false),
            (edit(Edit::Swap(None), "$MQTT.sess.abcdefgh"), sessions, pass, true),
            (edit(Edit::Swap(None), "$MQTT.sess.a.b"), sessions, pass, false),
            (Wish::Unfollow("session_abcdefgh".into()), messages, pass, true),
            (Wish::Unfollow("audit".into()), messages, pass, false),
            (Wish::Unfollow("session_releases_keeper".into()), Store::Releases, pass, false),
            (Wish::Survey, sessions, None, false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(is_a_leafs(&wish, store, store.prefix(), pass, TENURE), is_allowed, "case {place}");
        }
    }
}
