//! Reads the tar of store files that nats-server made up to 2.14.

mod catalog;

use std::collections::btree_map;
use std::io::{Read, Seek};

use gannet_schema::{StreamState, Timestamp};

use self::catalog::{Catalog, ConsumerFiles};
use crate::error::Locate;
use crate::fields::ReadFields;
use crate::filestore::block::{Block, Record, record_size};
use crate::s2::Decompressor;
use crate::{Error, Fault, Item, Message, Stream};

pub(crate) struct TarReader<R> {
    input: Decompressor<R>,
    catalog: Catalog,
    consumers: btree_map::IntoIter<String, ConsumerFiles>,
    cursor: Cursor,
    pub state: StreamState,
}

/// How far a pass over the messages has come.
#[derive(Default)]
struct Cursor {
    blocks_loaded: usize,
    /// The last one loaded, and its number.
    block: Option<(u32, Block)>,
    offset: usize,
    /// Messages given out of `block`.
    found: u64,
    previous_seq: u64,
}

impl<R: Read + Seek> TarReader<R> {
    pub fn open(mut input: Decompressor<R>) -> Result<Self, Error> {
        input.rewind().at("the backup")?;
        let mut catalog = Catalog::scan(&mut input)?;
        for (name, files) in &catalog.consumers {
            files.decode(&catalog.stream.config.name, name)?;
        }
        let consumers = std::mem::take(&mut catalog.consumers).into_iter();
        let mut reader =
            Self { input, catalog, consumers, cursor: Cursor::default(), state: StreamState::default() };
        reader.rewind()?;
        reader.state = reader.count()?;
        reader.check_nothing_is_missing()?;
        reader.rewind()?;
        Ok(reader)
    }

    pub fn stream(&self) -> &Stream {
        &self.catalog.stream
    }

    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, Error> {
        let Some((name, files)) = self.consumers.next() else {
            return Ok(self.next_message()?.map(Item::Message));
        };
        let mut consumer = files.decode(&self.catalog.stream.config.name, &name)?;
        // Consumers are copied last, and may be ahead of the blocks.
        consumer.fit_to(self.state.last_seq);
        Ok(Some(Item::Consumer(Box::new(consumer))))
    }

    fn rewind(&mut self) -> Result<(), Error> {
        self.cursor = Cursor::default();
        self.input.rewind().at("the backup")
    }

    fn count(&mut self) -> Result<StreamState, Error> {
        let (last_seq, last_time) = self.catalog.ledger.last;
        let mut state = StreamState {
            first_seq: if last_seq == 0 { 0 } else { last_seq + 1 },
            last_seq,
            last_ts: Timestamp(last_time),
            consumer_count: self.consumers.len() as u64,
            ..StreamState::default()
        };
        while let Some(message) = self.next_message()? {
            if state.messages == 0 {
                (state.first_seq, state.first_ts) = (message.seq, Timestamp(message.time));
            }
            state.messages += 1;
            state.bytes += record_size(&message);
        }
        if state.messages > 0 {
            state.num_deleted = (last_seq + 1).saturating_sub(state.first_seq + state.messages);
        }
        Ok(state)
    }

    fn check_nothing_is_missing(&self) -> Result<(), Error> {
        for (&number, index) in &self.catalog.ledger.block_indexes {
            if self.catalog.blocks.binary_search_by_key(&number, |file| file.number).is_err() {
                check_count(0, index.messages).at(format_args!("msgs/{number}.blk, which is missing"))?;
            }
        }
        check_count(self.state.messages, self.catalog.ledger.indexed_messages.unwrap_or(0))
            .at("msgs/index.db")
    }

    fn next_message(&mut self) -> Result<Option<Message<'_>>, Error> {
        let offset = loop {
            if let Some(offset) = self.cursor.advance(&self.catalog)? {
                break offset;
            }
            if !self.load_block()? {
                return Ok(None);
            }
        };
        match self.cursor.block.as_ref().map(|(_, block)| block.trusted_record_at(offset)) {
            Some(Ok((Record::Message(message), _))) => Ok(Some(message)),
            _ => unreachable!("the cursor has just read a message there"),
        }
    }

    /// Whether there was another block.
    fn load_block(&mut self) -> Result<bool, Error> {
        self.cursor.block = None;
        let Some(file) = self.catalog.blocks.get(self.cursor.blocks_loaded) else { return Ok(false) };
        let place = format!("msgs/{}.blk", file.number);
        let mut bytes = Vec::new();
        self.input.skip_to(file.offset).and_then(|()| self.input.fill(&mut bytes, file.size)).at(&place)?;
        let block = Block::new(&self.catalog.stream.config.name, file.number, bytes).at(&place)?;
        self.cursor = Cursor {
            blocks_loaded: self.cursor.blocks_loaded + 1,
            block: Some((file.number, block)),
            previous_seq: self.cursor.previous_seq,
            ..Cursor::default()
        };
        Ok(true)
    }
}

impl Cursor {
    /// Passes the block's next message that is not deleted, and gives its offset.
    fn advance(&mut self, catalog: &Catalog) -> Result<Option<usize>, Error> {
        let Some((number, block)) = &self.block else { return Ok(None) };
        while self.offset < block.size() {
            let offset = self.offset;
            let (record, next) = block.trusted_record_at(offset).at(format_args!("msgs/{number}.blk"))?;
            self.offset = next;
            let Record::Message(message) = record else { continue };
            let is_live = catalog.ledger.is_live(*number, &message, self.previous_seq, self.found);
            if !is_live.at(format_args!("msgs/{number}.blk, message {}", message.seq))? {
                continue;
            }
            self.previous_seq = message.seq;
            self.found += 1;
            return Ok(Some(offset));
        }
        // `index.db` is checked by its total, which nats-server keeps better than each block's count.
        let index =
            catalog.ledger.block_indexes.get(number).filter(|_| catalog.ledger.indexed_messages.is_none());
        check_count(self.found, index.map_or(0, |index| index.messages))
            .at(format_args!("msgs/{number}.blk"))?;
        Ok(None)
    }
}

fn check_count(found: u64, indexed: u64) -> Result<(), Fault> {
    if found < indexed {
        return Err(Fault::invalid(format_args!(
            "the index counts {indexed} messages, and {found} are there"
        )));
    }
    Ok(())
}
