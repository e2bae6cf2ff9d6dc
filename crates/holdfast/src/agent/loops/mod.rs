//! The agent's background work.

pub mod disk_scan;
pub mod inventory;
pub mod objects;
pub mod pool_scan;
pub mod usage;
pub mod volumes;
