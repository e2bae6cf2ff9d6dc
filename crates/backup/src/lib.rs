//! Backups in restic's repository format, version 2, so that they can be read with no Holdfast and no cluster.
//!
//! All calls block. Whatever a store holds is untrusted.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod bounded;
mod error;
mod id;
mod random;
mod repository;
pub mod session;
mod store;
mod target;
#[cfg(test)]
mod testing;
pub mod tree;

pub use error::{Error, Result};
pub use id::Id;
pub use repository::{Access, BlobKind, Blobs, MasterKey, Passwords, Pruned, Repository, Snapshot};
pub use store::{
    Cancellable, FolderStore, LARGEST_OBJECT, MOST_OBJECTS, Object, S3Settings, S3Store, Store,
};
pub use target::Target;
