//! What goes wrong, and how it is put right again.

use super::DISKS;
use anyhow::Result;
use std::time::Duration;
use xtask::cluster::Cluster;
use xtask::lab::Service;
use xtask::wait;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    AgentKilled,
    ControllerKilled,
    KubeletKilled,
    ApiServerKilled,
    Partition,
    Reboot,
    RebootWithoutDisks,
    PowerCut,
    DiskUnmounted,
    DiskFull,
    DiskReadOnly,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::AgentKilled,
        Self::ControllerKilled,
        Self::KubeletKilled,
        Self::ApiServerKilled,
        Self::Partition,
        Self::Reboot,
        Self::RebootWithoutDisks,
        Self::PowerCut,
        Self::DiskUnmounted,
        Self::DiskFull,
        Self::DiskReadOnly,
    ];

    pub fn describe(self, node: &str, disk: &str) -> String {
        match self {
            Self::ControllerKilled | Self::ApiServerKilled => format!("{self:?}"),
            Self::PowerCut | Self::DiskUnmounted | Self::DiskFull => {
                format!("{self:?} on {node}, disk {disk}")
            }
            _ => format!("{self:?} on {node}"),
        }
    }

    /// Causes the fault, runs `meanwhile`, and ends the fault. Holdfast is not waited for, so the next may hit its recovery.
    pub fn strike(
        self,
        cluster: &Cluster,
        node: &str,
        disk: &str,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let lab = &cluster.lab;
        // Entering the mount first keeps a command from reaching the disk beneath it.
        let on_disk = |disk: &str, script: &str| {
            lab.sh(node, &format!("cd /mnt/{disk}; mountpoint -q .; {script}"))
                .map(drop)
        };
        match self {
            Self::AgentKilled => {
                wait::until("an agent to kill", || {
                    cluster.signal(&cluster.agent(node)?, "KILL")
                })?;
                meanwhile()
            }
            Self::ControllerKilled => {
                wait::until("a controller to kill", || {
                    cluster.signal(&cluster.leader()?, "KILL")
                })?;
                meanwhile()
            }
            Self::KubeletKilled => {
                lab.stop_kubelet(node)?;
                meanwhile()?;
                lab.start_kubelet(node);
                Ok(())
            }
            Self::ApiServerKilled => {
                lab.stop_service(Service::ApiServer)?;
                lab.start_service(Service::ApiServer)?;
                meanwhile()
            }
            Self::Partition => {
                lab.cut(node)?;
                meanwhile()?;
                // Long enough for a leader on that node to lose its lease.
                std::thread::sleep(Duration::from_secs(10));
                lab.heal(node)
            }
            Self::Reboot => {
                lab.stop(node)?;
                meanwhile()?;
                lab.start(node)
            }
            Self::RebootWithoutDisks => {
                lab.stop(node)?;
                lab.start_with(node, || Ok(()))?;
                // The pods get their chance to start on the empty mount points.
                wait::until("the agent to run", || {
                    cluster.memory(&cluster.agent(node)?, "VmRSS")
                })?;
                meanwhile()?;
                std::thread::sleep(Duration::from_secs(5));
                DISKS
                    .iter()
                    .try_for_each(|disk| lab.mount_disk(node, disk).map(drop))
            }
            Self::PowerCut => {
                lab.power_cut(node, disk)?;
                meanwhile()?;
                lab.start(node)
            }
            Self::DiskUnmounted => {
                lab.unmount_disk(node, disk)?;
                meanwhile()?;
                lab.mount_disk(node, disk).map(drop)
            }
            Self::DiskFull => {
                let fill = "for size in 1G 64M 4M 256K 4K; do
                    while fallocate -l $size filler/$((n += 1)) 2>/dev/null; do :; done
                done";
                on_disk(disk, &format!("mkdir filler; {fill}"))?;
                meanwhile()?;
                // Unsynced, the next power cut would bring it back.
                on_disk(disk, "rm -r filler; sync -f .")
            }
            Self::DiskReadOnly => {
                // It is refused at any moment when a file is open for writing.
                wait::until("the disk to go read-only", || {
                    on_disk(DISKS[0], "mount -o remount,ro \"$PWD\"")
                })?;
                meanwhile()?;
                on_disk(DISKS[0], "mount -o remount,rw \"$PWD\"")
            }
        }
    }
}
