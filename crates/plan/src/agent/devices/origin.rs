//! Where a device's bytes lie, which tells whether another driver may have attached it.

/// The kernel's names for disks on other machines.
const NETWORK_NAMES: [&str; 8] = [
    "rbd", "nbd", "drbd", "rnbd", "etherd", "scini", "pxd", "ublk",
];
/// In sysfs: iSCSI, Fibre Channel and NVMe over fabrics.
const NETWORK_BUSES: [&str; 3] = ["/session", "/rport-", "/nvme-fabrics/"];
/// The block stores of AWS, Google, Azure, Oracle, Alibaba, DigitalOcean, Hetzner and Linode.
const NETWORK_MODELS: [&str; 8] = [
    "Amazon Elastic Block Store",
    "PersistentDisk",
    "nvme_card-pd",
    "Virtual Disk",
    "MSFT NVMe Accelerator",
    "BlockVolume",
    "Alibaba Cloud Elastic Block Storage",
    "Volume",
];
/// The disks that AWS, Google and Azure erase when a machine stops.
const INSTANCE_STORES: [&str; 4] = [
    "Amazon EC2 NVMe Instance Storage",
    "nvme_card",
    "EphemeralDisk",
    "Microsoft NVMe Direct Disk",
];
const VIRTUAL_NAMES: [&str; 2] = ["vd", "xvd"];
const VIRTUAL_MAKERS: [&str; 5] = ["QEMU", "VMware", "VBOX", "NUTANIX", "Virtual disk"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Local,
    /// The kernel or a hypervisor makes it, perhaps for another driver.
    Virtual,
    Network,
    Memory,
    Partition,
    /// The loop device of one of Holdfast's volumes.
    Image,
}

/// What sysfs says of one device.
#[derive(Clone, Debug, Default)]
pub struct Hardware<'a> {
    pub sysfs: &'a str,
    pub vendor: &'a str,
    pub model: &'a str,
    /// Those of its NVMe controllers.
    pub transports: &'a [String],
    pub backing_file: &'a str,
    pub is_partition: bool,
}

impl Origin {
    /// `stack` is the device, and then all that it is built on.
    pub fn of(stack: &[Hardware]) -> Self {
        let Some(top) = stack.first() else {
            return Self::Virtual;
        };
        if top.is_partition {
            Self::Partition
        } else if top.is_named(&["ram", "zram"]) {
            Self::Memory
        } else if stack.iter().any(Hardware::is_image) {
            Self::Image
        } else if stack.iter().any(Hardware::is_remote) {
            Self::Network
        } else if top.is_virtual() {
            Self::Virtual
        } else {
            Self::Local
        }
    }
}

pub(super) fn is_instance_store(model: &str) -> bool {
    let is_among = |models: &[&str]| models.iter().any(|it| model.starts_with(it));
    is_among(&INSTANCE_STORES) && !is_among(&NETWORK_MODELS)
}

impl Hardware<'_> {
    fn is_named(&self, starts: &[&str]) -> bool {
        let name = self.sysfs.rsplit('/').next().unwrap_or_default();
        starts.iter().any(|start| name.starts_with(start))
    }

    fn is_image(&self) -> bool {
        self.backing_file.contains("/.holdfast/volumes/")
    }

    fn is_remote(&self) -> bool {
        self.is_named(&NETWORK_NAMES)
            || NETWORK_BUSES.iter().any(|bus| self.sysfs.contains(bus))
            || NETWORK_MODELS.iter().any(|it| self.model.starts_with(it))
            || self.transports.iter().any(|transport| transport != "pcie")
    }

    fn is_virtual(&self) -> bool {
        let is_maker = |it: &&str| self.vendor.starts_with(it) || self.model.starts_with(it);
        self.sysfs.contains("/virtual/block/")
            || self.is_named(&VIRTUAL_NAMES)
            || VIRTUAL_MAKERS.iter().any(is_maker)
    }
}
