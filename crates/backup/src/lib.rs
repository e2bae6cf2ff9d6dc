//! Backups in restic's repository format, version 2, so that they can be read with no Holdfast and no cluster.
//!
//! All calls block. Whatever a store holds is untrusted.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod error;
mod id;
mod store;

pub use error::{Error, Result};
pub use id::Id;
pub use store::{Cancellable, LARGEST_OBJECT, Object, Store};
