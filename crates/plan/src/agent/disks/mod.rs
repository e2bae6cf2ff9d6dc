//! What an agent decides about the whole disks that it discovers.

pub mod eligibility;
pub mod health;
pub mod tenancy;
pub mod unrecorded;
