//! What happens to a volume once it exists: its PV's reclaim policy, the trash, and rebuilding our own objects.

pub mod cleanup;
pub mod confirm;
pub mod inventory;
pub mod rebuild;
pub mod reclaim;
pub mod restore;
