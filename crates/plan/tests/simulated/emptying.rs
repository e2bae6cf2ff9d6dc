//! Emptying one disk, and rebalancing.

use crate::sim::*;
use holdfast_plan::api::PoolStatus;
use holdfast_plan::api::transfer::VolumeMoveSpec;
use holdfast_plan::base::names;
use holdfast_plan::gauges;
use holdfast_plan::planners::copies::evacuation::{self, Wishes};
use holdfast_plan::planners::moves::holdings::{Standing, holdings};
use holdfast_plan::planners::moves::rebalance::{self, Aims, Rebalance};
use holdfast_plan::planners::moves::{MovePlan, drain, neighbours};

fn two_disks() -> Value {
    json!({"pools": [{"path": "/a", "reserve": "0"}, {"path": "/b", "reserve": "0"}]})
}

fn one_disk() -> Value {
    json!({"pools": [{"path": "/a", "reserve": "0"}]})
}

fn pool_of(sim: &Sim, claim: &str) -> String {
    let volume = sim.get(Kind::NodeVolume, &sim.volume_id(claim));
    text(&volume["spec"]["pool"]).into()
}

fn set_closed(sim: &mut Sim, node: &str, pool: &str, path: Option<&str>) {
    let patch = json!({"spec": {"closedPools": {pool: path}}});
    sim.patch_global(Kind::NodeInventory, node, patch);
}

fn order(sim: &mut Sim, plans: &[MovePlan]) {
    for plan in plans {
        let spec = json!({"claim": plan.claim, "to": plan.to, "fromPools": plan.from_pools, "keepOld": "5m"});
        sim.order_move(&plan.claim, spec);
    }
}

/// What `drain --disk` does. Gives the claims' moves.
fn drain_disk(sim: &mut Sim, node: &str, pool: &str) -> Vec<MovePlan> {
    let now = sim.api.now;
    let pools = vec![pool.to_owned()];
    let mut engine = sim.plugin();
    let claims = drain::claims_in(&engine.world, node, &pools);
    let template = VolumeMoveSpec {
        from_pools: pools.clone(),
        ..VolumeMoveSpec::default()
    };
    let (plans, left) = drain::plan(&mut engine, &claims, &template, now);
    let wishes = Wishes {
        from_pools: pools,
        ..Wishes::default()
    };
    let (departures, stuck) = evacuation::plan(&mut engine, node, &wishes, now);
    assert!(left.is_empty() && stuck.is_empty(), "{left:?} {stuck:?}");
    set_closed(sim, node, pool, Some("/a"));
    order(sim, &plans);
    for write in departures.iter().filter_map(|one| one.order.as_ref()) {
        sim.api.write(write).unwrap();
    }
    plans
}

fn standings(sim: &Sim, node: &str, pool: &str) -> Vec<Standing> {
    let world = sim.plugin().world;
    let all = holdings(&world, node, &[pool.into()], sim.api.now);
    all.iter().map(|it| it.standing).collect()
}

fn is_alarmed(sim: &Sim) -> bool {
    let all = gauges::of(&sim.plugin().world, sim.api.now);
    all.iter()
        .any(|it| it.name == "holdfast_pool_unavailable" && !it.series.is_empty())
}

fn disk<'a>(sim: &'a mut Sim, node: &str, pool: &str) -> &'a mut Disk {
    let mut disks = sim.machine(node).storage.disks.iter_mut();
    disks.find(|disk| disk.id == pool).unwrap()
}

fn set_mounted(sim: &mut Sim, node: &str, pool: &str, mounted: bool) {
    disk(sim, node, pool).mounted = mounted;
}

fn standbys(sim: &Sim) -> Vec<Value> {
    let volumes = sim.api.iter(Kind::NodeVolume);
    let standbys = volumes.filter(|it| it["spec"]["transfer"]["receive"]["standby"].is_object());
    standbys.map(|it| Value::clone(it)).collect()
}

fn whole_standbys(sim: &Sim) -> usize {
    let all = standbys(sim);
    all.iter()
        .filter(|it| it["status"]["instant"].is_object())
        .count()
}

fn start_database(sim: &mut Sim) {
    sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data", "wal"]));
    sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-1");
}

