//! Holdfast's API types, settings and decisions, as pure functions.

pub mod adoption;
pub mod agent;
pub mod api;
pub mod copies;
pub mod diagnosis;
pub mod discovery;
pub mod duration;
pub mod engine;
pub mod gauges;
pub mod growth;
pub mod lifecycle;
pub mod moves;
pub mod names;
pub mod object;
pub mod parameters;
pub mod placement;
pub mod planners;
pub mod provision;
pub mod quantity;
pub mod recovery;
pub mod selector;
pub mod settings;
pub mod world;
