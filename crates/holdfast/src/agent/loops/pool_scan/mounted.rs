//! Answers the pool planner's questions from one reading of the mount table, so that all speak of the same moment.

use holdfast_disk::mount_table::MountTable;
use holdfast_disk::{Host, Pool, Result};
use holdfast_plan::agent::pools::{Disks, ObservedPool};
use holdfast_plan::api::PoolStatus;
use std::path::Path;

pub struct MountedDisks<'a> {
    host: &'a Host,
    table: MountTable,
}

impl<'a> MountedDisks<'a> {
    pub fn read(host: &'a Host) -> Result<Self> {
        let table = host.mounts()?;
        Ok(Self { host, table })
    }

    pub fn set_up(&self, path: &str) -> Result<()> {
        let path = Path::new(path);
        let location = self.host.locate(path, &self.table)?;
        let pool = Pool::set_up(self.host, path, &location.mount)?;
        tracing::info!(?path, id = pool.id, "set up a new pool");
        Ok(())
    }

    fn try_look(&self, path: &Path) -> Result<ObservedPool> {
        let location = self.host.locate(path, &self.table)?;
        let root = self.host.locate(Path::new("/"), &self.table)?;
        let mount = location.mount;
        let (major, minor) = mount.device;
        let mut found = PoolStatus {
            path: path.to_string_lossy().into(),
            mount_point: location.mount_point.to_string_lossy().into(),
            filesystem: format!("{major}:{minor}"),
            on_root_disk: mount.device == root.mount.device,
            device: mount.source,
            fs_type: mount.fs_type,
            ..PoolStatus::default()
        };
        if let Some(pool) = Pool::find(self.host, path)? {
            let space = pool.space()?;
            found.total_bytes = space.total_bytes;
            found.available_bytes = space.available_bytes;
            found.quotas = pool.has_quotas()?;
            found.id = pool.id;
        }
        Ok(ObservedPool {
            found,
            is_mount_point: location.is_mount_point,
            read_only: mount.read_only,
            error: None,
        })
    }
}

impl Disks for MountedDisks<'_> {
    fn look(&self, path: &str) -> ObservedPool {
        self.try_look(Path::new(path))
            .unwrap_or_else(|error| ObservedPool {
                error: Some(error.to_string()),
                ..ObservedPool::default()
            })
    }

    fn is_mounted(&self, mount_point: &str) -> bool {
        let location = self.host.locate(Path::new(mount_point), &self.table);
        location.is_ok_and(|location| location.is_mount_point)
    }

    fn search(&self, pool: &PoolStatus) -> Option<String> {
        let inner = Path::new(&pool.path)
            .strip_prefix(&pool.mount_point)
            .unwrap_or(Path::new(""));
        for mount in &self.table.0 {
            let Some(point) = self.host.path_on_node(&mount.point) else {
                continue;
            };
            // A pod could forge a pool in its volume.
            let is_a_pods = point.iter().any(|part| part == "pods");
            if is_a_pods || !mount.source.starts_with("/dev/") {
                continue;
            }
            let place = point.join(inner);
            if Pool::open(self.host, &place, &pool.id).is_ok() {
                return Some(place.to_string_lossy().trim_end_matches('/').into());
            }
        }
        None
    }
}
