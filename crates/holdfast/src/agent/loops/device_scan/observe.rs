//! The node's devices in the planner's terms, from sysfs and the mount table. No device is read.

use crate::agent::backends::whole_disk::ledger::Stage;
use crate::agent::backends::whole_disk::{self, WholeDisks};
use holdfast_disk::mount_table::{Mount, MountTable};
use holdfast_disk::whole_disk::{Listed, device_at, swap_devices};
use holdfast_disk::{Host, Result};
use holdfast_plan::agent::devices::{Device, Hardware, Ledger, Origin};
use holdfast_plan::api::devices::{DevicePool, DevicesSpec, MOUNT_FOLDER, is_device_mount};
use holdfast_plan::config::discovery::pattern::NamePattern;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

type Number = (u32, u32);

pub struct Observation {
    /// These two are in the same order.
    pub listed: Vec<Listed>,
    pub devices: Vec<Device>,
    /// Our mount points whose devices have been pulled out.
    pub orphaned: Vec<String>,
    /// Why it is not known which devices discovery has.
    pub blind_spot: Option<String>,
}

struct Observer<'a> {
    host: &'a Host,
    ledger: &'a Ledger,
    listed: &'a [Listed],
    table: MountTable,
    /// `MOUNT_FOLDER` as the mount table has it, since a symlink may lead there.
    mount_folder: Option<PathBuf>,
    swaps: Vec<String>,
    links: BTreeMap<Number, Vec<String>>,
    tenants: Tenants,
}

/// What discovery and others' PVs have, even if it is blank and no pod runs.
#[derive(Default)]
struct Tenants {
    by_number: BTreeMap<Number, String>,
    by_identity: BTreeMap<String, String>,
    /// Why there may be more.
    blind_spot: Option<String>,
}

pub fn observe(disks: &WholeDisks, spec: &DevicesSpec, ledger: &Ledger) -> Result<Observation> {
    let host = &disks.machine.host;
    // Read first, so that each of its devices is in the list unless it has gone.
    let table = MountTable::read()?;
    let listed = Listed::all()?;
    let mount_folder = host.folder(Path::new(MOUNT_FOLDER))?;
    let observer = Observer {
        host,
        ledger,
        listed: &listed,
        table,
        mount_folder: mount_folder.map(|it| it.resolved_path()).transpose()?,
        swaps: swap_devices(),
        links: links(host, &spec.pools),
        tenants: Tenants::find(disks, spec),
    };
    let devices: Vec<_> = listed.iter().map(|it| observer.describe(it)).collect();
    let orphaned = observer.orphaned(&devices);
    let blind_spot = observer.tenants.blind_spot;
    Ok(Observation {
        blind_spot,
        listed,
        devices,
        orphaned,
    })
}

impl Observer<'_> {
    fn describe(&self, listed: &Listed) -> Device {
        let links = self.links.get(&listed.number).cloned().unwrap_or_default();
        let pool_path = self.mount_points(listed).find(|it| is_device_mount(it));
        let identity = match pool_path.as_ref().and_then(|it| self.ledger.slots.get(it)) {
            Some(slot) => Some(slot.identity.clone()),
            None => self.identity(listed, !links.is_empty()),
        };
        let mut stack = Vec::new();
        self.stack(listed, &mut stack);
        Device {
            name: listed.name.clone(),
            model: listed.model.clone(),
            size_bytes: listed.size_bytes,
            rotational: listed.rotational,
            read_only: listed.read_only,
            origin: Origin::of(&stack),
            user: self.user(listed, identity.as_ref()),
            links,
            identity,
            pool_path,
        }
    }

    /// A loop device must be opened to be identified, so others' are not.
    fn identity(&self, listed: &Listed, is_matched: bool) -> Option<String> {
        let mut slots = self.ledger.slots.values();
        let may_ask = is_matched
            || listed.backing_file.is_empty()
            || slots.any(|slot| slot.identity.ends_with(&listed.backing_file));
        if !may_ask || listed.is_partition {
            return None;
        }
        listed.identity().ok().flatten()
    }

    fn stack<'a>(&'a self, top: &'a Listed, stack: &mut Vec<Hardware<'a>>) {
        stack.push(Hardware {
            sysfs: &top.sysfs,
            vendor: &top.vendor,
            model: &top.model,
            transports: &top.transports,
            backing_file: &top.backing_file,
            is_partition: top.is_partition,
        });
        for lower in self.listed {
            if top.members.contains(&lower.name) || lower.contains(top) {
                self.stack(lower, stack);
            }
        }
    }

    fn point_on_node(&self, mount: &Mount) -> Option<String> {
        let point = if mount.point.parent() == self.mount_folder.as_deref() {
            Path::new(MOUNT_FOLDER).join(mount.point.file_name()?)
        } else {
            self.host.path_on_node(&mount.point)?
        };
        Some(point.to_string_lossy().into())
    }

    fn mount_points<'a>(&'a self, listed: &'a Listed) -> impl Iterator<Item = String> {
        let mounts = listed.mounts(&self.table);
        mounts.filter_map(|mount| self.point_on_node(mount))
    }

    fn user(&self, listed: &Listed, identity: Option<&String>) -> Option<String> {
        let by_identity = identity.and_then(|it| self.tenants.by_identity.get(it));
        if let Some(tenant) = by_identity.or(self.tenants.by_number.get(&listed.number)) {
            return Some(tenant.clone());
        }
        if let Some(usage) = self.usage(listed) {
            return Some(format!("it is {usage}"));
        }
        let mut parts = self.listed.iter().filter(|it| listed.contains(it));
        let used = |part: &Listed| Some(format!("{} is {}", part.name, self.usage(part)?));
        let any = parts.clone().next().map(|_| "it has partitions".into());
        parts.find_map(used).or(any)
    }

    fn usage(&self, listed: &Listed) -> Option<String> {
        if let Some(point) = self.mount_points(listed).min_by_key(String::len) {
            Some(format!("mounted at {point}"))
        } else if self.swaps.contains(&listed.name) {
            Some("in use as swap".into())
        } else {
            let holder = listed.holders.first()?;
            Some(format!("held by {holder}"))
        }
    }

    fn orphaned(&self, devices: &[Device]) -> Vec<String> {
        let of_devices = self.table.0.iter();
        let of_devices = of_devices.filter(|mount| mount.source.starts_with("/dev/"));
        let points = of_devices.filter_map(|mount| self.point_on_node(mount));
        points
            .filter(|point| self.ledger.slots.contains_key(point))
            .filter(|point| {
                devices
                    .iter()
                    .all(|it| it.pool_path.as_ref() != Some(point))
            })
            .collect()
    }
}

