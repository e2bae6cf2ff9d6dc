//! Whole disks that an operator has mounted or linked in a folder: each gets a PV, and a wipe between tenants.
//!
//! The agent judges what it finds with `survey`, `standing` and `tenancy`. The controller publishes the free disks,
//! after which the planners in `lifecycle` and `recovery` treat them as any other volume.

pub mod classes;
pub mod cleaner;
pub mod config;
pub mod objects;
pub mod pattern;
pub mod publish;
pub mod source;
pub mod standing;
pub mod survey;
pub mod tenancy;

use std::path::Path;

/// Whether one path is the other, or lies beneath it.
pub fn overlap(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    let one = one.as_ref();
    let other = other.as_ref();
    one.starts_with(other) || other.starts_with(one)
}
