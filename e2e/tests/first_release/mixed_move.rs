//! A cluster is upgraded a node at a time, so either end of a move may be an agent of the first release.

use e2e::*;
use xtask::first_release;

const OLD_NODE: &str = "node-1";

fn mixed_cluster() -> Cluster {
    let c = Cluster::with_holdfast(2, json!({}));
    c.lab
        .load(&first_release::artifacts().unwrap().image)
        .unwrap();
    let agents = c.get("holdfast:ds/holdfast-agent");
    let image = text(&agents["spec"]["template"]["spec"]["containers"][0]["image"]);
    let (repository, _) = image.rsplit_once(':').unwrap();
    let old_image = format!("{repository}:{}", first_release::TAG);
    let patch = json!({"spec": {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
        "template": {"spec": {"containers": [{"name": "agent", "image": old_image}]}},
    }});
    c.kubectl(&format!("-n holdfast patch ds/holdfast-agent -p {patch}"))
        .ok();
    let selector = "-l app.kubernetes.io/component=agent";
    let on_old_node = format!("--field-selector spec.nodeName={OLD_NODE}");
    c.kubectl(&format!("-n holdfast delete pod {selector} {on_old_node}"))
        .ok();
    c.wait_for(
        &format!("nodeinventory/{OLD_NODE}"),
        "served by the old agent",
        |it| {
            let agent = &it["status"]["agent"];
            agent["registered"] == true && agent["features"].is_null()
        },
    );
    c
}

pub fn a_volume_moves_to_and_from_an_old_agent() {
    let c = mixed_cluster();
    let script = "head -c 3000000 /dev/urandom >>/data/file
                  trap 'echo last >>/data/file; md5sum /data/file >/data/sum; exit' TERM
                  touch /tmp/ready";
    let script = format!("[ ! -e /data/sum ] || md5sum -c /data/sum >/tmp/checked\n{script}");
    let patience = json!({"terminationGracePeriodSeconds": 30});
    c.apply(stateful_set("app", 1).run(&script).pod_spec(patience));
    for _ in 0..2 {
        c.wait_exec("app-0", "test -e /tmp/ready");
        let from = c.node_of("app-0");
        let plan = c.holdfast("move data-app-0 --dry-run");
        assert!(plan.says("the agent on node-1 is too old"), "{plan}");
        c.holdfast("move data-app-0 --yes --timeout 3m").ok();
        c.wait_for("pod/app-0", "moved", |pod| {
            is_ready(pod) && pod["spec"]["nodeName"] != *from
        });
        c.wait_exec("app-0", "grep -q OK /tmp/checked");
    }
}