impl Tenants {
    fn find(disks: &WholeDisks, spec: &DevicesSpec) -> Self {
        let mut tenants = Self::default();
        for (pv, path) in &spec.foreign {
            tenants.add(
                &disks.machine.host,
                path,
                format!("PersistentVolume {pv} has it"),
            );
        }
        if let Err(error) = tenants.add_discovered(disks) {
            tenants.blind_spot = Some(error.to_string());
        }
        tenants
    }

    fn add_discovered(&mut self, disks: &WholeDisks) -> Result<()> {
        let host = &disks.machine.host;
        let discovery = disks.objects.discovery_spec().unwrap_or_default();
        // The last good configuration may lack a folder that the present one names.
        self.blind_spot = discovery.problem.clone();
        for (name, class) in &discovery.config.storage_class_map {
            let names = NamePattern::parse(class.name_pattern.as_deref()).ok();
            for path in entries(host, &class.host_dir)? {
                let entry = path.rsplit('/').next().unwrap_or_default();
                if names.as_ref().is_none_or(|names| names.matches(entry)) {
                    self.add(host, &path, format!("discovery has it, for class {name}"));
                }
            }
        }
        let mut hold = |id: &str, identity: &str| {
            let tenant = format!("discovery has it, as volume {id}");
            self.by_identity.insert(identity.into(), tenant);
        };
        for (id, object) in disks.objects.volumes() {
            if whole_disk::serves(&object.spec) {
                hold(&id, &object.spec.pool);
            }
        }
        for (id, entry) in disks.ledger()?.all()? {
            if entry.stage != Stage::Wiped {
                hold(&id, &entry.description.pool);
            }
        }
        Ok(())
    }

    /// A path that cannot be followed gives its tenant no device either.
    fn add(&mut self, host: &Host, path: &str, tenant: String) {
        if let Ok(Some(number)) = device_at(host, Path::new(path)) {
            self.by_number.insert(number, tenant);
        }
    }
}

/// The paths that the selectors' patterns match, by the device that each leads to.
fn links(host: &Host, pools: &[DevicePool]) -> BTreeMap<Number, Vec<String>> {
    let mut links = BTreeMap::<Number, Vec<String>>::new();
    for DevicePool { selector, .. } in pools {
        for folder in selector.folders() {
            // One bad pattern must not keep the other pools from being mounted.
            let paths = entries(host, folder).unwrap_or_else(|error| {
                tracing::warn!(%error, "a selector's folder cannot be listed");
                Vec::new()
            });
            for path in paths {
                if selector.patterns_for(&path).next().is_some()
                    && let Ok(Some(number)) = device_at(host, Path::new(&path))
                {
                    links.entry(number).or_default().push(path);
                }
            }
        }
    }
    links
}

/// The paths in a folder, in order. One that does not exist has none.
fn entries(host: &Host, folder: &str) -> Result<Vec<String>> {
    let Some(opened) = host.folder(Path::new(folder))? else {
        return Ok(Vec::new());
    };
    let paths = opened
        .names()?
        .map(|name| Ok(format!("{folder}/{}", name?)));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
