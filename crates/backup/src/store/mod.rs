//! Places that hold objects.

mod cancellable;
mod folder;
mod interface;
pub(crate) mod path;
mod s3;
mod within;

pub use cancellable::Cancellable;
pub use folder::FolderStore;
pub use interface::{LARGEST_OBJECT, MOST_OBJECTS, Object, Store};
pub use s3::{S3Settings, S3Store};
pub(crate) use within::Within;
