//! Marks that a BPF program sets, and that several readers each take once. A number that is too large wraps around.

use super::sys::SharedWords;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// The words that have any mark, by their index.
type Words = BTreeMap<u32, u64>;

pub struct Bitmap {
    live: SharedWords,
    /// For each reader, the marks that have left `live` since its last `take`.
    pending: Mutex<BTreeMap<u64, Words>>,
}

/// One reader's view of a bitmap.
pub struct Marks {
    bitmap: Arc<Bitmap>,
    reader: u64,
    taken: Words,
}

impl Bitmap {
    /// `words` must be a power of two.
    pub fn new(words: u32) -> io::Result<Arc<Self>> {
        let explain = |error| io::Error::other(format!("cannot make a BPF map: {error}"));
        Ok(Arc::new(Self {
            live: SharedWords::new(words).map_err(explain)?,
            pending: Mutex::default(),
        }))
    }

    pub fn array(&self) -> BorrowedFd<'_> {
        self.live.as_fd()
    }

    pub fn index_mask(&self) -> i32 {
        self.live.words().len() as i32 - 1
    }

    pub fn new_reader(self: &Arc<Self>) -> Marks {
        let mut pending = self.pending.lock();
        let reader = pending.last_key_value().map_or(0, |(last, _)| last + 1);
        pending.insert(reader, Words::new());
        Marks {
            bitmap: self.clone(),
            reader,
            taken: Words::new(),
        }
    }

    fn index_of(&self, number: u64) -> u32 {
        (number >> 6) as u32 & self.index_mask() as u32
    }
}

impl Marks {
    /// Forgets the marks that were taken last time, and takes those made since.
    pub fn take(&mut self) {
        let mut pending = self.bitmap.pending.lock();
        let words = (0..).zip(self.bitmap.live.words());
        for (index, live) in words.filter(|(_, live)| live.load(SeqCst) != 0) {
            let marks = live.swap(0, SeqCst);
            for words in pending.values_mut() {
                *words.entry(index).or_default() |= marks;
            }
        }
        self.taken = pending
            .insert(self.reader, Words::new())
            .unwrap_or_default();
    }

    /// The marks of the word that has this number.
    fn word_of(&self, number: u64) -> u64 {
        let index = self.bitmap.index_of(number);
        // Under the lock, no mark is between `live` and `pending`.
        let pending = self.bitmap.pending.lock();
        let live = self.bitmap.live.words()[index as usize].load(SeqCst);
        let kept = [&self.taken, &pending[&self.reader]]
            .into_iter()
            .filter_map(|words| words.get(&index));
        kept.fold(live, |all, marks| all | marks)
    }

    /// Whether it was marked since the last `take` but one.
    pub fn is_marked(&self, number: u64) -> bool {
        self.word_of(number) >> (number & 63) & 1 != 0
    }

    /// Those of the numbers that are marked.
    pub fn among(&self, numbers: Range<u64>) -> impl Iterator<Item = u64> {
        let firsts = (numbers.start & !63..numbers.end).step_by(64);
        let words = firsts
            .map(|first| (first, self.word_of(first)))
            .filter(|(_, word)| *word != 0);
        let marked = words.flat_map(|(first, word)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 != 0)
                .map(move |bit| first + bit)
        });
        marked.filter(move |number| numbers.contains(number))
    }

    /// For this reader alone.
    pub fn mark(&self, number: u64) {
        let mut pending = self.bitmap.pending.lock();
        let words = pending.entry(self.reader).or_default();
        *words.entry(self.bitmap.index_of(number)).or_default() |= 1 << (number & 63);
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        self.bitmap.pending.lock().remove(&self.reader);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reader_sees_a_mark_until_its_own_second_take() {
        let bitmap = Bitmap::new(4).unwrap();
        let mut quick = bitmap.new_reader();
        let mut slow = bitmap.new_reader();
        let seen = |reader: &Marks| Vec::from_iter(reader.among(1..256));
        bitmap.live.words()[0].store(0b11, SeqCst);
        bitmap.live.words()[3].store(1 << 63, SeqCst);
        quick.take();
        assert_eq!(seen(&quick), [1, 255]);
        quick.mark(70);
        quick.take();
        assert_eq!(seen(&quick), [70]);
        assert_eq!(seen(&slow), [1, 255]);
        slow.take();
        assert!(slow.is_marked(256 + 1), "a large number wraps around");
        slow.take();
        assert_eq!(seen(&slow), [0_u64; 0]);
    }
}
