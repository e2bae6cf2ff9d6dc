//! One look at the node's disks, in the planner's terms. All of it blocks.

use super::ledger::{Entry, Stage};
use super::serves;
use crate::agent::state::{Machine, Objects, Pools};
use holdfast_disk::mount_table::MountTable;
use holdfast_disk::whole_disk::{self, WholeDisk};
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::disks::eligibility::{Disk, Found, Holder, Reserved, Skip, Tenancy};
use holdfast_plan::agent::disks::health::{self, Elsewhere};
use holdfast_plan::agent::disks::unrecorded;
use holdfast_plan::api::discovery::{DiscoverySpec, EntryReason, PublishAs};
use holdfast_plan::api::{Health, NodeVolume, NodeVolumeSpec};
use holdfast_plan::base::refusal::Refusal;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A NodeInventory must stay well within the size of one API object.
const MOST_ENTRIES: usize = 1000;

pub struct DiskInspector<'a> {
    pub spec: DiscoverySpec,
    machine: &'a Machine,
    objects: &'a Objects,
    pools: &'a Pools,
    table: MountTable,
}

/// Where a volume's disk may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// A `local` PV's disk counts only at the path that the PV names.
    AsPublished,
    AnyEntry,
}

/// A volume's disk, open, with its identity checked.
pub struct Located {
    pub disk: WholeDisk,
    pub path: String,
    /// It is read-only.
    pub trouble: Option<(Health, String)>,
}

/// Why a volume's disk cannot be had.
pub struct Absence {
    pub health: Health,
    pub message: String,
}

impl From<Absence> for Error {
    fn from(absence: Absence) -> Self {
        Self::Offline(absence.message)
    }
}

impl Located {
    /// For a volume that the node has no record of: whether this is only a blank twin of its disk.
    pub fn blank_twin(&self, object: &NodeVolume) -> Result<Option<Absence>> {
        let is_blank = || self.disk.sign_of_data(None).map(|sign| sign.is_none());
        let emptied = unrecorded::emptied(object, &self.path, is_blank)?;
        Ok(emptied.map(|(health, message)| Absence { health, message }))
    }
}

impl<'a> DiskInspector<'a> {
    pub(super) fn new(
        machine: &'a Machine,
        objects: &'a Objects,
        pools: &'a Pools,
    ) -> Result<Self> {
        Ok(Self {
            spec: objects.discovery_spec().unwrap_or_default(),
            machine,
            objects,
            pools,
            table: MountTable::read()?,
        })
    }

    pub fn open(&self, path: &str) -> Result<WholeDisk> {
        WholeDisk::open(&self.machine.host, Path::new(path), &self.table)
    }

    fn look(&self, path: &str) -> Result<(WholeDisk, Disk), Skip> {
        let disk = self.open(path).map_err(skip_for)?;
        let described = describe(&disk).map_err(skip_for)?;
        Ok((disk, described))
    }

    /// Every entry of every class's folder.
    pub fn entries(&self) -> Vec<Found> {
        let classes = self.spec.config.storage_class_map.iter();
        classes
            .flat_map(|(name, class)| self.entries_of(name, &class.host_dir))
            .collect()
    }

