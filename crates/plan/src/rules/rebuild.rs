//! What bringing every claim back, from the disks or from backups, does with each.

use serde::Serialize;

/// What is to happen to a claim. The names are public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Action {
    Create,
    /// It exists, and is Pending.
    Fill,
    /// It exists with another volume, so a person must choose.
    Choose,
    /// Nobody wants it back.
    LeaveOut,
    /// It should come back, and cannot without a person's help.
    Blocked,
}
