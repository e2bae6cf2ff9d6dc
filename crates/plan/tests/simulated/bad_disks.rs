//! What the controller does about a hung disk.

use crate::sim::*;
use holdfast_plan::base::names;
use holdfast_plan::base::object::Key;
use holdfast_plan::planners::rescue::follow;

/// A pod that has been deleted, and that its kubelet cannot end.
fn stuck_pod(sim: &mut Sim, namespace: &str, component: &str, node: &str) -> Key {
    let name = format!("{component}-{node}");
    let labels = json!({
        "app.kubernetes.io/name": "holdfast",
        "app.kubernetes.io/component": component,
        "test/stuck": "",
    });
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    let pod = json!({"metadata": metadata, "spec": {"nodeName": node}});
    sim.create(Kind::Pod, pod);
    let key = Key::new(namespace, &name);
    sim.api.delete(Kind::Pod, &key, None);
    key
}

#[test]
fn only_an_agent_past_its_grace_on_a_ready_node_is_deleted_by_force() {
    under_all_faults(json!({}), |sim| {
        sim.add_nodes(&[&[10], &[10]]);
        sim.run(5);
        sim.switch_off("node-2");
        let agent = stuck_pod(sim, "holdfast", "agent", "node-1");
        let spared = [
            stuck_pod(sim, "holdfast", "agent", "node-2"),
            stuck_pod(sim, "holdfast", "controller", "node-1"),
            stuck_pod(sim, "default", "agent", "node-1"),
        ];
        let exists = |sim: &Sim, key: &Key| sim.api.get(Kind::Pod, key).is_some();
        sim.run(3);
        assert!(exists(sim, &agent));
        sim.run(20);
        assert!(!exists(sim, &agent));
        assert!(spared.iter().all(|key| exists(sim, key)));
    });
}

#[test]
fn a_cloned_pool_loses_its_mark_when_it_goes_and_not_when_it_hangs() {
    for unresponsive in [true, false] {
        let mut sim = Sim::new(&json!({}), Faults::None);
        sim.add_nodes(&[&[10]]);
        sim.run(5);
        let pool = sim.get(Kind::NodeInventory, "node-1")["status"]["pools"][0].take();
        let marks = json!({names::CLONED_POOLS: pool["id"]});
        let away = with(
            pool,
            json!({"state": "Offline", "unresponsive": unresponsive}),
        );
        let patch = json!({"metadata": {"annotations": marks}, "status": {"pools": [away]}});
        sim.patch_global(Kind::NodeInventory, "node-1", patch);
        let step = (follow::PLANNER.plan)(&sim.plugin().world, &Key::global("node-1"), sim.api.now);
        assert_eq!(step.writes.is_empty(), unresponsive, "{step:?}");
    }
}