#[test]
fn a_disk_is_emptied_within_its_node_and_is_not_missed() {
    under_all_faults(two_disks(), |sim| {
        sim.add_nodes(&[&[10, 10]]);
        start_database(sim);
        sim.snapshot_claim("data-db-0", "monday", "Delete");
        sim.await_snapshot("monday");
        let old = pool_of(sim, "data-db-0");
        let wal = sim.volume_id("wal-db-0");
        assert_ne!(pool_of(sim, "wal-db-0"), old);

        drain_disk(sim, "node-1", &old);
        sim.run_until("the moves", |sim| {
            sim.phase_of("data-db-0") == "Succeeded"
                && sim.ready_on("db-0") == "node-1"
                && sim.count(Kind::NodeVolume) == 4
        });
        sim.run(3);
        assert_eq!(standings(sim, "node-1", &old), [Standing::Spare]);
        assert_eq!(sim.volume_id("wal-db-0"), wal);

        sim.restore_snapshot("monday", "copy", "node-1");
        sim.run_until("the restore", |sim| sim.ready_on("copy") == "node-1");
        assert_ne!(pool_of(sim, "copy"), old);

        set_mounted(sim, "node-1", &old, false);
        sim.run(330);
        assert!(standings(sim, "node-1", &old).is_empty());
        assert!(!is_alarmed(sim));
        set_closed(sim, "node-1", &old, None);
        assert!(is_alarmed(sim));

        // The forgotten copy comes back to the trash, and takes no claim.
        set_mounted(sim, "node-1", &old, true);
        sim.run(20);
        assert_ne!(pool_of(sim, "data-db-0"), old);
    });
}

#[test]
fn a_pod_takes_all_its_claims_along_if_its_node_has_no_room() {
    under_all_faults(two_disks(), |sim| {
        sim.add_nodes(&[&[2, 1]]);
        sim.create(Kind::Claim, claim("data", "2Gi"));
        sim.create(Kind::Claim, claim("wal", "1Gi"));
        sim.create(Kind::Pod, pod("db", &["data", "wal"]));
        sim.run_until("the start", |sim| sim.ready_on("db") == "node-1");
        sim.add_nodes(&[&[10, 10]]);
        let pool = pool_of(sim, "data");
        set_closed(sim, "node-1", &pool, Some("/a"));
        sim.order_move(
            "m",
            json!({"claim": "data", "fromPools": [pool], "force": true}),
        );
        sim.run_until("the move", |sim| sim.phase_of("m") == "Succeeded");
        assert_eq!(sim.contents("node-2"), ["data", "wal"]);
    });
}

#[test]
fn a_closed_disk_that_still_has_a_claim_is_missed() {
    let mut sim = Sim::new(&two_disks(), Faults::None);
    sim.add_nodes(&[&[10, 10]]);
    start_database(&mut sim);
    let pool = pool_of(&sim, "data-db-0");
    set_closed(&mut sim, "node-1", &pool, Some("/a"));
    assert_eq!(standings(&sim, "node-1", &pool), [Standing::Kept]);
    set_mounted(&mut sim, "node-1", &pool, false);
    sim.run(15);
    assert!(is_alarmed(&sim));
}

#[test]
fn standbys_go_to_their_nodes_other_disk_and_the_old_stay_until_the_new_are_whole() {
    under_all_faults(two_disks(), |sim| {
        sim.add_nodes(&[&[10, 10]]);
        let annotations =
            json!({names::STANDBY: "5s", names::ON_LOSS: "restore", names::LOSS_GRACE: "10s"});
        sim.set_class(json!({"metadata": {"annotations": annotations}}));
        start_database(sim);
        sim.add_nodes(&[&[10, 10]]);
        sim.run_until("the standbys", |sim| whole_standbys(sim) == 2);
        let pool = text(&standbys(sim)[0]["spec"]["pool"]).to_owned();

        drain_disk(sim, "node-2", &pool);
        sim.run_watching(60, |sim| assert!(whole_standbys(sim) >= 2));
        assert!(standings(sim, "node-2", &pool).is_empty());
        assert_eq!(sim.count(Kind::NodeVolume), 4);

        sim.lose_node("node-1");
        sim.run_until("the failover", |sim| sim.ready_on("db-0") == "node-2");
    });
}

