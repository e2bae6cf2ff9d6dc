//! Holdfast's API types, settings and decisions, as pure functions.
