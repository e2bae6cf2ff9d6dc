//! Which entries are offered, under what name and size, and whether a volume's disk is there.

use holdfast_plan::agent::disks::eligibility::rounded_capacity;
use holdfast_plan::agent::disks::eligibility::{
    Disk, Eligibility, Found, Holder, Probe, Reserved, Tenancy,
};
use holdfast_plan::agent::disks::health::{self, Elsewhere};
use holdfast_plan::api::Health;
use holdfast_plan::api::discovery::EntryReason::{self, *};
use holdfast_plan::api::discovery::{DiskEntry, DiskSpec, EntryState, PublishAs};
use holdfast_plan::base::paths::overlap;
use holdfast_plan::base::refusal::Refusal;
use holdfast_plan::config::discovery::from_values;
use holdfast_plan::planners::discovery::objects::pv_name;
use proptest::prelude::*;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

/// A path with "busy" in it is in use, and one with "full" has data.
struct ByName;

impl Probe for ByName {
    fn user(&mut self, path: &str) -> Result<Option<String>, Refusal> {
        Ok(path.contains("busy").then(|| "it is mounted".into()))
    }

    fn data(&mut self, path: &str) -> Result<Option<String>, Refusal> {
        if path.contains("failing") {
            Err("I/O error".into())
        } else {
            Ok(path.contains("full").then(|| "files".into()))
        }
    }

    fn next_id(&mut self, _: &str) -> String {
        "next".into()
    }
}

fn device(extent: &str) -> Disk {
    Disk {
        identity: format!("wwn:{extent}"),
        extent: extent.into(),
        total_bytes: 20 * GIB + 1,
        ..Disk::default()
    }
}

fn mount(extent: &str) -> Disk {
    let filesystem = extent.split('/').next().map(String::from);
    Disk {
        mount_point: Some("/d/x".into()),
        is_mount_point: true,
        filesystem,
        available_bytes: 7,
        ..device(extent)
    }
}

fn holder(path: &str, extent: &str, tenancy: Tenancy) -> Holder {
    let Disk {
        identity, extent, ..
    } = device(extent);
    Holder {
        id: "held".into(),
        identity,
        path: path.into(),
        publish_as: PublishAs::Local,
        tenancy,
        extents: vec![extent],
    }
}

fn survey(mut class: Value, disks: &[(&str, Disk)], holders: &[Holder]) -> Vec<DiskEntry> {
    class["hostDir"] = "/d".into();
    let config = &from_values(&json!({"storageClassMap": {"c": class}}))
        .unwrap()
        .config;
    let find = |(name, disk): &(&str, Disk)| Found {
        class: "c".into(),
        path: format!("/d/{name}"),
        disk: Ok(disk.clone()),
    };
    let reserved = &[
        Reserved {
            path: "/pool".into(),
            extent: "pools/inner".into(),
            pv: None,
        },
        Reserved {
            path: "/theirs".into(),
            extent: "theirs".into(),
            pv: Some("their-pv".into()),
        },
    ];
    Eligibility {
        config,
        found: &disks.iter().map(find).collect::<Vec<_>>(),
        holders,
        reserved,
    }
    .entries(&mut ByName)
}

fn reasons(entries: &[DiskEntry]) -> Vec<Option<EntryReason>> {
    entries.iter().map(|entry| entry.reason).collect()
}

#[test]
fn names_and_capacities_are_the_static_provisioners() {
    for (entry, node, class, name) in [
        ("mount1", "test-node", "sc1", "local-pv-aaaafef5"),
        ("vol16", "node-1", "local-storage", "local-pv-e30ee8e"),
        ("small_1", "node-1", "local-hdd", "local-pv-917f0d08"),
        ("large_1", "node-1", "local-hdd", "local-pv-2c82da50"),
        ("nvme0", "node-1", "local-raw", "local-pv-1520cf9"),
    ] {
        assert_eq!(pv_name(entry, node, class, 0), name);
    }
    let sizes = [
        5_301_600_256,
        31_526_391_808,
        11_744_051_200,
        19 * GIB / 2,
        (10 << 20) - 1,
    ];
    assert_eq!(
        sizes.map(rounded_capacity),
        [5056 << 20, 29 * GIB, 10 * GIB, 9728 << 20, (10 << 20) - 1]
    );
}

#[test]
fn what_is_never_offered_has_a_reason() {
    let plain = Disk {
        is_mount_point: false,
        ..mount("a")
    };
    let block = json!({"volumeMode": "Block"});
    let lenient = json!({"allowNonEmpty": true, "plainFolders": true});
    for (class, name, disk, reason) in [
        (
            json!({"namePattern": "nvme*"}),
            "sda",
            device("a"),
            NameNotMatched,
        ),
        (json!({}), "x", plain.clone(), NotMounted),
        (lenient.clone(), "lost+found", plain, NotADisk),
        (block, "x", mount("a"), NotADevice),
        (
            lenient.clone(),
            "x",
            Disk {
                identity: String::new(),
                ..device("a")
            },
            NoIdentity,
        ),
        (
            lenient.clone(),
            "x",
            Disk {
                read_only: true,
                ..mount("a")
            },
            ReadOnly,
        ),
        (lenient.clone(), "x", mount("pools"), HoldfastFolder),
        (
            lenient.clone(),
            "x",
            mount("pools/inner/volume"),
            HoldfastFolder,
        ),
        (
            lenient.clone(),
            "x",
            device("theirs/partition"),
            ForeignVolume,
        ),
        (lenient, "busy", device("a"), InUse),
        (json!({}), "full", mount("a"), NotEmpty),
        (json!({}), "failing", device("a"), Unreadable),
    ] {
        let entry = survey(class, &[(name, disk)], &[]).remove(0);
        assert_eq!(
            (entry.state, entry.reason, entry.volume),
            (EntryState::Skipped, Some(reason), None)
        );
        assert!(entry.message.is_some());
    }
}

