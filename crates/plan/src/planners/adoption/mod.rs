//! Adopts other provisioners' PVs, gives them back, and says what is amiss with their settings.

pub mod class;
pub mod config;
pub mod disposal;
pub mod existing;
mod hand_back;
