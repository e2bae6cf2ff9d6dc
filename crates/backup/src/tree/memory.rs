//! What a restore keeps in memory. A backup counts the same, and so makes no tree that a restore would refuse.

use super::listing;

/// For the lists of the folders that are open, and the files with names still to come.
pub const MOST_MEMORY: usize = 2 * listing::LONGEST;

/// What it costs to remember the first path of a file with several names.
pub fn for_link(path: &[u8]) -> usize {
    96 + path.len()
}
