//! Takes snapshots, and brings the two ends of any copy together.

mod peering;
mod snapshot;

pub use peering::PEERING;
pub use snapshot::SNAPSHOTS;
