//! Marks that a BPF program sets and a scan takes. A number too large for the bitmap wraps around.

use super::sys::SharedWords;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;

pub struct Bitmap {
    live: SharedWords,
    taken: Vec<u64>,
}

impl Bitmap {
    /// `words` must be a power of two.
    pub fn new(words: u32) -> io::Result<Self> {
        let explain = |error| io::Error::other(format!("cannot make a BPF map: {error}"));
        Ok(Self {
            live: SharedWords::new(words).map_err(explain)?,
            taken: vec![0; words as usize],
        })
    }

    pub fn array(&self) -> BorrowedFd<'_> {
        self.live.as_fd()
    }

    pub fn index_mask(&self) -> i32 {
        self.taken.len() as i32 - 1
    }

    /// Forgets the marks that were taken last time, and takes those made since. Each is taken exactly once.
    pub fn take(&mut self) {
        for (taken, live) in self.taken.iter_mut().zip(self.live.words()) {
            *taken = live.swap(0, SeqCst);
        }
    }

    fn locate(&self, number: u64) -> (usize, u64) {
        let index = (number >> 6) as usize & (self.taken.len() - 1);
        (index, 1 << (number & 63))
    }

    /// Whether it was marked since the last `take` but one.
    pub fn is_marked(&self, number: u64) -> bool {
        let (index, bit) = self.locate(number);
        (self.taken[index] | self.live.words()[index].load(SeqCst)) & bit != 0
    }

    pub fn mark(&self, number: u64) {
        let (index, bit) = self.locate(number);
        self.live.words()[index].fetch_or(bit, SeqCst);
    }
}
