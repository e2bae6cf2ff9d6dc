//! Messages travel in frames: a length, a checksum, and whole messages. Nothing acts on a frame before it is verified.

use crate::error::{Error, Result};
use std::io::{Read, Write};
use std::time::{Duration, Instant};

const HEADER: usize = 4 + blake3::OUT_LEN;
/// Small enough to stay in the processor's cache between the disk, the hash and the cipher.
const FULL: usize = 192 << 10;
/// The most that one message may take. Only a file's extended attributes can come near it.
pub const LONGEST_MESSAGE: usize = 2 << 20;
/// How long a side that is busy comparing may stay silent.
const TICK: Duration = Duration::from_millis(200);

/// Keyed by the frame's number, so that a frame that is lost, repeated or out of order fails too.
fn checksum(number: u64, body: &[u8]) -> blake3::Hash {
    let mut key = [0; blake3::KEY_LEN];
    key[..8].copy_from_slice(&number.to_le_bytes());
    blake3::keyed_hash(&key, body)
}

pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

pub struct FrameWriter {
    stream: Box<dyn Write + Send>,
    frame: Vec<u8>,
    number: u64,
    flushed_at: Instant,
}

impl FrameWriter {
    pub fn new(stream: Box<dyn Write + Send>) -> Self {
        Self {
            stream,
            frame: vec![0; HEADER],
            number: 0,
            flushed_at: Instant::now(),
        }
    }

    pub fn put(&mut self, message: &impl Encode) {
        message.encode(&mut self.frame);
    }

    /// Sends whole messages that are already encoded.
    pub fn forward(&mut self, messages: &[u8]) -> Result<()> {
        self.frame.extend_from_slice(messages);
        self.flush()
    }

    pub fn is_due(&self) -> bool {
        self.frame.len() >= FULL || self.flushed_at.elapsed() >= TICK
    }

    /// An empty frame is sent too: it shows that this side is alive.
    pub fn flush(&mut self) -> Result<()> {
        let (header, body) = self.frame.split_at_mut(HEADER);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(checksum(self.number, body).as_bytes());
        self.stream.write_all(&self.frame).map_err(Error::Link)?;
        self.frame.truncate(HEADER);
        self.number += 1;
        self.flushed_at = Instant::now();
        Ok(())
    }
}

pub struct FrameReader {
    stream: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    number: u64,
}

impl FrameReader {
    pub fn new(stream: Box<dyn Read + Send>) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            unread: 0..0,
            number: 0,
        }
    }

    /// The bytes of the current frame that no message has taken.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Marks all but the last `left` bytes as taken.
    pub fn leave(&mut self, left: usize) {
        self.unread.start = self.unread.end - left;
    }

    pub fn next_frame(&mut self) -> Result<()> {
        let mut header = [0; HEADER];
        let failed = Error::Link;
        self.stream.read_exact(&mut header).map_err(failed)?;
        let length = u32::from_le_bytes([header[0], header[1], header[2], header[3]]) as usize;
        if length > FULL + 2 * LONGEST_MESSAGE {
            return Err(Error::Protocol("a frame that is too long"));
        }
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
        self.stream
            .read_exact(&mut self.buffer[..length])
            .map_err(failed)?;
        if checksum(self.number, &self.buffer[..length]) != header[4..] {
            return Err(Error::Protocol("data that fails its checksum"));
        }
        self.number += 1;
        self.unread = 0..length;
        Ok(())
    }

    /// Reads until the peer closes. Closing with data unread would reset the connection and lose our last words.
    pub fn drain(&mut self) {
        let _ = std::io::copy(&mut self.stream, &mut std::io::sink());
    }
}
