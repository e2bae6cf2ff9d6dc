//! Holdfast's API types, settings and decisions, as pure functions.

pub mod agent;
pub mod api;
pub mod base;
pub mod config;
pub mod diagnosis;
pub mod engine;
pub mod gauges;
pub mod model;
pub mod planners;
pub mod rules;
