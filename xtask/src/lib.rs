//! Builds, tests and measures Holdfast on a real cluster.
