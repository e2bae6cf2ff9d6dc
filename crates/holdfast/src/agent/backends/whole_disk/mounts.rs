//! Giving a disk to a pod through CSI, with its identity checked each time.

use crate::agent::backends::whole_disk::inspector::{DiskInspector, Located};
use crate::agent::backends::whole_disk::ledger::{Entry, Format, Ledger, Stage};
use crate::agent::backends::whole_disk::reconcile::{emptied, hold};
use crate::agent::state::agent::Agent;
use holdfast_disk::filesystem::Filesystem;
use holdfast_disk::mount::{self, MountOptions};
use holdfast_disk::whole_disk::{Device, WholeDisk};
use holdfast_disk::{Error, IoContext, Result, Usage};
use holdfast_plan::agent::volume::FENCE;
use holdfast_plan::api::{FsType, NodeVolume};
use std::path::Path;

/// `alone` is for a claim that one pod at a time may use.
pub fn publish(
    node: &Agent,
    id: &str,
    target: &Path,
    block: bool,
    alone: bool,
    options: &MountOptions,
) -> Result<()> {
    let inspector = DiskInspector::new(node)?;
    let ledger = Ledger::open(node)?;
    let recorded = ledger.read(id)?;
    let known = node
        .state()
        .objects
        .get(id)
        .map(|object| NodeVolume::clone(object));
    let object =
        known.or_else(|| Some(NodeVolume::new(id, recorded.as_ref()?.description.clone())));
    let object = object
        .ok_or_else(|| Error::Missing(format!("volume {id} is not known on node {}", node.name)))?;
    let refusal = |why| Error::Offline(format!("volume {id} cannot be mounted: {why}"));
    let located = inspector
        .locate(&object.spec, true)
        .map_err(|(_, why)| refusal(why))?;
    if recorded.is_none()
        && let Some((_, why)) = emptied(&object, &located)?
    {
        return Err(refusal(why));
    }
    if block != object.spec.block {
        let mode = if block { "Filesystem" } else { "Block" };
        return Err(Error::Invalid(format!(
            "volume {id} was published with volumeMode {mode}; use it so"
        )));
    }
    let Located { disk, .. } = located;
    let entry = hold(node, id, &object, recorded)?;
    if entry.stage != Stage::Held {
        return Err(refusal("it has been wiped".into()));
    }
    if entry.fenced {
        return Err(Error::NotNow(format!(
            "volume {id} cannot be mounted: {FENCE}"
        )));
    }
    let user = inspector.user(&disk)?;
    if alone && user.is_some() && !mount::is_mounted(target)? {
        return Err(Error::NotNow(format!(
            "volume {id} is for one pod at a time, and another still has it"
        )));
    }
    match &disk {
        WholeDisk::Mounted(mounted) => match options.for_filesystem.first() {
            Some(option) => Err(Error::Invalid(format!(
                "mount option {option:?} applies to a whole filesystem; set it where the node mounts the disk"
            ))),
            None => mount::bind(&mounted.folder, target, options),
        },
        // A read-only mount of a device's node does not stop writes to the device.
        WholeDisk::Device(_) if block && options.read_only() => Err(Error::Invalid(
            "a raw disk cannot be given to a pod read-only; remove readOnly from the pod".into(),
        )),
        WholeDisk::Device(device) if block => mount::bind(device, target, &MountOptions::default()),
        WholeDisk::Device(device) => {
            let blank = || {
                Ok(disk
                    .sign_of_data(ledger.fingerprint(&object.spec.pool)?.as_deref())?
                    .is_none())
            };
            let filesystem = prepare(node, id, entry, device, user, blank)?;
            mount::attach(
                device.mount(filesystem, &options.for_filesystem)?,
                target,
                options,
            )
        }
    }
}

/// Formats the device before its first mount, if it is blank, and checks it before any other.
fn prepare(
    node: &Agent,
    id: &str,
    mut entry: Entry,
    device: &Device,
    user: Option<String>,
    blank: impl FnOnce() -> Result<bool>,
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
        if entry.format == Format::Begun || blank()? {
            entry.format = Format::Begun;
            Ledger::write(node, id, &entry)?;
            device.format(filesystem)?;
        }
        Ledger::write(
            node,
            id,
            &Entry {
                format: Format::Never,
                ..entry
            },
        )?;
    } else if user.is_some() {
        return Ok(filesystem);
    }
    filesystem
        .check(&path)
        .map(|_| filesystem)
        .map_err(|error| match error {
            Error::Damaged(cause) => Error::Damaged(format!(
                "{path} is left as it is: {cause}; repair it, or delete the claim"
            )),
            other => other,
        })
}

/// The figures of the filesystem at a pod's path. A raw disk has only its size.
pub fn figures(node: &Agent, id: &str, path: &Path) -> Result<(u64, Option<Usage>)> {
    if !mount::is_mounted(path)? {
        return Err(Error::Missing(format!(
            "volume {id} is not mounted at {}",
            path.display()
        )));
    }
    let size = node
        .state()
        .objects
        .get(id)
        .map_or(0, |object| object.spec.size_bytes);
    let usage = path
        .is_dir()
        .then(|| std::fs::File::open(path).and_then(Usage::of_filesystem));
    Ok((
        size,
        usage
            .transpose()
            .io_context(|| format!("measure {}", path.display()))?,
    ))
}
