//! Errands and their outcomes on their way between servers. Nothing that a peer sends is trusted.
//!
//! These types and all within them are a wire format between releases: add variants at the end, and change none.

use std::sync::Arc;

use gannet_reason::{Packed, Refusal};
use gannet_subject::{has_wildcards, is_valid_filter, is_valid_subject};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::sync::oneshot;

use super::{
    Done, Edit, Edited, Edits, Epoch, Errand, Following, Page, Parcels, Returned, Selection, Survey,
};
use crate::MAX_SEQ;

/// A filter that clears goes into the log, whose entries must stay small.
const LONGEST_PURGE: usize = 512;

/// An errand without its channel.
#[derive(Serialize, Deserialize)]
pub enum Wish {
    Edit(#[serde(with = "shared")] Arc<Edits>),
    Scan(Selection),
    Follow(Box<Following>),
    Join { following: Box<Following>, members: Vec<String> },
    Leave { consumer: String, members: Vec<String> },
    Unfollow(String),
    Fetch { consumer: String, most: u16 },
    Settle { consumer: String, acked: Vec<u64>, returned: Returned },
    Survey,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Refused(Box<Packed>),
    Done,
    Edited(Epoch, Vec<Result<u64, Box<Packed>>>),
    Page(Page),
    Survey(Survey),
}

/// The channel of an errand that has gone to another server.
pub struct Awaited(Channel);

enum Channel {
    /// With the number of edits.
    Edited(usize, Done<Edited>),
    Page(Done<Page>),
    Survey(Done<Survey>),
    Plain(Done<()>),
}

impl Errand {
    pub fn split(self) -> (Wish, Awaited) {
        let (wish, channel) = match self {
            Self::Edit(edits, done) => (Wish::Edit(edits.clone()), Channel::Edited(edits.len(), done)),
            Self::Scan(selection, done) => (Wish::Scan(selection), Channel::Page(done)),
            Self::Follow(following, done) => (Wish::Follow(following), Channel::Plain(done)),
            Self::Join { following, members, done } => {
                (Wish::Join { following, members }, Channel::Plain(done))
            }
            Self::Leave { consumer, members, done } => {
                (Wish::Leave { consumer, members }, Channel::Plain(done))
            }
            Self::Unfollow { consumer, done } => (Wish::Unfollow(consumer), Channel::Plain(done)),
            Self::Fetch { consumer, most, done } => {
                let most = most.try_into().unwrap_or(u16::MAX);
                (Wish::Fetch { consumer: (*consumer).into(), most }, Channel::Page(done))
            }
            Self::Settle { consumer, acked, returned, done } => {
                (Wish::Settle { consumer: (*consumer).into(), acked, returned }, Channel::Plain(done))
            }
            Self::Survey(done) => (Wish::Survey, Channel::Survey(done)),
        };
        (wish, Awaited(channel))
    }
}

impl Awaited {
    /// An outcome that does not fit the errand closes the channel.
    pub fn conclude(self, outcome: Outcome) {
        let unpack = |packed: Box<Packed>| Refusal::unpack(*packed);
        match (self.0, outcome) {
            (Channel::Edited(_, done), Outcome::Refused(why)) => _ = done.send(Err(unpack(why))),
            (Channel::Page(done), Outcome::Refused(why)) => _ = done.send(Err(unpack(why))),
            (Channel::Survey(done), Outcome::Refused(why)) => _ = done.send(Err(unpack(why))),
            (Channel::Plain(done), Outcome::Refused(why)) => _ = done.send(Err(unpack(why))),
            (Channel::Edited(count, done), Outcome::Edited(epoch, outcomes)) if outcomes.len() == count => {
                let outcomes = outcomes.into_iter().map(|outcome| outcome.map_err(unpack)).collect();
                _ = done.send(Ok(Edited { epoch, outcomes }));
            }
            (Channel::Page(done), Outcome::Page(page)) if page.is_sound() => _ = done.send(Ok(page)),
            (Channel::Survey(done), Outcome::Survey(survey)) => _ = done.send(Ok(survey)),
            (Channel::Plain(done), Outcome::Done) => _ = done.send(Ok(())),
            _ => {}
        }
    }
}

impl Page {
    fn is_sound(&self) -> bool {
        self.messages.iter().all(|(stamp, _)| (1..=MAX_SEQ).contains(&stamp.seq) && stamp.time >= 0)
    }
}

/// A name of a consumer or a member.
fn is_a_word(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn are_filters(filters: &[String]) -> bool {
    filters.iter().all(|filter| is_valid_filter(filter.as_bytes()))
}

impl Following {
    fn is_sound(&self) -> bool {
        let others: std::collections::BTreeSet<_> = self.absorbed.iter().chain([&self.name]).collect();
        is_a_word(&self.name) && are_filters(&self.filters) && others.len() > self.absorbed.len()
    }
}

type Coming = std::pin::Pin<Box<dyn Future<Output = Option<Outcome>> + Send>>;

impl Wish {
    fn is_sound(&self) -> bool {
        match self {
            Self::Edit(edits) => edits.iter().all(|(edit, message)| match edit {
                Edit::Put | Edit::PutOnce(_) | Edit::Move(_) | Edit::Ensure | Edit::Swap(_) => {
                    is_valid_subject(message.subject)
                }
                // One without wildcards is logged only if a message has it.
                Edit::Clear if has_wildcards(message.subject) && message.subject.len() > LONGEST_PURGE => {
                    false
                }
                Edit::Clear => is_valid_filter(message.subject),
                Edit::Claim(_) | Edit::Unclaim(_) | Edit::Remove(_) => true,
            }),
            Self::Scan(Selection::Oldest { filters, from, .. }) => {
                are_filters(filters) && *from <= MAX_SEQ + 1
            }
            Self::Scan(Selection::Newest { filter, .. }) => is_valid_filter(filter.as_bytes()),
            Self::Follow(following) => following.is_sound(),
            Self::Join { following, members } => {
                following.is_sound() && members.iter().all(|member| is_a_word(member))
            }
            Self::Fetch { most, .. } => *most > 0,
            Self::Scan(_) | Self::Leave { .. } | Self::Unfollow(_) | Self::Settle { .. } | Self::Survey => {
                true
            }
        }
    }

    /// The errand and its outcome to come, unless it is none that a server would send.
    pub fn into_errand(self) -> Option<(Errand, Coming)> {
        fn with<T: Send + 'static>(
            make: impl FnOnce(Done<T>) -> Errand,
            wrap: fn(T) -> Outcome,
        ) -> (Errand, Coming) {
            let (done, outcome) = oneshot::channel();
            let refused = |why: Refusal| Outcome::Refused(why.pack().into());
            (make(done), Box::pin(async move { Some(outcome.await.ok()?.map_or_else(refused, wrap)) }))
        }
        let edited = |Edited { epoch, outcomes }| {
            let pack = |outcome: Result<u64, Refusal>| outcome.map_err(|why| why.pack().into());
            Outcome::Edited(epoch, outcomes.into_iter().map(pack).collect())
        };
        let plain = |()| Outcome::Done;
        self.is_sound().then(|| match self {
            Self::Edit(edits) => with(|done| Errand::Edit(edits, done), edited),
            Self::Scan(selection) => with(|done| Errand::Scan(selection, done), Outcome::Page),
            Self::Follow(following) => with(|done| Errand::Follow(following, done), plain),
            Self::Join { following, members } => {
                with(|done| Errand::Join { following, members, done }, plain)
            }
            Self::Leave { consumer, members } => {
                with(|done| Errand::Leave { consumer, members, done }, plain)
            }
            Self::Unfollow(consumer) => with(|done| Errand::Unfollow { consumer, done }, plain),
            Self::Fetch { consumer, most } => with(
                |done| Errand::Fetch { consumer: consumer.into(), most: most.into(), done },
                Outcome::Page,
            ),
            Self::Settle { consumer, acked, returned } => {
                with(|done| Errand::Settle { consumer: consumer.into(), acked, returned, done }, plain)
            }
            Self::Survey => with(Errand::Survey, Outcome::Survey),
        })
    }
}

mod shared {
    use super::{Arc, Deserialize, Deserializer, Edits, Serialize, Serializer};

