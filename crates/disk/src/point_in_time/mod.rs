//! Ways to read a volume as it was at one instant, while a pod goes on using it.

mod btrfs;
mod notes;
pub mod pause;
mod reflink;

pub use btrfs::{TreeSnapshot, remove_stale_snapshots};
pub use notes::thaw_noted;
pub use reflink::nameless_file;
