//! The agent's background work. Each loop's fields are the only parts that it can reach.

mod challenges;
mod device_scan;
mod disk_scan;
mod hangs;
mod inventory;
mod leases;
mod objects;
mod pool_scan;
mod status;
mod usage;
mod volumes;

pub use challenges::Challenger;
pub use device_scan::DeviceScanner;
pub use disk_scan::DiskScanner;
pub use hangs::HangWatcher;
pub use inventory::InventoryWriter;
pub use leases::LeaseKeeper;
pub use objects::ObjectWatcher;
pub use pool_scan::PoolScanner;
pub use usage::UsageMeter;
pub use volumes::{Limits, VolumeReconciler};
