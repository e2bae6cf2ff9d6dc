//! The kernel's interfaces, each in a safe form.

pub mod assembler;
pub mod bitmap;
pub mod btf;
pub mod btrfs;
pub mod fiemap;
pub mod sys;
