//! Limits, images, raw block, growth under a running pod, and the figures that the kubelet reports.

use e2e::*;

fn main() -> ExitCode {
    run(&[
        &Group::sharing(one_of_each_kind)
            .scenario(room_survives_fstrim)
            .scenario(limits_hold)
            .scenario(raw_block_works)
            .scenario(volumes_grow_under_a_pod_and_report_their_own_figures)
            .scenario(ext4_has_grown_by_its_next_mount)
            .scenario(synced_data_outlasts_a_power_cut)
            .scenario(deleted_claims_leave_no_file_and_no_loop_device),
        &Group::alone(an_image_that_an_error_stopped_is_reported_and_serves_the_next_pod),
    ])
}

const NODE: &str = "node-1";
const MIB: f64 = (1 << 20) as f64;
/// Each claim's name, class and size in MiB. The pod mounts it at `/NAME`.
const FILESYSTEMS: [(&str, &str, u32); 4] = [
    ("plain", "holdfast", 16),
    ("quota", "quota", 32),
    ("ext4", "enforced", 64),
    ("xfs", "xfs", 300),
];

/// A script that stores so many MiB in one file.
fn store(name: &str, mebibytes: u32) -> String {
    format!("dd if=/dev/zero of=/{name}/big bs=1M count={mebibytes} conv=fsync && echo stored")
}

fn grow(c: &Cluster, claim: &str, size: &str) {
    c.patch(
        &format!("pvc/{claim}"),
        json!({"spec": {"resources": {"requests": {"storage": size}}}}),
    );
}

/// The kubelet looks at a resize only when it syncs the pod, which an edit brings forward.
fn wait_size(c: &Cluster, claim: &str, size: &str) {
    let mut round = 0;
    wait_until(&format!("{claim} to reach {size}"), || {
        round += 1;
        c.patch(
            "pod/app",
            json!({"metadata": {"annotations": {"round": round.to_string()}}}),
        );
        c.get(&format!("pvc/{claim}"))["status"]["capacity"]["storage"] == size
    });
}

/// The pod that uses every claim.
fn app() -> Object {
    let mut app = pod("app").device("raw", "/dev/raw");
    for (name, ..) in FILESYSTEMS {
        app = app.mount(name, &format!("/{name}"));
    }
    app
}

fn one_of_each_kind() -> Cluster {
    let c = Cluster::start(1);
    c.disk(NODE, "ssd", "2G", "xfs");
    c.disk(NODE, "tree", "512M", "btrfs");
    c.on(NODE, "btrfs quota enable /mnt/tree");
    c.install(json!({"pools": [{"name": "default", "path": "/mnt/ssd"}, {"name": "tree", "path": "/mnt/tree"}]}));
    c.apply(class(
        "quota",
        json!({"pool": "tree", "enforceSize": "true"}),
    ));
    c.apply(class("enforced", json!({"enforceSize": "true"})));
    c.apply(class(
        "xfs",
        json!({"kind": "image", "csi.storage.k8s.io/fstype": "xfs"}),
    ));
    c.apply(claim("raw").block().size("8Mi"));
    for (name, class, size) in FILESYSTEMS {
        c.apply(claim(name).class(class).size(&format!("{size}Mi")));
    }
    c.apply(app());
    c.wait_ready("app");

    c
}

fn volumes_grow_under_a_pod_and_report_their_own_figures(c: &Cluster) {
    step("a volume is over its size, and the agent restarts");
    c.exec(
        "app",
        &format!("test -e /plain/big || {{ {}; }}", store("plain", 18)),
    );
    c.wait_event("plain", &["VolumeOverSize"]);
    c.kill_agent(NODE);
    step("growth is online");
    growth_is_online(c);
    step("the figures are the volumes' own");
    figures_are_the_volumes_own(c);
}

fn ext4_has_grown_by_its_next_mount(c: &Cluster) {
    // Where the kernel refuses to grow a mounted ext4, this is when it grows.
    grow(c, "ext4", "128Mi");
    c.wait_for("pvc/ext4", "past the controller's part", |claim| {
        text(&claim["status"]["allocatedResourceStatuses"]["storage"]).starts_with("Node")
            || claim["status"]["capacity"]["storage"] == "128Mi"
    });
    c.remove("pod/app");
    assert_eq!(c.lab.loop_devices(NODE).unwrap(), [""; 0]);
    c.apply(app());
    wait_size(c, "ext4", "128Mi");
    c.wait_exec("app", &store("ext4", 116));
}

