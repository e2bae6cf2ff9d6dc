//! Which devices become pools, and where each is mounted. In doubt, a device is left alone.

mod device;
mod judge;
mod ledger;
mod origin;

pub use device::{Contents, Device, LABEL, Signature};
pub use judge::{Action, Probe, Scene, Verdict};
pub use ledger::{Ledger, Slot};
pub use origin::{Hardware, Origin};
