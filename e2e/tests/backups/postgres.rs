//! A database under load is backed up, and then nothing is left but the bucket.

use crate::steps::*;
use e2e::*;
use xtask::bucket::{Bucket, Relay};
use xtask::postgres::Database;

const SCALE: u32 = 2;
const ROLE: &str = "example.org/role";

fn new_cluster(bucket: &Bucket) -> (Cluster, Relay) {
    let c = Cluster::start(1);
    let relay = bucket.serve(&c.lab).unwrap();
    c.lab.add_image(&Image::postgres().unwrap()).unwrap();
    c.install(json!({
        "controller": {"replicas": 1},
        "backup": {"targets": [bucket.target("default").unwrap()], "bandwidth": "50Mi"},
    }));
    (c, relay)
}

/// Gives the commits that the backup owes, and the backup of each claim. The cluster and its disks go as it returns.
fn back_up_under_load(bucket: &Bucket) -> (u64, [Backup; 2]) {
    let (c, _relay) = new_cluster(bucket);
    let database = Database::new(&c, "db");
    database.start("holdfast", SCALE).unwrap();
    database.fill(SCALE).unwrap();
    let claims = database.claims();
    for claim in &claims {
        let metadata =
            json!({"labels": {"tier": "gold"}, "annotations": {ROLE: claim, MAX_PAUSE: "1m"}});
        c.patch(&format!("pvc/{claim}"), json!({"metadata": metadata}));
    }
    database.load("").unwrap();
    back_up(&c, &claims[0]);

    step("a later backup builds on the first");
    let owed = database.commits().unwrap();
    back_up(&c, &claims[0]);
    let newest = claims.map(|claim| backups_of(&c, &claim).pop().unwrap());
    (owed, newest)
}

pub fn postgres_outlives_its_cluster() {
    let bucket = Bucket::with_tls().unwrap();
    let (owed, backups) = back_up_under_load(&bucket);

    step("with no cluster, restic reads it");
    for backup in &backups {
        backup.check(&bucket);
    }

    step(&format!("a new cluster restores it, owing {owed} commits"));
    let (c, _relay) = new_cluster(&bucket);
    holdfast_in_time(&c, "backup restore --all -A --yes").ok();
    let database = Database::new(&c, "db");
    for claim in database.claims() {
        let metadata = &c.get(&format!("pvc/{claim}"))["metadata"];
        assert_eq!(metadata["labels"]["tier"], "gold");
        assert_eq!(metadata["annotations"][ROLE], claim);
    }
    database.start("holdfast", SCALE).unwrap();
    database.check(owed).unwrap();

    step("its own backups leave the old cluster's alone");
    let own = back_up(&c, &database.claims()[0]);
    assert_ne!(own.repository(), backups[0].repository());
    let snapshots = backups[0].restic(&bucket, "snapshots --json").json();
    assert_eq!(items(&snapshots).len(), 2);
}
