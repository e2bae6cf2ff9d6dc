//! One look at the node's disks, in the planner's terms. All of it blocks.

use crate::agent::backends::whole_disk::ledger::{Entry, Stage};
use crate::agent::state::agent::Agent;
use holdfast_disk::mount_table::MountTable;
use holdfast_disk::whole_disk::{self, WholeDisk};
use holdfast_disk::{Error, Result};
use holdfast_plan::agent::disks::eligibility::{Disk, Found, Holder, Reserved, Skip, Tenancy};
use holdfast_plan::agent::disks::health::{self, Elsewhere};
use holdfast_plan::api::discovery::{DiscoverySpec, EntryReason, PublishAs};
use holdfast_plan::api::{Health, NodeVolumeSpec, VolumeKind};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A NodeInventory must stay well within the size of one API object.
const MOST_ENTRIES: usize = 1000;

pub struct DiskInspector<'a> {
    pub node: &'a Agent,
    pub table: MountTable,
    pub spec: DiscoverySpec,
}

/// A volume's disk, open, with its identity checked.
pub struct Located {
    pub disk: WholeDisk,
    pub path: String,
    /// It is read-only.
    pub trouble: Option<(Health, String)>,
}

impl<'a> DiskInspector<'a> {
    pub fn new(node: &'a Agent) -> Result<Self> {
        let spec = node.state().settings.discovery.clone().unwrap_or_default();
        Ok(Self {
            node,
            table: MountTable::read()?,
            spec,
        })
    }

    pub fn open(&self, path: &str) -> Result<WholeDisk> {
        WholeDisk::open(&self.node.host, Path::new(path), &self.table)
    }

    fn look(&self, path: &str) -> Result<(WholeDisk, Disk), Skip> {
        let looked = self
            .open(path)
            .and_then(|disk| describe(&disk).map(|described| (disk, described)));
        looked.map_err(|error| match error {
            Error::Missing(why) | Error::Invalid(why) => EntryReason::NotADisk.because(why),
            other => EntryReason::Unreadable.because(other.to_string()),
        })
    }

