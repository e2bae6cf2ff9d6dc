//! Disasters in which Holdfast must not be the one that loses the data. The oracle watches these too.

use crate::sim::*;
use holdfast_plan::api::transfer::Goal;
use holdfast_plan::base::names;
use holdfast_plan::planners::lifecycle::rebuild::{self, Action};
use holdfast_plan::planners::lifecycle::restore;
use holdfast_plan::rules::lineage::{self, Standing};
use holdfast_plan::rules::pv_swap::NextPv;
use holdfast_plan::rules::transitions;

/// `data-db-0` on node-1, and an empty node-2.
fn running_database(sim: &mut Sim) {
    sim.add_nodes(&[&[10]]);
    sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data"]));
    sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-1");
    sim.add_nodes(&[&[10]]);
}

fn order_move(sim: &mut Sim) {
    sim.order_move("m", json!({"claim": "data-db-0", "stallTimeout": "30s"}));
}

fn finish_move(sim: &mut Sim) {
    sim.run_until("the move", |sim| {
        sim.phase_of("m") == "Succeeded" && sim.ready_on("db-0") == "node-2"
    });
    sim.run(2);
}

/// What the copies on the node's disks hold.
fn copies_on(sim: &Sim, node: &str) -> Vec<Content> {
    let disks = &sim.machines[node].storage.disks;
    let volumes = disks.iter().flat_map(|disk| disk.volumes.values());
    volumes.map(|volume| volume.content.clone()).collect()
}

/// Whether the running pod writes to a copy that has all of `newest`.
fn runs_on(sim: &Sim, pod: &str, newest: &Content) -> bool {
    let Some(machine) = sim.machines.get(&sim.ready_on(pod)) else {
        return false;
    };
    let storage = &machine.storage;
    let mounts = &storage.sandboxes[uid(&sim.get(Kind::Pod, pod))].mounts;
    let content = storage.content(mounts[0].place.as_ref().unwrap());
    content.is_some_and(|content| content.includes(newest))
}

/// With and without a revision bump, and with Holdfast restarted or left running.
pub fn for_each_restore(scenario: impl Fn(&mut Sim, &dyn Fn(&mut Sim, &Etcd))) {
    for revision in [Revision::Bumped, Revision::Rewound] {
        for restarts in [true, false] {
            println!("with a restore: {revision:?}, restarts: {restarts}");
            let restore = |sim: &mut Sim, backup: &Etcd| {
                sim.restore_api(backup, revision);
                if restarts {
                    sim.controller.restart(&sim.api);
                    sim.restart_agents();
                }
            };
            under_all_faults(json!({"capacityTracking": false}), |sim| {
                scenario(sim, &restore)
            });
        }
    }
}

#[test]
fn a_clone_that_was_never_mounted_is_not_replaced_by_a_blank_volume() {
    under_all_faults(json!({}), |sim| {
        running_database(sim);
        sim.set_class(json!({"volumeBindingMode": "Immediate", "reclaimPolicy": "Retain"}));
        let source = json!({"spec": {"dataSource": of_claim("data-db-0")}});
        sim.create(Kind::Claim, with(claim("clone", "1Gi"), source));
        sim.run_until("the clone", |sim| !sim.pv_of("clone").is_null());
        let pv = sim.pv_of("clone");
        let volume = sim.get(Kind::NodeVolume, text(&pv["spec"]["csi"]["volumeHandle"]));
        let node = text(&volume["spec"]["node"]);
        sim.delete_app("clone");
        sim.run(5);
        sim.rebind(name(&pv), "other");
        sim.set_cordon(node, true);
        sim.create(Kind::Pod, pod("other", &["other"]));
        sim.run(45);
        sim.set_cordon(node, false);
        sim.run_until("the start", |sim| sim.ready_on("other") == node);
        assert!(sim.erased().is_empty());
        assert!(!sim.contents(node).contains(&"other".into()));
    });
}

#[test]
fn retain_calls_off_an_erase_that_has_not_begun() {
    under_all_faults(json!({}), |sim| {
        sim.add_nodes(&[&[10]]);
        sim.start_app("app", "1Gi");
        sim.run(10);
        let pv = sim.pv_of("app");
        sim.machine("node-1").agent_down = true;
        sim.delete_app("app");
        sim.run(10);
        sim.set_reclaim_policy(name(&pv), "Retain");
        sim.run(10);
        sim.machine("node-1").agent_down = false;
        sim.run(20);
        assert_eq!(sim.contents("node-1"), ["app"]);
        assert_eq!(sim.get(Kind::Pv, name(&pv))["status"]["phase"], "Released");
    });
}

