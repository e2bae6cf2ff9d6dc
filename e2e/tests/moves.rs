//! Moving volumes between nodes. The scenarios share one cluster, and each removes what it made.

#[allow(dead_code)]
#[path = "../../crates/copy/tests/engine/kinds.rs"]
mod kinds;

use e2e::*;
use std::path::PathBuf;
use std::process::Stdio;

fn main() -> ExitCode {
    let group = Group::sharing(two_nodes)
        .scenario(postgres_under_load_loses_no_commit)
        .scenario(every_claim_of_a_pod_arrives_identical)
        .scenario(a_budget_holds_a_move_and_a_cancel_undoes_it)
        .scenario(a_drain_moves_one_member_at_a_time);
    run(&[&group])
}

fn two_nodes() -> Cluster {
    let c = Cluster::with_holdfast(2, json!({}));
    c.lab.add_image(&Image::postgres().unwrap()).unwrap();
    c.lab
        .add_image(&Image::with_programs(MMAP_IMAGE, &["xfs_io"]).unwrap())
        .unwrap();
    c
}

const MMAP_IMAGE: &str = "lab.invalid/mmap:1";

fn other(node: &str) -> &'static str {
    if node == "node-1" { "node-2" } else { "node-1" }
}

fn folder_of(c: &Cluster, volume: &Value) -> PathBuf {
    let volume = c.wait_for(&format!("nodevolume/{}", name(volume)), "located", |it| {
        it["status"]["path"].is_string()
    });
    c.lab
        .path_on(
            text(&volume["spec"]["node"]),
            text(&volume["status"]["path"]),
        )
        .unwrap()
}

fn wait_on(c: &Cluster, pod: &str, node: &str) -> Value {
    c.wait_for(&format!("pod/{pod}"), &format!("Ready on {node}"), |pod| {
        is_ready(pod) && pod["spec"]["nodeName"] == node
    })
}

fn postgres_under_load_loses_no_commit(c: &Cluster) {
    const CLIENTS: u64 = 3;
    let start =
        "[ -d /data/pg ] || { initdb -N -A trust -D /data/pg && echo 'host all all all trust' >>/data/pg/pg_hba.conf; }
                 exec postgres -D /data/pg -h '*'";
    let ready = json!({"exec": {"command": ["pg_isready", "-h", "127.0.0.1"]}, "periodSeconds": 1, "timeoutSeconds": 10});
    let server = stateful_set("pg", 1)
        .size("1Gi")
        .image(image::POSTGRES)
        .run(start)
        .container(json!({"readinessProbe": ready}));
    // With its clients connected it outlasts the grace period and is killed, so the new pod must replay the log.
    c.apply(server.pod_spec(json!({"securityContext": {"runAsUser": image::POSTGRES_UID}})));
    let pod = c.wait_ready("pg-0");
    let claim = c.get("pvc/data-pg-0");
    let to = other(text(&pod["spec"]["nodeName"]));
    let pgbench = || {
        let mut command = c.lab.command("pgbench");
        command.env("PGDATABASE", "postgres").args([
            "--username=postgres",
            "--host",
            text(&pod["status"]["podIP"]),
        ]);
        command
    };
    pgbench().arg("--initialize").read().unwrap();
    let logs = tempfile::tempdir().unwrap();
    let mut load = pgbench();
    load.args([
        "--no-vacuum",
        "--time=300",
        "--rate=200",
        "--log",
        &format!("--client={CLIENTS}"),
    ])
    .current_dir(&logs);
    let mut load = load
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let ask = |query: &str| {
        c.exec("pg-0", &format!("psql -Atc '{query}'"))
            .parse::<i64>()
            .unwrap()
    };
    wait_until("the load to begin", || {
        ask("select count(*) from pgbench_history") > 100
    });

    c.holdfast("move data-pg-0 --yes --timeout 3m").ok();
    wait_on(c, "pg-0", to);
    wait_until("pgbench to lose its server", || {
        load.try_wait().unwrap().is_some()
    });
    let log = std::fs::read_dir(&logs)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let acknowledged = std::fs::read_to_string(log).unwrap().lines().count() as i64;
    let kept = ask("select count(*) from pgbench_history");
    println!("pgbench was told of {acknowledged} commits, and {kept} are there");
    assert!((acknowledged..=acknowledged + CLIENTS as i64).contains(&kept));
    assert_eq!(
        ask("select sum(abalance) from pgbench_accounts"),
        ask("select sum(delta) from pgbench_history")
    );
    assert_eq!(
        c.get("pvc/data-pg-0")["metadata"]["uid"],
        claim["metadata"]["uid"]
    );
    assert_eq!(
        c.wait_bound("data-pg-0")["spec"]["persistentVolumeReclaimPolicy"],
        "Delete"
    );
    c.delete("sts/pg");
    c.delete("pvc/data-pg-0");
}

