//! A disk as the source of a move or a copy.

use crate::agent::backends::whole_disk::inspector::DiskInspector;
use crate::agent::backends::whole_disk::ledger::{Ledger, Stage};
use crate::agent::state::agent::Agent;
use holdfast_disk::whole_disk::WholeDisk;
use holdfast_disk::{Error, Result};
use holdfast_plan::api::discovery::PublishAs;

/// A tenant's disk, open, with its identity checked.
pub struct HeldDisk {
    pub disk: WholeDisk,
    /// The fence is on record.
    pub fenced: bool,
    /// The kubelet mounts it without asking us.
    pub unguarded: bool,
}

impl HeldDisk {
    pub fn open(node: &Agent, id: &str) -> Result<Self> {
        let unrecorded = || {
            Error::NotNow(format!(
                "node {} has no record of volume {id} yet",
                node.name
            ))
        };
        let entry = Ledger::open(node)?.read(id)?.ok_or_else(unrecorded)?;
        if entry.stage != Stage::Held {
            return Err(Error::Missing(format!("volume {id} is being wiped")));
        }
        let spec = &entry.description;
        if spec.block {
            return Err(Error::Invalid(format!(
                "volume {id} is a whole raw device, which cannot be copied"
            )));
        }
        let disk = DiskInspector::new(node)?
            .locate(spec, false)
            .map_err(|(_, why)| Error::Offline(why))?
            .disk;
        let unguarded = spec
            .disk
            .as_ref()
            .is_none_or(|disk| disk.publish_as == PublishAs::Local);
        Ok(Self {
            disk,
            fenced: entry.fenced,
            unguarded,
        })
    }

    pub fn is_in_use(&self, node: &Agent) -> Result<bool> {
        Ok(DiskInspector::new(node)?.user(&self.disk)?.is_some())
    }
}
