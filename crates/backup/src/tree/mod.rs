//! A volume as restic's trees: merging the copy engine's patches into them, and writing them back.
//!
//! A snapshot's top tree has one node, the folder `data` or the file `image`. A file's content is cut at fixed offsets,
//! so that a changed range costs only its segments. What restic's nodes cannot say is kept in fields that begin with
//! `holdfast_`, which restic passes over.

mod failure;
mod holes;
mod listing;
mod memory;
mod merge;
mod node;
mod quoting;
mod restore;
mod segments;

pub use failure::from_engine;
pub use merge::{Merged, Sink, merge};
pub use restore::{Restored, restore};
pub use segments::SEGMENT;
