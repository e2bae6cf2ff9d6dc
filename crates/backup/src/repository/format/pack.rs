//! A pack: sealed blobs of one kind, a sealed header that lists them, and the header's length.

use super::blob::{Blob, BlobKind};
use super::key::{self, MasterKey};
use super::layout::Folder;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;

const FULL_BYTES: usize = 16 << 20;
/// A pack's blobs all go in one index file, which must stay small.
pub const FULL_BLOBS: usize = 10_000;
/// restic's own limit.
const LARGEST_HEADER: u64 = 16 << 20;
const TRAILER: u64 = 4;
const TREE_BIT: u8 = 1;
const COMPRESSED_BIT: u8 = 2;

/// The size of a pack with no blobs.
pub const EMPTY_SIZE: u64 = key::OVERHEAD as u64 + TRAILER;

/// What a blob adds to its pack, with its line in the header.
pub fn share(blob: &Blob) -> u64 {
    let line = if blob.uncompressed_length == 0 {
        37
    } else {
        41
    };
    u64::from(blob.length) + line
}

#[derive(Default)]
pub struct Pack {
    pub bytes: Vec<u8>,
    pub blobs: Vec<Blob>,
}

impl Pack {
    pub fn push(&mut self, blob: Blob, sealed: &[u8]) {
        if self.bytes.is_empty() {
            // Growing would copy it, and pages that stay untouched cost nothing.
            self.bytes.reserve(FULL_BYTES + FULL_BYTES / 2);
        }
        let offset = self.bytes.len() as u32;
        self.blobs.push(Blob { offset, ..blob });
        self.bytes.extend_from_slice(sealed);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.blobs.len() >= FULL_BLOBS
    }

    /// Appends the header. No blob may follow.
    pub fn finish(&mut self, key: &MasterKey) -> Result<()> {
        let mut header = Vec::new();
        for blob in &self.blobs {
            let is_compressed = blob.uncompressed_length != 0;
            let tree = if blob.kind == BlobKind::Tree {
                TREE_BIT
            } else {
                0
            };
            header.push(tree | if is_compressed { COMPRESSED_BIT } else { 0 });
            header.extend_from_slice(&blob.length.to_le_bytes());
            if is_compressed {
                header.extend_from_slice(&blob.uncompressed_length.to_le_bytes());
            }
            header.extend_from_slice(&blob.id.0);
        }
        let sealed = key.seal(&header)?;
        self.bytes.extend_from_slice(&sealed);
        self.bytes.extend((sealed.len() as u32).to_le_bytes());
        Ok(())
    }
}

/// The blobs that a whole pack's header lists.
pub fn header_in(key: &MasterKey, pack: &[u8]) -> Option<Vec<Blob>> {
    let (rest, trailer) = pack.split_last_chunk()?;
    let start = header_start(pack.len() as u64, *trailer)?;
    parse_header(key, &rest[start as usize..], start)
}

/// The same, reading only the pack's end.
pub fn read_header(store: &dyn Store, key: &MasterKey, id: Id, size: u64) -> Result<Vec<Blob>> {
    let path = Folder::Data.path(id);
    let damaged = || Error::damaged(&path, "its header is unreadable");
    let end = size.checked_sub(TRAILER).ok_or_else(damaged)?;
    let trailer = store.read_range(&path, end, TRAILER)?;
    let trailer = trailer.try_into().map_err(|_| damaged())?;
    let start = header_start(size, trailer).ok_or_else(damaged)?;
    let sealed = store.read_range(&path, start, end - start)?;
    parse_header(key, &sealed, start).ok_or_else(damaged)
}

fn header_start(size: u64, trailer: [u8; 4]) -> Option<u64> {
    let length = u64::from(u32::from_le_bytes(trailer));
    size.checked_sub(length + TRAILER)
        .filter(|_| length <= LARGEST_HEADER)
}

fn parse_header(key: &MasterKey, sealed: &[u8], start: u64) -> Option<Vec<Blob>> {
    let header = key.unseal(sealed)?;
    let mut rest = header.as_slice();
    let mut blobs = Vec::new();
    let mut offset = 0_u32;
    while let Some([bits]) = take(&mut rest) {
        let kind = match bits & !COMPRESSED_BIT {
            0 => BlobKind::Data,
            TREE_BIT => BlobKind::Tree,
            _ => return None,
        };
        let length = u32::from_le_bytes(take(&mut rest)?);
        let uncompressed_length = match bits & COMPRESSED_BIT {
            0 => 0,
            _ => u32::from_le_bytes(take(&mut rest)?),
        };
        blobs.push(Blob {
            id: Id(take(&mut rest)?),
            kind,
            offset,
            length,
            uncompressed_length,
        });
        offset = offset.checked_add(length)?;
    }
    (u64::from(offset) == start).then_some(blobs)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (first, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*first)
}
