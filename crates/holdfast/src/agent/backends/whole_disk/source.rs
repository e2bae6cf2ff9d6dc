//! A disk as the source of a move or a copy.

use super::WholeDisks;
use super::inspector::Search;
use super::ledger::Stage;
use crate::agent::backends::backend::{Source, check_history_for_backup};
use holdfast_disk::whole_disk::WholeDisk;
use holdfast_disk::{Data, Error, Result, Volume, Writers};
use holdfast_plan::agent::lineage;
use holdfast_plan::api::CopyRecord;
use holdfast_plan::api::discovery::PublishAs;

/// A tenant's disk, open, with its identity checked.
pub(super) struct HeldDisk<'a> {
    backend: &'a WholeDisks,
    id: String,
    history: CopyRecord,
    disk: WholeDisk,
    fenced: bool,
    publish_as: PublishAs,
}

impl<'a> HeldDisk<'a> {
    pub fn open(backend: &'a WholeDisks, id: &str) -> Result<Self> {
        let Some(entry) = backend.ledger()?.read(id)? else {
            let node = &backend.machine.name;
            return Err(Error::NotNow(format!(
                "node {node} has no record of volume {id} yet"
            )));
        };
        if entry.stage != Stage::Held {
            return Err(Error::Missing(format!("volume {id} is being wiped")));
        }
        let object = backend.objects.volume(id);
        let history = entry.history(id);
        if let Some(why) = lineage::forbids_reading(&history, object.as_deref()) {
            return Err(Error::NotNow(why.into()));
        }
        let spec = &entry.description;
        if spec.block {
            return Err(Error::Invalid(format!(
                "volume {id} is a whole raw device, which cannot be copied"
            )));
        }
        let located = backend.inspector()?.locate(spec, Search::AsPublished)?;
        Ok(Self {
            backend,
            id: id.into(),
            history,
            disk: located.disk,
            fenced: entry.fenced,
            publish_as: spec
                .disk
                .as_ref()
                .map_or(PublishAs::Local, |disk| disk.publish_as),
        })
    }
}

impl Source for HeldDisk<'_> {
    fn data(&self) -> Result<Data> {
        self.disk.files().map(Data::Tree)
    }

    /// Its files are read through the filesystem that the pod writes to.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn is_unguarded(&self) -> bool {
        self.publish_as == PublishAs::Local
    }

    fn is_fenced(&self) -> bool {
        self.fenced
    }

    fn is_in_use(&self) -> Result<bool> {
        Ok(self.backend.inspector()?.user(&self.disk)?.is_some())
    }

    fn writers(&self) -> Result<Writers> {
        self.disk.pods().map(Writers::Pods)
    }

    fn check_worth_backing_up(&self, epoch: &str) -> Result<()> {
        let object = self.backend.objects.volume(&self.id);
        check_history_for_backup(&self.id, &self.history, object.as_deref(), epoch)
    }

    fn in_pool(&self) -> Option<&Volume> {
        None
    }
}
