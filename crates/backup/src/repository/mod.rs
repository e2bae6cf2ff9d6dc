//! One restic repository.

mod blobs;
pub(crate) mod format;
mod handle;
mod index;
mod index_quota;
pub(crate) mod keyring;
pub(crate) mod keys;
mod node_store;
mod reader;
mod table;
mod upkeep;
mod walk;

pub use blobs::Blobs;
pub use format::blob::BlobKind;
pub use format::key::MasterKey;
pub use format::snapshot::Snapshot;
pub use handle::Repository;
pub use keyring::Passwords;
pub use node_store::Access;
pub use upkeep::Pruned;
