//! Records that are written once and read in order, in a file that has no name to leak.

use rustix::fs::{self, Mode, OFlags};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

const BUFFER: usize = 64 << 10;

/// A folder, outside any volume, in which nameless files may be made.
#[derive(Clone, Debug)]
pub struct Scratch(Arc<OwnedFd>);

impl Scratch {
    pub fn new(folder: impl Into<OwnedFd>) -> Self {
        Self(Arc::new(folder.into()))
    }

    pub fn file(&self) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(fs::openat(&*self.0, ".", flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}

pub struct SpoolWriter(BufWriter<File>);

impl SpoolWriter {
    pub fn new(scratch: &Scratch) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(BUFFER, scratch.file()?)))
    }

    pub fn tag(&mut self, tag: u8) -> io::Result<()> {
        self.0.write_all(&[tag])
    }

    pub fn numbers(&mut self, numbers: &[u64]) -> io::Result<()> {
        numbers
            .iter()
            .try_for_each(|number| self.0.write_all(&number.to_le_bytes()))
    }

    pub fn name(&mut self, name: &[u8]) -> io::Result<()> {
        let length = u16::try_from(name.len()).map_err(io::Error::other)?;
        self.0.write_all(&length.to_le_bytes())?;
        self.0.write_all(name)
    }

    pub fn finish(self) -> io::Result<SpoolReader> {
        let file = self.0.into_inner()?;
        // Otherwise a failed write could come back as other bytes, once the cache has let go of it.
        file.sync_data()?;
        let mut reader = SpoolReader(BufReader::with_capacity(BUFFER, file));
        reader.rewind()?;
        Ok(reader)
    }
}

pub struct SpoolReader(BufReader<File>);

impl SpoolReader {
    pub fn rewind(&mut self) -> io::Result<()> {
        self.0.rewind()
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn tag(&mut self) -> io::Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn name(&mut self) -> io::Result<Box<[u8]>> {
        let length = self.array().map(u16::from_le_bytes)?;
        let mut name = vec![0; length.into()];
        self.0.read_exact(&mut name)?;
        Ok(name.into())
    }
}

pub fn damaged() -> io::Error {
    io::Error::other("the tracker's own records are damaged")
}
