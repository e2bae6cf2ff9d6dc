//! Reads a btrfs subvolume's own tree, in which every inode and extent names the transaction that wrote it.

use super::sys::{self, TreeSearch};
use crate::changes::FARTHEST;
use crate::extents::{Extent, Extents, Place};
use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;

const INODE_ITEM: u32 = 1;
const EXTENT_DATA: u32 = 108;
const HEADER: usize = 32;

/// An object, a type and an offset, which sort in that order.
type Key = (u64, u32, u64);

struct Item {
    key: Key,
    body: Vec<u8>,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> io::Result<[u8; N]> {
    let found = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    let cut_short = || io::Error::other("btrfs gave an item that is cut short");
    found.copied().ok_or_else(cut_short)
}

impl Item {
    fn number(&self, offset: usize) -> io::Result<u64> {
        field(&self.body, offset).map(u64::from_le_bytes)
    }
}

struct Search<'a> {
    subvolume: BorrowedFd<'a>,
    next: Option<Key>,
    last: Key,
    /// Parts of the tree that are older are passed over unread.
    since: u64,
    found: VecDeque<Item>,
}

impl<'a> Search<'a> {
    fn new(subvolume: BorrowedFd<'a>, first: Key, last: Key, since: u64) -> Self {
        Self {
            subvolume,
            next: Some(first),
            last,
            since,
            found: VecDeque::new(),
        }
    }

    fn take(&mut self) -> io::Result<Option<Item>> {
        if self.found.is_empty()
            && let Some(first) = self.next
        {
            self.fetch(first)?;
            self.next = self.found.back().and_then(|item| successor(item.key));
        }
        Ok(self.found.pop_front())
    }

    fn fetch(&mut self, first: Key) -> io::Result<()> {
        let mut search = TreeSearch {
            tree: 0,
            objects: [first.0, self.last.0],
            types: [first.1, self.last.1],
            offsets: [first.2, self.last.2],
            transactions: [self.since, u64::MAX],
            count: u32::MAX,
            unused: [0; _],
            items: [0; _],
        };
        sys::btrfs_search(self.subvolume, &mut search)?;
        let mut rest = &search.items[..];
        for _ in 0..search.count {
            let key = (
                u64::from_ne_bytes(field(rest, 8)?),
                u32::from_ne_bytes(field(rest, 24)?),
                u64::from_ne_bytes(field(rest, 16)?),
            );
            let length = u32::from_ne_bytes(field(rest, 28)?) as usize;
            let body = rest.iter().skip(HEADER).take(length).copied().collect();
            self.found.push_back(Item { key, body });
            rest = rest.get(HEADER + length..).unwrap_or_default();
        }
        Ok(())
    }
}

fn successor((object, kind, offset): Key) -> Option<Key> {
    match offset.checked_add(1) {
        Some(offset) => Some((object, kind, offset)),
        None if kind < 255 => Some((object, kind + 1, 0)),
        None => Some((object.checked_add(1)?, 0, 0)),
    }
}

/// Reports each inode that was written in the transaction `since` or a later one, some of them twice.
pub fn written_inodes(
    subvolume: BorrowedFd,
    since: u64,
    mut found: impl FnMut(u64),
) -> io::Result<()> {
    let mut search = Search::new(subvolume, (0, 0, 0), (u64::MAX, 255, u64::MAX), since);
    while let Some(item) = search.take()? {
        let (inode, kind, _) = item.key;
        let transaction = match kind {
            INODE_ITEM => item.number(8)?,
            // The kernel leaves out the body of an item that does not fit, which only inline data can be.
            EXTENT_DATA => item.number(0).unwrap_or(u64::MAX),
            _ => continue,
        };
        if transaction >= since {
            found(inode);
        }
    }
    Ok(())
}

/// Unlike FIEMAP, this tells a reused address from the old one, and places compressed extents.
pub struct FileExtents<'a>(Search<'a>);

impl<'a> FileExtents<'a> {
    pub fn new(file: BorrowedFd<'a>, inode: u64) -> Self {
        let first = (inode, EXTENT_DATA, 0);
        let last = (inode, EXTENT_DATA, u64::MAX);
        Self(Search::new(file, first, last, 0))
    }
}

impl Extents for FileExtents<'_> {
    fn next(&mut self) -> io::Result<Option<Extent>> {
        const REGULAR: u8 = 1;
        const RESERVED: u8 = 2;
        // Inline data fits in one block of the tree.
        const LONGEST_INLINE: u64 = 64 << 10;
        while let Some(item) = self.0.take()? {
            let start = item.key.2.min(FARTHEST);
            match item.body.get(20).copied() {
                Some(RESERVED) => continue,
                Some(REGULAR) => {}
                _ => {
                    let bytes = start..start + LONGEST_INLINE;
                    return Ok(Some(Extent { bytes, place: None }));
                }
            }
            let allocation = item.number(21)?;
            if allocation == 0 {
                continue;
            }
            let place = Place {
                origin: [allocation, item.number(0)?],
                address: item.number(37)?,
            };
            return Ok(Some(Extent {
                bytes: start..start.saturating_add(item.number(45)?),
                place: Some(place),
            }));
        }
        Ok(None)
    }
}
