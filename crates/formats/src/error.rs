//! What is wrong with an archive, and where.

use std::fmt::Display;
use std::io;

/// A fault and its place.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {fault}")]
pub struct Error {
    /// Such as `msgs/3.blk` or `the entry after message 17`.
    pub place: String,
    /// What is wrong there.
    pub fault: Fault,
}

/// What is wrong.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The bytes end too soon.
    #[error("the data is cut short")]
    Truncated,
    /// A checksum does not fit the bytes that it covers.
    #[error("the checksum does not match")]
    Checksum,
    /// The file is encrypted, and no key fits.
    #[error("neither `key` nor `prev_key` decrypts it")]
    Key,
    /// One of the [`limits`](crate::limits) is passed.
    #[error("{what} is {size}, and the most allowed is {limit}")]
    TooLarge { what: &'static str, size: u64, limit: u64 },
    /// The bytes break a rule of the format.
    #[error("{0}")]
    Invalid(String),
    /// The input could not be read or decompressed.
    #[error("{0}")]
    Io(io::Error),
}

impl Fault {
    pub(crate) fn invalid(problem: impl Display) -> Self {
        Self::Invalid(problem.to_string())
    }

    pub(crate) fn at(self, place: impl Display) -> Error {
        Error { place: place.to_string(), fault: self }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::invalid(format_args!("invalid JSON: {error}"))
    }
}

/// Gives a failure its place.
pub(crate) trait Locate<T> {
    fn at(self, place: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<Fault>> Locate<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T, Error> {
        self.map_err(|error| error.into().at(place))
    }
}

/// `size`, unless it is above `limit`.
#[inline]
pub(crate) fn bounded(what: &'static str, size: u64, limit: u64) -> Result<u64, Fault> {
    if size > limit { Err(Fault::TooLarge { what, size, limit }) } else { Ok(size) }
}

/// Returns [`Fault::Invalid`] with the formatted text unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)+) => {
        if !$condition {
            return Err($crate::Fault::Invalid(format!($($problem)+)));
        }
    };
}
pub(crate) use require;
