//! Whole disks that an operator has mounted or linked in a folder: each gets a PV, and a wipe
//! between tenants.
//!
//! The agent judges what it finds with `agent::disks`. The controller publishes the free disks,
//! after which the planners in `lifecycle` and `recovery` treat them as any other volume.

pub mod classes;
pub mod objects;
pub mod publish;
