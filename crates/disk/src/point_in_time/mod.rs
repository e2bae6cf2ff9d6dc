//! Ways to read a volume as it was at one instant, while a pod goes on using it.

mod btrfs;
mod fs_freeze;
mod reflink;

pub use btrfs::{TreeSnapshot, remove_stale_snapshots};
pub use fs_freeze::{Frozen, thaw_noted};
pub use reflink::nameless_file;
