//! Pools, volume kinds, mounts, quotas and loop devices. Every call blocks, and none knows of Kubernetes.
//!
//! Callers run one operation on a volume at a time. Each operation can be repeated after a crash.
#![cfg(target_os = "linux")]

mod adopted;
pub mod effect;
mod error;
pub mod filesystem;
mod folder;
mod host;
pub mod kinds;
pub mod loop_device;
pub mod mount;
pub mod mount_table;
mod pool;
mod quota;
mod record;
pub mod still;
mod sys;
pub mod tree;
mod volume;
pub mod whole;

pub use error::{Error, IoContext, Result};
pub use folder::Folder;
pub use host::{Host, Location};
pub use pool::Pool;
pub use record::{Filling, Kind, Record, Records, Root, Stage, check_id};
pub use volume::{Usage, Volume};
