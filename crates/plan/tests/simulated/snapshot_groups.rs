//! Several claims at one instant.

use crate::sim::*;
use holdfast_plan::api::transfer::Goal;

const CLAIMS: [&str; 2] = ["data", "wal"];

fn running_database(sim: &mut Sim, gib: u64) {
    sim.add_nodes(&[&[gib]]);
    for name in CLAIMS {
        sim.create(Kind::Claim, claim(name, "1Gi"));
    }
    sim.create(Kind::Pod, pod("db", &CLAIMS));
    sim.run_until("the start", |sim| sim.ready_on("db") == "node-1");
}

fn error_of(sim: &Sim, group: &str) -> String {
    text(&sim.group_status(group)["error"]["message"]).into()
}

#[test]
fn a_group_is_granted_as_one_and_each_member_is_restored() {
    under_all_faults(json!({}), |sim| {
        running_database(sim, 10);
        sim.network.stalled = Some(Goal::Consistent);
        sim.snapshot_group(&CLAIMS, "g", "Delete");
        let sources = CLAIMS.map(|claim| sim.volume_id(claim));
        sim.run_until("the grants", |sim| {
            sources.iter().all(|id| {
                let grant = &sim.get(Kind::NodeVolume, id)["spec"]["transfer"]["send"][0];
                let target = text(&grant["target"]);
                !target.is_empty()
                    && sim.get(Kind::NodeVolume, target)["spec"]["transfer"]["receive"]["group"]
                        .as_array()
                        .is_some_and(|group| group.len() == 2)
            })
        });
        assert!(sim.group_status("g").is_null());
        sim.network.stalled = None;
        sim.await_group("g");
        assert_eq!(sim.contents("node-1"), ["data", "data", "wal", "wal"]);

        sim.add_nodes(&[&[10]]);
        sim.restore_snapshot("g-0", "first", "node-2");
        sim.run_until("a restore", |sim| sim.ready_on("first") == "node-2");
        assert_eq!(sim.contents("node-2"), ["data"]);
        sim.restore_snapshot("g-1", "second", "node-2");
        sim.run_until("a restore", |sim| sim.ready_on("second") == "node-2");
        assert_eq!(sim.contents("node-2"), ["data", "wal"]);

        sim.delete_group("g");
        sim.delete_snapshot("g-0");
        sim.delete_snapshot("g-1");
        sim.run_until("the erase", |sim| sim.contents("node-1") == CLAIMS);
        sim.run_until("the release", |sim| {
            sim.count(Kind::GroupContent) + sim.count(Kind::SnapshotContent) == 0
        });
    });
}

#[test]
fn a_member_is_erased_only_when_all_that_name_it_give_it_up() {
    under_all_faults(json!({}), |sim| {
        running_database(sim, 10);
        sim.snapshot_group(&CLAIMS, "g", "Delete");
        sim.await_group("g");
        sim.delete_snapshot("g-0");
        sim.run(15);
        assert_eq!(sim.contents("node-1"), ["data", "data", "wal", "wal"]);
        sim.delete_group("g");
        sim.run(15);
        assert_eq!(sim.contents("node-1"), ["data", "wal", "wal"]);
        assert_eq!(sim.snapshot_status("g-1")["readyToUse"], true);
    });
}

#[test]
fn a_retained_group_goes_to_the_trash_and_can_be_imported() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_database(sim, 10);
    sim.snapshot_group(&CLAIMS, "g", "Retain");
    let taken = sim.await_group("g");
    sim.delete_group("g");
    sim.delete_snapshot("g-0");
    sim.delete_snapshot("g-1");
    sim.run(5);
    assert_eq!(
        sim.contents("node-1"),
        ["data", "data (trash)", "wal", "wal (trash)"]
    );
    let members = items(&taken["volumeSnapshotInfoList"]).iter();
    let handles: Vec<&Value> = members.map(|info| &info["snapshotHandle"]).collect();
    let source = json!({"groupSnapshotHandles": {
        "volumeGroupSnapshotHandle": taken["volumeGroupSnapshotHandle"], "volumeSnapshotHandles": handles,
    }});
    let spec = json!({"driver": "holdfast.storage", "deletionPolicy": "Retain", "source": source});
    sim.create(
        Kind::GroupContent,
        json!({"metadata": {"name": "again"}, "spec": spec}),
    );
    let imported = sim.await_group("again");
    for field in ["creationTime", "volumeGroupSnapshotHandle"] {
        assert_eq!(imported[field], taken[field]);
    }
    assert_eq!(sim.contents("node-1"), ["data", "data", "wal", "wal"]);
}

#[test]
fn a_group_that_is_deleted_half_way_leaves_nothing() {
    under_all_faults(json!({}), |sim| {
        running_database(sim, 10);
        sim.network.stalled = Some(Goal::Consistent);
        sim.snapshot_group(&CLAIMS, "g", "Delete");
        sim.run_until("the members", |sim| sim.contents("node-1").len() == 4);
        sim.delete_group("g");
        sim.run_until("the erase", |sim| sim.count(Kind::NodeVolume) == 2);
        assert_eq!(sim.contents("node-1"), CLAIMS);
    });
}

#[test]
fn a_group_that_cannot_be_taken_says_why_and_takes_no_room() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_database(sim, 4);
    sim.snapshot_group(&CLAIMS, "full", "Delete");
    sim.run(35);
    assert!(error_of(sim, "full").contains("no room"));

    sim.set_cordon("node-1", true);
    sim.add_nodes(&[&[10]]);
    sim.start_app("other", "1Gi");
    sim.run_until("the start", |sim| sim.ready_on("other") == "node-2");
    sim.snapshot_group(&["data", "other"], "apart", "Delete");
    sim.install_agent("node-1", Release::First);
    sim.run(5);
    assert!(error_of(sim, "apart").contains("other is on node-2"));
    sim.snapshot_group(&CLAIMS, "old", "Delete");
    sim.run(1);
    assert!(error_of(sim, "old").contains("agent on node-1 is too old"));
    assert_eq!(sim.count(Kind::NodeVolume), 3);
}

#[test]
fn a_group_is_not_ready_while_its_node_is_gone() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_database(sim, 10);
    sim.snapshot_group(&CLAIMS, "g", "Delete");
    let taken = sim.await_group("g");
    sim.lose_node("node-1");
    sim.run(2);
    assert!(error_of(sim, "g").contains("is gone"));
    assert_eq!(
        sim.group_status("g")["volumeSnapshotInfoList"][1]["readyToUse"],
        false
    );
    assert_eq!(
        sim.get(Kind::GroupSnapshot, "g")["status"]["readyToUse"],
        false
    );
    sim.boot("node-1");
    sim.run_until("its return", |sim| sim.group_status("g") == taken);
}
