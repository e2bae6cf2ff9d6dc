//! Giving a disk to a pod through CSI, with its identity checked each time.

use super::WholeDisks;
use super::inspector::Search;
use super::ledger::{Entry, Format, Ledger, Stage};
use crate::agent::backends::backend::{Figures, Publication, check_mounted};
use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::mount::{self, MountOptions};
use holdfast_disk::whole_disk::{Device, WholeDisk};
use holdfast_disk::{Error, IoContext, Result, Usage};
use holdfast_plan::agent::lineage;
use holdfast_plan::agent::volume::{FENCE, IN_TRASH};
use holdfast_plan::api::{FsType, NodeVolume};
use jiff::Timestamp;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

impl WholeDisks {
    pub(super) fn mount(&self, id: &str, publication: &Publication) -> Result<()> {
        let inspector = self.inspector()?;
        let ledger = self.ledger()?;
        let recorded = ledger.read(id)?;
        let object = self.object_of(id, recorded.as_ref())?;
        if recorded.is_none() {
            ledger.check_vacant(&object.spec.pool)?;
        }
        let offline = |why: &str| Error::Offline(format!("volume {id} cannot be mounted: {why}"));
        let located = inspector
            .locate(&object.spec, Search::AnyEntry)
            .map_err(|absence| offline(&absence.message))?;
        if recorded.is_none()
            && let Some(absence) = located.blank_twin(&object)?
        {
            return Err(offline(&absence.message));
        }
        if let Some(mode) = publication.other_mode(object.spec.block) {
            return Err(Error::Invalid(format!(
                "volume {id} was published with volumeMode {mode}; use it so"
            )));
        }

        let mut entry = ledger.hold(id, &object, recorded)?;
        if entry.stage != Stage::Held {
            return Err(offline("it has been wiped"));
        }
        if entry.fenced {
            return Err(Error::NotNow(format!(
                "volume {id} cannot be mounted: {FENCE}"
            )));
        }
        self.record_mount(&ledger, id, &mut entry)?;
        let disk = located.disk;
        let user = inspector.user(&disk)?;
        if user.is_some() {
            publication.check_exclusive(id, || Ok(true))?;
        }

        let Publication {
            target, options, ..
        } = publication;
        match &disk {
            WholeDisk::Mounted(mounted) => {
                if let Some(option) = options.for_filesystem.first() {
                    return Err(Error::Invalid(format!(
                        "mount option {option:?} applies to a whole filesystem; set it where the node mounts the disk"
                    )));
                }
                mount::bind(&mounted.folder, target, options)
            }
            WholeDisk::Device(device) if publication.block => {
                // A read-only mount of a device's node does not stop writes to the device.
                if options.read_only() {
                    return Err(Error::Invalid("a raw disk cannot be given to a pod read-only; remove readOnly from the pod".into()));
                }
                mount::bind(device, target, &MountOptions::default())
            }
            WholeDisk::Device(device) => {
                let is_blank = || {
                    let wiped = ledger.fingerprint(&object.spec.pool)?;
                    Ok(disk.sign_of_data(wiped.as_deref())?.is_none())
                };
                let filesystem = prepare(&ledger, id, entry, device, user, is_blank)?;
                let detached = device.mount(filesystem, &options.for_filesystem)?;
                mount::attach(detached, target, options)
            }
        }
    }

    /// Fails unless the entry allows the mount, and notes it there.
    fn record_mount(&self, ledger: &Ledger, id: &str, entry: &mut Entry) -> Result<()> {
        let before = entry.history(id);
        let by_history = lineage::forbids_mount(&before, self.objects.volume(id).as_deref());
        if let Some(why) = by_history.or(before.trash.as_ref().map(|_| IN_TRASH)) {
            return Err(Error::NotNow(format!(
                "volume {id} cannot be mounted: {why}"
            )));
        }
        let mount = lineage::mount(id, &before, Timestamp::now());
        entry.copy = Some(mount.record);
        let recorded = ledger.write(id, entry);
        if mount.must_be_durable {
            recorded?;
        }
        Ok(())
    }

    /// The NodeVolume, or one made up from the record if it is gone.
    fn object_of(&self, id: &str, recorded: Option<&Entry>) -> Result<Arc<NodeVolume>> {
        if let Some(object) = self.objects.volume(id) {
            return Ok(object);
        }
        match recorded {
            Some(entry) => Ok(Arc::new(NodeVolume::new(id, entry.description.clone()))),
            None => Err(Error::Missing(format!(
                "volume {id} is not known on node {}",
                self.machine.name
            ))),
        }
    }

    pub(super) fn figures_at(&self, id: &str, path: &Path) -> Result<Figures> {
        check_mounted(id, path)?;
        let size_bytes = self.objects.volume(id).map_or(0, |it| it.spec.size_bytes);
        if !path.is_dir() {
            return Ok(Figures {
                size_bytes,
                usage: None,
            });
        }
        let usage = File::open(path)
            .and_then(Usage::of_filesystem)
            .io_context(|| format!("measure {}", path.display()))?;
        Ok(Figures {
            size_bytes,
            usage: Some(usage),
        })
    }
}

/// Formats the device before its first mount, if it is blank, and checks it before any other.
fn prepare(
    ledger: &Ledger,
    id: &str,
    mut entry: Entry,
    device: &Device,
    user: Option<String>,
    is_blank: impl FnOnce() -> Result<bool>,
) -> Result<Filesystem> {
    let path = device.node()?;
    let filesystem = match entry.description.fs_type {
        Some(FsType::Xfs) => Filesystem::Xfs,
        Some(FsType::Ext4) => Filesystem::Ext4,
        // The kubelet formatted it, for a `local` PV.
        None => device.filesystem()?,
    };
    if entry.format != Format::Never {
        if let Some(user) = user {
            return Err(Error::NotNow(format!(
                "volume {id} cannot be mounted: {user}"
            )));
        }
        if entry.format == Format::Begun || is_blank()? {
            entry.format = Format::Begun;
            ledger.write(id, &entry)?;
            device.format(filesystem)?;
        }
        entry.format = Format::Never;
        ledger.write(id, &entry)?;
    } else if user.is_some() {
        return Ok(filesystem);
    }
    match filesystem.check(&path) {
        Ok(_) => Ok(filesystem),
        Err(Error::Damaged(cause)) => Err(Error::Damaged(format!(
            "{path} is left as it is: {cause}; repair it, or delete the claim"
        ))),
        Err(error) => Err(error),
    }
}
