//! What every store can do.

use crate::error::Result;
use serde::{Deserialize, Serialize};

/// The most that one call reads or writes. A pack has about 16 MiB, unless one blob alone is larger.
pub const LARGEST_OBJECT: u64 = 512 << 20;

/// The most that one listing holds. As packs, these are 30 TiB.
pub const MOST_OBJECTS: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Object {
    /// From the store's root.
    pub path: String,
    pub size: u64,
}

/// A path is names joined by `/`, with none at either end. The folder "" is the root.
pub trait Store: Send + Sync {
    /// Every object below the folder, at any depth and in no order. Empty if there is no such folder.
    fn list(&self, folder: &str) -> Result<Vec<Object>>;
    /// The names of the folders directly in this one.
    fn folders(&self, folder: &str) -> Result<Vec<String>>;
    /// An object of more than [`LARGEST_OBJECT`] bytes counts as damaged.
    fn read(&self, path: &str) -> Result<Vec<u8>>;
    /// Exactly `length` bytes. An object that ends sooner counts as damaged.
    fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>>;
    /// Whole or not at all, and durable. It replaces any object of that path.
    fn write(&self, path: &str, bytes: &[u8]) -> Result<()>;
    /// Succeeds if the object is absent.
    fn delete(&self, path: &str) -> Result<()>;
}