#[test]
fn a_move_onto_its_standby_leaves_none_on_the_closed_disk() {
    under_all_faults(one_disk(), |sim| {
        sim.add_nodes(&[&[10]]);
        sim.set_class(json!({"metadata": {"annotations": {names::STANDBY: "5s"}}}));
        start_database(sim);
        sim.add_nodes(&[&[10]]);
        sim.run_until("the standbys", |sim| whole_standbys(sim) == 2);
        let pool = pool_of(sim, "data-db-0");
        drain_disk(sim, "node-1", &pool);
        sim.run_until("the move", |sim| sim.ready_on("db-0") == "node-2");
        sim.run(5);
        assert_eq!(standings(sim, "node-1", &pool), [Standing::Spare; 2]);
    });
}

#[test]
fn a_closed_disk_with_the_only_copy_of_a_deleted_claim_is_missed() {
    let mut sim = Sim::new(&one_disk(), Faults::None);
    sim.add_nodes(&[&[10]]);
    sim.set_class(json!({"metadata": {"annotations": {names::KEEP_DELETED: "1h"}}}));
    sim.start_app("db", "1Gi");
    sim.run_until("the start", |sim| sim.ready_on("db") == "node-1");
    let pool = pool_of(&sim, "db");
    sim.delete_app("db");
    sim.run(20);
    set_closed(&mut sim, "node-1", &pool, Some("/a"));
    set_mounted(&mut sim, "node-1", &pool, false);
    sim.run(15);
    assert_eq!(standings(&sim, "node-1", &pool), [Standing::Kept]);
    assert!(is_alarmed(&sim));
}

#[test]
fn an_emptied_disk_that_hangs_is_quiet_and_still_erases_its_old_copies() {
    under_all_faults(two_disks(), |sim| {
        sim.add_nodes(&[&[10, 10]]);
        start_database(sim);
        let pool = pool_of(sim, "data-db-0");
        drain_disk(sim, "node-1", &pool);
        sim.run_until("the move", |sim| sim.phase_of("data-db-0") == "Succeeded");
        sim.run(10);
        disk(sim, "node-1", &pool).hung = true;
        sim.run(330);
        assert!(!is_alarmed(sim) && !sim.said("PoolUnresponsive", ""));
        disk(sim, "node-1", &pool).hung = false;
        sim.run(30);
        assert!(disk(sim, "node-1", &pool).volumes.is_empty());
    });
}

#[test]
fn a_snapshot_avoids_its_volumes_failing_disk() {
    under_all_faults(two_disks(), |sim| {
        sim.add_nodes(&[&[10, 10]]);
        start_database(sim);
        let pool = pool_of(sim, "data-db-0");
        disk(sim, "node-1", &pool).failing = true;
        sim.run(20);
        sim.snapshot_claim("data-db-0", "monday", "Delete");
        sim.await_snapshot("monday");
        assert_eq!(disk(sim, "node-1", &pool).volumes.len(), 1);
    });
}

#[test]
fn a_move_does_not_go_onto_a_standby_on_a_failing_disk() {
    let mut sim = Sim::new(&one_disk(), Faults::None);
    sim.add_nodes(&[&[10]]);
    sim.set_class(json!({"metadata": {"annotations": {names::STANDBY: "5s"}}}));
    start_database(&mut sim);
    sim.add_nodes(&[&[10]]);
    sim.run_until("the standbys", |sim| whole_standbys(sim) == 2);
    sim.machine("node-2").storage.disks[0].failing = true;
    sim.add_nodes(&[&[10]]);
    sim.run(20);
    sim.order_move("m", json!({"claim": "data-db-0"}));
    sim.run_until("the move", |sim| sim.ready_on("db-0") == "node-3");
}