    pub fn serialize<S: Serializer>(edits: &Arc<Edits>, serializer: S) -> Result<S::Ok, S::Error> {
        (**edits).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Edits>, D::Error> {
        Edits::deserialize(deserializer).map(Arc::new)
    }
}

/// Bytes that are written in one piece.
struct Whole<'a>(&'a [u8]);

impl Serialize for Whole<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<L: Serialize> Serialize for Parcels<L> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.labels, Whole(&self.bytes)).serialize(serializer)
    }
}

impl<'de, L: Deserialize<'de>> Deserialize<'de> for Parcels<L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (labels, bytes) = <(Vec<(L, [usize; 3])>, &[u8])>::deserialize(deserializer)?;
        match labels.iter().flat_map(|&(_, ends)| ends).chain([bytes.len()]).is_sorted() {
            true => Ok(Self { labels, bytes: bytes.into() }),
            false => Err(de::Error::custom("a message lies outside its buffer")),
        }
    }
}

#[cfg(test)]
mod tests {
    use gannet_store::{decode, encode};

    use super::*;

    fn edits(edit: Edit, subject: &str) -> Arc<Edits> {
        let mut edits = Edits::default();
        edits.push(edit, &[subject.as_bytes()], b"h", b"payload");
        Arc::new(edits)
    }

