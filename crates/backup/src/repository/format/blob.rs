//! A piece of a file, or a folder's listing: compressed if that helps, and sealed.

use super::key::{MasterKey, OVERHEAD};
use crate::error::{Error, Result};
use crate::id::Id;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::fmt;
use zstd::zstd_safe::{self, CCtx, DCtx};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlobKind {
    Data,
    Tree,
}

impl BlobKind {
    /// In plain bytes. A tree of this size lists well over a million files, and still fits an object.
    pub const fn largest(self) -> usize {
        match self {
            Self::Data => 16 << 20,
            Self::Tree => 480 << 20,
        }
    }
}

impl fmt::Display for BlobKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Data => "data blob",
            Self::Tree => "tree",
        })
    }
}

/// A blob's place in its pack. The JSON is that of an index file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub id: Id,
    #[serde(rename = "type")]
    pub kind: BlobKind,
    pub offset: u32,
    pub length: u32,
    /// 0 if it is not compressed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncompressed_length: u32,
}

fn is_zero(length: &u32) -> bool {
    *length == 0
}

thread_local! {
    // Setting these up takes longer than a small blob does.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static EXPANDER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

impl Blob {
    /// A blob that has no offset yet, and its bytes.
    pub fn seal(key: &MasterKey, kind: BlobKind, id: Id, plain: &[u8]) -> Result<(Self, Vec<u8>)> {
        let mut compressed = Vec::with_capacity(zstd_safe::compress_bound(plain.len()));
        COMPRESSOR
            .with_borrow_mut(|context| {
                context.compress(&mut compressed, plain, zstd::DEFAULT_COMPRESSION_LEVEL)
            })
            .map_err(|code| {
                let cause = zstd_safe::get_error_name(code);
                Error::Failed(format!("cannot compress: {cause}"))
            })?;
        let helps = compressed.len() < plain.len();
        let sealed = key.seal(if helps { &compressed } else { plain })?;
        let blob = Self {
            id,
            kind,
            offset: 0,
            length: sealed.len() as u32,
            uncompressed_length: if helps { plain.len() as u32 } else { 0 },
        };
        Ok((blob, sealed))
    }

    /// Padding can make one so and leave what it holds as it was. Such a copy is never read.
    pub fn is_overlong(&self) -> bool {
        self.length as usize > self.kind.largest() + OVERHEAD
    }

    /// `None` unless these bytes give exactly what the id names.
    pub fn open(&self, key: &MasterKey, sealed: &[u8]) -> Option<Vec<u8>> {
        if self.is_overlong() {
            return None;
        }
        let mut plain = key.unseal(sealed)?;
        if self.uncompressed_length != 0 {
            plain = self.expand(&plain)?;
        }
        (plain.len() <= self.kind.largest() && Id::of(&plain) == self.id).then_some(plain)
    }

    fn expand(&self, compressed: &[u8]) -> Option<Vec<u8>> {
        let length = self.uncompressed_length as usize;
        // The capacity is all that zstd may fill.
        let mut plain = Vec::with_capacity(length.min(self.kind.largest()));
        let filled = EXPANDER.with_borrow_mut(|context| context.decompress(&mut plain, compressed));
        (filled == Ok(length)).then_some(plain)
    }

    pub fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.length)
    }

    /// Its sealed bytes, in a part of its pack that begins at `start`.
    pub fn within<'a>(&self, part: &'a [u8], start: u64) -> Option<&'a [u8]> {
        let from = u64::from(self.offset).checked_sub(start)?;
        part.get(from as usize..)?.get(..self.length as usize)
    }
}
