//! StatefulSets on discovered disks, with `local` and with CSI PVs, recover from a lost disk and from nothing else.
//! A volume can also be moved off its disk.

use e2e::*;
use std::collections::BTreeMap;
use std::time::Instant;

fn main() -> ExitCode {
    let group = Group::sharing(two_stateful_sets)
        .scenario(an_unmounted_disk_is_waited_for)
        .scenario(a_replaced_disk_is_recovered_and_set_aside_if_it_turns_up)
        .scenario(a_wiped_nodes_members_start_again_on_blank_disks)
        .scenario(a_moved_volumes_disk_is_wiped_only_when_its_time_is_up)
        .scenario(a_deleted_nodes_members_recover_and_its_unclaimed_pvs_go);
    run(&[&group])
}

const GRACE_SECONDS: u64 = 8;
/// Each is a class, its folder under `/mnt`, its `publishAs`, and a StatefulSet with one member on each node.
const SETS: [&str; 2] = ["local", "csi"];

/// A member's claim's UID, and its data: a line for each start of a pod on the volume.
type State = (String, String);

fn claim_uid(c: &Cluster, member: &str) -> String {
    let claim = c
        .find(&format!("pvc/data-{member}"))
        .filter(|claim| claim["metadata"]["deletionTimestamp"].is_null());
    claim
        .map(|claim| text(&claim["metadata"]["uid"]).into())
        .unwrap_or_default()
}

fn members(c: &Cluster) -> BTreeMap<String, State> {
    let names = SETS
        .iter()
        .flat_map(|set| (0..3).map(move |ordinal| format!("{set}-{ordinal}")));
    let state = |member: String| {
        let data = c.wait_exec(&member, "grep . /data/starts");
        c.wait_ready(&member);
        (member.clone(), (claim_uid(c, &member), data))
    };
    names.map(state).collect()
}

fn members_on(c: &Cluster, node: &str) -> Vec<String> {
    c.list(&format!("pods?fieldSelector=spec.nodeName={node}"))
        .iter()
        .map(|pod| name(pod).into())
        .collect()
}

/// Causes the loss, and checks that exactly the node's members start again, each on a blank volume.
fn recovers(c: &Cluster, node: &str, loss: impl FnOnce()) {
    let mut before = members(c);
    let lost = members_on(c, node);
    assert_eq!(lost.len(), 2);
    loss();
    for member in &lost {
        c.wait_event(&format!("data-{member}"), &["VolumeLost", "another disk"]);
    }
    let noticed = Instant::now();
    for member in &lost {
        wait_until("a new claim", || {
            !["", before[member].0.as_str()].contains(&claim_uid(c, member).as_str())
        });
    }
    let mut after = members(c);
    println!(
        "{node}: running again {:.1?} after the loss was seen, with {GRACE_SECONDS} s of grace",
        noticed.elapsed()
    );
    for member in &lost {
        let old = before.remove(member).unwrap().1;
        let new = after.remove(member).unwrap().1;
        assert!(
            new != old && new.lines().count() == 1,
            "{member} has {new:?}"
        );
    }
    assert_eq!(after, before);
}

