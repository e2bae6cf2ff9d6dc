//! Reading blobs out of packs with few requests.

use super::format::key::MasterKey;
use super::index::{Location, PackState};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// Fewer bytes than this cost less than a request does. Such a gap is read through, and such a read is widened.
const SMALL: u64 = 256 << 10;
/// A small read takes the aligned window around it. Files come in the order of their pack, but trees do not.
const WINDOW: u64 = 1 << 20;
const MOST_WINDOWS: usize = 16;

/// A part of a pack.
struct Part {
    pack: Id,
    start: u64,
    bytes: Vec<u8>,
}

impl Part {
    fn covers(&self, pack: Id, range: &Range<u64>) -> bool {
        let end = self.start + self.bytes.len() as u64;
        self.pack == pack && self.start <= range.start && range.end <= end
    }
}

pub struct Reader {
    store: Arc<dyn Store>,
    key: MasterKey,
    /// The one used last is at the front.
    windows: Mutex<VecDeque<Arc<Part>>>,
}

impl Reader {
    pub fn new(store: Arc<dyn Store>, key: MasterKey) -> Self {
        Self {
            store,
            key,
            windows: Mutex::default(),
        }
    }

    /// From the first copy that is good.
    pub fn read(&self, copies: &[Location]) -> Result<Vec<u8>> {
        let mut first_damage = None;
        for copy in copies {
            let part = self.fetch(&copy.pack, range_of(copy));
            match part.and_then(|part| self.open(copy, &part)) {
                Err(damage) if damage.is_damage() => first_damage.get_or_insert(damage),
                other => return other,
            };
        }
        Err(first_damage.unwrap_or_else(|| Error::damaged("the index", "it lacks a blob")))
    }

    /// Several blobs, each given by its copies, with one request for those that lie together.
    pub fn read_all(&self, blobs: &[Vec<Location>]) -> Result<Vec<Vec<u8>>> {
        let mut parts = Vec::new();
        for (pack, range) in stretches(blobs) {
            match self.fetch(&pack, range) {
                Ok(part) => parts.push(part),
                // Its blobs are tried one by one, below.
                Err(damage) if damage.is_damage() => {}
                Err(other) => return Err(other),
            }
        }
        let from_parts = |copy: &Location| {
            let range = range_of(copy);
            let part = parts
                .iter()
                .find(|part| part.covers(copy.pack.id, &range))?;
            self.open(copy, part).ok()
        };
        let read = |copies: &Vec<Location>| match copies.first().and_then(from_parts) {
            Some(plain) => Ok(plain),
            None => self.read(copies),
        };
        blobs.iter().map(read).collect()
    }

    fn open(&self, copy: &Location, part: &Part) -> Result<Vec<u8>> {
        let Location { pack, blob } = copy;
        let sealed = blob.within(&part.bytes, part.start);
        sealed
            .and_then(|sealed| blob.open(&self.key, sealed))
            .ok_or_else(|| {
                let problem = format!("{} {} in it fails its check", blob.kind, blob.id.short());
                Error::damaged(pack.path(), problem)
            })
    }

    fn fetch(&self, pack: &PackState, range: Range<u64>) -> Result<Arc<Part>> {
        if let Some(window) = self.recall(pack.id, &range) {
            return Ok(window);
        }
        if range.end - range.start >= SMALL {
            return self.request(pack, range);
        }
        let end = range
            .end
            .next_multiple_of(WINDOW)
            .min(pack.size.unwrap_or(0));
        let window = self.request(pack, range.start / WINDOW * WINDOW..end.max(range.end))?;
        let mut windows = self.windows.lock();
        windows.push_front(window.clone());
        windows.truncate(MOST_WINDOWS);
        Ok(window)
    }

    fn recall(&self, pack: Id, range: &Range<u64>) -> Option<Arc<Part>> {
        let mut windows = self.windows.lock();
        let place = windows.iter().position(|part| part.covers(pack, range))?;
        let window = windows.remove(place)?;
        windows.push_front(window.clone());
        Some(window)
    }

    fn request(&self, pack: &PackState, range: Range<u64>) -> Result<Arc<Part>> {
        let length = range.end - range.start;
        Ok(Arc::new(Part {
            pack: pack.id,
            start: range.start,
            bytes: self.store.read_range(&pack.path(), range.start, length)?,
        }))
    }
}

fn range_of(copy: &Location) -> Range<u64> {
    copy.blob.offset.into()..copy.blob.end()
}

/// The ranges that hold the first copy of each blob. Gaps at most double what is read, beyond one window.
fn stretches(blobs: &[Vec<Location>]) -> Vec<(PackState, Range<u64>)> {
    let mut copies: Vec<_> = blobs.iter().filter_map(|copies| copies.first()).collect();
    copies.sort_by_key(|copy| (copy.pack.id, copy.blob.offset));
    let mut stretches: Vec<(PackState, Range<u64>)> = Vec::new();
    let mut spare = WINDOW;
    for copy in copies {
        let range = range_of(copy);
        spare += u64::from(copy.blob.length);
        match stretches.last_mut() {
            Some((pack, last))
                if pack.id == copy.pack.id && range.start <= last.end + SMALL.min(spare) =>
            {
                spare -= range.start.saturating_sub(last.end);
                last.end = last.end.max(range.end);
            }
            _ => stretches.push((copy.pack, range)),
        }
    }
    stretches
}
