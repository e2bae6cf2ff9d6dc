//! What an agent has seen of one block device.

use super::origin::Origin;
use crate::api::devices::PoolFilesystem;

/// Marks the filesystems that Holdfast made, so that any node knows them.
pub const LABEL: &str = "holdfast-dev";

/// What is known without reading the device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    /// Its node in `/dev`.
    pub name: String,
    /// The paths that lead to it and that some selector's pattern matches.
    pub links: Vec<String>,
    pub identity: Option<String>,
    pub model: String,
    pub size_bytes: u64,
    pub rotational: bool,
    pub read_only: bool,
    pub origin: Origin,
    /// Where Holdfast has it mounted.
    pub pool_path: Option<String>,
    /// What else has it.
    pub user: Option<String>,
}

/// What reading it shows. The default is a blank device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub signature: Option<Signature>,
    /// Of the samples of a device with no signature, unless they are all zeroes.
    pub fingerprint: Option<String>,
    /// A sample holds a spare superblock of XFS or btrfs.
    pub has_remnants: bool,
    /// The UUID of a format that was begun on it and has not ended.
    pub unfinished: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// As blkid names it.
    pub kind: String,
    pub uuid: String,
    pub label: String,
}

impl Contents {
    /// The kind and UUID of its filesystem, if Holdfast made that to the end.
    pub fn pool(&self) -> Option<(PoolFilesystem, &str)> {
        let signature = self.signature.as_ref()?;
        let mut kinds = PoolFilesystem::ALL.into_iter();
        let kind = kinds.find(|kind| kind.name() == signature.kind)?;
        let is_ours = signature.label == LABEL && !signature.uuid.is_empty();
        (is_ours && self.unfinished.is_none()).then_some((kind, signature.uuid.as_str()))
    }
}
