//! TLS records, after the handshake.
//!
//! rustls has one state for both directions. Its lock is held for one record or one batch, and never during a
//! system call, so the reader and a writer hardly wait for each other.

use std::cell::Cell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use parking_lot::Mutex;
use rustls::Connection;

use super::held::{Finish, Held};

/// A whole record, since a part of one gives no bytes.
const SMALLEST_READ: usize = 17 << 10;
const LARGEST_READ: usize = 256 << 10;

thread_local! {
    /// rustls by itself would make a system call for every 4 KiB. A session inside another finds it taken.
    static RECORDS: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

pub(super) struct Tls {
    session: Mutex<Connection>,
    inflow: Mutex<Inflow>,
}

#[derive(Default)]
struct Inflow {
    /// Plain text beyond the reader's buffer: at most two records.
    surplus: Held,
    finish: Finish,
}

impl Inflow {
    /// Moves all plain text out of `session`, and gives how much of it went into `buffer`.
    fn drain(&mut self, session: &mut Connection, buffer: &mut [u8]) -> usize {
        let (mut reader, mut filled) = (session.reader(), 0);
        loop {
            let Some(text) = self.finish.pass(reader.fill_buf()) else { return filled };
            let length = text.len();
            let (fitting, surplus) = text.split_at(length.min(buffer.len() - filled));
            buffer[filled..][..fitting.len()].copy_from_slice(fitting);
            filled += fitting.len();
            self.surplus.push(surplus);
            reader.consume(length);
        }
    }
}

impl Tls {
    pub fn new(mut session: Connection) -> Self {
        session.set_buffer_limit(None);
        // The first data may have come with the end of the handshake.
        let mut inflow = Inflow::default();
        inflow.drain(&mut session, &mut []);
        Self { session: session.into(), inflow: inflow.into() }
    }

    /// Whether a read gives something without further input.
    pub fn is_ready(&self) -> bool {
        let inflow = self.inflow.lock();
        !inflow.surplus.is_empty() || inflow.finish.has_come()
    }

    pub fn read(
        &self,
        read_below: impl FnOnce(&mut [u8]) -> io::Result<usize>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let inflow = &mut *self.inflow.lock();
        let mut filled = inflow.surplus.bytes().read(buffer)?;
        inflow.surplus.consume(filled);
        if filled < buffer.len() && !inflow.finish.has_come() {
            let mut whole = RECORDS.take().unwrap_or_else(|| vec![0; LARGEST_READ].into());
            let space = &mut whole[..(buffer.len() - filled).clamp(SMALLEST_READ, LARGEST_READ)];
            let mut records =
                inflow.finish.pass(read_below(space).map(|count| &space[..count])).unwrap_or_default();
            while !records.is_empty() && !inflow.finish.has_come() {
                let mut session = self.session.lock();
                let outcome = decrypt_some(&mut session, &mut records);
                filled += inflow.drain(&mut session, &mut buffer[filled..]);
                if outcome.is_err() {
                    inflow.finish.set(outcome);
                } else if records.is_empty() {
                    // rustls gives back the room that a large record took only when it next tries to read.
                    _ = session.read_tls(&mut NothingYet);
                }
            }
            RECORDS.set(Some(whole));
        }
        inflow.finish.report(filled)
    }

    /// Appends full records, as far as the bytes fill them.
    pub fn encrypt(&self, slices: &[IoSlice<'_>], out: &mut Vec<u8>) -> io::Result<()> {
        let mut session = self.session.lock();
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        // Its buffer has no limit, so it takes less only if its keys are used up.
        if session.writer().write_vectored(slices)? < length {
            return Err(ErrorKind::WriteZero.into());
        }
        take_records(&mut session, out);
        Ok(())
    }

    /// Appends the alert that ends the session.
    pub fn close(&self, out: &mut Vec<u8>) {
        let mut session = self.session.lock();
        session.send_close_notify();
        take_records(&mut session, out);
    }
}

struct NothingYet;

impl Read for NothingYet {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}

fn decrypt_some(session: &mut Connection, records: &mut &[u8]) -> io::Result<()> {
    session.read_tls(records)?;
    session.process_new_packets().map(drop).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

fn take_records(session: &mut Connection, out: &mut Vec<u8>) {
    while session.wants_write() {
        session.write_tls(out).expect("a vector takes all");
    }
}
