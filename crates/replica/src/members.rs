//! Who is in a group. These types are a stored format. See "Changing a format" in `docs/storage.md`.

use std::fmt;

use serde::{Deserialize, Serialize};

const LIFE_BITS: u32 = 24;
/// Far more than any group has.
const MOST_MEMBERS: usize = 1024;

/// A server, by its store. One that has lost its disk comes back as another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node(u64);

impl Node {
    /// Stands for whichever member the server has.
    pub(crate) fn anyone(self) -> MemberId {
        MemberId(self.0 << LIFE_BITS)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:010x}", self.0)
    }
}

/// One life of a replica on a server. A replica that may have forgotten a promise never uses its id again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub(crate) u64);

impl MemberId {
    /// The first that a store uses. Raft reserves the id 0.
    pub fn of_store(store_id: u64) -> Self {
        Self(store_id.max(1))
    }

    pub fn node(self) -> Node {
        Node(self.0 >> LIFE_BITS)
    }

    /// A different one on the same server.
    pub fn another(self, random: u64) -> Self {
        let life = (1..).map(|step| random.wrapping_add(step) % (1 << LIFE_BITS));
        life.map(|life| Self(self.node().anyone().0 | life))
            .find(|&id| id != self && id != self.node().anyone())
            .expect("the numbers never end")
    }

    /// One on that server which no replica has, for a founder that cannot be asked for its own.
    pub fn absent(node: Node) -> Self {
        node.anyone()
    }
}

/// Where the catalog wants a group's replicas.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wanted {
    /// Rises with each change.
    pub revision: u64,
    /// The first is asked first to lead.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Members {
    pub voters: Vec<MemberId>,
    pub learners: Vec<MemberId>,
    /// The latest [`Wanted`] that a leader has acted on. One that knows only an earlier must leave them alone.
    pub revision: u64,
}

/// The control bytes of an entry that changes the members.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reshuffle {
    /// The first entry of every founder's log.
    Found {
        era: u64,
        founders: Vec<MemberId>,
    },
    Change {
        member: MemberId,
        role: Option<Role>,
        revision: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Learner,
    Voter,
}

impl Members {
    pub fn voting(voters: Vec<MemberId>) -> Self {
        Self { voters, ..Self::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = MemberId> + use<'_> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn contains(&self, id: MemberId) -> bool {
        self.all().any(|member| member == id)
    }

    /// Whether Raft can take them.
    pub fn is_sound(&self) -> bool {
        let is_new =
            |(place, id): (usize, MemberId)| id.0 != 0 && !self.all().take(place).any(|other| other == id);
        !self.voters.is_empty() && self.all().count() <= MOST_MEMBERS && self.all().enumerate().all(is_new)
    }

    /// False, with nothing changed, if the result would not be sound.
    pub fn change(&mut self, member: MemberId, role: Option<Role>, revision: u64) -> bool {
        let mut next = Self { revision: self.revision.max(revision), ..self.clone() };
        next.voters.retain(|&id| id != member);
        next.learners.retain(|&id| id != member);
        match role {
            Some(Role::Learner) => next.learners.push(member),
            Some(Role::Voter) => next.voters.push(member),
            None => {}
        }
        let is_sound = next.is_sound();
        if is_sound {
            *self = next;
        }
        is_sound
    }
}

/// Whether `test` holds of most of them.
pub(crate) fn is_majority(voters: &[MemberId], test: impl Fn(MemberId) -> bool) -> bool {
    2 * voters.iter().filter(|&&id| test(id)).count() > voters.len()
}