fn two_stateful_sets() -> Cluster {
    let c = Cluster::start(3);

    for set in SETS {
        for node in ["node-1", "node-2", "node-3"] {
            c.disk(node, &format!("{set}/ssd"), "128M", "ext4");
        }
        let class =
            class(set, json!({})).with(json!({"provisioner": "kubernetes.io/no-provisioner"}));
        let grace = format!("{GRACE_SECONDS}s");
        c.apply(
            class
                .annotate("holdfast.storage/on-loss", "recreate")
                .annotate("holdfast.storage/loss-grace", &grace),
        );
    }
    let mut classes = BTreeMap::from(SETS.map(|set| {
        (
            set,
            json!({"hostDir": format!("/mnt/{set}"), "publishAs": set}),
        )
    }));
    classes.insert("moving", json!({"hostDir": "/mnt/moving"}));
    let controller = json!({"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "node-1"}});
    c.install(json!({"discovery": {"storageClassMap": classes}, "controller": controller}));
    for set in SETS {
        c.apply(
            stateful_set(set, 3)
                .class(set)
                .spread()
                .run("cat /proc/sys/kernel/random/uuid >>/data/starts; sync /data/starts"),
        );
    }

    members(&c);
    c
}

fn an_unmounted_disk_is_waited_for(c: &Cluster) {
    let before = members(c);
    let away = members_on(c, "node-2");
    let health_turns = |health: &str| {
        for volume in away
            .iter()
            .map(|member| c.volume_of(&format!("data-{member}")))
        {
            c.wait_for(&format!("nodevolume/{}", name(&volume)), health, |volume| {
                volume["status"]["health"] == health
            });
        }
    };
    for set in SETS {
        c.lab.unmount_disk("node-2", &format!("{set}/ssd")).unwrap();
    }
    health_turns("Offline");
    let is_lost =
        |pv: &Value| pv["metadata"]["annotations"]["holdfast.storage/lost-since"].is_string();
    stays(GRACE_SECONDS + 2, "nothing is lost", || {
        !c.list("pv").iter().any(is_lost)
    });
    for set in SETS {
        c.lab.mount_disk("node-2", &format!("{set}/ssd")).unwrap();
    }
    health_turns("Healthy");
    assert_eq!(members(c), before);
}

fn a_replaced_disk_is_recovered_and_set_aside_if_it_turns_up(c: &Cluster) {
    let before = members(c);
    let away = members_on(c, "node-2");
    let old_device = c.lab.disk_device("node-2", "local/ssd").unwrap();

    recovers(c, "node-2", || {
        for set in SETS {
            c.lab
                .replace_disk("node-2", &format!("{set}/ssd"), "128M", "ext4")
                .unwrap();
        }
    });

    // The old disk turns up: its data goes to the trash, and it gets no PV.
    c.on(
        "node-2",
        &format!("mkdir /mnt/local/old; mount {old_device} /mnt/local/old"),
    );
    wait_until("the old disk's data to be in the trash", || {
        let is_old = |volume: &Value| volume["spec"]["disk"]["path"] == "/mnt/local/old";
        c.list("nodevolumes")
            .iter()
            .any(|volume| is_old(volume) && volume["status"]["phase"] == "Trashed")
    });
    assert_eq!(c.list("pv").len(), 6);
    let member = away
        .iter()
        .find(|member| member.starts_with("local"))
        .unwrap();
    assert_eq!(
        c.on("node-2", "cat /mnt/local/old/starts"),
        before[member].1
    );
}

fn a_wiped_nodes_members_start_again_on_blank_disks(c: &Cluster) {
    // The kubelet may start the `local` member on the blank disk. What it writes there stays, so it needs a spare.
    let refused = members_on(c, "node-3")
        .into_iter()
        .find(|member| member.starts_with("csi"))
        .unwrap();
    recovers(c, "node-3", || {
        c.lab.wipe("node-3").unwrap();
        let plug = |name| c.lab.disk("node-3", name, "128M", "ext4").map(drop);
        c.lab
            .start_with("node-3", || {
                ["local/ssd", "local/spare", "csi/ssd"]
                    .into_iter()
                    .try_for_each(plug)
            })
            .unwrap();
    });
    assert_eq!(
        c.node_of(&refused),
        "node-3",
        "its one disk there was still blank, so no pod had started on it"
    );
}

fn a_moved_volumes_disk_is_wiped_only_when_its_time_is_up(c: &Cluster) {
    // The kubelet formats the device.
    c.disk("node-1", "moving/mount", "64M", "ext4");
    c.disk("node-1", "moving/device", "32M", "raw");
    c.apply(claim("mount").class("moving").size("40Mi"));
    c.apply(claim("device").class("moving").size("20Mi"));
    c.apply(deployment("app").mount("mount", "/a").mount("device", "/b"));
    let pod_on = |node: &str| {
        let find = || {
            c.list("pods?labelSelector=app=app")
                .into_iter()
                .find(|pod| is_ready(pod) && pod["spec"]["nodeName"] == node)
        };
        wait_until(&format!("the pod to be Ready on {node}"), || {
            find().is_some()
        });
        name(&find().unwrap()).to_string()
    };
    let sums = c.exec(
        &pod_on("node-1"),
        "for at in a b; do head -c 3000000 /dev/urandom >/$at/file; done; md5sum /[ab]/file",
    );
    let old = ["mount", "device"].map(|claim| format!("nodevolume/{}", name(&c.volume_of(claim))));
    let on_disk = c.on("node-1", "md5sum /mnt/moving/mount/file");

    c.holdfast("move mount --to node-2 --keep-old 1h --yes --timeout 2m")
        .ok();
    assert_eq!(c.exec(&pod_on("node-2"), "md5sum /[ab]/file"), sums);
    assert_eq!(c.volume_of("device")["spec"]["kind"], "directory");
    for volume in &old {
        c.wait_for(volume, "in the trash", |it| {
            it["status"]["phase"] == "Trashed"
        });
    }
    let on_offer = || {
        c.list("pv")
            .iter()
            .filter(|pv| text(&pv["spec"]["local"]["path"]).starts_with("/mnt/moving"))
            .count()
    };
    stays(3, "the disks keep their data", || {
        on_offer() == 0 && c.on("node-1", "md5sum /mnt/moving/mount/file") == on_disk
    });

    // The hour is cut short.
    for volume in &old {
        c.patch(
            volume,
            json!({"spec": {"trash": {"until": "2020-01-01T00:00:00Z"}}}),
        );
    }
    wait_until("both disks to be offered again", || on_offer() == 2);
    assert_eq!(
        c.on(
            "node-1",
            "ls -A /mnt/moving/mount; head -c 1000000 /mnt/moving/device | tr -d '\\0'"
        ),
        ""
    );
    c.remove("deployment/app");
    c.wait_none("pods?labelSelector=app=app");
}

fn a_deleted_nodes_members_recover_and_its_unclaimed_pvs_go(c: &Cluster) {
    let pvs_there = || {
        c.list("pv")
            .iter()
            .filter(|pv| pv["metadata"]["annotations"]["holdfast.storage/node"] == "node-3")
            .count()
    };
    let before = pvs_there();
    c.disk("node-3", "csi/unclaimed", "128M", "ext4");
    wait_until("its PV", || pvs_there() == before + 1);
    let claims: Vec<_> = members_on(c, "node-3")
        .into_iter()
        .map(|member| (claim_uid(c, &member), member))
        .collect();
    assert_eq!(claims.len(), 2);
    c.lab.stop("node-3").unwrap();
    c.delete("node/node-3");
    for (old, member) in &claims {
        wait_until("a new claim", || {
            !["", old.as_str()].contains(&claim_uid(c, member).as_str())
        });
    }
    wait_until("the dead node's PVs to go", || pvs_there() == 0);
    let is_litter =
        |volume: &Value| volume["spec"]["node"] == "node-3" && volume["spec"]["trash"].is_null();
    wait_until("only its trash to be left", || {
        !c.list("nodevolumes").iter().any(is_litter)
    });
}
