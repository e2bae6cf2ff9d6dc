//! The engine that copies volumes, on one node and between two.