fn synced_data_outlasts_a_power_cut(c: &Cluster) {
    // The device is blank unless `raw_block_works` has run.
    c.exec("app", "test -n \"$(head -c 5 /dev/raw | tr -d '\\0')\" || printf bytes | dd of=/dev/raw conv=fsync");

    c.exec(
        "app",
        "echo durable >/ext4/note; echo durable >/xfs/note; sync /ext4/note /ext4 /xfs/note /xfs",
    );
    c.lab.power_cut(NODE, "ssd").unwrap();
    c.lab.start(NODE).unwrap();
    assert_eq!(
        c.wait_exec("app", "cat /ext4/note /xfs/note; head -c 5 /dev/raw"),
        "durable\ndurable\nbytes"
    );
}

fn deleted_claims_leave_no_file_and_no_loop_device(c: &Cluster) {
    c.delete("pod/app");
    c.kubectl("delete pvc --all --wait=false").ok();
    c.wait_none("nodevolumes");
    assert_eq!(
        c.on(
            NODE,
            "find /mnt/ssd/.holdfast /mnt/tree/.holdfast -mindepth 2"
        ),
        ""
    );
    assert_eq!(c.lab.loop_devices(NODE).unwrap(), [""; 0]);
}

fn room_survives_fstrim(c: &Cluster) {
    c.on(NODE, "for mount in /var/lib/kubelet/pods/*/volumes/*/*/mount; do case $(findmnt -no FSROOT $mount) in /) fstrim $mount || true;; esac; done");
    for name in ["ext4", "xfs"] {
        let figures = c.on(
            NODE,
            &format!(
                "stat -c '%b %s' {}",
                text(&c.volume_of(name)["status"]["path"])
            ),
        );
        let figures: Vec<u64> = figures
            .split(' ')
            .map(|figure| figure.parse().unwrap())
            .collect();
        assert!(figures[0] * 512 >= figures[1], "{name}: {figures:?}");
    }
    // The agent would fill holes again later, so check too that none can be made.
    let limits = c.on(NODE, "for device in $(findmnt -rno SOURCE,TARGET | awk '$1 !~ /[[]/ && $2 ~ /csi.*mount$/ {print $1}'); do cat /sys/block/${device#/dev/}/queue/discard_max_bytes; done");
    assert_eq!(limits, "0\n0");
}

fn limits_hold(c: &Cluster) {
    assert_eq!(
        c.exec("app", "find /plain /quota /ext4 /xfs -mindepth 1"),
        ""
    );
    for (name, _, size) in FILESYSTEMS {
        let volume = c.volume_of(name);
        let enforced = name != "plain";
        assert_eq!(volume["status"]["enforced"], enforced, "{name}");
        assert_eq!(
            volume["spec"]["kind"] == "image",
            ["ext4", "xfs"].contains(&name)
        );
        c.exec("app", &store(name, (size * 9).div_ceil(10)));
        assert_eq!(
            c.try_exec("app", &store(name, size + 2)).says("stored"),
            !enforced,
            "{name}"
        );
    }
    c.wait_event("plain", &["VolumeOverSize", "enforceSize"]);
    let over = || {
        metric(
            &c.agent_metrics(NODE),
            "holdfast_volume_health",
            &["OverSize", "\"plain\""],
        )
    };
    wait_until("the metric to show the excess", || over() == Some(1.0));
}

fn raw_block_works(c: &Cluster) {
    assert_eq!(
        c.exec("app", "wc -c </dev/raw; tr -d '\\0' </dev/raw | wc -c"),
        "8388608\n0"
    );
    c.exec("app", "printf bytes | dd of=/dev/raw conv=fsync");
    let read_only = json!({"persistentVolumeClaim": {"claimName": "raw", "readOnly": true}});
    c.apply(pod("reader").volume(read_only, json!({"devicePath": "/dev/raw"})));
    assert_eq!(c.wait_exec("reader", "head -c 5 /dev/raw"), "bytes");
    assert!(
        !c.try_exec(
            "reader",
            "printf wrong | dd of=/dev/raw conv=fsync && echo stored"
        )
        .says("stored")
    );
    c.remove("pod/reader");
}

