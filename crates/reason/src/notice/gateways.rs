//! What the log says of gateways.

use super::{Notice, notice};

#[rustfmt::skip]
pub(super) const GATEWAYS: &[Notice] = &[
    notice("gateway-unreachable", &["Error connecting to explicit gateway", "Error connecting to implicit gateway"],
        "nothing answers at a gateway's address",
        "start a server of that cluster, or correct the gateway's URLs"),
];
