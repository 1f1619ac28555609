//! Where a block listens, and where it tells others to find it.

use super::{Block, Checked, Field, set, set_some};
use crate::Address;
use crate::draft::{port_number, split_host_port};
use crate::syntax::Value;

pub(super) const ENDPOINT_KEYS: &str = "listen host net port";

/// Where a block listens, as far as it says.
#[derive(Clone, Default)]
pub(super) struct Endpoint {
    pub host: Option<String>,
    pub port: Option<u16>,
}

const ENDPOINT: Block<Endpoint> = Block {
    keys: &[
        ("listen", |e, f| {
            let (host, port) = address(f)?;
            e.port = port;
            set_some(&mut e.host, host.map(Some))
        }),
        ("host net", |e, f| set_some(&mut e.host, f.optional_text()?.map(Some))),
        ("port", |e, f| set(&mut e.port, port(f)?)),
    ],
    not_built: "",
};

impl Endpoint {
    /// Reads one of [`ENDPOINT_KEYS`].
    pub fn read(&mut self, field: Field) -> Checked<()> {
        ENDPOINT.read_key(self, field)
    }

    pub fn host(&self) -> String {
        self.host.as_deref().unwrap_or("0.0.0.0").into()
    }
}

pub(super) fn port(field: Field) -> Checked<Option<u16>> {
    port_number(field.integer()?).map_err(|problem| field.error(problem))
}

/// A port, or `host:port` with an optional host.
pub(super) fn address(field: Field) -> Checked<(Option<String>, Option<u16>)> {
    const WANTED: &str = "a port or host:port, such as 4222, \"127.0.0.1:4222\" or \"[::1]:4222\"";
    let (host, number) = match field.value() {
        Value::Integer(number) => ("", *number),
        Value::Text(text) => split_host_port(text).ok_or_else(|| field.must_be(WANTED))?,
        _ => return Err(field.mismatch(WANTED)),
    };
    let port = port_number(number).map_err(|problem| field.error(problem))?;
    Ok(((!host.is_empty()).then(|| host.into()), port))
}

pub(super) fn advertised(field: Field) -> Checked<Option<Address>> {
    let read = |text| Address::parse(text, 0).filter(|address| !address.host.is_empty());
    match field.text()?.trim() {
        "" => Ok(None),
        text => read(text).map(Some).ok_or_else(|| field.must_be("host or host:port, not a URL")),
    }
}
