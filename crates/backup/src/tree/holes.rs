//! Which pages of a file are holes. restic keeps only zeros, but zeros that were written hold room for their program.

use std::ops::Range;

pub const PAGE: u64 = 4 << 10;

/// A bit for each page, lowest first. Pages past its end are data.
#[derive(Clone, Debug, Default)]
pub struct Holes(pub Vec<u8>);

impl Holes {
    pub fn has(&self, page: u64) -> bool {
        let byte = self.0.get((page / 8) as usize);
        byte.is_some_and(|byte| byte >> (page % 8) & 1 == 1)
    }

    pub fn punch(&mut self, pages: Range<u64>) {
        if pages.is_empty() {
            return;
        }
        let length = self.0.len().max(pages.end.div_ceil(8) as usize);
        self.0.resize(length, 0);
        for page in pages {
            self.0[(page / 8) as usize] |= 1 << (page % 8);
        }
    }

    pub fn fill(&mut self, pages: Range<u64>) {
        for page in pages.start..pages.end.min(self.0.len() as u64 * 8) {
            self.0[(page / 8) as usize] &= !(1 << (page % 8));
        }
    }

    /// Forgets what lies past the end of a file of this size, so that equal files have equal maps.
    pub fn cut(&mut self, size: u64) {
        self.fill(size.div_ceil(PAGE)..u64::MAX);
        while self.0.pop_if(|byte| *byte == 0).is_some() {}
    }

    /// The room that the data takes in a file of this size with this map.
    pub fn room(map: &[u8], size: u64) -> u64 {
        let holes: u64 = map.iter().map(|byte| u64::from(byte.count_ones())).sum();
        size.div_ceil(PAGE)
            .saturating_sub(holes)
            .saturating_mul(PAGE)
    }
}