    fn entries_of(&self, class: &str, folder: &str) -> Vec<Found> {
        let entry = |path: String, disk| Found {
            class: class.into(),
            path,
            disk,
        };
        let names = match self.list(folder) {
            Ok(names) => names,
            Err(skip) => return vec![entry(folder.into(), Err(skip))],
        };
        let mut found = Vec::new();
        for name in names.iter().take(MOST_ENTRIES) {
            let path = format!("{folder}/{name}");
            let disk = self.look(&path).map(|(_, described)| described);
            found.push(entry(path, disk));
        }
        if names.len() > MOST_ENTRIES {
            let message =
                format!("only its first {MOST_ENTRIES} entries are looked at; check hostDir");
            let skip = EntryReason::Unreadable.because(message);
            found.push(entry(folder.into(), Err(skip)));
        }
        found
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Skip> {
        let unreadable = |error: Error| EntryReason::Unreadable.because(error.to_string());
        let opened = self.machine.host.folder(Path::new(folder));
        let Some(folder) = opened.map_err(unreadable)? else {
            return Err(
                EntryReason::NoFolder.because("the class's hostDir does not exist on this node")
            );
        };
        let names = folder.names().map_err(unreadable)?;
        let mut names = names.collect::<Result<Vec<_>>>().map_err(unreadable)?;
        names.sort();
        Ok(names)
    }

    /// Finds the volume's disk.
    pub fn locate(&self, volume: &NodeVolumeSpec, search: Search) -> Result<Located, Absence> {
        let identity = &volume.pool;
        let mut spec = volume.disk.as_deref().cloned().unwrap_or_default();
        if search == Search::AnyEntry {
            spec.publish_as = PublishAs::Csi;
        }
        let mut path = spec.path.clone();
        let mut seen = self.look(&path);
        let at_path = match &seen {
            Ok((_, described)) => Ok(described.clone()),
            Err(skip) => Err(skip.clone()),
        };
        let (health, message) = health::judge(identity, &spec, &at_path, || {
            let elsewhere = self
                .find_elsewhere(identity)
                .map_err(|error| Refusal::from(error.to_string()))?;
            if let Some(Elsewhere::Entry { path: entry, .. }) = &elsewhere {
                path.clone_from(entry);
                seen = self.look(entry);
            }
            Ok(elsewhere)
        });
        let is_usable = matches!(health, Health::Healthy | Health::ReadOnly);
        match seen {
            Ok((disk, described)) if is_usable && described.identity == *identity => Ok(Located {
                disk,
                path,
                trouble: message.map(|message| (health, message)),
            }),
            _ if health == Health::Healthy => Err(Absence {
                health: Health::Offline,
                message: format!("{path} has just changed"),
            }),
            _ => Err(Absence {
                health,
                message: message.unwrap_or_default(),
            }),
        }
    }

    fn find_elsewhere(&self, identity: &str) -> Result<Option<Elsewhere>> {
        for found in self.entries() {
            if let Ok(disk) = found.disk
                && disk.identity == identity
            {
                return Ok(Some(Elsewhere::Entry {
                    path: found.path,
                    read_only: disk.read_only,
                }));
            }
        }
        // A pod's mount of a disk that has been pulled out is no sign that the disk is there.
        let ignored = [&self.machine.kubelet_dir, Path::new("/run")];
        let outside = whole_disk::search(&self.machine.host, &self.table, identity, &ignored)?;
        Ok(outside.map(|path| Elsewhere::Outside(path.to_string_lossy().into())))
    }

    /// What has the disk mounted or open for a tenant.
    pub fn user(&self, disk: &WholeDisk) -> Result<Option<String>> {
        match disk {
            WholeDisk::Mounted(mounted) => {
                mounted.user(&self.table, &self.machine.kubelet_dir.join("pods"))
            }
            WholeDisk::Device(device) => device.user(&self.table),
        }
    }

    /// The NodeVolumes that have disks, and then the records that have lost theirs.
    pub fn holders(&self, found: &[Found], ledger: &BTreeMap<String, Entry>) -> Vec<Holder> {
        let objects = self.objects.volumes();
        let mut holders = Vec::new();
        for (id, object) in objects.iter().filter(|(_, object)| serves(&object.spec)) {
            let handed_out = object.status.as_ref().is_some_and(|it| it.handed_out);
            let tenancy = Tenancy::of(&object.spec, handed_out || ledger.contains_key(id));
            holders.push(self.holder(id, &object.spec, tenancy, found));
        }
        for (id, entry) in ledger {
            if entry.stage != Stage::Wiped && !objects.contains_key(id) {
                holders.push(self.holder(id, &entry.description, Tenancy::SetAside, found));
            }
        }
        holders
    }

    fn holder(&self, id: &str, spec: &NodeVolumeSpec, tenancy: Tenancy, found: &[Found]) -> Holder {
        let disk = spec.disk.as_deref().cloned().unwrap_or_default();
        let has_pv = matches!(tenancy, Tenancy::Unclaimed { .. } | Tenancy::Claimed);
        let publish_as = if has_pv {
            disk.publish_as
        } else {
            PublishAs::Csi
        };
        let own = found.iter().filter_map(|found| found.disk_of(&spec.pool));
        let mut extents: Vec<PathBuf> = own.map(|disk| disk.extent.clone()).collect();
        // Its class may no longer be configured, and so not be among those found.
        if let Ok((_, there)) = self.look(&disk.path)
            && (publish_as == PublishAs::Local || there.identity == spec.pool)
        {
            extents.push(there.extent);
        }
        Holder {
            id: id.into(),
            identity: spec.pool.clone(),
            path: disk.path,
            publish_as,
            tenancy,
            extents,
        }
    }

    /// The pools, the kubelet's folder, and what others' PVs reach.
    pub fn reserved(&self) -> Vec<Reserved> {
        let mut reserved = Vec::new();
        let mut reserve = |path: &str, pv: Option<&String>| {
            reserved.push(Reserved {
                path: path.into(),
                extent: self.extent_of(path),
                pv: pv.cloned(),
            });
        };
        for pool in self.objects.pool_specs() {
            reserve(&pool.path, None);
        }
        for pool in self.pools.scan().earlier {
            reserve(&pool.path, None);
        }
        reserve(&self.machine.kubelet_dir.to_string_lossy(), None);
        for (pv, path) in &self.spec.foreign {
            reserve(path, Some(pv));
        }
        reserved
    }

    fn extent_of(&self, path: &str) -> PathBuf {
        if let Ok(disk) = self.open(path) {
            return disk.extent();
        }
        whole_disk::extent_of(&self.machine.host, Path::new(path), &self.table)
            .unwrap_or_else(|_| format!("/unknown/{path}").into())
    }
}

fn skip_for(error: Error) -> Skip {
    match error {
        Error::Missing(why) | Error::Invalid(why) => EntryReason::NotADisk.because(why),
        other => EntryReason::Unreadable.because(other.to_string()),
    }
}

fn describe(disk: &WholeDisk) -> Result<Disk> {
    let common = Disk {
        identity: disk.identity()?.unwrap_or_default(),
        extent: disk.extent(),
        ..Disk::default()
    };
    Ok(match disk {
        WholeDisk::Device(device) => Disk {
            total_bytes: device.size_bytes,
            read_only: device.is_read_only(),
            ..common
        },
        WholeDisk::Mounted(mounted) => {
            let usage = mounted.usage()?;
            Disk {
                mount_point: Some(mounted.mount_point.to_string_lossy().into()),
                is_mount_point: mounted.is_mount_point,
                filesystem: Some(format!("{:?}", mounted.mount.device)),
                total_bytes: usage.total_bytes,
                available_bytes: usage.available_bytes,
                read_only: mounted.mount.read_only,
                ..common
            }
        }
    })
}
