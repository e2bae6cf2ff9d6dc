//! The engine on real files. These tests run as root, since they set owners and make devices and loop mounts.
#![cfg(target_os = "linux")]

mod fixture;
mod kinds;
mod passes;
mod stream;
mod tls;
mod tracked;