#[test]
fn the_undo_of_a_move_sets_the_last_copy_aside() {
    under_all_faults(json!({}), |sim| {
        running_database(sim);
        sim.network.stalled = Some(Goal::Final);
        order_move(sim);
        sim.run_until("the last pass", |sim| sim.phase_of("m") == "Syncing");
        sim.destroy_node("node-1");
        sim.lose_node("node-1");
        sim.run_until("the undoing", |sim| sim.phase_of("m") == "Failed");
        sim.run(20);
        assert_eq!(sim.contents("node-2"), ["data-db-0 (partial) (trash)"]);
    });
}

#[test]
fn after_a_restore_to_the_middle_of_a_move_the_claim_goes_back_to_the_newer_copy() {
    for_each_restore(|sim, restore| {
        running_database(sim);
        sim.network.stalled = Some(Goal::Draft);
        order_move(sim);
        sim.run(5);
        assert_eq!(sim.phase_of("m"), "Copying");
        let backup = sim.back_up_api();
        sim.network.stalled = None;
        finish_move(sim);
        let newest = copies_on(sim, "node-2").remove(0);
        restore(sim, &backup);
        sim.run(120);
        assert!(runs_on(sim, "db-0", &newest));
    });
}

#[test]
fn after_a_restore_to_before_a_move_the_pod_gets_the_newest_data_or_waits() {
    for_each_restore(|sim, restore| {
        running_database(sim);
        let backup = sim.back_up_api();
        order_move(sim);
        finish_move(sim);
        let oldest = copies_on(sim, "node-1").remove(0);
        let newest = copies_on(sim, "node-2").remove(0);
        restore(sim, &backup);
        sim.run(120);
        assert!(
            copies_on(sim, "node-2")
                .iter()
                .any(|copy| copy.includes(&newest))
        );
        let old_copy_is_untouched = copies_on(sim, "node-1").contains(&oldest);
        assert!(old_copy_is_untouched, "a pod wrote to the old copy");
        let names_newer_copy = sim.events.iter().any(|event| {
            event.warning
                && event.about.key == local("data-db-0")
                && event.message.contains("node-2")
        });
        let waits = sim.ready_on("db-0").is_empty() && names_newer_copy;
        assert!(runs_on(sim, "db-0", &newest) || waits);
    });
}

#[test]
fn a_claim_follows_its_pool_to_another_node() {
    let pools = json!([{"path": "/own"}, {"path": "/spare", "requireMount": true}]);
    for old_node_stays in [false, true] {
        under_all_faults(json!({"pools": pools}), |sim| {
            running_database(sim);
            let uid = sim.uid("data-db-0");
            sim.lose_node("node-1");
            sim.api.delete(Kind::Pod, &local("db-0"), Some(0));
            let newest = copies_on(sim, "node-1").remove(0);
            sim.carry_disk("node-1", "node-2");
            if old_node_stays {
                sim.boot("node-1");
            }
            sim.run_until("the start on node-2", |sim| {
                sim.ready_on("db-0") == "node-2"
            });
            assert!(runs_on(sim, "db-0", &newest));
            assert_eq!(sim.uid("data-db-0"), uid);
        });
    }
}

/// Etcd as it is before any claim exists, and a database that then runs on node-2 after a move.
fn database_in_a_cluster_to_rebuild(sim: &mut Sim) -> Etcd {
    sim.add_nodes(&[&[10]]);
    let blank = sim.back_up_api();
    let mut set = stateful_set("db", 1, &["data"]);
    set["spec"]["volumeClaimTemplates"][0]["metadata"]["labels"] = json!({"tier": "gold"});
    sim.create(Kind::StatefulSet, set);
    sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-1");
    sim.add_nodes(&[&[10]]);
    order_move(sim);
    finish_move(sim);
    blank
}

fn rebuild(sim: &mut Sim, blank: &Etcd) {
    sim.restore_api(blank, Revision::Rewound);
    sim.controller.restart(&sim.api);
    sim.restart_agents();
    sim.run(20);
}

fn plan_of(sim: &Sim) -> Vec<Action> {
    let world = sim.plugin().world;
    rebuild::plan(&world, None)
        .iter()
        .map(|item| item.action)
        .collect()
}

#[test]
fn a_rebuilt_cluster_gets_the_newest_copy_with_its_labels() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        let blank = database_in_a_cluster_to_rebuild(sim);
        let newest = copies_on(sim, "node-2").remove(0);
        rebuild(sim, &blank);
        assert_eq!(sim.restore_all(), ["data-db-0"]);
        sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data"]));
        sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-2");
        assert!(runs_on(sim, "db-0", &newest));
        assert_eq!(
            sim.get(Kind::Claim, "data-db-0")["metadata"]["labels"]["tier"],
            "gold"
        );
    });
}

