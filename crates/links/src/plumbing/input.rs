//! A link's read buffer.

const USUAL_SIZE: usize = 256 << 10;

/// It grows for a frame that does not fit, to at most twice what has come of that frame. The parser bounds
/// the frame.
pub(super) struct Input {
    buffer: Vec<u8>,
    filled: usize,
}

impl Input {
    pub fn new() -> Self {
        // Zeroed pages cost no memory until a read reaches them.
        Self { buffer: vec![0; USUAL_SIZE], filled: 0 }
    }

    /// Room for up to `most` bytes, and for at least one.
    pub fn room(&mut self, most: usize) -> &mut [u8] {
        if self.filled == self.buffer.len() {
            self.buffer.resize(2 * self.filled, 0);
        }
        let room = &mut self.buffer[self.filled..];
        let size = room.len().min(most);
        &mut room[..size]
    }

    /// Counts bytes that were read into the room, and gives all that have not been consumed.
    pub fn fill(&mut self, count: usize) -> &[u8] {
        self.filled += count;
        &self.buffer[..self.filled]
    }

    /// Drops all but the last `kept` bytes.
    pub fn keep_last(&mut self, kept: usize) {
        if kept < self.filled {
            self.buffer.copy_within(self.filled - kept..self.filled, 0);
            self.filled = kept;
        }
        if kept == 0 && self.buffer.len() > USUAL_SIZE {
            *self = Self::new();
        }
    }
}