#[test]
fn allow_non_empty_lifts_only_the_check_of_contents() {
    let entry = |holders: &[Holder]| {
        survey(
            json!({"allowNonEmpty": true}),
            &[("full", mount("a"))],
            holders,
        )
        .remove(0)
    };
    assert_eq!(
        (entry(&[]).state, entry(&[]).capacity_bytes),
        (EntryState::Free, 20 * GIB)
    );
    for (tenancy, reason) in [(Tenancy::Wiping, Wiping), (Tenancy::SetAside, SetAside)] {
        assert_eq!(
            entry(&[holder("/d/full", "a", tenancy)]).reason,
            Some(reason)
        );
    }
}

#[test]
fn a_plain_folders_capacity_is_its_free_room_and_a_mounts_its_size() {
    let folder = Disk {
        is_mount_point: false,
        ..mount("a")
    };
    let entries = survey(
        json!({"plainFolders": true}),
        &[("x", folder), ("y", mount("b"))],
        &[],
    );
    assert_eq!(
        (entries[0].capacity_bytes, entries[1].capacity_bytes),
        (7, 20 * GIB)
    );
}

#[test]
fn bind_mounts_of_one_filesystem_are_offered_with_a_warning() {
    let entries = survey(
        json!({}),
        &[
            ("a", mount("one/a")),
            ("b", mount("one/b")),
            ("c", mount("two")),
        ],
        &[],
    );
    assert!(entries.iter().all(|entry| entry.state == EntryState::Free));
    assert_eq!(
        reasons(&entries),
        [Some(SharedFilesystem), Some(SharedFilesystem), None]
    );
}

#[test]
fn after_a_swap_of_names_a_local_pv_blocks_both_disks_and_a_csi_one_follows_its_own() {
    let swapped = [("a", device("two")), ("b", device("one"))];
    let local = holder("/d/a", "one", Tenancy::Claimed);
    let csi = Holder {
        publish_as: PublishAs::Csi,
        ..local.clone()
    };
    assert_eq!(
        reasons(&survey(json!({}), &swapped, &[local])),
        [Some(PathTaken), Some(Duplicate)]
    );
    assert_eq!(
        survey(json!({}), &swapped, &[csi])[1].state,
        EntryState::Published
    );
}

#[test]
fn a_disk_is_replaced_only_if_another_has_its_place_and_it_is_nowhere() {
    let spec = DiskSpec {
        path: "/d/x".into(),
        ..DiskSpec::default()
    };
    let judge = |there, elsewhere| health::judge("wwn:own", &spec, &there, || elsewhere).0;
    assert_eq!(judge(Ok(device("own")), Ok(None)), Health::Healthy);
    assert_eq!(judge(Ok(device("other")), Ok(None)), Health::Replaced);
    for (there, elsewhere) in [
        (
            Ok(device("other")),
            Ok(Some(Elsewhere::Outside("/dev/sdz".into()))),
        ),
        (
            Ok(device("other")),
            Ok(Some(Elsewhere::Entry {
                path: "/d/y".into(),
                read_only: false,
            })),
        ),
        (Ok(device("other")), Err("sysfs cannot be read".into())),
        (
            Ok(Disk {
                identity: "serial:own".into(),
                ..device("own")
            }),
            Ok(None),
        ),
        (Ok(mount("the folder beneath")), Ok(None)),
        (Err(NotADisk.because("nothing is there")), Ok(None)),
    ] {
        assert_eq!(judge(there, elsewhere), Health::Offline);
    }
}

proptest! {
    #[test]
    fn no_offer_reaches_the_bytes_of_another_offer_or_of_a_tenant(
        extents in prop::collection::vec("[ab](/[ab]){0,2}", 5),
        held in "[ab](/[ab]){0,2}",
        held_at in "/d/[p-u]",
        tenancy in prop::sample::select(vec![Tenancy::Claimed, Tenancy::SetAside, Tenancy::Wiping]),
    ) {
        let disks: Vec<_> = ["p", "q", "r", "s", "t"].into_iter().zip(extents.iter().map(|it| device(it))).collect();
        let entries = survey(json!({}), &disks, &[holder(&held_at, &held, tenancy)]);
        let mut reached = vec![&held];
        for (_, extent) in entries.iter().zip(&extents).filter(|(entry, _)| entry.state == EntryState::Free) {
            prop_assert!(reached.iter().all(|other| !overlap(other, extent)), "{:?}", entries);
            reached.push(extent);
        }
    }
}
