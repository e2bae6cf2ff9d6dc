//! A database under load has its node destroyed, again and again.

use crate::steps::*;
use e2e::*;
use jiff::Timestamp;
use xtask::postgres::Database;

const SCALE: u32 = 2;

pub fn postgres_outlives_its_nodes() {
    let c = Cluster::start(3);
    c.lab.add_image(&Image::postgres().unwrap()).unwrap();
    c.patch(
        "node/node-3",
        json!({"spec": {"taints": [{"key": "aside", "effect": "NoSchedule"}]}}),
    );
    c.install(json!({"controller": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "node-3"}, "tolerations": [{"key": "aside"}]}}));
    c.apply(restoring(class("guarded", json!({})), "2s"));
    let database = Database::new(&c, "db");
    database.start("guarded", SCALE).unwrap();
    database.fill(SCALE).unwrap();
    let claims = database.claims();
    let uids = || {
        claims
            .clone()
            .map(|claim| c.get(&format!("pvc/{claim}"))["metadata"]["uid"].clone())
    };
    let first_uids = uids();

    for round in 0..rounds(2) {
        database.load("").unwrap();
        // Each count was acknowledged before its time.
        let mut history = vec![(database.commits().unwrap(), Timestamp::now())];
        let standby = wait_caught_up(&c, &claims[0]);
        let end = Timestamp::now().as_millisecond()
            + i64::from(Timestamp::now().subsec_nanosecond()) % 4000;
        while Timestamp::now().as_millisecond() < end {
            history.push((database.commits().unwrap(), Timestamp::now()));
        }

        let node = c.node_of(&database.pod());
        c.lab.wipe(&node).unwrap();
        let reported = claims
            .iter()
            .map(|claim| taken_at(&standby_of(&c, claim).unwrap()))
            .max()
            .unwrap();
        let owed = history
            .iter()
            .filter(|(_, at)| at.as_second() < reported)
            .map(|(commits, _)| *commits)
            .max()
            .unwrap();
        let lost_at = Timestamp::now();
        c.delete(&format!("node/{node}"));
        wait_pod_on(&c, &database.pod(), node_of(&standby));
        step(&format!(
            "round {round}: {node} destroyed; running after {:.1?}, and owing {owed} commits",
            Timestamp::now().duration_since(lost_at).unsigned_abs()
        ));
        database.check(owed).unwrap();
        assert_eq!(uids(), first_uids);

        c.lab.start(&node).unwrap();
        c.wait_agent(&node).unwrap();
    }
}
