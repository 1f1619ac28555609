//! The file in gannet's folder that says how far the import is, and what the originals looked like.
//!
//! It is JSON, with a format version and two hashes for each stream. It holds no names.

use std::collections::BTreeMap;
use std::io::{self, Read};

use gannet_formats::folder::{Store, StreamFolder};
use gannet_store::fs::{Folder, Mode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{Error, Folders};

/// The marker's name while the store must not be served, and from then on.
pub(super) const UNFINISHED: &str = "importing";
pub(super) const FINISHED: &str = "imported";
const DRAFT: &str = "import-draft";
const VERSION: u32 = 1;
/// Room for over two million streams.
const LARGEST: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    version: u32,
    streams: BTreeMap<String, Look>,
}

/// See [`StreamFolder::stamp`] and [`StreamFolder::digest`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Look {
    stamp: u64,
    digest: u64,
}

pub(super) enum State {
    /// nats-server has no streams here.
    Nothing,
    NotBegun,
    Unfinished(Marker),
    Finished(Marker),
}

pub(super) fn state(folders: &Folders, store: &Store) -> Result<State, Error> {
    let unfinished = Marker::read(folders, UNFINISHED)?;
    Ok(match (unfinished, store.streams.is_empty()) {
        (Some(_), true) => return Err(Error::Orphaned(folders.clone())),
        (None, true) => State::Nothing,
        (Some(marker), false) => State::Unfinished(marker),
        (None, false) => Marker::read(folders, FINISHED)?.map_or(State::NotBegun, State::Finished),
    })
}

/// Lets the store be served.
pub(super) fn finish(files: &impl Folder) -> io::Result<()> {
    files.rename(UNFINISHED, FINISHED)?;
    files.sync()
}

fn id(account: &str, name: &str) -> String {
    format!("{:032x}", xxh3_128(format!("{account}/{name}").as_bytes()))
}

impl Marker {
    pub fn of(store: &Store) -> Self {
        let look = |stream: &StreamFolder| {
            (id(&stream.account, &stream.name), Look { stamp: stream.stamp(), digest: stream.digest() })
        };
        Self { version: VERSION, streams: store.streams.iter().map(look).collect() }
    }

    fn read(folders: &Folders, file: &'static str) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let failed = |problem| Error::Marker { folders: folders.clone(), file, problem };
        let mut json = Vec::new();
        match std::fs::File::open(folders.ours.join(file))
            .and_then(|file| file.take(LARGEST).read_to_end(&mut json))
        {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            result => {
                result.map_err(|error| Error::MarkerUnread { folders: folders.clone(), file, error })?
            }
        };
        let damaged = |error| failed(format!("is damaged: {error}"));
        let Versioned { version } = serde_json::from_slice(&json).map_err(damaged)?;
        if version != VERSION {
            return Err(failed(format!("has format version {version}, while this release reads {VERSION}")));
        }
        serde_json::from_slice(&json).map(Some).map_err(damaged)
    }

    /// A crash leaves the old file or the new one.
    pub fn write(&self, files: &impl Folder, name: &str) -> io::Result<()> {
        let draft = files.open(DRAFT, Mode::Create)?;
        draft.truncate(0)?;
        draft.write_all_at(&serde_json::to_vec(self)?, 0)?;
        draft.sync()?;
        files.rename(DRAFT, name)?;
        files.sync()
    }

    fn look(&self, stream: &StreamFolder) -> Option<Look> {
        self.streams.get(&id(&stream.account, &stream.name)).copied()
    }

    fn has_stamp_of(&self, stream: &StreamFolder) -> bool {
        self.look(stream).is_some_and(|look| look.stamp == stream.stamp())
    }

    /// Whether no file of any stream has been touched.
    pub fn has_stamps_of(&self, store: &Store) -> bool {
        self.streams.len() == store.streams.len()
            && store.streams.iter().all(|stream| self.has_stamp_of(stream))
    }

    /// Whether the store has this stream, and none of its files has been touched.
    pub fn still_has(&self, store: &Store, account: &str, name: &str) -> bool {
        let found =
            store.streams.binary_search_by_key(&(account, name), |stream| (&stream.account, &stream.name));
        found.is_ok_and(|place| self.has_stamp_of(&store.streams[place]))
    }

    /// Fails if the originals have changed. If only their times have, as in a copy, it gives a marker with those.
    pub fn confirm(mut self, folders: &Folders, store: &Store) -> Result<Option<Self>, Error> {
        if self.has_stamps_of(store) {
            return Ok(None);
        }
        let (mut changed, mut known) = (Vec::new(), 0);
        for stream in &store.streams {
            let look = self.streams.get_mut(&id(&stream.account, &stream.name));
            known += usize::from(look.is_some());
            match look.filter(|look| look.stamp == stream.stamp() || look.digest == stream.digest()) {
                Some(look) => look.stamp = stream.stamp(),
                None => changed.push(format!("{} > {}", stream.account, stream.name)),
            }
        }
        match self.streams.len() - known {
            0 if changed.is_empty() => Ok(Some(self)),
            gone => Err(Error::changed(folders, &changed, gone)),
        }
    }
}
