//! Making loop devices, showing them to the agent, and asking what became of them.

use e2e::*;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub const NODE: &str = "node-1";
pub const MIB: u64 = 1 << 20;
pub const BYTES: u64 = 331 * MIB;
pub const SIZE: &str = "331Mi";
pub const INVENTORY: &str = "nodeinventory/node-1";

pub fn selector(folder: &str) -> Value {
    json!({"paths": [format!("/mnt/{folder}/*")], "minSize": SIZE, "maxSize": SIZE})
}

/// The links in `/mnt/xfs` make the pool `default`, and those in `/mnt/btrfs` the pool `cow`.
pub fn values() -> Value {
    json!({
        "pools": [
            {"name": "default", "devices": selector("xfs")},
            {"name": "cow", "filesystem": "btrfs", "devices": selector("btrfs")},
        ],
        "storageClasses": [{"name": "holdfast"}, {"name": "cow", "parameters": {"pool": "cow"}}],
        "discovery": {"storageClassMap": {"whole": {"hostDir": "/mnt/discovered", "volumeMode": "Block"}}},
    })
}

pub fn three_blank_devices() -> Cluster {
    let c = Cluster::start(1);
    for disk in ["xfs/a", "xfs/b", "btrfs/c"] {
        plug(&c, disk);
    }
    c.install(values());
    c.wait_for(INVENTORY, "three pools", |it| {
        it["status"]["summary"] == "3 Ready"
    });
    c
}

/// Plugs in a blank device with a link at `/mnt/DISK`.
pub fn plug(c: &Cluster, disk: &str) -> String {
    c.disk(NODE, disk, &BYTES.to_string(), "raw")
}

/// Plugs in a blank device that no selector of the values matches yet.
pub fn stage(c: &Cluster, name: &str) -> String {
    plug(c, &format!("staged/{name}"))
}

/// Links a staged device into a folder.
pub fn offer(c: &Cluster, name: &str, folder: &str) {
    c.on(
        NODE,
        &format!("mkdir -p /mnt/{folder}; ln -s /mnt/staged/{name} /mnt/{folder}/{name}"),
    );
}

/// Removes the links first: after a reboot, the device's name may be someone else's.
pub fn unplug(c: &Cluster, names: &[&str]) {
    for name in names {
        c.on(
            NODE,
            &format!(
                "rm -f /mnt/xfs/{name} /mnt/btrfs/{name} /mnt/discovered/{name} /mnt/staged/{name}"
            ),
        );
        c.lab.remove_disk(NODE, &format!("staged/{name}")).unwrap();
    }
}

pub fn write(device: &str, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(device).unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file.sync_all().unwrap();
}

pub fn noise(length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    bytes
}

pub fn digest(device: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(device).unwrap()).unwrap();
    hasher.finalize()
}

pub fn entry_in(entries: &Value, device: &str) -> Value {
    let mut entries = items(entries).iter();
    entries
        .find(|it| it["device"] == device)
        .cloned()
        .unwrap_or_default()
}

/// Waits until the agent reports the device so, and gives its entry.
pub fn wait_entry(c: &Cluster, device: &str, field: &str, value: &str) -> Value {
    let entry = |inventory: &Value| entry_in(&inventory["status"]["devices"], device);
    let what = format!("{device} with {field} {value}");
    entry(&c.wait_for(INVENTORY, &what, |it| entry(it)[field] == value))
}

/// Waits for a pool that passes the test, and gives it.
pub fn wait_pool(c: &Cluster, what: &str, test: impl Fn(&Value) -> bool) -> Value {
    let pool = |it: &Value| {
        items(&it["status"]["pools"])
            .iter()
            .find(|it| test(it))
            .cloned()
    };
    pool(&c.wait_for(INVENTORY, what, |it| pool(it).is_some())).unwrap()
}

pub fn pool_on(c: &Cluster, device: &str) -> Value {
    let path = wait_entry(c, device, "state", "Pool")["path"].clone();
    wait_pool(c, &format!("a pool on {device}"), |it| {
        it["path"] == path && it["device"] == device && it["state"] == "Ready"
    })
}

/// What the agent would do with the staged devices.
pub fn preview(c: &Cluster) -> Value {
    let words = format!("disks --path /mnt/staged/* --min-size {SIZE} --max-size {SIZE} -o json");
    let outcome = c.holdfast(&words);
    outcome.ok();
    outcome.json()["items"].clone()
}
