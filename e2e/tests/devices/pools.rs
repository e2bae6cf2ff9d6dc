//! The devices that are formatted, and what becomes of their pools.

use crate::steps::*;
use e2e::*;
use holdfast_disk::whole_disk::{Listed, PoolFilesystem, new_uuid};
use holdfast_disk::{Host, effect};
use holdfast_plan::agent::devices::LABEL;
use holdfast_plan::api::devices::MOUNT_FOLDER;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

fn device_of(c: &Cluster, disk: &str) -> String {
    c.lab.disk_device(NODE, disk).unwrap()
}

pub fn blank_devices_become_pools(c: &Cluster) {
    let xfs = pool_on(c, &device_of(c, "xfs/a"));
    let btrfs = pool_on(c, &device_of(c, "btrfs/c"));
    assert!(xfs["name"] == "default" && xfs["fsType"] == "xfs");
    assert!(btrfs["name"] == "cow" && btrfs["fsType"] == "btrfs" && btrfs["quotas"] == true);
    let path = text(&xfs["path"]);
    c.on(
        NODE,
        &format!("cd {path}; echo >one; cp --reflink=always one two; rm one two"),
    );
    c.wait_event(NODE, &["DeviceFormatted", "as btrfs, for pool cow"]);
    // That depends on this machine's kernel. The guest's has quotas.
    if xfs["quotas"] == false {
        c.wait_event(NODE, &["QuotasUnavailable", path]);
    }
}

/// Formats the device as the agent does, and stops dead after one of the effects.
fn format_until(device: &str, filesystem: PoolFilesystem, uuid: &str, last: &'static str) {
    let listed = Listed::all().unwrap();
    let listed = listed.iter().find(|it| it.name == device).unwrap();
    let opened = listed.open(&listed.identity().unwrap().unwrap()).unwrap();
    let host = Host::open(Path::new("/")).unwrap();
    effect::observe(Some(Box::new(move |effect| {
        if effect == last {
            resume_unwind(Box::new(()));
        }
    })));
    let format = || opened.format_pool(&host, &Default::default(), filesystem, uuid, LABEL);
    let outcome = catch_unwind(AssertUnwindSafe(format));
    effect::observe(None);
    assert!(outcome.is_err(), "{outcome:?}");
}

pub fn a_format_that_was_cut_short_is_finished(c: &Cluster) {
    use PoolFilesystem::{Btrfs, Xfs};
    let cases = [
        ("stamped", "xfs", Xfs, "stamp device"),
        ("half-made", "xfs", Xfs, "clear device's start"),
        ("made", "xfs", Xfs, "format"),
        ("made-cow", "btrfs", Btrfs, "format"),
        ("unstamped", "xfs", Xfs, "erase stamp"),
        ("reused", "xfs", Xfs, "clear device's start"),
    ];
    let devices = cases.map(|(name, ..)| stage(c, name));
    let uuids = cases.map(|_| new_uuid().unwrap());
    let entries = preview(c);
    let file = c
        .lab
        .path_on(NODE, &format!("{MOUNT_FOLDER}/devices.json"))
        .unwrap();
    let ledger = || serde_json::from_slice::<Value>(&std::fs::read(&file).unwrap()).unwrap();
    let mut intended = ledger();
    for (at, (_, _, filesystem, last)) in cases.into_iter().enumerate() {
        let entry = entry_in(&entries, &devices[at]);
        intended["intents"][text(&entry["identity"])] = json!(uuids[at]);
        format_until(&devices[at], filesystem, &uuids[at], last);
    }
    let draft = file.with_extension("draft");
    std::fs::write(&draft, intended.to_string()).unwrap();
    std::fs::rename(draft, &file).unwrap();
    let [_, half_made, .., reused] = &devices;
    write(half_made, BYTES / 2, &noise(4 * MIB));
    // Someone has put it to another use while the agent was down.
    write(reused, 0, &noise(MIB));
    let before = digest(reused);

    for (name, folder, ..) in cases {
        offer(c, name, folder);
    }
    for (device, uuid) in devices.iter().zip(&uuids).filter(|(it, _)| *it != reused) {
        pool_on(c, device);
        assert_eq!(
            c.on(NODE, &format!("blkid -p -o value -s UUID {device}")),
            *uuid
        );
    }
    wait_entry(c, reused, "reason", "NotBlank");
    assert_eq!(digest(reused), before);
    assert_eq!(ledger()["intents"].as_object().unwrap().len(), 1);
    unplug(c, &cases.map(|(name, ..)| name));
    c.wait_for(INVENTORY, "three pools", |it| {
        it["status"]["summary"] == "3 Ready"
    });
}

