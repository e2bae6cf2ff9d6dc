//! Snapshots that go along in a drain.

use crate::sim::*;
use holdfast_plan::api::transfer::Goal;

/// Only the snapshot `monday` on node-1, and an empty node-2. Gives the content's status.
fn lone_snapshot(sim: &mut Sim, policy: &str) -> Value {
    sim.add_nodes(&[&[10]]);
    sim.start_app("app", "1Gi");
    sim.run_until("the start", |sim| sim.ready_on("app") == "node-1");
    sim.snapshot_claim("app", "monday", policy);
    let status = sim.await_snapshot("monday");
    sim.delete_app("app");
    sim.run_until("the erase", |sim| sim.count(Kind::NodeVolume) == 1);
    sim.add_nodes(&[&[10]]);
    status
}

fn begin_stalled_move(sim: &mut Sim) {
    sim.network.stalled = Some(Goal::Consistent);
    assert_eq!(sim.evacuate_snapshots("node-1"), (1, vec![]));
    sim.run_until("the new copy", |sim| {
        sim.contents("node-2") == ["empty (partial)"]
    });
}

fn await_arrival(sim: &mut Sim, node: &str, label: &str) {
    sim.run_until("the move", |sim| {
        sim.count(Kind::NodeVolume) == 1 && sim.contents(node) == [label]
    });
}

#[test]
fn a_snapshot_keeps_its_handle_and_its_instant_wherever_it_goes() {
    under_all_faults(json!({}), |sim| {
        let taken = lone_snapshot(sim, "Delete");
        let first_change = sim.api.log.len();
        for (from, to) in [
            ("node-1", "node-2"),
            ("node-2", "node-1"),
            ("node-1", "node-2"),
        ] {
            assert_eq!(sim.evacuate_snapshots(from), (1, vec![]));
            await_arrival(sim, to, "app");
        }
        sim.lose_node("node-1");
        sim.restore_snapshot("monday", "copy", "node-2");
        sim.run_until("the restore", |sim| sim.ready_on("copy") == "node-2");
        assert_eq!(sim.contents("node-2"), ["app", "app"]);
        let changes = &sim.api.log[first_change..];
        assert!(
            changes
                .iter()
                .all(|change| change.kind != Kind::SnapshotContent)
        );
        assert!(
            !sim.events.iter().any(|event| event.warning),
            "{}",
            sim.story()
        );

        sim.create_snapshot(
            "again",
            "Delete",
            json!({"snapshotHandle": taken["snapshotHandle"]}),
        );
        assert_eq!(sim.await_snapshot("again"), taken);
        sim.delete_snapshot("monday");
        sim.delete_snapshot("again");
        sim.run_until("the erase", |sim| sim.contents("node-2") == ["app"]);
    });
}

#[test]
fn a_retained_snapshot_goes_from_one_trash_to_the_other() {
    under_all_faults(json!({}), |sim| {
        let taken = lone_snapshot(sim, "Retain");
        sim.delete_snapshot("monday");
        sim.run_until("the trash", |sim| sim.contents("node-1") == ["app (trash)"]);
        assert_eq!(sim.evacuate_snapshots("node-1"), (1, vec![]));
        await_arrival(sim, "node-2", "app (trash)");
        sim.create_snapshot(
            "again",
            "Retain",
            json!({"snapshotHandle": taken["snapshotHandle"]}),
        );
        assert_eq!(sim.await_snapshot("again"), taken);
    });
}

#[test]
fn the_old_copy_stays_if_the_target_is_destroyed_at_any_moment() {
    for rounds in 0..25 {
        let sim = &mut Sim::new(&json!({}), Faults::None);
        let taken = lone_snapshot(sim, "Delete");
        sim.evacuate_snapshots("node-1");
        sim.run_rounds(rounds);
        let old = sim.get(Kind::NodeVolume, text(&taken["snapshotHandle"]));
        if old.is_null() || !old["spec"]["erase"]["confirmation"].is_null() {
            assert!(rounds > 3, "it was erased at once");
            assert_eq!(sim.contents("node-2"), ["app"]);
            return;
        }
        sim.destroy_node("node-2");
        sim.lose_node("node-2");
        sim.run(20);
        if sim.contents("node-1").is_empty() {
            // The new copy's agent had answered for it just before.
            assert!(!old["spec"]["erase"].is_null(), "after {rounds} rounds");
            continue;
        }
        assert_eq!(sim.contents("node-1"), ["app"], "after {rounds} rounds");
        assert_eq!(
            sim.snapshot_status("monday"),
            taken,
            "after {rounds} rounds"
        );
    }
    panic!("the move never ended");
}

#[test]
fn a_move_that_fails_says_why_and_can_be_tried_again() {
    under_all_faults(json!({}), |sim| {
        let taken = lone_snapshot(sim, "Delete");
        sim.network.failing = Some(Goal::Consistent);
        sim.evacuate_snapshots("node-1");
        sim.run_until("the failure", |sim| {
            let old = sim.get(Kind::NodeVolume, text(&taken["snapshotHandle"]));
            old["metadata"]["annotations"]["holdfast.storage/move-failed"] == "the disk is full"
        });
        await_arrival(sim, "node-1", "app");
        assert_eq!(sim.snapshot_status("monday"), taken);
        sim.network.failing = None;
        sim.evacuate_snapshots("node-1");
        await_arrival(sim, "node-2", "app");
    });
}

#[test]
fn a_snapshot_that_is_deleted_on_its_way_leaves_nothing() {
    under_all_faults(json!({}), |sim| {
        lone_snapshot(sim, "Delete");
        begin_stalled_move(sim);
        sim.delete_snapshot("monday");
        sim.run_until("the erase", |sim| {
            sim.count(Kind::NodeVolume) + sim.count(Kind::SnapshotContent) == 0
        });
    });
}

#[test]
fn a_restore_that_begins_during_the_move_is_finished() {
    under_all_faults(json!({}), |sim| {
        lone_snapshot(sim, "Delete");
        begin_stalled_move(sim);
        sim.restore_snapshot("monday", "copy", "node-2");
        sim.run(5);
        sim.network.stalled = None;
        sim.run_until("both", |sim| {
            sim.ready_on("copy") == "node-2" && sim.contents("node-1").is_empty()
        });
        assert_eq!(sim.contents("node-2"), ["app", "app"]);
    });
}

#[test]
fn a_moved_snapshot_is_found_after_a_restore_of_etcd_to_before_its_move() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    let taken = lone_snapshot(sim, "Delete");
    let backup = sim.back_up_api();
    sim.evacuate_snapshots("node-1");
    await_arrival(sim, "node-2", "app");
    sim.restore_api(&backup, Revision::Bumped);
    sim.restart_agents();
    sim.run(40);
    assert_eq!(sim.snapshot_status("monday"), taken);
    sim.restore_snapshot("monday", "copy", "node-2");
    sim.run_until("the restore", |sim| sim.ready_on("copy") == "node-2");
}

#[test]
fn a_snapshot_goes_to_no_agent_that_would_forget_its_handle() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    lone_snapshot(sim, "Delete");
    sim.install_agent("node-2", Release::First);
    sim.run(5);
    let (going, left) = sim.evacuate_snapshots("node-1");
    assert_eq!(going, 0);
    assert!(left[0].contains("node-2: its agent is too old"), "{left:?}");
}