fn every_claim_of_a_pod_arrives_identical(c: &Cluster) {
    // As it is told to stop, it writes through a mapping, and then hides that from the file's times.
    let writer = r#"[ -e /data/mapped ] || { head -c 1048576 /dev/zero >/data/mapped; touch -d @1000 /data/mapped; }
        mkfifo /tmp/orders; xfs_io /data/mapped </tmp/orders >/dev/null & exec 3>/tmp/orders
        echo 'mmap -w 0 1m' >&3
        trap 'echo "mwrite -S 0x5a 512k 4" >&3; exec 3>&-; wait; touch -d @1000 /data/mapped; exit' TERM
        touch /tmp/ready; while sleep 0.1; do :; done"#;
    c.apply(class("images", json!({"kind": "image"})));
    c.apply(json!([
        claim("tree").0,
        claim("image").class("images").0,
        claim("raw").block().0
    ]));
    let app = stateful_set("app", 1)
        .image(MMAP_IMAGE)
        .run(writer)
        .pod_spec(json!({"terminationGracePeriodSeconds": 30}));
    c.apply(
        app.mount("tree", "/tree")
            .mount("image", "/image")
            .device("raw", "/dev/raw"),
    );
    let to = other(&c.node_of("app-0"));
    let digest = "cat /image/file /dev/raw | md5sum";
    c.wait_exec("app-0", "test -e /tmp/ready");
    c.exec(
        "app-0",
        "head -c 5000000 /dev/urandom | tee /image/file >/dev/raw",
    );
    let before = c.exec("app-0", digest);
    let old = c.volume_of("tree");
    kinds::fill_with_every_kind(&folder_of(c, &old));
    let tree = kinds::describe(&folder_of(c, &old));

    let plan = c.holdfast("move tree --dry-run -o json").json();
    assert_eq!(
        (
            items(&plan["moves"][0]["claims"]).len(),
            text(&plan["moves"][0]["to"])
        ),
        (4, to)
    );
    assert!(c.holdfast("move tree --to node-9 --yes").says("node-9"));
    let moved = c
        .holdfast("move tree --yes --keep-old 1h --timeout 3m -o json")
        .json();
    assert_eq!(moved["items"][0]["status"]["phase"], "Succeeded", "{moved}");
    a_pod_sent_to_the_old_node_is_evicted(c, "tree", other(to));
    wait_on(c, "app-0", to);

    assert_eq!(c.exec("app-0", digest), before);
    assert_eq!(
        c.exec(
            "app-0",
            "tr -d '\\0' </data/mapped; stat -c %Y /data/mapped"
        ),
        "ZZZZ1000"
    );
    let new = folder_of(c, &c.volume_of("tree"));
    assert_eq!(kinds::extents(&new.join("sparse")).len(), 2);
    assert_eq!(kinds::describe(&new), tree);
    let old = c.wait_for(
        &format!("nodevolume/{}", name(&old)),
        "in the trash",
        |it| it["status"]["phase"] == "Trashed",
    );
    assert_eq!(old["spec"]["trash"]["reason"], "Moved");
    c.delete("sts/app");
    for claim in ["tree", "image", "raw", "data-app-0"] {
        c.delete(&format!("pvc/{claim}"));
    }
}

/// Naming the node does what a scheduler does that has yet to see the old PV go.
fn a_pod_sent_to_the_old_node_is_evicted(c: &Cluster, claim: &str, old_node: &str) {
    let uid = &c.get("sts/app")["metadata"]["uid"];
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "app", "uid": uid});
    let late = pod("late")
        .claim(claim)
        .pod_spec(json!({"nodeName": old_node}));
    c.apply(late.with(json!({"metadata": {"ownerReferences": [owner]}})));
    c.wait_event("late", &["EvictedForMove", other(old_node)]);
    c.wait_gone("pod/late");
}

