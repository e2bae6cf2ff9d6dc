//! The messages of version 1 of the protocol. They travel as JSON, and an object's bytes follow them as they are.

use super::frame::LONGEST_PAYLOAD;
use crate::error::Result;
use crate::id::Id;
use crate::repository::MasterKey;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// The first message. The order is read only if the version is known.
#[derive(Serialize, Deserialize)]
pub struct Greeting<T> {
    pub version: u32,
    pub order: T,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    BackUp(BackupOrder),
    Restore(RestoreOrder),
    /// Serve the host's folder at this path.
    Folder(String),
}

#[derive(Serialize, Deserialize)]
pub struct BackupOrder {
    /// Each has the store of its own position.
    pub sources: Vec<SourceOrder>,
    pub bytes_per_second: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct SourceOrder {
    pub volume: String,
    pub epoch: String,
    pub key: MasterKey,
    pub parent: Option<Id>,
    pub pause_milliseconds: u64,
    pub probe_milliseconds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct RestoreOrder {
    pub volume: String,
    pub snapshot: Id,
    pub key: MasterKey,
    pub tree: Id,
    pub most_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Both ends send it all the time, so that a slow store does not pass for a dead link.
    Beat(Progress),
    Request(Request),
    Answer {
        number: u64,
        outcome: Result<()>,
    },
    /// The agent's last word. Only a backup has something to report.
    Finished(Result<Option<Taken>>),
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub number: u64,
    pub store: usize,
    pub path: String,
    pub call: Call,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Call {
    List,
    Folders,
    Read,
    ReadRange { offset: u64, length: u64 },
    Write,
    Delete,
}

impl Call {
    /// Of the request's payload.
    pub fn longest_payload(self) -> usize {
        match self {
            Self::Write => LONGEST_PAYLOAD,
            _ => 0,
        }
    }

    pub fn longest_answer(self) -> usize {
        match self {
            Self::List | Self::Folders | Self::Read => LONGEST_PAYLOAD,
            Self::ReadRange { length, .. } => length.min(LONGEST_PAYLOAD as u64) as usize,
            Self::Write | Self::Delete => 0,
        }
    }

    /// What the request and its answer may hold together. Both ends work it out alike.
    pub fn weight(self, payload: usize) -> usize {
        payload.min(LONGEST_PAYLOAD) + self.longest_answer()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub done_bytes: u64,
    pub total_bytes: u64,
    pub done_files: u64,
    pub sent_bytes: u64,
    /// Why it waits, such as a missed pause.
    pub note: Option<String>,
}

/// The trees of one instant, all of whose blobs are in their stores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    pub instant: Timestamp,
    /// In the order of the sources.
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub tree: Id,
    pub is_image: bool,
    /// The room that a restore needs: an image's length, or else the data without its holes and a block for each entry.
    pub bytes: u64,
    pub files: u64,
    pub read_bytes: u64,
    pub sent_bytes: u64,
}
