//! The decisions about backups that need no target. The controller's worker does the rest, by `rules::backup::work`.

mod claims;
mod requests;
mod schedule;
mod takeover;

pub use claims::CLAIMS;
pub use requests::REQUESTS;
pub use schedule::{CLASSES, SCHEDULE};
pub use takeover::TAKEOVER;
