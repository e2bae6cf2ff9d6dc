//! Verifying and pruning.
//!
//! A kill at any point leaves a valid repository, as every change follows one order: new packs, new index files, the
//! deletion of the index files that they replace, and only then the deletion of packs.

mod copier;
mod mend;
mod prune;
mod repack;
mod save;
mod survey;
mod verify;

pub use prune::{Pruned, prune};
pub use survey::Survey;
pub use verify::verify;
