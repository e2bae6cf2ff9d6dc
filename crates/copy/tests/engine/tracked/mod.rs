//! Tracked passes, and the tracker beneath them, on real ext4, XFS and btrfs.

mod follower;
mod listed;
mod random;
mod sent;
mod writes;