#[test]
fn a_rebuild_does_not_take_an_old_copy_for_the_newest_while_that_is_away() {
    let sim = &mut Sim::new(&json!({}), Faults::None);
    let blank = database_in_a_cluster_to_rebuild(sim);
    sim.switch_off("node-2");
    rebuild(sim, &blank);
    assert_eq!(plan_of(sim), [Action::Blocked]);
    sim.boot("node-2");
    sim.run(10);
    assert_eq!(plan_of(sim), [Action::Create]);
}

#[test]
fn a_new_empty_volume_is_announced_and_a_person_can_replace_it() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        let blank = database_in_a_cluster_to_rebuild(sim);
        let newest = copies_on(sim, "node-2").remove(0);
        let id = text(&sim.pv_of("data-db-0")["spec"]["csi"]["volumeHandle"]).to_string();
        rebuild(sim, &blank);
        sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data"]));
        sim.run(20);
        assert!(sim.said("OtherDataFound", &id));
        assert_eq!(plan_of(sim), [Action::Choose]);
        sim.replace_volume("data-db-0", &id).unwrap();
        sim.run(30);
        assert!(runs_on(sim, "db-0", &newest));
        assert!(sim.erased().is_empty());
        assert_eq!(plan_of(sim), []);
    });
}

#[test]
fn a_person_can_choose_the_old_copy_when_the_newer_one_is_destroyed() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        running_database(sim);
        let id = text(&sim.pv_of("data-db-0")["spec"]["csi"]["volumeHandle"]).to_string();
        let backup = sim.back_up_api();
        order_move(sim);
        finish_move(sim);
        sim.destroy_node("node-2");
        rebuild(sim, &backup);
        assert_eq!(sim.ready_on("db-0"), "");
        assert!(sim.said("VolumeSuperseded", "node-2"));
        sim.replace_volume("data-db-0", &id).unwrap();
        sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-1");
    });
}

#[test]
fn the_old_copy_outlasts_its_time_while_the_new_one_cannot_be_shown() {
    under_all_faults(json!({}), |sim| {
        running_database(sim);
        sim.order_move("m", json!({"claim": "data-db-0", "keepOld": "30s"}));
        finish_move(sim);
        sim.switch_off("node-2");
        sim.run(60);
        assert_eq!(sim.contents("node-1"), ["data-db-0 (trash)"]);
        sim.boot("node-2");
        sim.run_until("the erase", |sim| sim.contents("node-1").is_empty());
    });
}

#[test]
fn an_ordinary_move_warns_of_no_other_data() {
    under_all_faults(json!({}), |sim| {
        running_database(sim);
        order_move(sim);
        finish_move(sim);
        assert!(!sim.said("OtherDataFound", ""), "{}", sim.story());
    });
}

#[test]
fn an_agent_of_the_first_release_gets_no_order_that_could_go_stale() {
    under_all_faults(json!({}), |sim| {
        sim.add_nodes(&[&[10]]);
        sim.install_agent("node-1", Release::First);
        for app in ["kept", "erased"] {
            sim.start_app(app, "1Gi");
        }
        sim.run(10);
        let pv = sim.pv_of("kept");
        sim.switch_off("node-1");
        sim.run(5);
        for app in ["kept", "erased"] {
            sim.api.delete(Kind::Pod, &local(app), Some(0));
            sim.delete_app(app);
        }
        sim.run(10);
        sim.controller_down = true;
        sim.set_reclaim_policy(name(&pv), "Retain");
        sim.boot("node-1");
        sim.run(10);
        sim.controller_down = false;
        sim.run(20);
        assert_eq!(sim.contents("node-1"), ["kept"]);
    });
}

#[test]
fn an_old_copy_stays_old_though_it_has_had_another_pv_since_the_backup() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        sim.set_class(
            json!({"metadata": {"annotations": {"holdfast.storage/keep-deleted": "1h"}}}),
        );
        running_database(sim);
        let id = text(&sim.pv_of("data-db-0")["spec"]["csi"]["volumeHandle"]).to_string();
        let backup = sim.back_up_api();
        sim.api.delete(Kind::StatefulSet, &local("db"), None);
        sim.delete_app("db-0");
        sim.delete_app("data-db-0");
        sim.run(10);
        sim.restore_from_trash(&id, "data-db-0").unwrap();
        sim.create(Kind::StatefulSet, stateful_set("db", 1, &["data"]));
        sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-1");
        order_move(sim);
        finish_move(sim);
        sim.switch_off("node-2");
        rebuild(sim, &backup);
        assert_eq!(sim.ready_on("db-0"), "");
    });
}

