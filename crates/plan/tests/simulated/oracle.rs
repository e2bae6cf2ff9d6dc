//! The oracle itself: each test breaks a promise behind Holdfast's back, and must be caught.

use crate::sim::*;

fn running_app() -> Sim {
    let mut sim = Sim::new(&json!({}), Faults::None);
    sim.add_nodes(&[&[10]]);
    sim.start_app("app", "1Gi");
    sim.run(5);
    sim
}

fn lose_volumes(sim: &mut Sim) {
    sim.machine("node-1").storage.disks[0].volumes.clear();
    sim.run(1);
}

#[test]
#[should_panic(expected = "a whole copy was erased")]
fn an_erase_that_nobody_asked_for_is_caught() {
    lose_volumes(&mut running_app());
}

#[test]
#[should_panic(expected = "a whole copy was erased")]
fn an_erase_under_retain_is_caught() {
    let mut sim = running_app();
    sim.set_reclaim_policy(name(&sim.pv_of("app")), "Retain");
    sim.delete_app("app");
    sim.run(10);
    lose_volumes(&mut sim);
}

#[test]
#[should_panic(expected = "a whole copy was erased")]
fn an_erase_before_the_retention_ends_is_caught() {
    let mut sim = running_app();
    sim.set_class(json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted": "1m"}}}));
    sim.delete_app("app");
    sim.run(30);
    lose_volumes(&mut sim);
}

#[test]
#[should_panic(expected = "a pod read older data")]
fn a_lost_write_is_caught() {
    let mut sim = running_app();
    sim.add_nodes(&[&[10]]);
    sim.order_move("m", json!({"claim": "app", "force": true}));
    sim.run_until("the move", |sim| sim.phase_of("m") == "Succeeded");
    for volume in sim.machine("node-2").storage.disks[0].volumes.values_mut() {
        volume.content.writes.pop();
    }
    sim.create(Kind::Pod, pod("app", &["app"]));
    sim.run(5);
}
