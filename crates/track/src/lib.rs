//! Finds the files and blocks of a volume that changed, without reading them.
//!
//! A reader calls [`Tracker::scan`], and then reads what the [`Changes`] list, while the volume stays in use. It gives
//! their [`Checkpoint`] to the next scan, which lists all that may differ from what the reader saw. That includes what
//! changed and changed back while it read. So a reader that follows a scan of a still volume holds it exactly.
//!
//! A scan may list too much, and lists everything when in doubt. What it remembers lies in nameless files, so memory
//! does not grow with the volume. All calls block, and the volume's contents are untrusted.
#![cfg(target_os = "linux")]

mod busy;
mod changes;
mod clock;
mod evidence;
mod extents;
mod fallback;
mod kernel;
mod ledger;
mod listing;
mod scan;
mod spool;
mod tracker;
mod watch;

pub use changes::{BLOCK, Change, Changes, Checkpoint};
pub use fallback::Fallback;
pub use scan::ScanControl;
pub use spool::Scratch;
pub use tracker::{Subject, Tracker};
pub use watch::check_kernel;