#[test]
fn a_disk_may_be_pulled_only_if_nothing_else_can_be_on_it() {
    let mut sim = Sim::new(&two_disks(), Faults::None);
    sim.add_nodes(&[&[10, 10]]);
    sim.run(10);
    let id = sim.machine("node-1").storage.disks[0].id.clone();
    let caution = |sim: &Sim, device: &str, mount_point: &str| {
        let pool = PoolStatus {
            id: id.clone(),
            device: device.into(),
            mount_point: mount_point.into(),
            ..PoolStatus::default()
        };
        neighbours::caution(&sim.plugin().world, "node-1", &[pool]).unwrap_or_default()
    };
    for whole in ["/dev/sdp", "/dev/nvme1n1", "/dev/loop3"] {
        assert_eq!(caution(&sim, whole, "/a"), "");
    }
    for part in ["/dev/sda2", "/dev/nvme1n1p1", "/dev/mapper/a-b", "/dev/md0"] {
        assert!(caution(&sim, part, "/a").contains("not a whole drive"));
    }

    sim.machine("node-1").storage.disks[1].hung = true;
    sim.run(20);
    assert!(caution(&sim, "/dev/sdb", "/b").contains("the pool at /b"));

    set_mounted(&mut sim, "node-1", &id, false);
    sim.run(20);
    assert!(caution(&sim, "/dev/sdb", "/a").contains("no agent can read"));

    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}});
    let spec = json!({"local": {"path": "/a/theirs"}, "capacity": {"storage": "1Gi"}, "nodeAffinity": affinity});
    sim.create(
        Kind::Pv,
        json!({"metadata": {"name": "theirs"}, "spec": spec}),
    );
    assert!(caution(&sim, "/dev/sdb", "/a").contains("/a/theirs"));
}

fn propose(sim: &Sim, tolerance: f64) -> Rebalance {
    let aims = Aims {
        threshold: 85.0,
        tolerance,
        pool: None,
        to: None,
        may_move: &|_| true,
        template: &VolumeMoveSpec {
            force: true,
            ..VolumeMoveSpec::default()
        },
    };
    rebalance::plan(&mut sim.plugin(), &aims, sim.api.now)
}

fn claims_of(plan: &Rebalance) -> Vec<&str> {
    plan.moves.iter().map(|it| it.claim.as_str()).collect()
}

#[test]
fn a_rebalance_takes_the_smallest_volume_that_is_enough_or_else_the_largest() {
    let mut sim = Sim::new(&one_disk(), Faults::None);
    sim.add_nodes(&[&[100]]);
    for size in [2, 5, 15, 20, 25, 30] {
        sim.start_app(&format!("of-{size}"), &format!("{size}Gi"));
    }
    sim.run(30);
    let alone = propose(&sim, 15.0);
    assert!(alone.moves.is_empty() && alone.left[0].contains("stays 97% full"));

    sim.add_nodes(&[&[100]]);
    assert_eq!(claims_of(&propose(&sim, 100.0)), ["of-15"]);
    assert_eq!(claims_of(&propose(&sim, 20.0)), ["of-30"]);
    sim.set_cordon("node-2", true);
    assert!(propose(&sim, 15.0).moves.is_empty());
}

#[test]
fn a_rebalance_keeps_a_workloads_members_apart() {
    let mut sim = Sim::new(&one_disk(), Faults::None);
    sim.add_nodes(&[&[1], &[1]]);
    sim.create(Kind::StatefulSet, stateful_set("db", 2, &["data"]));
    sim.run_until("the start", |sim| sim.ready_pods() == 2);
    sim.add_nodes(&[&[100]]);
    let plan = propose(&sim, 15.0);
    assert_eq!(plan.moves.len(), 1);
    assert!(plan.left[0].contains("another member"), "{:?}", plan.left);
}

#[test]
fn a_new_node_is_filled_and_a_second_rebalance_moves_nothing() {
    under_all_faults(one_disk(), |sim| {
        sim.add_nodes(&[&[3]]);
        for name in ["one", "two"] {
            sim.create(Kind::StatefulSet, stateful_set(name, 1, &["data"]));
        }
        sim.run_until("the start", |sim| sim.ready_pods() == 2);
        sim.add_nodes(&[&[3]]);
        let plan = propose(sim, 15.0);
        assert_eq!(plan.moves.len(), 1);
        order(sim, &plan.moves);
        sim.run_until("the move", |sim| {
            sim.phase_of(&plan.moves[0].claim) == "Succeeded" && sim.ready_pods() == 2
        });
        assert_eq!(sim.contents("node-2").len(), 1);
        assert!(propose(sim, 15.0).moves.is_empty());
    });
}