    /// Every entry of every class's folder.
    pub fn entries(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for (class, folder) in self
            .spec
            .config
            .storage_class_map
            .iter()
            .map(|(name, class)| (name, &class.host_dir))
        {
            let mut add = |path: String, disk| {
                found.push(Found {
                    class: class.clone(),
                    path,
                    disk,
                })
            };
            match self.list(folder) {
                Ok(names) => {
                    for path in names
                        .iter()
                        .take(MOST_ENTRIES)
                        .map(|name| format!("{folder}/{name}"))
                    {
                        add(path.clone(), self.look(&path).map(|(_, disk)| disk));
                    }
                    if names.len() > MOST_ENTRIES {
                        let message = format!(
                            "only its first {MOST_ENTRIES} entries are looked at; check hostDir"
                        );
                        add(
                            folder.clone(),
                            Err(EntryReason::Unreadable.because(message)),
                        );
                    }
                }
                Err(skip) => add(folder.clone(), Err(skip)),
            }
        }
        found
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Skip> {
        let list = || {
            self.node
                .host
                .folder(Path::new(folder))?
                .map(|folder| folder.names()?.collect())
                .transpose()
        };
        let names: Option<Vec<String>> =
            list().map_err(|error| EntryReason::Unreadable.because(error.to_string()))?;
        let mut names = names.ok_or_else(|| {
            EntryReason::NoFolder.because("the class's hostDir does not exist on this node")
        })?;
        names.sort();
        Ok(names)
    }

    /// Finds the volume's disk. With `follow`, any entry will do, and not only the one that a `local` PV names.
    pub fn locate(
        &self,
        volume: &NodeVolumeSpec,
        follow: bool,
    ) -> Result<Located, (Health, String)> {
        let mut spec = volume.disk.as_deref().cloned().unwrap_or_default();
        if follow {
            spec.publish_as = PublishAs::Csi;
        }
        let mut path = spec.path.clone();
        let mut seen = self.look(&spec.path);
        let at_path = seen
            .as_ref()
            .map(|(_, disk)| disk.clone())
            .map_err(Skip::clone);
        let (health, message) = health::judge(&volume.pool, &spec, &at_path, || {
            let is_it = |found: &Found| {
                found
                    .disk
                    .as_ref()
                    .is_ok_and(|disk| disk.identity == volume.pool)
            };
            if let Some(found) = self.entries().into_iter().find(is_it) {
                path = found.path.clone();
                seen = self.look(&found.path);
                return Ok(Some(Elsewhere::Entry {
                    path: found.path,
                    read_only: found.disk.is_ok_and(|it| it.read_only),
                }));
            }
            // A pod's mount of a disk that has been pulled out is no sign that the disk is there.
            let ignored = [&self.node.kubelet_dir, Path::new("/run")];
            let outside = whole_disk::search(&self.node.host, &self.table, &volume.pool, &ignored);
            outside
                .map(|at| at.map(|at| Elsewhere::Outside(at.to_string_lossy().into())))
                .map_err(|error| error.to_string())
        });
        match seen {
            Ok((disk, described))
                if described.identity == volume.pool
                    && matches!(health, Health::Healthy | Health::ReadOnly) =>
            {
                Ok(Located {
                    disk,
                    path,
                    trouble: message.map(|message| (health, message)),
                })
            }
            _ if health == Health::Healthy => {
                Err((Health::Offline, format!("{path} has just changed")))
            }
            _ => Err((health, message.unwrap_or_default())),
        }
    }

    /// What has the disk mounted or open for a tenant.
    pub fn user(&self, disk: &WholeDisk) -> Result<Option<String>> {
        match disk {
            WholeDisk::Mounted(mounted) => {
                mounted.user(&self.table, &self.node.kubelet_dir.join("pods"))
            }
            WholeDisk::Device(device) => device.user(&self.table),
        }
    }

    pub fn holders(&self, found: &[Found], ledger: &BTreeMap<String, Entry>) -> Vec<Holder> {
        let objects = self.node.state().objects.clone();
        let ordered = objects
            .iter()
            .filter(|(_, object)| object.spec.kind == VolumeKind::Disk)
            .map(|(id, object)| {
                let spec = &object.spec;
                let used = ledger.contains_key(id)
                    || object
                        .status
                        .as_ref()
                        .is_some_and(|status| status.handed_out);
                (id, spec, Tenancy::of(spec, used))
            });
        let orphans = ledger
            .iter()
            .filter(|(id, entry)| entry.stage != Stage::Wiped && !objects.contains_key(*id));
        let all =
            ordered.chain(orphans.map(|(id, entry)| (id, &entry.description, Tenancy::SetAside)));
        all.map(|(id, spec, tenancy)| self.holder(id, spec, tenancy, found))
            .collect()
    }

    fn holder(&self, id: &str, spec: &NodeVolumeSpec, tenancy: Tenancy, found: &[Found]) -> Holder {
        let disk = spec.disk.as_deref().cloned().unwrap_or_default();
        let has_pv = matches!(tenancy, Tenancy::Unclaimed { .. } | Tenancy::Claimed);
        let publish_as = if has_pv {
            disk.publish_as
        } else {
            PublishAs::Csi
        };
        let own = found
            .iter()
            .flat_map(|found| &found.disk)
            .filter(|it| it.identity == spec.pool);
        let mut extents: Vec<PathBuf> = own.map(|it| it.extent.clone()).collect();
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
        let mut own: Vec<String> = self
            .node
            .state()
            .settings
            .pools
            .iter()
            .map(|pool| pool.path.clone())
            .collect();
        own.extend(
            self.node
                .state()
                .survey
                .earlier
                .iter()
                .map(|pool| pool.path.clone()),
        );
        own.push(self.node.kubelet_dir.to_string_lossy().into());
        let foreign = self
            .spec
            .foreign
            .iter()
            .map(|(pv, path)| (path.clone(), Some(pv.clone())));
        let reserve = |(path, pv): (String, _)| {
            let extent = self.open(&path).map(|disk| disk.extent());
            let extent = extent
                .or_else(|_| whole_disk::extent_of(&self.node.host, Path::new(&path), &self.table));
            Reserved {
                extent: extent.unwrap_or_else(|_| format!("/unknown/{path}").into()),
                path,
                pv,
            }
        };
        own.into_iter()
            .map(|path| (path, None))
            .chain(foreign)
            .map(reserve)
            .collect()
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