fn growth_is_online(c: &Cluster) {
    grow(c, "xfs", "100Gi");
    c.wait_for("pvc/xfs", "refused more room", |claim| {
        !condition(claim, "ControllerResizeError").is_null()
    });
    let sizes = [
        ("plain", "32Mi"),
        ("quota", "64Mi"),
        ("xfs", "400Mi"),
        ("raw", "16Mi"),
    ];
    for (claim, size) in sizes {
        grow(c, claim, size);
    }
    for (claim, size) in sizes {
        wait_size(c, claim, size);
    }
    c.wait_exec("app", &store("quota", 58));
    c.exec("app", &store("xfs", 360));
    assert_eq!(c.exec("app", "wc -c </dev/raw"), "16777216");
    c.wait_event("plain", &["VolumeHealthy"]);
    assert_eq!(
        c.get("pod/app")["status"]["containerStatuses"][0]["restartCount"],
        0
    );
}

fn figures_are_the_volumes_own(c: &Cluster) {
    let figure = |page: &str, name: &str, claim: &str| {
        metric(
            page,
            &format!("kubelet_volume_stats_{name}"),
            &[&format!("persistentvolumeclaim=\"{claim}\"")],
        )
    };
    let expected = [
        ("plain", 32.0, 18.0),
        ("quota", 64.0, 58.0),
        ("xfs", 400.0, 360.0),
        ("raw", 16.0, 0.0),
    ];
    let near = |figure: Option<f64>, mebibytes: f64| {
        figure.is_some_and(|bytes| (bytes / MIB - mebibytes).abs() <= mebibytes / 10.0)
    };
    let right = |page: &str| {
        expected.iter().all(|(claim, size, used)| {
            near(figure(page, "capacity_bytes", claim), *size)
                && near(figure(page, "used_bytes", claim), *used)
        })
    };
    let page = xtask::wait::until("the kubelet's figures", || {
        let page = c.kubelet_metrics(NODE);
        ensure!(
            right(&page),
            "{:#?}",
            page.lines()
                .filter(|line| line.starts_with("kubelet_volume_stats"))
                .collect::<Vec<_>>()
        );
        Ok(page)
    })
    .unwrap();
    assert_eq!(figure(&page, "inodes_used", "plain"), Some(2.0));
}

fn an_image_that_an_error_stopped_is_reported_and_serves_the_next_pod() {
    let c = Cluster::start(1);
    c.disk(NODE, "ssd", "1G", "xfs");
    c.install(json!({"pools": [{"name": "default", "path": "/mnt/ssd"}]}));
    c.apply(class(
        "xfs",
        json!({"kind": "image", "csi.storage.k8s.io/fstype": "xfs"}),
    ));
    c.apply(claim("data").class("xfs").size("300Mi"));
    c.apply(pod("app").claim("data"));
    c.wait_exec("app", "echo kept >/data/file; sync -f /data");

    // Shared blocks are written to a new place, and a full disk has none.
    let image = c.volume_of("data")["status"]["path"].clone();
    c.on(
        NODE,
        &format!(
            "cp --reflink {} /mnt/ssd/twin; sync -f /mnt/ssd",
            text(&image)
        ),
    );
    c.on(NODE, "for size in 64M 4M 256K 4K; do while fallocate -l $size /mnt/ssd/filler-$((n += 1)); do :; done; done");
    wait_until("XFS to shut down", || {
        c.try_exec("app", "touch /data/new; sync /data/new; ls /data")
            .says("error")
    });
    c.on(NODE, "rm /mnt/ssd/filler-*");
    c.wait_event("data", &["VolumeReadOnly", "restart the pod"]);

    // A Deployment makes the next pod before the last has gone.
    c.apply(pod("next").claim("data"));
    c.wait_event("next", &["FailedMount", "stopped after an error"]);
    c.remove("pod/app");
    assert_eq!(
        c.wait_exec(
            "next",
            "echo more >>/data/file && sync /data/file && cat /data/file"
        ),
        "kept\nmore"
    );
    c.wait_event("data", &["VolumeHealthy"]);
}
