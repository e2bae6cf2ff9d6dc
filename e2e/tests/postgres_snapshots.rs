//! A database with its WAL on a second claim is snapshotted under load, and every restore starts as one database.

use e2e::*;
use xtask::postgres::Database;

fn main() -> ExitCode {
    run(&[&Group::sharing(three_pools)
        .scenario(on_ext4)
        .scenario(on_xfs)
        .scenario(on_btrfs)])
}

const POOLS: [&str; 3] = ["ext4", "xfs", "btrfs"];
const SCALE: u32 = 2;

fn three_pools() -> Cluster {
    let c = Cluster::start(1);
    for pool in POOLS {
        c.disk("node-1", pool, "4G", pool);
    }
    c.lab.add_image(&Image::postgres().unwrap()).unwrap();
    snapshots::install_group_kinds(&c);
    c.install(
        json!({"pools": POOLS.map(|name| json!({"name": name, "path": format!("/mnt/{name}")}))}),
    );
    for pool in POOLS {
        c.apply(class(pool, json!({"pool": pool})));
    }
    c
}

fn snapshot_under_load(c: &Cluster, pool: &str) {
    let source = Database::new(c, pool);
    source.start(pool, SCALE).unwrap();
    source.fill(SCALE).unwrap();
    source.load("").unwrap();
    let claims = source.claims();
    for round in 0..rounds(2) {
        let name = format!("{pool}-r{round}");
        let acknowledged = source.commits().unwrap();
        step(&format!("{name}, with {acknowledged} commits"));
        let group = snapshots::take_group(c, &name, &[&claims[0], &claims[1]]);
        group.wait_ready(c);

        let restored = Database::new(c, &name);
        for ((of, claim), size) in claims
            .iter()
            .zip(restored.claims())
            .zip(Database::sizes(SCALE))
        {
            c.apply(group.restored(of, &claim).class(pool).size(&size));
        }
        restored.start(pool, SCALE).unwrap();
        restored.check(acknowledged).unwrap();
        restored.remove().unwrap();
        group.delete(c);
    }
    c.wait_event(&claims[1], &["Paused"]);
    let status = &c.get(&format!("pod/{}", source.pod()))["status"]["containerStatuses"][0];
    assert_eq!(status["restartCount"], 0);
    source.remove().unwrap();
    c.wait_none("nodevolumes");
}

fn on_ext4(c: &Cluster) {
    snapshot_under_load(c, "ext4");
}

fn on_xfs(c: &Cluster) {
    snapshot_under_load(c, "xfs");
}

fn on_btrfs(c: &Cluster) {
    snapshot_under_load(c, "btrfs");
}