#[test]
fn a_claim_that_goes_back_to_its_newer_copy_keeps_that_copys_retain() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        running_database(sim);
        let backup = sim.back_up_api();
        order_move(sim);
        finish_move(sim);
        sim.set_reclaim_policy(name(&sim.pv_of("data-db-0")), "Retain");
        sim.run(10);
        rebuild(sim, &backup);
        sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-2");
        assert_eq!(
            sim.pv_of("data-db-0")["spec"]["persistentVolumeReclaimPolicy"],
            "Retain"
        );
    });
}

#[test]
fn what_pods_wrote_under_the_first_release_is_not_erased_as_an_unfinished_copy() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        running_database(sim);
        sim.install_agent("node-1", Release::First);
        sim.install_agent("node-2", Release::First);
        sim.network.stalled = Some(Goal::Draft);
        order_move(sim);
        sim.run(10);
        let backup = sim.back_up_api();
        sim.network.stalled = None;
        finish_move(sim);
        let newest = copies_on(sim, "node-2").remove(0);
        sim.install_agent("node-2", Release::Present);
        rebuild(sim, &backup);
        sim.run(60);
        assert!(
            copies_on(sim, "node-2")
                .iter()
                .any(|copy| copy.includes(&newest))
        );
    });
}

#[test]
fn a_claim_that_comes_back_does_not_get_what_a_later_claim_wrote() {
    under_all_faults(json!({"capacityTracking": false}), |sim| {
        sim.set_class(json!({"reclaimPolicy": "Retain"}));
        sim.add_nodes(&[&[10]]);
        sim.start_app("first", "1Gi");
        sim.run(10);
        let pv = sim.pv_of("first");
        let backup = sim.back_up_api();
        sim.delete_app("first");
        sim.run(5);
        sim.rebind(name(&pv), "second");
        sim.create(Kind::Pod, pod("second", &["second"]));
        sim.run(10);
        rebuild(sim, &backup);
        assert_eq!(sim.ready_on("first"), "");
        assert!(sim.said("VolumeSuperseded", "default/second"));
    });
}

#[test]
fn an_old_copy_stays_superseded_until_its_restore_has_made_the_pv() {
    under_all_faults(json!({}), |sim| {
        running_database(sim);
        let old = sim.volume_id("data-db-0");
        order_move(sim);
        finish_move(sim);
        let world = sim.plugin().world;
        let volume = world.volumes.named(&old).unwrap();
        let step = restore::restore(&world, volume, &local("again"), sim.api.now).unwrap();
        sim.api.write(&step.writes[0]).unwrap();
        sim.run(5);
        let world = sim.plugin().world;
        let volume = world.volumes.named(&old).unwrap();
        assert_eq!(lineage::standing(&world, volume), Standing::Superseded);

        sim.restore_from_trash(&old, "again").unwrap();
        sim.create(Kind::Pod, pod("again", &["again"]));
        sim.run_until("the start", |sim| sim.ready_on("again") == "node-1");
        assert!(!sim.said("VolumeSuperseded", ""), "{}", sim.story());
    });
}

#[test]
fn a_retain_that_is_set_while_a_swap_is_on_order_is_kept() {
    let pools = json!([{"path": "/own"}, {"path": "/spare", "requireMount": true}]);
    for policy in ["Retain", "Delete"] {
        let sim = &mut Sim::new(&json!({"pools": pools}), Faults::None);
        running_database(sim);
        let id = sim.volume_id("data-db-0");
        let pv = name(&sim.pv_of("data-db-0")).to_string();
        sim.lose_node("node-1");
        sim.api.delete(Kind::Pod, &local("db-0"), Some(0));
        sim.controller_down = true;
        sim.carry_disk("node-1", "node-2");
        sim.run(15);
        sim.command(|world| {
            let volume = world.volumes.named(&id).unwrap();
            let moved = transitions::on_node(&volume.spec, "node-2", "/spare");
            let next =
                NextPv::instead_of(world.pvs.named(&pv).unwrap(), &id, &moved, "host-node-2");
            Ok::<_, String>(
                next.order(volume, transitions::follow_pool(volume, "node-2", "/spare")),
            )
        })
        .unwrap();
        sim.set_reclaim_policy(&pv, policy);
        sim.controller_down = false;
        sim.run_until("the start", |sim| sim.ready_on("db-0") == "node-2");
        let pv = sim.pv_of("data-db-0");
        assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], policy);
        assert!(pv["metadata"]["annotations"][names::RETAINED_FOR_SWAP].is_null());
    }
}
