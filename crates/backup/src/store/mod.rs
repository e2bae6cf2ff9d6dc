//! Places that hold objects.

mod cancellable;
mod interface;

pub use cancellable::Cancellable;
pub use interface::{LARGEST_OBJECT, Object, Store};
