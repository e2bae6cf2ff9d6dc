//! Which entries of the classes' folders may be offered, and why the others may not.

use crate::api::NodeVolumeSpec;
use crate::api::discovery::{
    DiscoveryConfig, DiskClass, DiskEntry, EntryReason, EntryState, PublishAs, VolumeMode,
};
use crate::base::paths::overlap;
use crate::base::refusal::Refusal;
use crate::config::discovery::pattern::NamePattern;
use std::path::{Path, PathBuf};

/// What a path on the node leads to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// Empty if it has none.
    pub identity: String,
    /// Two paths reach the same bytes if one's extent lies beneath the other's.
    pub extent: PathBuf,
    /// The mount point that holds it; none for a device.
    pub mount_point: Option<String>,
    pub is_mount_point: bool,
    /// Equal for folders that share their room.
    pub filesystem: Option<String>,
    pub total_bytes: u64,
    pub available_bytes: u64,
    pub read_only: bool,
}

impl Disk {
    fn is_plain_folder(&self) -> bool {
        self.mount_point.is_some() && !self.is_mount_point
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Skip {
    pub reason: EntryReason,
    pub message: String,
}

impl EntryReason {
    pub fn because(self, message: impl Into<String>) -> Skip {
        Skip {
            reason: self,
            message: message.into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    pub class: String,
    pub path: String,
    pub disk: Result<Disk, Skip>,
}

impl Found {
    /// Its disk, if that has this identity.
    pub fn disk_of(&self, identity: &str) -> Option<&Disk> {
        self.disk
            .as_ref()
            .ok()
            .filter(|disk| disk.identity == identity)
    }
}

/// A volume that has a disk: a NodeVolume, or a record on the node that has lost its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub id: String,
    pub identity: String,
    pub path: String,
    pub publish_as: PublishAs,
    pub tenancy: Tenancy,
    /// Where its disk is, and for a `local` PV, where its path leads.
    pub extents: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    Unclaimed { adopted: bool },
    Claimed,
    SetAside,
    Wiping,
}

impl Tenancy {
    /// `used` is whether the node knows that the volume was handed out.
    pub fn of(spec: &NodeVolumeSpec, used: bool) -> Self {
        match &spec.disk {
            _ if spec.fate().has_erase_order() => Self::Wiping,
            _ if spec.fate().is_in_trash() => Self::SetAside,
            Some(disk) if spec.claim.is_none() && !used => Self::Unclaimed {
                adopted: disk.adopted,
            },
            _ => Self::Claimed,
        }
    }
}

/// Bytes that are not to be offered or wiped.
#[derive(Clone, Debug)]
pub struct Reserved {
    pub path: String,
    pub extent: PathBuf,
    /// A PV that is not Holdfast's. Without one, this is a pool or the kubelet's folder.
    pub pv: Option<String>,
}

/// The looks that cost I/O, which are taken only when they decide something.
pub trait Probe {
    /// What has the device open, if anything does.
    fn user(&mut self, path: &str) -> Result<Option<String>, Refusal>;
    /// What shows that it holds data, unless it is blank or as our last wipe left it.
    fn data(&mut self, path: &str) -> Result<Option<String>, Refusal>;
    /// The id for the disk's next tenancy: the same until a NodeVolume has had it.
    fn next_id(&mut self, identity: &str) -> String;
}

pub struct Eligibility<'a> {
    pub config: &'a DiscoveryConfig,
    pub found: &'a [Found],
    pub holders: &'a [Holder],
    pub reserved: &'a [Reserved],
}

impl Eligibility<'_> {
    pub fn entries(&self, probe: &mut dyn Probe) -> Vec<DiskEntry> {
        // An entry that a PV already names is the first entry for its disk.
        let mut order: Vec<&Found> = self.found.iter().collect();
        order.sort_by_key(|found| {
            (
                self.foreign_at(&found.path).is_none(),
                &found.path,
                &found.class,
            )
        });
        let mut taken: Vec<(&Found, &Disk)> = Vec::new();
        let mut entries = Vec::new();
        for found in order {
            let Some(class) = self.config.storage_class_map.get(&found.class) else {
                continue;
            };
            let mut entry = DiskEntry {
                class: found.class.clone(),
                path: found.path.clone(),
                ..DiskEntry::default()
            };
            match self.judge(found, class, &taken, &mut entry, probe) {
                Ok(state) => entry.state = state,
                Err(Skip { reason, message }) => {
                    entry.reason = Some(reason);
                    entry.message = Some(message);
                }
            }
            if entry.volume.is_some()
                && let Ok(disk) = &found.disk
            {
                taken.push((found, disk));
            }
            entries.push(entry);
        }
        for entry in &mut entries {
            self.warn_of_sharing(entry, &taken);
        }
        entries.sort_by(|one, other| (&one.class, &one.path).cmp(&(&other.class, &other.path)));
        entries
    }

    /// Who else can reach the bytes that volume `id` is about to wipe, in words that follow "while".
    pub fn other_claimant(&self, id: &str, identity: &str, extent: &Path) -> Option<String> {
        let reaches = |holder: &&Holder| {
            holder.identity == identity || holder.extents.iter().any(|it| overlap(it, extent))
        };
        let mut others = self
            .holders
            .iter()
            .filter(|holder| holder.id != id && holder.tenancy != Tenancy::Wiping);
        if let Some(holder) = others.find(reaches) {
            return Some(format!("volume {} reaches it too", holder.id));
        }
        let reserved = self
            .reserved
            .iter()
            .find(|other| overlap(&other.extent, extent))?;
        Some(match &reserved.pv {
            Some(pv) => format!("PV {pv} reaches it too"),
            None => format!(
                "it overlaps {}, which a pool or the kubelet uses",
                reserved.path
            ),
        })
    }

    fn foreign_at(&self, path: &str) -> Option<&String> {
        self.reserved
            .iter()
            .filter(|other| overlap(&other.path, path))
            .find_map(|other| other.pv.as_ref())
    }

    fn judge(
        &self,
        found: &Found,
        class: &DiskClass,
        taken: &[(&Found, &Disk)],
        entry: &mut DiskEntry,
        probe: &mut dyn Probe,
    ) -> Result<EntryState, Skip> {
        let pattern = NamePattern::parse(class.name_pattern.as_deref());
        if found.path != class.host_dir
            && !pattern.is_ok_and(|pattern| pattern.matches(entry.name()))
        {
            return Err(EntryReason::NameNotMatched
                .because("its name does not match the class's namePattern"));
        }
        let disk = found.disk.as_ref().map_err(Skip::clone)?;
        check_kind(class, disk, entry.name())?;
        if disk.identity.is_empty() {
            return Err(EntryReason::NoIdentity.because(match disk.mount_point {
                Some(_) => "its filesystem has no UUID, so a blank one could not be told from it; use one that has",
                None => {
                    "it has no WWN, serial number or PARTUUID, so it could be mistaken for another; \
                         give it a serial number, or link a partition of it"
                }
            }));
        }
        entry.identity = Some(disk.identity.clone());
        entry.mount_point = disk.mount_point.clone();
        if let Some((first, _)) = taken
            .iter()
            .find(|(_, it)| it.identity == disk.identity || overlap(&it.extent, &disk.extent))
        {
            return Err(duplicate_of(&first.path));
        }
        if let Some(holder) = self
            .holders
            .iter()
            .find(|holder| holder.identity == disk.identity)
        {
            // A CSI volume follows its disk to whichever entry has it now.
            let at_home = |other: &Found| {
                other.path == holder.path && other.disk_of(&disk.identity).is_some()
            };
            let follows = holder.publish_as == PublishAs::Csi && !self.found.iter().any(at_home);
            if holder.path != found.path && !follows {
                return Err(duplicate_of(&holder.path));
            }
            entry.volume = Some(holder.id.clone());
            return self.judge_held(holder, found, class, disk, probe);
        }
        self.check_own_folders(disk)?;
        self.check_holders(found, disk)?;
        if let Some(pv) = self.foreign_at(&found.path) {
            entry.volume = Some(probe.next_id(&disk.identity));
            return Err(foreign(pv));
        }
        self.check_foreign(disk)?;
        check_contents(found, class, disk, probe)?;
        // Only an offer has a capacity: the free room changes all the time, and a skipped entry should not.
        entry.capacity_bytes = if disk.is_plain_folder() {
            disk.available_bytes
        } else {
            rounded_capacity(disk.total_bytes)
        };
        entry.volume = Some(probe.next_id(&disk.identity));
        Ok(EntryState::Free)
    }

    fn judge_held(
        &self,
        holder: &Holder,
        found: &Found,
        class: &DiskClass,
        disk: &Disk,
        probe: &mut dyn Probe,
    ) -> Result<EntryState, Skip> {
        match holder.tenancy {
            Tenancy::Wiping => Err(EntryReason::Wiping.because("it is offered again once it is wiped")),
            Tenancy::SetAside => Err(EntryReason::SetAside.because(format!(
                "its data is in the trash as {}; `kubectl holdfast trash` restores it, or purges it and frees the disk",
                holder.id
            ))),
            Tenancy::Unclaimed { adopted: false } => {
                self.check_own_folders(disk)?;
                check_contents(found, class, disk, probe).map(|()| EntryState::Published)
            }
            Tenancy::Unclaimed { adopted: true } | Tenancy::Claimed => Ok(EntryState::Published),
        }
    }

    fn check_own_folders(&self, disk: &Disk) -> Result<(), Skip> {
        let own = self
            .reserved
            .iter()
            .find(|other| other.pv.is_none() && overlap(&other.extent, &disk.extent));
        own.map_or(Ok(()), |own| {
            let message = format!(
                "it overlaps {}, which a pool or the kubelet uses; move one of the two",
                own.path
            );
            Err(EntryReason::HoldfastFolder.because(message))
        })
    }

    fn check_foreign(&self, disk: &Disk) -> Result<(), Skip> {
        let pv = self
            .reserved
            .iter()
            .filter(|other| overlap(&other.extent, &disk.extent))
            .find_map(|other| other.pv.as_ref());
        pv.map_or(Ok(()), |pv| Err(foreign(pv)))
    }

    fn check_holders(&self, found: &Found, disk: &Disk) -> Result<(), Skip> {
        for holder in self.holders {
            if matches!(holder.tenancy, Tenancy::Unclaimed { .. } | Tenancy::Claimed)
                && overlap(&holder.path, &found.path)
            {
                return Err(EntryReason::PathTaken.because(format!(
                    "volume {} expects another disk here; put that one back, or `kubectl holdfast recover` its claim",
                    holder.id
                )));
            }
            if holder
                .extents
                .iter()
                .any(|extent| overlap(extent, &disk.extent))
            {
                return Err(duplicate_of(&holder.path));
            }
        }
        Ok(())
    }

    fn warn_of_sharing(&self, entry: &mut DiskEntry, taken: &[(&Found, &Disk)]) {
        let own = taken
            .iter()
            .find(|(found, _)| found.path == entry.path)
            .and_then(|(_, disk)| disk.filesystem.as_ref());
        let sharers = taken
            .iter()
            .filter(|(_, disk)| own.is_some() && disk.filesystem.as_ref() == own)
            .count();
        if entry.state != EntryState::Skipped && sharers > 1 {
            entry.reason = Some(EntryReason::SharedFilesystem);
            entry.message = Some(format!(
                "{sharers} entries share one filesystem and its size, so one can fill the others"
            ));
        }
    }
}

/// A record that cannot be read may be about any disk, so none is offered.
pub fn withhold(entry: &mut DiskEntry, damage: &str) {
    if entry.state == EntryState::Free {
        entry.state = EntryState::Skipped;
        entry.volume = None;
        entry.capacity_bytes = 0;
        entry.reason = Some(EntryReason::Unreadable);
        entry.message = Some(format!(
            "a record that may be about this disk is unusable: {damage}"
        ));
    }
}

fn check_kind(class: &DiskClass, disk: &Disk, name: &str) -> Result<(), Skip> {
    match disk.mount_point {
        None => Ok(()),
        Some(_) if disk.is_mount_point && class.volume_mode == VolumeMode::Filesystem => Ok(()),
        Some(_) if !disk.is_mount_point && name == "lost+found" => {
            Err(EntryReason::NotADisk.because("it is the filesystem's own"))
        }
        Some(_) if class.volume_mode == VolumeMode::Block => Err(EntryReason::NotADevice
            .because("it is a folder, and the class's volumeMode is Block; link a device here")),
        Some(_) if class.plain_folders => Ok(()),
        Some(_) => Err(EntryReason::NotMounted
            .because("nothing is mounted on this folder; mount or bind-mount a disk there")),
    }
}

fn check_contents(
    found: &Found,
    class: &DiskClass,
    disk: &Disk,
    probe: &mut dyn Probe,
) -> Result<(), Skip> {
    let unreadable = |cause: Refusal| EntryReason::Unreadable.because(cause);
    if disk.read_only && class.access_mode.as_deref() != Some("ReadOnlyMany") {
        return Err(EntryReason::ReadOnly
            .because("it is read-only; look for disk errors in the kernel's log"));
    }
    if disk.total_bytes == 0 || disk.is_plain_folder() && disk.available_bytes == 0 {
        return Err(EntryReason::NotADisk.because("it has no room"));
    }
    if disk.mount_point.is_none()
        && let Some(user) = probe.user(&found.path).map_err(unreadable)?
    {
        return Err(
            EntryReason::InUse.because(format!("{user}; free the device, or remove this entry"))
        );
    }
    if class.allow_non_empty {
        return Ok(());
    }
    match probe.data(&found.path).map_err(unreadable)? { Some(sign) => Err(EntryReason::NotEmpty.because(format!(
            "it holds data that Holdfast did not wipe ({sign}); wipe it, or set allowNonEmpty for the class"
        ))),
        None => Ok(()),
    }
}

fn duplicate_of(path: &str) -> Skip {
    EntryReason::Duplicate.because(format!(
        "it is the disk that was found at {path}, a part of it, or a clone with its UUID"
    ))
}

fn foreign(pv: &str) -> Skip {
    EntryReason::ForeignVolume.because(format!("PV {pv}, which is not Holdfast's, reaches it"))
}

/// Down to whole GiB, or else whole MiB, if that leaves at least ten.
pub fn rounded_capacity(bytes: u64) -> u64 {
    [1 << 30, 1 << 20]
        .into_iter()
        .find(|unit| bytes >= 10 * unit)
        .map_or(bytes, |unit| bytes / unit * unit)
}
