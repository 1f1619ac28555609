//! The keys of each block, as tables that serve both reading and suggesting.

mod accounts;
mod cluster;
mod domains;
mod endpoint;
mod field;
pub(crate) mod gateway;
mod jetstream;
pub(crate) mod leafnodes;
mod link;
mod mappings;
mod mqtt;
mod reporting;
mod server;
pub(crate) mod tls;
pub(crate) mod transport;
pub(crate) mod trust;
pub(crate) mod users;

use crate::Draft;
use crate::diagnostic::Diagnostic;
use crate::excerpt::is_conventional_variable;
use crate::syntax::Map;
pub use cluster::ClusterDraft;
pub(crate) use domains::{DefaultDomain, map_own_domain};
use field::Field;
pub(crate) use field::{Checked, Report};
pub(crate) use mqtt::MqttDraft;

/// Only so many characters of an unknown key are compared with the known ones.
const MAX_COMPARED: usize = 64;

/// A key's spellings, separated by spaces, and what it does to the `T` being filled.
type Key<T> = (&'static str, fn(&mut T, Field) -> Checked<()>);

/// The keys that one kind of block takes.
struct Block<T: 'static> {
    keys: &'static [Key<T>],
    /// nats-server's other keys, separated by spaces.
    not_built: &'static str,
}

/// A kind of block whose keys stand in several tables, one for each topic.
struct Blocks<'a, T: 'static>(&'a [&'a Block<T>]);

const TOP_LEVEL: Blocks<Draft> = Blocks(&[
    &server::SERVER,
    &reporting::SERVER,
    &tls::SERVER,
    &transport::SERVER,
    &trust::SERVER,
    &users::SERVER,
]);

/// Applies a whole configuration to `draft`.
pub(crate) fn read(draft: &mut Draft, map: &Map, report: &Report) {
    TOP_LEVEL.read_map(draft, map, report);
}

fn set<T>(slot: &mut T, value: T) -> Checked<()> {
    *slot = value;
    Ok(())
}

/// Leaves the default in place when there is no value.
fn set_some<T>(slot: &mut T, value: Option<T>) -> Checked<()> {
    value.map_or(Ok(()), |value| set(slot, value))
}

fn lists(names: &str, key: &str) -> bool {
    names.split_whitespace().any(|name| name.eq_ignore_ascii_case(key))
}

impl<T> Block<T> {
    fn read(&self, target: &mut T, block: Field) -> Checked<()> {
        Blocks(&[self]).read(target, block)
    }

    /// Reads a block of its own. `None` if its faults are already in the report.
    fn read_whole(&self, block: Field) -> Checked<Option<T>>
    where
        T: Default,
    {
        let (mut target, watch) = (T::default(), block.report.watch());
        self.read(&mut target, block)?;
        Ok(watch.is_clean().then_some(target))
    }

    /// Reads one key, for a block that shares this table with others.
    fn read_key(&self, target: &mut T, field: Field) -> Checked<()> {
        self.find(field.key)
            .map_or_else(|| Err(Blocks(&[self]).unknown(field)), |(_, apply)| apply(target, field))
    }

    fn find(&self, key: &str) -> Option<&Key<T>> {
        self.keys.iter().find(|(names, _)| lists(names, key))
    }
}

impl<T> Blocks<'_, T> {
    fn read(&self, target: &mut T, block: Field) -> Checked<()> {
        self.read_map(target, block.map()?, block.report);
        Ok(())
    }

    fn read_map(&self, target: &mut T, map: &Map, report: &Report) {
        for (key, entry) in map.in_order() {
            let field = Field { key, node: &entry.node, report };
            report.record(match self.find(key) {
                Some((_, apply)) => apply(target, field),
                None if self.is_not_built(key) => field.only_off(),
                None if entry.is_variable.get() => Ok(()),
                None => Err(self.unknown(field)),
            });
        }
    }

    fn find(&self, key: &str) -> Option<&Key<T>> {
        self.0.iter().find_map(|block| block.find(key))
    }

    fn is_not_built(&self, key: &str) -> bool {
        self.0.iter().any(|block| lists(block.not_built, key))
    }

    fn unknown(&self, field: Field) -> Diagnostic {
        if field.report.errors.borrow().is_full() {
            return field.error("unknown field");
        }
        let key: String = field.key.chars().take(MAX_COMPARED).collect();
        let nearest = self.nearest(&key.to_lowercase());
        let caveat = if self.is_not_built(nearest) { ", which is not built yet" } else { "" };
        let elsewhere = match home_of(&key) {
            Some(home) => format!("; {key:?} belongs {home}"),
            None if is_conventional_variable(&key) => "; a variable is allowed only if it is used".into(),
            None => String::new(),
        };
        field.error(format!("unknown field {key:?}; the nearest valid key is {nearest:?}{caveat}{elsewhere}"))
    }

    /// The key that is fewest edits away; of several, the one that starts most alike.
    fn nearest(&self, key: &str) -> &'static str {
        let built = self.0.iter().flat_map(|block| block.keys).map(|(names, _)| *names);
        let names = built.chain(self.0.iter().map(|block| block.not_built));
        let shared = |name: &str| key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
        let distance = |name: &&str| (strsim::osa_distance(key, name), std::cmp::Reverse(shared(name)));
        names.flat_map(str::split_whitespace).min_by_key(distance).expect("every block has keys")
    }
}

/// Where a key that is out of place is valid.
fn home_of(key: &str) -> Option<&'static str> {
    let homes = [
        (TOP_LEVEL.find(key).is_some(), "at the top level"),
        (jetstream::JETSTREAM.find(key).is_some(), "in jetstream { }"),
        (jetstream::LIMITS.find(key).is_some(), "in jetstream { limits { } }"),
        (users::AUTHORIZATION.find(key).is_some(), "in authorization { }"),
        (jetstream::BATCH.find(key).is_some(), "in jetstream { limits { batch { } } }"),
        (jetstream::ACCOUNT.find(key).is_some(), "in an account's jetstream { }"),
        (mqtt::MQTT.find(key).is_some(), "in mqtt { }"),
        (cluster::CLUSTER.find(key).is_some(), "in cluster { }"),
        (gateway::GATEWAY.find(key).is_some(), "in gateway { }"),
        (leafnodes::LEAFNODES.find(key).is_some(), "in leafnodes { }"),
    ];
    homes.into_iter().find_map(|(is_home, home)| is_home.then_some(home))
}
