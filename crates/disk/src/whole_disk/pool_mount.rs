//! Mounting a device's pool on the node, where it outlives the agent.

use super::device::Device;
use super::format::PoolFilesystem;
use crate::os::filesystem::root_of;
use crate::os::mount::is_mounted;
use crate::os::quota::{Quotas, btrfs};
use crate::os::{Error, Host, IoContext, Result, effect, sys};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, UnmountFlags,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

impl Device {
    /// Mounts the filesystem `uuid` at `path`, with quotas if the kernel has them. Says whether it has.
    pub fn mount_pool(
        &self,
        host: &Host,
        filesystem: PoolFilesystem,
        uuid: &str,
        path: &Path,
    ) -> Result<bool> {
        let shown = self.path.display();
        if self.contents()?.signature.is_none_or(|it| it.uuid != uuid) {
            return Err(Error::Offline(format!("{shown} has just changed")));
        }
        let mounting = || format!("mount {shown} at {}", path.display());
        let node = self.node()?;
        let detached = match filesystem {
            PoolFilesystem::Btrfs => detached("btrfs", &node, None),
            PoolFilesystem::Xfs => match detached("xfs", &node, Some("prjquota")) {
                Err(Errno::INVAL) => detached("xfs", &node, None),
                other => other,
            },
        };
        let detached = detached.io_context(mounting)?;
        let root = root_of(&detached, path)?;
        if filesystem == PoolFilesystem::Btrfs
            && let Err(error) = btrfs::enable(&root)
        {
            tracing::warn!(%error, "the pool goes on without quotas");
        }
        let has_quotas = Quotas::of(&root)?.are_enforced();
        host.make_folder(path, &host.locate(path, &host.mounts()?)?.mount)?;
        on_node(host, || {
            if is_mounted(path)? {
                return Err(Errno::BUSY).io_context(mounting);
            }
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            mount::move_mount(&detached, "", CWD, path, flags).io_context(mounting)
        })?;
        effect::done("mount");
        Ok(has_quotas)
    }
}

/// Frees the mount point of a device that has been pulled out. It waits for no I/O.
pub fn release_mount_point(host: &Host, path: &Path) -> Result<()> {
    on_node(host, || {
        mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
            .io_context(|| format!("unmount {}", path.display()))
    })
}

fn detached(kind: &str, node: &str, option: Option<&str>) -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", node)?;
    if let Some(option) = option {
        mount::fsconfig_set_flag(&context, option)?;
    }
    mount::fsconfig_create(&context)?;
    let flags = FsMountFlags::FSMOUNT_CLOEXEC;
    mount::fsmount(&context, flags, MountAttrFlags::empty())
}

/// Runs `work` in the node's mount namespace. Mounts reach the agent's container from there, and not the other way.
fn on_node(host: &Host, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    if host.prefix() == Path::new("/") {
        return work();
    }
    let entering = || "enter the node's mount namespace";
    let namespace = File::open(host.procfs().join("1/ns/mnt")).io_context(entering)?;
    // A thread of its own, which never comes back from there.
    let visit = || {
        sys::unshare_root().io_context(entering)?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
            .io_context(entering)?;
        work()
    };
    let outcome = std::thread::scope(|scope| scope.spawn(visit).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
