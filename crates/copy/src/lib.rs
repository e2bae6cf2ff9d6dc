//! The engine that copies volumes, on one node and between two.
//!
//! A pass makes the target equal to the source. The receiver lists what it holds, in name order and with a hash for
//! each block; the sender walks its own tree in the same order and answers with the changes. Both streams flow at
//! once and nothing is acknowledged, so no file costs a round trip. A pass that compares all content needs no state
//! to resume, and misses neither a write through `mmap` nor a block torn by a power cut.
//!
//! A receiver that keeps a [`Replica`] can show that it holds the result of the sender's last pass. The sender then has
//! a tracker list what changed since, and sends that scope ahead. Both ends compare only what lies in it.
//!
//! Such a receiver can also ask for a patch: all that the scan lists, with nothing compared. A patch needs no word from
//! the receiver, so it can be written to an [`Aside`] while a pod is paused, and can follow a pass that is only staged.
//!
//! A backup has no second end. It takes a source's changes from an [`Export`], and gives them back to an [`Import`].
//!
//! All calls block. The source's contents and the peer's messages are both untrusted.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod apply;
mod aside;
mod blocks;
mod control;
mod entries;
mod error;
mod exchange;
mod export;
mod frame;
mod import;
mod link;
mod links;
mod local;
mod manifest;
mod measure;
mod message;
mod meta;
mod patch;
mod preamble;
mod receive;
mod reflink;
mod replica;
mod root;
mod scope;
mod send;
mod staged;
pub mod tls;
mod tree;
mod walk;

pub use aside::Aside;
pub use control::{Budget, Control, Progress};
pub use error::{Error, Result};
pub use export::Export;
pub use import::Import;
pub use link::{Closer, Link};
pub use local::copy_locally;
pub use measure::measure;
pub use message::{Change, Demand, Form, Party, Request};
pub use meta::Meta;
pub use receive::{receive, stage};
pub use reflink::reflink;
pub use replica::{Replica, Tracking};
pub use root::Root;
pub use send::Sender;
pub use staged::replay;
pub use tree::{DEEPEST, deep_thread};
