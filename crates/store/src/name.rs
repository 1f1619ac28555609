//! The names of a store's files. They hold ids, never users' text.

use std::fmt;

use crate::GroupId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    /// A journal file, numbered in the order of use.
    Journal(u64),
    /// An empty file, named after the newest journal file. Nothing else would show that one missing.
    Newest(u64),
    /// A file that waits for its first use in the journal.
    Spare(u64),
    /// One of the two copies of a generation of the checkpoint log.
    Checkpoints {
        generation: u64,
        copy: u64,
    },
    Segment {
        group: GroupId,
        file: u64,
    },
    /// Space that is given up when a checkpoint meets a full disk.
    Reserve,
    /// A copy under a new key, until it is whole and takes the name of its original.
    Converting,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split('-');
        let kind = words.next()?;
        let mut number = || u64::from_str_radix(words.next()?, 16).ok();
        let is_count = |number: &u64| *number < u64::MAX / 2;
        let name = match kind {
            "journal" => Self::Journal(number().filter(is_count)?),
            "newest" => Self::Newest(number().filter(is_count)?),
            "spare" => Self::Spare(number()?),
            "checkpoints" => Self::Checkpoints { generation: number().filter(is_count)?, copy: number()? },
            "segment" => Self::Segment { group: GroupId(number()?), file: number()? },
            "reserve" => Self::Reserve,
            "converting" => Self::Converting,
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal(number) => write!(formatter, "journal-{number:08x}"),
            Self::Newest(number) => write!(formatter, "newest-{number:08x}"),
            Self::Spare(id) => write!(formatter, "spare-{id:016x}"),
            Self::Checkpoints { generation, copy } => {
                write!(formatter, "checkpoints-{generation:08x}-{copy}")
            }
            Self::Segment { group, file } => write!(formatter, "segment-{group}-{file:08x}"),
            Self::Reserve => formatter.write_str("reserve"),
            Self::Converting => formatter.write_str("converting"),
        }
    }
}
