//! What the loops and the CSI service share.

pub mod agent;
pub mod allocations;
pub mod disk_metrics;
pub mod locks;
