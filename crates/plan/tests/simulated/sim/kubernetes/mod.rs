//! What Kubernetes itself does.

pub mod binder;
pub mod kubelet;
pub mod scheduler;
pub mod stateful_sets;
