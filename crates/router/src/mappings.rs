//! An account's subject mappings: which one applies to a message, and where it sends it.

use gannet_config::{Mapping, Remainder};
use gannet_subject::{Trie, covers, tokens};

pub(crate) struct Mappings {
    /// The most specific source first.
    ranked: Vec<Mapping>,
    ranks: Trie<usize>,
    /// Whether a subject that starts with the byte can match.
    first_bytes: [bool; 256],
}

/// Lower is more specific, and the leftmost token that differs decides.
fn vagueness(source: &str) -> Vec<u8> {
    let of_token = |token: &[u8]| match token {
        b">" => 2,
        b"*" => 1,
        _ => 0,
    };
    tokens(source.as_bytes()).map(of_token).collect()
}

impl Mappings {
    /// `None` if there are none, so that such an account never looks for one.
    pub fn new(mappings: &[Mapping], cluster: Option<&str>) -> Option<Self> {
        let mut ranked = mappings.to_vec();
        for mapping in &mut ranked {
            if let Some(own) = cluster.and_then(|name| mapping.in_cluster.remove(name)) {
                mapping.destinations = own;
            }
        }
        ranked.sort_by_cached_key(|mapping| vagueness(&mapping.source));
        let mut ranks = Trie::default();
        let mut first_bytes = [false; 256];
        for (rank, mapping) in ranked.iter().enumerate() {
            match mapping.source.as_bytes()[0] {
                b'*' | b'>' => first_bytes.fill(true),
                first => first_bytes[usize::from(first)] = true,
            }
            ranks.update(mapping.source.as_bytes(), |slot| *slot = Some(rank));
        }
        (!ranked.is_empty()).then_some(Self { ranked, ranks, first_bytes })
    }

    /// False for most subjects if the only mappings are a JetStream domain's.
    #[inline]
    pub fn may_apply(&self, subject: &[u8]) -> bool {
        subject.first().is_some_and(|&first| self.first_bytes[usize::from(first)])
    }

    /// The subject that a message goes to instead, if any. That of a dropped message is empty, which no
    /// subscription matches, so its sender is answered as if nobody listened.
    pub fn apply<'a>(&self, subject: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let mapping = self.find(subject)?;
        let mut draw = fastrand::u8(..100);
        for destination in &mapping.destinations {
            match draw.checked_sub(destination.weight) {
                Some(rest) => draw = rest,
                None => return destination.transform.apply(subject, buffer).then_some(buffer),
            }
        }
        (mapping.remainder == Remainder::Dropped).then_some(b"")
    }

    fn find(&self, subject: &[u8]) -> Option<&Mapping> {
        let mut best = usize::MAX;
        self.ranks.visit_matches(subject, |&rank| {
            // As in nats-server, a source's `*` does not take a published `>`.
            if rank < best && covers(self.ranked[rank].source.as_bytes(), subject) {
                best = rank;
            }
        });
        self.ranked.get(best)
    }
}
