//! Backups of real files, judged by our own restore and by the real restic. They need root.
#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "../../../copy/tests/engine/fixture.rs"]
mod engine;
mod fixture;
mod hostile;
mod images;
#[allow(dead_code)]
#[path = "../../../copy/tests/engine/kinds.rs"]
mod kinds;
mod sessions;
mod trees;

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
