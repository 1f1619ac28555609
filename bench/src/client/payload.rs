//! Payloads that can be checked: the message's number, then noise that depends on the number.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};

const PERIOD: usize = 1 << 20;
const LARGEST: usize = 4096;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut state = 1_u64;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..PERIOD + LARGEST).map(|_| next()).collect()
});

/// Every message's size and number are checked, and these byte for byte.
fn is_sampled(number: u64) -> bool {
    number.is_multiple_of(16)
}

fn noise(number: u64, size: usize) -> &'static [u8] {
    &NOISE[(number as usize).wrapping_mul(size) % PERIOD..][..size - 8]
}

/// `size` is 0, or from 8 to `LARGEST`.
#[inline]
pub fn write(output: &mut Vec<u8>, number: u64, size: usize) {
    if size > 0 {
        output.extend_from_slice(&number.to_le_bytes());
        output.extend_from_slice(noise(number, size));
    }
}

/// Changes just enough of a payload for `number` to take it as that message's.
#[inline]
pub fn renumber(payload: &mut [u8], number: u64) {
    let size = payload.len();
    payload[..8].copy_from_slice(&number.to_le_bytes());
    if is_sampled(number) {
        payload[8..].copy_from_slice(noise(number, size));
    }
}

/// The number of a sound payload.
#[inline]
pub fn number(payload: &[u8], size: usize) -> Result<u64> {
    let Some((number, rest)) = payload.split_first_chunk().filter(|_| payload.len() == size) else {
        bail!("a payload of {size} bytes came back as {}", payload.len());
    };
    let number = u64::from_le_bytes(*number);
    ensure!(!is_sampled(number) || rest == noise(number, size), "message {number} came back changed");
    Ok(number)
}

#[inline]
pub fn expect(payload: &[u8], size: usize, expected: u64) -> Result<()> {
    let number = number(payload, size)?;
    ensure!(number == expected, "message {number} came where message {expected} was due");
    Ok(())
}
