//! Replacing an agent that a hung disk keeps from ending.

use crate::sim::*;
use holdfast_plan::base::object::Key;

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