    #[test]
    fn no_damage_to_a_wish_makes_its_reader_panic() {
        let bytes = encode(&Wish::Edit(edits(Edit::PutOnce(7), "a.b")));
        let read = |bytes: &[u8]| match decode::<Wish>(bytes).ok()?.into_errand()?.0 {
            Errand::Edit(edits, _) => Some(edits.get(0)?.1.payload.to_vec()),
            _ => None,
        };
        assert_eq!(read(&bytes).unwrap(), b"payload");
        for place in 0..bytes.len() {
            assert_eq!(read(&bytes[..place]), None);
            for value in 0..=u8::MAX {
                read(&[&bytes[..place], &[value], &bytes[place + 1..]].concat());
            }
        }
    }

    #[test]
    fn what_no_server_would_ask_is_no_errand() {
        let following = |name: &str, filter: &str, absorbed: &[&str]| {
            let absorbed = absorbed.iter().map(|&name| name.into()).collect();
            let (name, filters) = (name.into(), vec![filter.into()]);
            Wish::Follow(Box::new(Following { name, filters, absorbed, mem_storage: false }))
        };
        assert!(following("a", "b.>", &["c"]).into_errand().is_some());
        for wish in [
            Wish::Edit(edits(Edit::Put, "a b")),
            Wish::Edit(edits(Edit::Clear, "")),
            Wish::Edit(edits(Edit::Clear, &("a.".repeat(LONGEST_PURGE) + "*"))),
            Wish::Fetch { consumer: "a".into(), most: 0 },
            following("a.b", "b", &[]),
            following("a", ">.b", &[]),
            following("a", "b", &["a"]),
            following("a", "b", &["c", "c"]),
        ] {
            assert!(wish.into_errand().is_none());
        }
    }

    #[test]
    fn an_outcome_that_does_not_fit_closes_the_channel() {
        for outcome in [Outcome::Done, Outcome::Edited(Epoch(1), vec![Ok(1), Ok(2)])] {
            let (done, mut edited) = oneshot::channel();
            Errand::Edit(edits(Edit::Put, "a"), done).split().1.conclude(outcome);
            assert!(matches!(edited.try_recv(), Err(oneshot::error::TryRecvError::Closed)));
        }
    }
}
