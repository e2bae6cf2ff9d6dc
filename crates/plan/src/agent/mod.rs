//! What an agent decides about its own node, from what it has seen on the disks.

pub mod copy;
pub mod pools;
pub mod room;
pub mod volume;
