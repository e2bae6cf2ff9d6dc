//! Takes and moves snapshots, and brings the two ends of any copy together.

mod clone_grants;
pub mod evacuation;
mod group;
mod peering;
mod progress;
mod release;
mod snapshot;
mod snapshot_move;
mod taking;

pub use clone_grants::CLONE_GRANTS;
pub use group::GROUPS;
pub use peering::PEERING;
pub use snapshot::SNAPSHOTS;
pub use snapshot_move::SNAPSHOT_MOVES;
