//! What the controller and an agent say to each other about a backup, a restore or a shared folder.
//!
//! The controller dials and gives one order. Whichever end has the store then answers the other's requests for objects,
//! a few at a time, until the agent reports the outcome or either hangs up. Neither end trusts the other's frames.

mod agent;
mod controller;
mod folder;
mod frame;
mod line;
mod message;
mod objects;

pub use agent::Session;
pub use controller::{Source, back_up, restore};
pub use folder::folder;
pub use message::{BackupOrder, Member, Order, Progress, RestoreOrder, SourceOrder, Taken};

/// The name under which an agent's transfer server admits the controller. No volume has such an id.
pub const DOOR: &str = "holdfast/backup";
