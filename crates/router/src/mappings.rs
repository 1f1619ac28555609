//! An account's subject mappings: which one applies to a message, and where it sends it.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwapOption;
use gannet_config::{Mapping, Options, Remainder};
use gannet_subject::{Trie, covers, tokens};

/// They can be replaced while publishers use them.
#[derive(Default)]
pub(crate) struct Mappings {
    has_any: AtomicBool,
    /// A bit for each byte: whether a subject that starts with it can match.
    first_bytes: [AtomicU64; 4],
    table: ArcSwapOption<Table>,
}

struct Table {
    /// The most specific source first.
    ranked: Vec<Mapping>,
    ranks: Trie<usize>,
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

/// Whether the subject asks for this server's JetStream by the name of its domain.
pub(crate) fn is_in_own_domain(options: &Options, subject: &[u8]) -> bool {
    let domain = options.jetstream.as_ref().and_then(|jetstream| jetstream.domain.as_ref());
    let rest = domain.and_then(|domain| subject.strip_prefix(b"$JS.")?.strip_prefix(domain.as_bytes()));
    rest.is_some_and(|rest| rest.starts_with(b".API."))
}

impl Mappings {
    pub fn set(&self, mappings: &[Mapping], cluster: Option<&str>) {
        let mut ranked = mappings.to_vec();
        for mapping in &mut ranked {
            if let Some(own) = cluster.and_then(|name| mapping.in_cluster.remove(name)) {
                mapping.destinations = own;
            }
        }
        ranked.sort_by_cached_key(|mapping| vagueness(&mapping.source));
        let mut ranks = Trie::default();
        let mut first_bytes = [0; 4];
        for (rank, mapping) in ranked.iter().enumerate() {
            match mapping.source.as_bytes()[0] {
                b'*' | b'>' => first_bytes.fill(u64::MAX),
                first => first_bytes[usize::from(first / 64)] |= 1 << (first % 64),
            }
            ranks.update(mapping.source.as_bytes(), |slot| *slot = Some(rank));
        }
        self.table.store((!ranked.is_empty()).then(|| Table { ranked, ranks }.into()));
        self.first_bytes.iter().zip(first_bytes).for_each(|(word, bits)| word.store(bits, Release));
        self.has_any.store(!mappings.is_empty(), Release);
    }

    /// An account without any never looks for one.
    #[inline]
    pub fn is_some(&self) -> bool {
        self.has_any.load(Acquire)
    }

    /// False for most subjects if the only mappings are a JetStream domain's.
    #[inline]
    pub fn may_apply(&self, subject: &[u8]) -> bool {
        let has_bit =
            |first: u8| self.first_bytes[usize::from(first / 64)].load(Acquire) >> (first % 64) & 1 == 1;
        subject.first().copied().is_some_and(has_bit)
    }

    /// The subject that a message goes to instead, if any. That of a dropped message is empty, which no
    /// subscription matches, so its sender is answered as if nobody listened.
    pub fn apply<'a>(&self, subject: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let table = self.table.load();
        let mapping = table.as_ref()?.find(subject)?;
        let mut draw = fastrand::u8(..100);
        for destination in &mapping.destinations {
            match draw.checked_sub(destination.weight) {
                Some(rest) => draw = rest,
                None => return destination.transform.apply(subject, buffer).then_some(buffer),
            }
        }
        (mapping.remainder == Remainder::Dropped).then_some(b"")
    }
}

impl Table {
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
