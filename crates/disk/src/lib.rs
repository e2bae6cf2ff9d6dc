//! Pools, volume kinds, mounts, quotas and loop devices.
