//! The file that makes a tree a backup.

use super::text;
use crate::id::Id;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub time: Timestamp,
    pub tree: Id,
    /// "/data" or "/image".
    pub path: String,
    pub hostname: String,
    pub tags: Vec<String>,
    /// Null in a snapshot that another program wrote.
    pub details: Value,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotFile {
    time: Timestamp,
    tree: Id,
    #[serde(default, deserialize_with = "text::or_empty")]
    paths: Vec<String>,
    #[serde(default)]
    hostname: String,
    #[serde(default, deserialize_with = "text::or_empty")]
    tags: Vec<String>,
    #[serde(default)]
    holdfast: Value,
}

impl From<Snapshot> for SnapshotFile {
    fn from(snapshot: Snapshot) -> Self {
        Self {
            time: snapshot.time,
            tree: snapshot.tree,
            paths: vec![snapshot.path],
            hostname: snapshot.hostname,
            tags: snapshot.tags,
            holdfast: snapshot.details,
        }
    }
}

impl From<SnapshotFile> for Snapshot {
    fn from(file: SnapshotFile) -> Self {
        Self {
            time: file.time,
            tree: file.tree,
            path: file.paths.into_iter().next().unwrap_or_default(),
            hostname: file.hostname,
            tags: file.tags,
            details: file.holdfast,
        }
    }
}