fn a_budget_holds_a_move_and_a_cancel_undoes_it(c: &Cluster) {
    c.apply(stateful_set("held", 1).run("echo precious >/data/file"));
    c.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "held"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}}}));
    let pod = c.wait_ready("held-0");
    let pv = c.wait_bound("data-held-0");
    let ordered = c
        .holdfast("move data-held-0 --yes --no-wait -o json")
        .json();
    let waits = |it: &Value| text(&it["status"]["message"]).contains("disruption budget held");
    let waiting = c.wait_for(
        &format!("volumemove/{}", name(&ordered["items"][0])),
        "held by the budget",
        waits,
    );

    // The source is on offer now, but not to a client that lacks this transfer's key.
    let offer = &c.volume_of("data-held-0")["status"]["transfer"]["offers"][0];
    let server_name = format!(
        "t{}",
        &blake3::hash(text(&offer["target"]).as_bytes()).to_hex()[..32]
    );
    let mut stranger = c.lab.command("openssl");
    stranger.args([
        "s_client",
        "-quiet",
        "-alpn",
        "holdfast-copy/1",
        "-servername",
        &server_name,
    ]);
    let answer = stranger
        .args(["-connect", text(&offer["address"])])
        .feed("hello\n")
        .unwrap();
    assert!(
        answer.stdout.is_empty() && answer.says("certificate required"),
        "{answer}"
    );

    assert_eq!(c.holdfast("move data-held-0 --timeout 1s").code, 3);
    c.holdfast("move data-held-0 --cancel --yes --timeout 2m")
        .ok();
    c.wait_gone(&format!(
        "nodevolume/{}",
        text(&waiting["status"]["volumes"][0]["target"])
    ));
    assert_eq!(
        c.wait_ready("held-0")["metadata"]["uid"],
        pod["metadata"]["uid"]
    );
    assert_eq!(
        c.wait_bound("data-held-0")["metadata"]["uid"],
        pv["metadata"]["uid"]
    );
    for target in ["pdb/held", "sts/held", "pvc/data-held-0"] {
        c.delete(target);
    }
}

fn a_drain_moves_one_member_at_a_time(c: &Cluster) {
    for it in [
        "data-pg-0",
        "tree",
        "image",
        "raw",
        "data-app-0",
        "data-held-0",
    ] {
        c.wait_gone(&format!("pvc/{it}"));
    }
    c.kubectl("cordon node-2").ok();
    c.apply(stateful_set("queue", 2).run("hostname >>/data/starts"));
    c.apply(json!([claim("alone").0, pod("bare").claim("alone").0]));
    for pod in ["queue-0", "queue-1", "bare"] {
        c.wait_exec(pod, "true");
    }
    c.kubectl("uncordon node-2").ok();
    c.wait_for("node/node-2", "open", |node| {
        node["spec"]["taints"].is_null()
    });

    let drained = c.holdfast("drain node-1 --yes --keep-old 0s --timeout 3m -o json");
    assert!(
        drained.code == 1 && drained.says("Not moved") && drained.says("--force"),
        "{drained}"
    );
    assert_eq!(c.get("node/node-1")["spec"]["unschedulable"], true);
    let mut moves = items(&drained.json()["items"]).to_vec();
    moves.sort_by_key(|it| text(&it["status"]["stoppedAt"]).to_owned());
    assert_eq!(
        moves
            .iter()
            .map(|it| text(&it["status"]["phase"]))
            .collect::<Vec<_>>(),
        ["Succeeded"; 2],
        "{drained}"
    );
    let first = wait_on(
        c,
        text(&moves[0]["spec"]["claim"]).trim_start_matches("data-"),
        "node-2",
    );
    assert!(
        text(&condition(&first, "Ready")["lastTransitionTime"])
            <= &text(&moves[1]["status"]["stoppedAt"])[..20]
    );
    for pod in ["queue-0", "queue-1"] {
        wait_on(c, pod, "node-2");
        c.wait_exec(pod, &format!("test $(grep -c {pod} /data/starts) = 2"));
    }
    for it in &moves {
        c.wait_gone(&format!(
            "nodevolume/{}",
            text(&it["status"]["volumes"][0]["source"])
        ));
    }
}
