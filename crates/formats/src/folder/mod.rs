//! Reads the store of nats-server 2.9 to 2.15 from its folder. Files are only ever opened for reading.
//!
//! Reading goes on behind whatever is wrong, and tells of it as a [`Finding`]. A caller that wants all or
//! nothing stops at the first that is more than a notice.
//!
//! 1. [`Store::list`] finds the streams' folders, and opens no file.
//! 2. [`StreamFolder::describe`] reads a stream's configuration, which shows whether the key is right.
//! 3. [`Described::open`] reads its consumers and indexes, and says how much it holds.
//! 4. [`Messages::next_batch`] reads its blocks, one at a time.

mod atomic;
mod blocks;
mod consumers;
mod finding;
mod messages;
mod meta;
mod stream;
mod tree;

use std::io;
use std::path::Path;

pub use crate::filestore::crypto::Keys;
pub use finding::{Finding, Findings, Kind};
pub use messages::{Batch, Messages, Size};
pub use stream::{Contents, Described, StreamFolder};
use tree::Tree;

/// Where a clustered server keeps Raft's logs, in the system account's folder.
const RAFT_FOLDER: &str = "_js_";

/// What is in `<store_dir>/jetstream`.
#[derive(Default)]
pub struct Store {
    /// In the order of their accounts and names.
    pub streams: Vec<StreamFolder>,
    /// Its server was part of a cluster.
    pub is_clustered: bool,
    /// About what lies outside the streams' folders.
    pub findings: Findings,
}

impl Store {
    /// A folder that does not exist is an empty store.
    pub fn list(path: &Path) -> io::Result<Self> {
        let mut store = Self::default();
        let Some(root) = Tree::list(path)? else { return Ok(store) };
        store.findings.unknown_files(&root, |_| false);
        for (account, tree) in root.folders {
            store.add_account(&account, tree);
        }
        Ok(store)
    }

    fn add_account(&mut self, account: &str, mut tree: Tree) {
        self.is_clustered |= tree.folders.contains_key(RAFT_FOLDER);
        self.findings.unknown_files(&tree, |_| false);
        self.findings.unknown_folders(&tree, &["streams", "templates", "__snapshots__", RAFT_FOLDER]);
        if let Some(templates) = tree.folders.get("templates").filter(|tree| !tree.folders.is_empty()) {
            self.findings.notice(
                &templates.path,
                "stream templates are left out, since nats-server has dropped them too. Their streams move in",
            );
        }
        let Some(streams) = tree.folders.remove("streams") else { return };
        self.findings.unknown_files(&streams, |_| false);
        let stream = |(name, tree)| StreamFolder { account: account.to_owned(), name, tree };
        self.streams.extend(streams.folders.into_iter().map(stream));
    }
}
