//! Facts and changes that several planners, or a planner and a diagnosis, must agree on.

pub mod adoption;
pub mod agents;
pub mod annotations;
pub mod claim_details;
pub mod clone_grant;
pub mod copies;
pub mod discovery;
pub mod erasure;
pub mod failover;
pub mod followers;
pub mod lineage;
pub mod loss;
pub mod ownership;
pub mod pause;
pub mod placement;
pub mod provision;
pub mod pv;
pub mod pv_swap;
pub mod retention;
pub mod silence;
pub mod snapshot_move;
pub mod snapshots;
pub mod standby;
pub mod transitions;
pub mod workload;