pub fn a_device_that_goes_frees_its_mount_point(c: &Cluster) {
    let device = stage(c, "pulled");
    offer(c, "pulled", "xfs");
    let pool = pool_on(c, &device);
    // A mounted loop device cannot be detached, but it can lose all its bytes.
    let file = c.lab.folder.join(NODE).join("disks/staged/pulled.img");
    xtask::cmd!("truncate", "-s", "0", file).read().unwrap();
    xtask::cmd!("losetup", "--set-capacity", device)
        .read()
        .unwrap();
    unplug(c, &["pulled"]);
    let test = format!("grep -q ' {} ' /proc/1/mounts", text(&pool["path"]));
    wait_until("it to be unmounted", || c.try_on(NODE, &test).code == 1);
    c.wait_for(INVENTORY, "three pools", |it| {
        it["status"]["summary"] == "3 Ready"
    });
}

/// Each claim needs more than half a device, so each gets its own.
fn fill(c: &Cluster, claims: &[(&str, &str)]) {
    for (name, class) in claims {
        c.apply(claim(name).class(class).size("150Mi"));
        c.apply(pod(name).claim(name));
    }
    for (name, _) in claims {
        c.wait_exec(name, &format!("echo {name} >/data/file; sync /data/file"));
    }
}

pub fn after_a_reboot_each_is_known_by_what_it_holds(c: &Cluster) {
    let disks = ["xfs/a", "xfs/b", "btrfs/c", "xfs/instance"];
    plug(c, "xfs/instance");
    let pools = disks.map(|disk| pool_on(c, &device_of(c, disk)));
    let claims = [
        ("one", "holdfast"),
        ("two", "holdfast"),
        ("three", "holdfast"),
        ("cow", "cow"),
    ];
    fill(c, &claims);
    let is_doomed = |name: &&str| c.volume_of(name)["spec"]["pool"] == pools[3]["id"];
    let (doomed, kept): (Vec<_>, Vec<_>) = claims.iter().map(|it| it.0).partition(is_doomed);
    assert_eq!(doomed.len(), 1);

    step(
        "the devices come back in another order and under each other's links, and one of them blank",
    );
    c.lab.stop(NODE).unwrap();
    let plug_reversed = || {
        // A loop device has no model, so it passes for the same disk only with the same file.
        let file = c.lab.folder.join(NODE).join("disks/xfs/instance.img");
        for size in [0, BYTES] {
            xtask::cmd!("truncate", "-s", size.to_string(), &file).read()?;
        }
        for disk in ["xfs/instance", "btrfs/c", "xfs/b", "xfs/a"] {
            c.lab.mount_disk(NODE, disk)?;
        }
        c.on(NODE, "cd /mnt/xfs; mv -T a swap; mv -T b a; mv -T swap b");
        Ok(())
    };
    c.lab.start_with(NODE, plug_reversed).unwrap();
    for name in &kept {
        assert_eq!(c.wait_exec(name, "cat /data/file"), *name);
    }
    for (disk, before) in disks.iter().zip(&pools).take(3) {
        let after = pool_on(c, &device_of(c, disk));
        assert!(
            after["id"] == before["id"] && after["path"] == before["path"],
            "{after}"
        );
    }

    step("the blank one's old pool is Replaced");
    wait_pool(c, "replaced", |it| {
        it["id"] == pools[3]["id"] && it["state"] == "Replaced"
    });
    let successor = pool_on(c, &device_of(c, "xfs/instance"));
    assert!(successor["id"] != pools[3]["id"] && successor["path"] == pools[3]["path"]);
    let volume = format!("nodevolume/{}", name(&c.volume_of(doomed[0])));
    c.wait_for(&volume, "Replaced", |it| {
        it["status"]["health"] == "Replaced"
    });
    assert_ne!(c.try_exec(doomed[0], "true").code, 0);
}

pub fn removing_the_entry_erases_nothing(c: &Cluster) {
    c.apply(claim("last").class("cow").size("8Mi"));
    c.apply(pod("last").claim("last"));
    c.wait_exec("last", "echo precious >/data/file");
    c.remove("pod/last");
    let pool = pool_on(c, &device_of(c, "btrfs/c"));

    c.install(json!({}));
    wait_pool(c, "unnamed", |it| {
        it["id"] == pool["id"] && it["name"] == ""
    });
    // As a reboot would.
    c.on(NODE, &format!("umount --lazy {}", text(&pool["path"])));
    c.apply(pod("last").claim("last"));
    assert_eq!(c.wait_exec("last", "cat /data/file"), "precious");
}
