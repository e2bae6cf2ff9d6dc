//! What one scan saw, in the order of its walk, for the next to merge with its own.
//!
//! A folder's entries, and a mapped file's extents, follow it until an end.

use crate::extents::{Extent, Extents, Place};
use crate::listing::Stamp;
use crate::spool::{self, Scratch, SpoolReader, SpoolWriter};
use std::io;

const END: u8 = 0;
const PLACED: u8 = 1;
const UNPLACED: u8 = 2;
const RECORD: u8 = 0x80;
const SETTLED: u8 = 1;
const MAPPED: u8 = 2;

pub struct Record {
    pub name: Box<[u8]>,
    pub stamp: Stamp,
    /// Any later change is sure to alter the stamp.
    pub is_settled: bool,
    pub is_mapped: bool,
    /// Of a mapped file.
    pub generation: u64,
}

pub struct LedgerWriter(SpoolWriter);

impl LedgerWriter {
    pub fn new(scratch: &Scratch) -> io::Result<Self> {
        SpoolWriter::new(scratch).map(Self)
    }

    pub fn record(&mut self, record: &Record) -> io::Result<()> {
        let settled = if record.is_settled { SETTLED } else { 0 };
        let mapped = if record.is_mapped { MAPPED } else { 0 };
        let stamp = &record.stamp;
        self.0.tag(RECORD | settled | mapped)?;
        self.0.name(&record.name)?;
        self.0.numbers(&[
            stamp.device,
            stamp.inode,
            stamp.changed as u64,
            stamp.modified as u64,
            stamp.accessed as u64,
            stamp.size,
            u64::from(stamp.mode) << 32 | u64::from(stamp.links),
            record.generation,
        ])
    }

    fn extent(&mut self, Extent { bytes, place }: &Extent) -> io::Result<()> {
        self.0.tag(place.map_or(UNPLACED, |_| PLACED))?;
        self.0.numbers(&[bytes.start, bytes.end])?;
        match place {
            Some(Place { origin, address }) => self.0.numbers(&[origin[0], origin[1], *address]),
            None => Ok(()),
        }
    }

    pub fn end(&mut self) -> io::Result<()> {
        self.0.tag(END)
    }

    pub fn finish(self) -> io::Result<Ledger> {
        Ok(Ledger {
            spool: self.0.finish()?,
            peeked: None,
        })
    }
}

/// Writes extents to a ledger as they are read.
pub struct Recorded<'a> {
    pub extents: &'a mut dyn Extents,
    pub ledger: &'a mut LedgerWriter,
}

impl Recorded<'_> {
    pub fn finish(self) -> io::Result<()> {
        while let Some(extent) = self.extents.next()? {
            self.ledger.extent(&extent)?;
        }
        self.ledger.end()
    }
}

impl Extents for Recorded<'_> {
    fn next(&mut self) -> io::Result<Option<Extent>> {
        let next = self.extents.next()?;
        if let Some(extent) = &next {
            self.ledger.extent(extent)?;
        }
        Ok(next)
    }
}

pub struct Ledger {
    spool: SpoolReader,
    peeked: Option<Option<Record>>,
}

impl Ledger {
    /// The current folder's next entry. Nothing at its end, which leaves the folder.
    pub fn take(&mut self) -> io::Result<Option<Record>> {
        if let Some(peeked) = self.peeked.take() {
            return Ok(peeked);
        }
        let spool = &mut self.spool;
        let tag = match spool.tag()? {
            END => return Ok(None),
            tag if tag & RECORD != 0 => tag,
            _ => return Err(spool::damaged()),
        };
        let name = spool.name()?;
        let mut stamp = Stamp {
            device: spool.number()?,
            inode: spool.number()?,
            changed: spool.number()? as i64,
            modified: spool.number()? as i64,
            accessed: spool.number()? as i64,
            size: spool.number()?,
            ..Stamp::default()
        };
        let mode_and_links = spool.number()?;
        stamp.mode = (mode_and_links >> 32) as u32;
        stamp.links = mode_and_links as u32;
        Ok(Some(Record {
            name,
            stamp,
            is_settled: tag & SETTLED != 0,
            is_mapped: tag & MAPPED != 0,
            generation: spool.number()?,
        }))
    }

    /// The current folder's next entry, unless it sorts after `name`.
    pub fn take_up_to(&mut self, name: &[u8]) -> io::Result<Option<Record>> {
        match self.take()? {
            Some(record) if *record.name <= *name => Ok(Some(record)),
            other => {
                self.peeked = Some(other);
                Ok(None)
            }
        }
    }

    /// The extents of the record that was just taken. They must be read to their end.
    pub fn extents(&mut self) -> LedgerExtents<'_> {
        LedgerExtents(Some(&mut self.spool))
    }

    /// Passes over all that belongs to the record that was just taken.
    pub fn skip(&mut self, record: &Record) -> io::Result<()> {
        if record.is_mapped {
            return self.extents().skip();
        }
        if record.stamp.is_folder() {
            while let Some(inner) = self.take()? {
                self.skip(&inner)?;
            }
        }
        Ok(())
    }
}

pub struct LedgerExtents<'a>(Option<&'a mut SpoolReader>);

impl LedgerExtents<'_> {
    pub fn skip(mut self) -> io::Result<()> {
        while self.next()?.is_some() {}
        Ok(())
    }
}

impl Extents for LedgerExtents<'_> {
    fn next(&mut self) -> io::Result<Option<Extent>> {
        let Some(spool) = &mut self.0 else {
            return Ok(None);
        };
        let tag = spool.tag()?;
        if tag == END {
            self.0 = None;
            return Ok(None);
        }
        let bytes = spool.number()?..spool.number()?;
        let place = match tag {
            PLACED => Some(Place {
                origin: [spool.number()?, spool.number()?],
                address: spool.number()?,
            }),
            UNPLACED => None,
            _ => return Err(spool::damaged()),
        };
        Ok(Some(Extent { bytes, place }))
    }
}
