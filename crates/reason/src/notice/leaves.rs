//! What the log says of leaf nodes.

use super::{Notice, notice};

#[rustfmt::skip]
pub(super) const LEAVES: &[Notice] = &[
    notice("leaf-unreachable", &["Error trying to connect as leafnode"],
        "nothing answers at a remote's address",
        "start that server, or correct the remote's URL"),
];
