//! Interest as it crosses a link.

/// `RS+` or `LS+`, and with a weight of 0 `RS-` or `LS-`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest<'a> {
    /// On a route: the cluster of the leaf that has it, if a leaf has.
    pub origin: &'a [u8],
    /// Empty on a leaf link, which is for one account.
    pub account: &'a [u8],
    pub filter: &'a [u8],
    /// Empty for plain subscriptions, whose weight is 1.
    pub queue: &'a [u8],
    pub weight: u32,
}

impl Interest<'_> {
    /// Appends its line.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_naming(self.origin, out);
    }

    /// The same for [`Dialect::OlderRoute`](super::Dialect::OlderRoute).
    pub fn write_older(&self, out: &mut Vec<u8>) {
        self.write_naming(if self.weight == 0 { b"" } else { self.origin }, out);
    }

    fn write_naming(&self, origin: &[u8], out: &mut Vec<u8>) {
        let Self { account, filter, queue, weight, .. } = *self;
        let letter = if account.is_empty() || !self.origin.is_empty() { b'L' } else { b'R' };
        out.extend_from_slice(&[letter, b'S', if weight == 0 { b'-' } else { b'+' }]);
        let mut digits = itoa::Buffer::new();
        let weight = if queue.is_empty() || weight == 0 { "" } else { digits.format(weight) };
        for word in [origin, account, filter, queue, weight.as_bytes()] {
            if !word.is_empty() {
                out.push(b' ');
                out.extend_from_slice(word);
            }
        }
        out.extend_from_slice(b"\r\n");
    }
}
