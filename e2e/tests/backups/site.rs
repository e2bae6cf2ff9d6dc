//! The cluster that most scenarios share, and its targets.

use crate::steps::*;
use e2e::*;
use xtask::bucket::{self, Bucket, PASSWORD, Relay, SECRET};

/// A target with a Secret of the same name, which scenarios may change.
pub const SPARE: &str = "spare";
/// The `file://` target.
pub const SHARED: &str = "shared";
/// A claim that is backed up every minute, beside whatever else goes on.
pub const TICKING: &str = "ticking";
pub const POLICY: &str = "holdfast.storage/backup";

pub struct Site {
    pub cluster: Cluster,
    pub relay: Relay,
    pub bucket: Bucket,
}

impl std::ops::Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// The controller and the XFS and btrfs pools are on `node-1`, so that `node-2` can be destroyed.
pub fn two_nodes() -> Site {
    let bucket = Bucket::plain().unwrap();
    let cluster = Cluster::start(2);
    let relay = bucket.serve(&cluster.lab).unwrap();
    let c = Site {
        cluster,
        relay,
        bucket,
    };
    for filesystem in ["xfs", "btrfs"] {
        c.disk("node-1", filesystem, "2G", filesystem);
    }
    std::fs::create_dir(c.lab.folder.join(SHARED)).unwrap();
    c.apply(bucket::secret(SPARE, PASSWORD, Value::Null));
    c.install(c.values());
    for target in ["default", SPARE, SHARED] {
        wait_target_ready(&c, target);
    }
    make(&c, claim(TICKING), "echo tick >/data/file");
    back_up(&c, TICKING);
    c.patch(
        &format!("pvc/{TICKING}"),
        json!({"metadata": {"annotations": {POLICY: "minutely"}}}),
    );
    c
}

impl Site {
    pub fn values(&self) -> Value {
        let mut spare = self.bucket.target(SPARE).unwrap();
        spare["secret"] = SPARE.into();
        // Every node sees the lab's own folder.
        let folder = self.lab.folder.join(SHARED);
        let shared = json!({"name": SHARED, "url": format!("file://{}", folder.display()), "secret": SECRET});
        json!({
            "pools": [
                {"name": "default", "path": "/var/lib/holdfast", "reserve": "0%"},
                {"name": "xfs", "path": "/mnt/xfs", "requireMount": true},
                {"name": "btrfs", "path": "/mnt/btrfs", "requireMount": true},
            ],
            "controller": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "node-1"}},
            "backup": {
                "targets": [self.bucket.target("default").unwrap(), spare, shared],
                "policies": [{"name": "minutely", "schedule": "* * * * *", "keep": {"last": 1}}],
                "pruneDelay": "0s",
            },
        })
    }
}
