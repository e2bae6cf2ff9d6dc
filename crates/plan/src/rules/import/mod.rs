//! Bringing another provisioner's claim into Holdfast.
//!
//! The command checks the import, orders it by creating a NodeVolume, and runs a *reader*: a pod that mounts the old
//! volume and serves it to the new one's agent. It does so with its user's rights. The controller does the rest.

mod order;
pub mod owners;
pub mod parking;
pub mod preflight;
pub mod reader;

pub use order::{
    Import, Phase, Sharing, VOLUME_PREFIX, choices, how_to_displace, is_target, of_claim,
};
