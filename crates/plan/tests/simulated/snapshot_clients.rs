//! What backup tools and database operators read in a snapshot's status, and the pause that a copy is granted.

use crate::sim::*;
use holdfast_plan::api::transfer::Goal;
use holdfast_plan::base::names;

fn running_app(sim: &mut Sim) {
    sim.add_nodes(&[&[10]]);
    sim.start_app("app", "1Gi");
    sim.run_until("the start", |sim| sim.ready_on("app") == "node-1");
}

fn error_of(sim: &Sim, snapshot: &str) -> String {
    text(&sim.snapshot_status(snapshot)["error"]["message"]).into()
}

#[test]
fn waiting_is_no_error_until_it_lasts_and_the_handle_comes_with_the_instant() {
    under_all_faults(json!({}), |sim| {
        running_app(sim);
        sim.network.restless = Some(Goal::Consistent);
        sim.snapshot_claim("app", "monday", "Delete");
        sim.run_watching(28, |sim| assert!(sim.snapshot_status("monday").is_null()));
        sim.run_until("the error", |sim| {
            error_of(sim, "monday") == "the pause ran out"
        });
        let status = sim.snapshot_status("monday");
        assert!(status["snapshotHandle"].is_null() && status["creationTime"].is_null());

        sim.network.restless = None;
        sim.controller_down = true;
        let instant = sim.api.now.as_second();
        sim.run(20);
        sim.controller_down = false;
        let status = sim.await_snapshot("monday");
        let created = status["creationTime"].as_i64().unwrap() / 1_000_000_000;
        assert!((instant..=instant + 1).contains(&created), "{status}");
        assert!(status["error"].is_null());
        assert!(!sim.said("SnapshotTakenLate", ""));
    });
}

#[test]
fn an_error_is_taken_back_when_the_copy_goes_on_and_a_late_instant_is_announced() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_app(sim);
    sim.start_app("filler", "8Gi");
    sim.run_until("the start", |sim| sim.ready_on("filler") == "node-1");
    sim.snapshot_claim("filler", "too-large", "Delete");
    sim.run(25);
    assert_eq!(error_of(sim, "too-large"), "");
    sim.run(10);
    assert!(error_of(sim, "too-large").contains("no room"));
    sim.delete_snapshot("too-large");

    sim.snapshot_claim("app", "monday", "Delete");
    sim.network.stalled = Some(Goal::Consistent);
    sim.run_until("the error", |sim| {
        error_of(sim, "monday").contains("no room")
    });
    sim.delete_app("filler");
    sim.run_until("its end", |sim| error_of(sim, "monday").is_empty());
    sim.run_watching(600, |sim| {
        assert_eq!(sim.snapshot_status("monday"), json!({"readyToUse": false}))
    });
    sim.network.stalled = None;
    sim.await_snapshot("monday");
    assert!(sim.said("SnapshotTakenLate", "after it was requested"));
}

#[test]
fn what_can_never_work_is_an_error_at_once() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_app(sim);
    sim.create_snapshot("lost", "Delete", json!({"volumeHandle": "none"}));
    sim.run(1);
    assert_eq!(error_of(sim, "lost"), "the volume is lost or erased");
}

#[test]
fn a_snapshot_is_not_ready_while_its_node_or_its_disk_is_gone() {
    under_all_faults(json!({}), |sim| {
        running_app(sim);
        sim.snapshot_claim("app", "monday", "Delete");
        let taken = sim.await_snapshot("monday");
        sim.delete_app("app");
        sim.run(15);
        let says = |sim: &Sim, why: &str| {
            [Kind::Snapshot, Kind::SnapshotContent].iter().all(|kind| {
                let status = &sim.get(*kind, "monday")["status"];
                status["readyToUse"] == false && text(&status["error"]["message"]).contains(why)
            })
        };
        sim.switch_off("node-1");
        sim.run_watching(40, |sim| assert_eq!(sim.snapshot_status("monday"), taken));
        sim.lose_node("node-1");
        sim.run_until("the node's loss", |sim| says(sim, "is gone"));
        sim.boot("node-1");
        assert_eq!(sim.await_snapshot("monday"), taken);
        sim.replace_disk("node-1", 0);
        sim.run_until("the disk's loss", |sim| says(sim, "node-1"));
    });
}

#[test]
fn a_copy_is_granted_the_claims_max_pause_or_else_its_classs() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_app(sim);
    sim.network.stalled = Some(Goal::Consistent);
    sim.snapshot_claim("app", "monday", "Delete");
    let granted = |sim: &mut Sim| {
        sim.run(2);
        sim.get(Kind::NodeVolume, &sim.volume_id("app"))["spec"]["transfer"]["send"][0]["pause"]
            .clone()
    };
    let setting = |value: &str| json!({"metadata": {"annotations": {names::MAX_PAUSE: value}}});
    assert_eq!(granted(sim), json!({"milliseconds": 5000}));
    sim.set_class(setting("2s"));
    assert_eq!(granted(sim), json!({"milliseconds": 2000}));
    sim.api.patch(Kind::Claim, &local("app"), &setting("300ms"));
    let probe = json!({"livenessProbe": {"failureThreshold": 1, "periodSeconds": 1}});
    sim.api.patch(
        Kind::Pod,
        &local("app"),
        &json!({"spec": {"containers": [probe]}}),
    );
    assert_eq!(
        granted(sim),
        json!({"milliseconds": 300, "probeMilliseconds": 500})
    );
    sim.api.patch(Kind::Claim, &local("app"), &setting("soon"));
    assert_eq!(granted(sim)["milliseconds"], 0);
    assert!(sim.said("BadAnnotation", "no pod is paused"));
}

#[test]
fn a_deletion_that_comes_back_with_etcd_is_disarmed_with_an_event() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    running_app(sim);
    sim.snapshot_claim("app", "monday", "Delete");
    sim.await_snapshot("monday");
    sim.controller_down = true;
    sim.delete_snapshot("monday");
    let backup = sim.back_up_api();
    let retain = json!({"spec": {"deletionPolicy": "Retain"}});
    sim.patch_global(Kind::SnapshotContent, "monday", retain);
    sim.controller_down = false;
    sim.run(10);
    sim.controller_down = true;
    sim.restore_api(&backup, Revision::Bumped);
    sim.restart_agents();
    sim.run(10);
    sim.controller_down = false;
    sim.run(20);
    assert!(sim.said("PolicyRetained", "snapshot"), "{}", sim.story());
    assert_eq!(sim.contents("node-1"), ["app", "app (trash)"]);
}
