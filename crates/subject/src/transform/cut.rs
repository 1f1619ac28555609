//! The ways of cutting up one token.

use super::push_token;

/// Sizes count bytes, as nats-server's do. A size of 0, or of the whole token or more, leaves it whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Whole,
    Split(Box<str>),
    SplitFromLeft(usize),
    SplitFromRight(usize),
    SliceFromLeft(usize),
    SliceFromRight(usize),
    Left(usize),
    Right(usize),
}

impl Cut {
    /// Appends at least one token, and never an empty one.
    pub(super) fn write(&self, token: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        self.pieces(token, |piece| {
            if !piece.is_empty() {
                push_token(out, piece);
            }
        });
        if out.len() == start {
            push_token(out, token);
        }
    }

    fn pieces(&self, token: &[u8], mut emit: impl FnMut(&[u8])) {
        let cuts = |size: usize| (1..token.len()).contains(&size);
        let halves = |at| [&token[..at], &token[at..]].into_iter();
        match *self {
            Self::Split(ref separator) if separator.is_empty() => characters(token).for_each(emit),
            Self::Split(ref separator) => {
                let mut from = 0;
                for at in memchr::memmem::find_iter(token, separator.as_bytes()) {
                    emit(&token[from..at]);
                    from = at + separator.len();
                }
                emit(&token[from..]);
            }
            Self::SplitFromLeft(size) if cuts(size) => halves(size).for_each(emit),
            Self::SplitFromRight(size) if cuts(size) => halves(token.len() - size).for_each(emit),
            Self::SliceFromLeft(size) if cuts(size) => token.chunks(size).for_each(emit),
            Self::SliceFromRight(size) if cuts(size) => token.rchunks(size).rev().for_each(emit),
            Self::Left(size) if cuts(size) => emit(&token[..size]),
            Self::Right(size) if cuts(size) => emit(&token[token.len() - size..]),
            _ => emit(token),
        }
    }
}

/// Each character of UTF-8, and each byte that is not part of one.
fn characters(token: &[u8]) -> impl Iterator<Item = &[u8]> {
    token.utf8_chunks().flat_map(|chunk| {
        chunk.valid().split_inclusive(|_| true).map(str::as_bytes).chain(chunk.invalid().chunks(1))
    })
}
