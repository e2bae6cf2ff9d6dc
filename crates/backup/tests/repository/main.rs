//! Repositories and stores, with the real restic and a real S3 server as judges.
#![cfg(target_os = "linux")]

mod blobs;
mod damage;
mod faulty;
mod fixture;
mod folder;
mod mock;
mod prune;
mod real_s3;
mod target;
mod unruly_s3;

// The harness's files are taken singly, as its crate would bring a Kubernetes client into this build.
#[allow(dead_code)]
#[path = "../../../../xtask/src/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../../../../xtask/src/s3.rs"]
mod s3;
#[allow(dead_code)]
#[path = "../../../../xtask/src/tools.rs"]
mod tools;
#[allow(dead_code)]
#[path = "../../../../xtask/src/wait.rs"]
mod wait;
#[allow(dead_code)]
#[path = "../../../../xtask/src/workspace.rs"]
mod workspace;
