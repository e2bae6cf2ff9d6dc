//! The places where a volume can be.

pub mod adopted;
pub mod pooled;
pub mod whole_disk;
