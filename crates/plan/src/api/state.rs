//! A NodeVolume's states.

use super::NodeVolumeSpec;
use super::adoption::{Disposal, FolderSpec};
use super::transfer::{Grant, Receive, SnapshotRef};

impl NodeVolumeSpec {
    pub fn disposal(&self) -> Option<Disposal> {
        self.folder.as_ref()?.disposal
    }

    /// The folder without its disposal, which is part of an order and so is never saved.
    pub fn lasting_folder(&self) -> Option<Box<FolderSpec>> {
        self.folder.as_deref().map(|folder| {
            FolderSpec {
                disposal: None,
                ..folder.clone()
            }
            .into()
        })
    }
}

impl NodeVolumeSpec {
    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        self.transfer.as_ref()?.snapshot.as_ref()
    }

    pub fn receive(&self) -> Option<&Receive> {
        self.transfer.as_ref()?.receive.as_ref()
    }

    /// The order to fill the volume, unless the volume has been made or given up since.
    pub fn filling(&self) -> Option<&Receive> {
        self.receive()
            .filter(|_| !self.existing && self.trash.is_none() && self.erase.is_none())
    }

    pub fn grants(&self) -> &[Grant] {
        self.transfer
            .as_ref()
            .map_or(&[], |transfer| &transfer.send)
    }

    pub fn is_fenced(&self) -> bool {
        self.transfer
            .as_ref()
            .is_some_and(|transfer| transfer.fenced)
    }
}
