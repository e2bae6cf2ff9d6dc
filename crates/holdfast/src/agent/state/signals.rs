//! How any part asks a loop to run again, without knowing the loop.

use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::timeout;

#[derive(Default)]
pub struct Signals {
    pub pool_scan: Signal,
    pub disk_scan: Signal,
    pub device_scan: Signal,
    pub inventory: Signal,
    pub backup_access: Signal,
}

/// It has one listener. Raised while that is busy, it stays raised.
#[derive(Default)]
pub struct Signal(Notify);

impl Signal {
    pub fn raise(&self) {
        self.0.notify_one();
    }

    pub async fn raised(&self) {
        self.0.notified().await;
    }

    /// False if `patience` ran out first.
    pub async fn raised_within(&self, patience: Duration) -> bool {
        timeout(patience, self.raised()).await.is_ok()
    }
}
