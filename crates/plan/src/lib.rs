//! Holdfast's API types, settings and decisions, as pure functions.

pub mod api;

pub mod diagnosis;
pub mod duration;
pub mod names;
pub mod object;
pub mod parameters;
pub mod quantity;
pub mod selector;
