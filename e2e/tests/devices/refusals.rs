//! The devices that are not formatted.

use crate::signatures;
use crate::steps::*;
use e2e::*;
use std::process::Stdio;

pub fn a_preview_changes_nothing(c: &Cluster) {
    let blank = stage(c, "blank");
    let before = digest(&blank);
    assert_eq!(entry_in(&preview(c), &blank)["state"], "ToFormat");

    let mut values = values();
    values["pools"][1]["devices"] = selector("staged");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let file = file.path().display();
    assert!(
        c.holdfast(&format!("check-config {file}"))
            .ok()
            .contains("/mnt/staged/*")
    );
    let table = c.holdfast(&format!("disks {NODE} -f {file}")).ok();
    let is_row = |line: &&str| line.contains(&format!("{blank} "));
    let row = table.lines().find(is_row).unwrap();
    assert!(row.contains("cow") && row.contains("ToFormat"), "{table}");

    let listed = c.holdfast("disks -o json").json();
    assert_eq!(entry_in(&listed["items"], &blank)["state"], "NotSelected");
    let pools = items(&listed["items"])
        .iter()
        .filter(|it| it["state"] == "Pool");
    assert_eq!(pools.count(), 3);
    assert_eq!(c.holdfast("disks --path /mnt/*/a").code, 2);
    c.wait_for(INVENTORY, "free of requests", |it| {
        it["status"]["deviceSurveys"].is_null()
    });
    assert_eq!(digest(&blank), before);
    unplug(c, &["blank"]);
}

pub fn devices_with_data_are_left_byte_for_byte(c: &Cluster) {
    let run = |program: &str, device: &str| drop(c.on(NODE, &format!("{program} {device}")));
    let lose_superblock = |device: &str| {
        run("mkfs.xfs -q", device);
        write(device, 0, &vec![0; MIB as usize]);
    };
    type Fill<'a> = &'a dyn Fn(&str);
    let cases: [(&str, Fill, &str); 10] = [
        ("ext4", &|it| run("mkfs.ext4 -q", it), "(ext4)"),
        ("xfs", &|it| run("mkfs.xfs -q", it), "(xfs)"),
        ("swap", &|it| run("mkswap", it), "(swap)"),
        ("table", &signatures::partition_table, "partition"),
        ("lvm", &signatures::lvm, "(LVM2_member)"),
        ("luks", &signatures::luks, "(crypto_LUKS)"),
        ("raid", &signatures::raid, "(linux_raid_member)"),
        ("random", &|it| write(it, 0, &noise(4 * MIB)), "zeroes"),
        (
            "middle",
            &|it| write(it, 99 * MIB, &noise(2 * MIB)),
            "zeroes",
        ),
        ("damaged", &lose_superblock, "remains of a filesystem"),
    ];
    let mut offered = Vec::new();
    for (name, fill, cause) in cases {
        let device = stage(c, name);
        fill(&device);
        offered.push((digest(&device), device, cause));
        offer(c, name, "xfs");
    }
    for (_, device, cause) in &offered {
        let entry = wait_entry(c, device, "state", "Skipped");
        assert!(text(&entry["message"]).contains(cause), "{entry}");
    }
    let doctor = c.holdfast("doctor");
    assert!(
        doctor.says("DeviceSkipped") && doctor.says("/mnt/xfs/luks is not a pool"),
        "{doctor}"
    );
    for (before, device, _) in &offered {
        assert_eq!(digest(device), *before, "{device}");
    }
    unplug(c, &cases.map(|(name, ..)| name));
}

pub fn blank_devices_that_others_have_are_left_alone(c: &Cluster) {
    let names = ["found", "local", "open", "bound", "claimed", "locked"];
    let devices = names.map(|name| stage(c, name));
    let [found, local, open, bound, claimed, locked] = &devices;
    let blank = digest(found);

    offer(c, "found", "discovered");
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]});
    c.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "theirs"},
        "spec": {
            "capacity": {"storage": SIZE}, "accessModes": ["ReadWriteOnce"], "volumeMode": "Block",
            "storageClassName": "theirs", "local": {"path": "/mnt/staged/local"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        },
    }));
    c.wait_for(INVENTORY, "told of the PV", |it| {
        it["spec"]["devices"]["foreign"]["theirs"].is_string()
    });
    // As a pod has a hostPath: at a path of its own, in a mount namespace of its own.
    let script = format!(
        "touch /tmp/one /tmp/two; mount --bind {open} /tmp/one; mount --bind {bound} /tmp/two; \
         exec 3</tmp/one; umount --lazy /tmp/one; touch /tmp/opened; exec cat"
    );
    let mut reader = c.lab.on(NODE, "unshare").unwrap();
    reader.args(["--mount", "sh", "-ec", &script]);
    let mut reader = reader.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the device to be open", || {
        c.try_on(NODE, "rm /tmp/opened").code == 0
    });
    let flags = rustix::fs::OFlags::EXCL | rustix::fs::OFlags::CLOEXEC;
    let claim = rustix::fs::open(claimed, flags, rustix::fs::Mode::empty()).unwrap();
    // The flag outlives the attachment, so it is cleared again whatever happens.
    let lock = ReadOnly::set(locked);

    for name in names {
        offer(c, name, "xfs");
    }
    for (device, cause) in [
        (found, "discovery has it"),
        (local, "PersistentVolume theirs"),
        (open, "has it open"),
        (bound, "has it bound at"),
        (claimed, "mounted or held"),
        (locked, "read-only"),
    ] {
        let entry = wait_entry(c, device, "state", "Skipped");
        assert!(text(&entry["message"]).contains(cause), "{entry}");
        assert_eq!(digest(device), blank);
    }

    unplug(c, &names);
    drop((claim, lock, reader.stdin.take()));
    reader.wait().unwrap();
    c.remove("pv/theirs");
}

struct ReadOnly<'a>(&'a str);

impl<'a> ReadOnly<'a> {
    fn set(device: &'a str) -> Self {
        xtask::cmd!("blockdev", "--setro", device).read().unwrap();
        Self(device)
    }
}

impl Drop for ReadOnly<'_> {
    fn drop(&mut self) {
        xtask::cmd!("blockdev", "--setrw", self.0).read().ok();
    }
}

pub fn a_persons_word_takes_one_device(c: &Cluster) {
    let [chosen, other] = ["chosen", "other"].map(|name| {
        let device = stage(c, name);
        write(&device, 0, &noise(4 * MIB));
        offer(c, name, "xfs");
        device
    });
    let before = digest(&other);
    let code = wait_entry(c, &chosen, "reason", "NotBlank")["code"].clone();
    let mut values = values();
    values["pools"][0]["devices"]["confirm"] = json!([code]);
    c.install(values);

    let pool = pool_on(c, &chosen);
    wait_entry(c, &other, "reason", "NotBlank");
    assert_eq!(digest(&other), before);
    unplug(c, &["chosen", "other"]);
    wait_until("its pool to be closed", || {
        let inventory = c.get(INVENTORY);
        items(&inventory["status"]["pools"])
            .iter()
            .all(|it| it["id"] != pool["id"])
    });
}
